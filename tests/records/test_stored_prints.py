"""What a build has stored gives the prints of what it was given."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from preshuffle.dataset.open import open_dataset
from preshuffle.formats.limits import Limits
from preshuffle.outputs import output_of
from preshuffle.records.fingerprints import of_packed, of_payloads, of_pieces
from preshuffle.records.packed import Pieces
from preshuffle.records.payloads import LinePayloads, RowPayloads
from preshuffle.records.rows.types import JSON
from tests.output_formats import EXAMPLE_FORMATS
from tests.records.test_fingerprints import of_rows, pairs
from tests.rows import write_parquet
from tests.support import build

COMPATIBILITY = Path(__file__).parents[1] / "compatibility"
FORMATS = [pytest.param(x, marks=[pytest.mark.slow] * (x != "parquet")) for x in EXAMPLE_FORMATS]
_DAY = datetime.date(2020, 2, 29)
LENGTHS = [1, 2, 3, 5, 8, 9, 17, 1, 1, 4, 2, 6]


def table(**more):
    numbers = range(len(LENGTHS))
    columns = {
        "tokens": pa.array([range(n, n + x) for n, x in enumerate(LENGTHS)], pa.list_(pa.int32())),
        "text": [f"é {n}" for n in numbers],
        "score": pa.array([n / 10 for n in numbers], pa.float32()),
        "at": pa.array([datetime.datetime(2020, 1, 1 + n) for n in numbers], pa.timestamp("ms")),
        "meta": [{"ok": n % 2 == 0, "price": Decimal(n) / 4} for n in numbers],
    }
    return pa.table(columns | more)


def stored(folder):
    """The blocks of the first epoch, with their kind and the manifest's inputs."""
    dataset = open_dataset(str(folder))
    output, inputs = output_of(dataset.output_options), dataset.manifest.inputs
    shards = [
        x for _, number, epoch in dataset.manifest.epochs() if not number for x in epoch.shards
    ]
    blocks = [
        block
        for shard in shards
        for block, _ in output.read(dataset.path(shard.name), shard.name, inputs, Limits())
    ]
    return pa.concat_arrays(blocks), output.payloads, inputs


def stored_prints(folder):
    payloads, kind, inputs = stored(folder)
    return pairs(of_payloads(payloads, inputs.schema, are_lines=kind.name == "lines"))


def rows_of(given):
    return given.to_struct_array().combine_chunks()


@pytest.mark.parametrize("format_", FORMATS)
def test_examples(format_, tmp_path, out):
    given = table(some=[None, "a", ""] * 4, nothing=pa.nulls(12, pa.int64()))
    build(write_parquet(tmp_path / "in.parquet", given), out, format=format_, batch_size=1)
    rows = rows_of(given)
    if format_ == "jsonl":  # Its times and decimals are texts.
        wanted = pairs(of_payloads(LinePayloads().from_rows(rows), {}, are_lines=True))
    else:
        wanted = of_rows(rows)
    assert sorted(stored_prints(out)) == sorted(wanted)


@pytest.mark.parametrize("format_", FORMATS)
def test_pieces(format_, tmp_path, out):
    is_exact, names = format_ in ("parquet", "jsonl"), ("tokens", "more/weights")
    given = table(
        more=[{"weights": [1 / 3] * x, "rank": x / 7} for x in LENGTHS],
        fine=pa.array(range(999, 1011), pa.timestamp("ns")),
        raw=pa.array(["[1, 2]", '{"a": 0.5}'] * 6).cast(JSON),
        # A record's list has no gaps, but a class may lack a feature.
        some=[None, {"day": _DAY}, {}] * 4 if is_exact else [None, {"day": _DAY}] * 6,
    )
    options = {"pack": names, "pack_length": 8, "too_long": "split", "class_by": "meta/ok"}
    build(
        write_parquet(tmp_path / "in.parquet", given), out, format=format_, batch_size=1, **options
    )
    cuts = [(n, at, min(x - at, 8)) for n, x in enumerate(LENGTHS) for at in range(0, x, 8)]
    owners, starts, lengths = map(np.array, zip(*cuts, strict=True))
    payloads, kind, inputs = stored(out)
    pieces = Pieces(rows_of(given), names).cut(owners, starts, lengths)
    before = pairs(of_pieces(pieces, {}, kind))
    prints, counts, found = of_packed(payloads, names, inputs, kind)
    assert len(set(before)) == len(before) == counts.sum() and len(counts) == len(payloads)
    assert dict(zip(pairs(prints), found, strict=True)) == dict(zip(before, lengths, strict=True))
    alone = [of_packed(payloads[n : n + 1], names, inputs, kind)[0] for n in range(len(payloads))]
    assert pairs(np.hstack(alone)) == pairs(prints)
    assert [x.shape[1] for x in alone] == counts.tolist()
    whole = rows_of(given)[:1]  # It is one piece.
    assert before[0] == of_rows(whole if is_exact else kind.from_rows(whole))[0]


@pytest.mark.parametrize("name", ["v1/tfrecord", "v1/gzip", "v2/jsonl", "v2/parquet", "v2/packed"])
def test_datasets_of_earlier_releases(name):
    pets = rows_of(pyarrow.csv.read_csv(COMPATIBILITY / "pets.csv"))
    if name == "v2/packed":
        payloads, kind, inputs = stored(COMPATIBILITY / name)
        found = pairs(of_packed(payloads, ["id"], inputs, kind)[0])
        pieces = Pieces(pets, ["id"]).cut(np.arange(12), np.zeros(12, int), np.ones(12, int))
        assert pairs(of_pieces(pieces, {}, RowPayloads())) == of_rows(pets)
    else:
        found = stored_prints(COMPATIBILITY / name)
    assert len(found) >= 8 and set(found) <= set(of_rows(pets))
