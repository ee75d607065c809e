import gzip
import json
import os

import pytest

from preshuffle import DataError
from preshuffle.inputs.csv.input import CSVInput
from preshuffle.inputs.json.input import JSONInput
from preshuffle.options.memory import Budget
from preshuffle.tables import kept_blocks
from tests.layouts import write_table
from tests.quick_read import read_within, save
from tests.support import TINY, build, shard_bytes

# The last row turns a column of numbers into one of fractions, and has no class.
ROWS = [{"id": n, "x": n, "label": "ab"[n % 2]} for n in range(200)]
ROWS.append({"id": 200, "x": 0.5, "label": ""})


@pytest.mark.parametrize(("kind", "name"), [(CSVInput, "in.csv"), (JSONInput, "in.jsonl")])
@pytest.mark.slow
def test_a_local_build_parses_once_and_gives_what_two_passes_give(
    tmp_path, monkeypatch, kind, name
):
    source, spans, parse = write_table(tmp_path / name, ROWS), [], kind.parse
    monkeypatch.setattr(kind, "parse", lambda self, span: spans.append(span) or parse(self, span))
    options = {"class_by": "label", "max_bad_records": 1, "origins": True}
    source.write_text(source.read_text().replace('""', "null"))
    once = build(source, tmp_path / "once", TINY, **options)
    assert len(spans) == len(set(spans)) > 0
    monkeypatch.setattr(kept_blocks, "kept_in", lambda path: None)
    assert build(source, tmp_path / "twice", TINY, **options) == once
    assert len(spans) == 3 * len(set(spans))
    assert shard_bytes(tmp_path / "once") == shard_bytes(tmp_path / "twice")
    reject = json.loads((tmp_path / "once/_rejects.jsonl").read_text())
    assert reject["content"] == source.read_text().splitlines()[-1]


TEXT = "id,text\n" + "".join(f'{n},"{"a, b " * 200}"\n' for n in range(100))


def read_kept(tmp_path, monkeypatch, content, meanwhile):
    """`meanwhile` gets the path of what has been kept, before that is read."""
    kept_in = kept_blocks.kept_in
    monkeypatch.setattr(kept_blocks, "kept_in", lambda path: meanwhile(path) or kept_in(path))
    return read_within(Budget(workers=1, scratch=str(tmp_path)), save(tmp_path / "in.csv", content))


@pytest.mark.parametrize(
    ("content", "is_copied"),
    [
        (TEXT, False),
        (TEXT.encode("utf-8-sig"), False),
        (TEXT.replace("\n5,", "\n\n5,"), True),
        (gzip.compress(TEXT.encode()), True),
    ],
    ids=["plain", "marked", "with a blank line", "gzip"],
)
def test_rows_that_lie_in_a_local_file_are_not_copied(tmp_path, monkeypatch, content, is_copied):
    sizes = []
    result = read_kept(tmp_path, monkeypatch, content, lambda x: sizes.append(os.path.getsize(x)))
    assert (sum(sizes) > len(TEXT) / 10) == is_copied
    assert result.rows == [{"id": n, "text": "a, b " * 200} for n in range(100)]


@pytest.mark.parametrize("change", [os.remove, lambda path: os.truncate(path, 9)])
def test_a_file_that_changes_after_the_survey_is_refused(tmp_path, monkeypatch, change):
    with pytest.raises(DataError, match="changed or vanished"):
        read_kept(tmp_path, monkeypatch, TEXT, lambda _: change(tmp_path / "in.csv"))
