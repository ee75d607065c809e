"""The shards that each input gives in each output format. A change here changes users' datasets."""

import hashlib
import json
from pathlib import Path

import pytest

import preshuffle
from tests.output_formats import EXAMPLE_FORMATS
from tests.reading.inputs import BINARY, INPUTS, options_for
from tests.rows import read_table
from tests.support import build

PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())
PAIRS = [(x, to) for x in INPUTS for to in EXAMPLE_FORMATS if not (to == "jsonl" and x in BINARY)]


def content_of(out, format_):
    """Parquet and ArrayRecord are compressed by libraries, so only what they hold is pinned."""
    if format_ == "parquet":
        table = read_table(out)
        return repr([table.schema.types, table.schema.metadata, table.to_pylist()]).encode()
    if format_ == "array-record":
        return repr([batch.records for batch in preshuffle.load(out)]).encode()
    shards = sorted(path for path in out.rglob("*-of-*") if path.suffix != ".parquet")
    return b"".join(path.read_bytes() for path in shards)


def digest_of(name, format_, folder):
    manifest = build(
        INPUTS[name](folder / "in"), folder / "out", format=format_, **options_for(name)
    )
    schema = json.dumps(manifest["inputs"]["schema"]).encode()
    parts = content_of(folder / "out", format_), schema
    return " ".join(hashlib.sha256(part).hexdigest()[:12] for part in parts)


@pytest.mark.parametrize(("name", "format_"), PAIRS)
def test_shards_and_schema_stay_the_same(name, format_, tmp_path):
    assert digest_of(name, format_, tmp_path) == PINNED[f"{name} to {format_}"]
