import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preshuffle import kernel
from preshuffle.kernel import key_stats
from preshuffle.kernel.feature_stats import TooManyFeatures
from preshuffle.kernel.key_stats import Held, KeyStats, key_stats_of

EDGES = [sign * 2**power + step for sign in (1, -1) for power in (53, 63) for step in (-1, 0, 1)]
NUMBERS = [*map(str, EDGES), "0", "-0", "7", "1.5", "1e3", "-2E-2", "NaN", "-Infinity", "9" * 30]
TEXTS = [r"\ud83d\ude00", r"\uD83D", r"\ude00\ud83d", r"\\ud800", r"\ud7ff", r"\"]}", "é" * 20, ""]
KEYS = st.sampled_from(['"a"', '"b"', '""', '"é"', r'"\u00e9"', '"a long key"', r'"\ud800"'])
GAPS = st.sampled_from(["", " ", " \t"])


def joined(items, brackets):
    return st.builds(
        lambda gap, parts: brackets[0] + gap + f"{gap},{gap}".join(parts) + gap + brackets[1],
        GAPS,
        st.lists(items, max_size=3),
    )


def objects(values):
    return joined(st.builds("{0}{1}:{1}{2}".format, KEYS, GAPS, values), "{}")


LEAVES = st.sampled_from(["null", "true", "false", *NUMBERS, *(f'"{x}"' for x in TEXTS)])
LINES = objects(st.recursive(LEAVES, lambda x: joined(x, "[]") | objects(x), max_leaves=5))


def surveyed(lines):
    return key_stats_of(pa.array([f"{line}\n".encode() for line in lines], pa.large_binary()))


@pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")
@settings(max_examples=150)
@given(st.lists(LINES, min_size=2, max_size=4), st.sampled_from([2, 100]))
def test_the_kernel_agrees_with_python_however_lines_are_grouped(lines, most_paths):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(key_stats, "MOST_PATHS", most_paths)
        together, singly = surveyed(lines), KeyStats()
        for line in lines:
            singly.add_lines(surveyed([line]))
        patch.setattr(kernel, "compiled", None)
        assert repr(together) == repr(singly) == repr(surveyed(lines))  # Also in the keys' order.


def test_each_number_and_text_has_its_type(either_path):
    expected = {
        str(2**53): Held.INTEGER,
        str(-(2**53) - 1): Held.LONG | Held.NEGATIVE,
        str(-(2**63)): Held.LONG | Held.NEGATIVE,
        str(-(2**63) - 1): Held.UNFIT,
        "-0": Held.INTEGER,
        str(2**63): Held.UNSIGNED,
        str(2**64 - 1): Held.UNSIGNED,
        str(2**64): Held.UNFIT,
        "1" * 5000: Held.UNFIT,
        "1e999": Held.FLOAT,
        r'"\ud83d\ude00"': Held.TEXT,
        r'"\ud83d"': Held.TEXT | Held.UNFIT,
    }
    assert {x: surveyed([f'{{"k": {x}}}']).within["k"].held for x in expected} == expected


@pytest.mark.parametrize(
    ("odd", "held"),
    [
        (-100, Held.NEGATIVE),
        (10**14, 0),
        (2**53 + 1, Held.LONG),
        (0.5, Held.FLOAT),
        ("1", Held.TEXT),
        (None, 0),
    ],
)
def test_one_odd_item_among_tokens_is_seen_wherever_it_lies(either_path, odd, held):
    for at in range(41):
        tokens = surveyed([json.dumps({"k": [7] * at + [odd] + [12] * (40 - at)})]).within["k"]
        assert tokens.longest == 41
        nulls = int(odd is None)
        assert tokens.within[None] == KeyStats(41 - nulls, Held.INTEGER | held, nulls=nulls)


def test_lines_after_an_unusual_one_still_count(either_path):
    lines = ['{"a": 1}'] * 3 + ['{"a": "x", "a": 2}'] + ['{"a": 3}'] * 300 + ['{"late": [1, null]}']
    stats = surveyed(lines).within
    assert stats["a"] == KeyStats(304, Held.INTEGER)
    assert (stats["late"].items, stats["late"].within[None].values) == (2, 1)


def test_keys_that_are_data_take_bounded_memory(either_path, monkeypatch):
    monkeypatch.setattr(key_stats, "MOST_PATHS", 200)
    monkeypatch.setattr(key_stats, "MAX_FEATURES", 400)
    stats = surveyed(json.dumps({"by_id": {n: [n]}, "n": n}) for n in range(500)).within
    assert stats["by_id"] == KeyStats(500, Held.OBJECT | Held.MANY)
    assert stats["n"] == KeyStats(500, Held.INTEGER)
    with pytest.raises(TooManyFeatures):
        surveyed(json.dumps({n: n}) for n in range(401))
