import json

import pytest

from preshuffle.inputs.csv.input import CSVInput
from preshuffle.inputs.json.input import JSONInput
from preshuffle.tables import kept_blocks
from tests.layouts import write_table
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
