"""The warning when `--overwrite` may move held-out examples into `train`."""

import pytest

from tests.samples import ids_by_split, row, write_rows
from tests.support import build

slow = pytest.mark.slow

EXACT = {"split": "train=0.8,test=0.2", "batch_size": 40, "seed": 2, "overwrite": True}
STABLE = EXACT | {"split_by": "@content"}


@pytest.fixture
def data(tmp_path):
    return write_rows(tmp_path / "in/b.csv", map(row, range(200))).parent


def rebuild(data, out, before, after, *, grows=False):
    """The warnings of the second build, and how many held-out examples it trains on."""
    assert build(data, out, **before)["warnings"] == []
    held = ids_by_split(out)["test"]
    if grows:
        write_rows(data / "a.csv", map(row, range(200, 230)))
    return build(data, out, **after)["warnings"], len(held & ids_by_split(out)["train"])


def test_exact_splits_of_a_changed_input_are_warned_of(data, out):
    (warning,), moved = rebuild(data, out, EXACT, EXACT | {"reuse": True}, grows=True)
    assert moved
    assert "The input has changed" in warning
    assert "--split-by @content" in warning


@slow
@pytest.mark.parametrize("by", ["@content", "id"])
def test_the_advice_works(data, out, by):
    options = EXACT | {"split_by": by}
    assert rebuild(data, out, options, options, grows=True) == ([], 0)


@slow
@pytest.mark.parametrize(
    ("before", "change", "cause"),
    [
        (EXACT, {"seed": 1}, "--seed"),
        (EXACT, {"class_by": "label"}, "--class-by"),
        (EXACT, {"split_by": "@content"}, "--split-by"),
        (EXACT, {"split": None}, "--split"),
        (EXACT, {"map": lambda table: table.filter(table["id"].to_numpy() > 2)}, "The input"),
        (STABLE, {"seed": 1}, "--seed"),
        (STABLE, {"columns": "id,label"}, "--columns"),
        (STABLE, {"map": lambda table: table.drop_columns("score")}, "--map"),
        (EXACT | {"split": None, "split_from": "fold"}, {"split_from": None}, "--split-from"),
    ],
)
def test_an_option_that_moves_examples_is_named(data, out, before, change, cause):
    (warning,), moved = rebuild(data, out, before, before | change)
    assert moved
    assert f"{cause} has changed" in warning


@slow
@pytest.mark.parametrize("before", [EXACT, STABLE])
@pytest.mark.parametrize("change", [{"batch_size": 8, "epochs": 2}, {"format": "parquet"}])
def test_other_changes_pass_in_silence(data, out, before, change):
    assert rebuild(data, out, before, before | change) == ([], 0)


@slow
def test_a_file_that_was_only_written_again_passes_in_silence(data, out):
    build(data, out, **EXACT)
    write_rows(data / "b.csv", map(row, range(200)))
    assert build(data, out, **EXACT)["warnings"] == []
