"""`--origins`: each stored origin must lead back to its example."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import DataError
from preshuffle.dataset import origins
from preshuffle.dataset.open import open_dataset
from preshuffle.options.memory import Budget
from preshuffle.verify.dataset_checks import verify
from tests.output_formats import EXAMPLE_FORMATS
from tests.quick_read import save
from tests.samples import FORMATS, row, write_rows
from tests.support import TINY, build

slow = pytest.mark.slow

OPTIONS = {"class_by": "label", "batch_size": 16, "origins": True}
# What the numbers count, and the number of a file's first example.
UNITS = {"json": "item", "tfrecord": "record", "csv": "line", "tsv": "line", "jsonl": "line"}
FIRST = {"csv": 2, "tsv": 2}


def traced(folder, feature="id"):
    """Pairs of a feature's value and an origin, for all splits and epochs."""
    stored, pairs = open_dataset(str(folder)), []
    for split, number, epoch in stored.manifest.epochs():
        batches = preshuffle.load(folder, split).batches(number)
        values = [x for batch in batches for x in batch.table[feature].to_pylist()]
        found = [x for s in epoch.shards for x in origins.origins_of(stored, s, 0, s.examples)]
        pairs += zip(values, found, strict=True)
    return set(pairs)


def write_two(folder, kind):
    """Gives what `traced` should."""
    wanted = set()
    for name, ids in (("a", range(50)), ("b", range(50, 80))):
        path = write_rows(folder / f"{name}.{kind}", map(row, ids))
        numbered = enumerate(ids, FIRST.get(kind, 1))
        wanted |= {(id_, (str(path), UNITS.get(kind, "row"), n)) for n, id_ in numbered}
    return wanted


def stored_bytes(folder, pattern):
    files = {x.name: x.read_bytes() for x in folder.rglob(pattern) if x.is_file()}
    assert files
    return files


def test_origins_follow_repeats_splits_and_epochs_whatever_the_budget(tmp_path, out):
    wanted = write_two(tmp_path / "in", "csv")
    options = OPTIONS | {"split": "train=0.8,test=0.2", "epochs": 2, "shards": 2}
    options |= {"batching": "pure", "weights": "cat=3,dog=1,eel=1"}
    build(tmp_path / "in", out, **options)
    assert traced(out) == wanted
    build(tmp_path / "in", tmp_path / "tiny", TINY, **options)
    for pattern in ("origins-*", "files.parquet"):
        assert stored_bytes(tmp_path / "tiny", pattern) == stored_bytes(out, pattern)


@slow
@pytest.mark.parametrize("budget", [None, TINY], ids=["roomy", "tiny"])
def test_each_input_format_as_a_source(budget, tmp_path, out):
    wanted = set().union(*(write_two(tmp_path / kind, kind) for kind in FORMATS))
    build([tmp_path / kind for kind in FORMATS], out, budget, **OPTIONS)
    assert traced(out) == wanted


@slow
@pytest.mark.parametrize(
    ("kind", "output"),
    [*(("tfrecord", x) for x in EXAMPLE_FORMATS), ("jsonl", "jsonl"), ("parquet", "parquet")],
)
def test_no_shard_changes(kind, output, tmp_path, out):
    wanted = write_two(tmp_path / "in", kind)
    build(tmp_path / "in", out, format=output, **OPTIONS)
    assert traced(out) == wanted
    before = stored_bytes(out, "*-of-*")
    build(tmp_path / "in", out, format=output, overwrite=True, **OPTIONS | {"origins": False})
    after = stored_bytes(out, "*-of-*")
    assert after == {name: data for name, data in before.items() if "origins" not in name}


@slow
@pytest.mark.parametrize("output", ["tfrecord", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.csv", 'id,label\r\n1,a\r\n\r\n2,"b\r\nc"\r\n3,a,?\r\n4,\r\n5,a\r\n', [2, 4, 8]),
        ("a.jsonl", '{"id":1,"label":"a"}\n\n{"id":2,"label":"a"}\n{\n{"id":4}\n'
                    '{"id":5,"label":"a"}', [1, 3, 6]),
    ],
)  # fmt: skip
def test_bad_records_and_blank_lines_shift_nothing(name, text, lines, output, tmp_path, out):
    build(save(tmp_path / name, text), out, format=output, max_bad_records=2, **OPTIONS)
    assert sorted((id_, x.number) for id_, x in traced(out)) == [
        *zip((1, 2, 5), lines, strict=True)
    ]


@slow
@pytest.mark.parametrize("kind", ["tfrecord", "csv", "jsonl"])
def test_a_file_that_several_workers_share_is_counted_from_its_start(kind, tmp_path, out):
    path = write_rows(tmp_path / f"in.{kind}", map(row, range(1000)))
    build(path, out, Budget(workers=2, block_bytes=1 << 12), **OPTIONS | {"batch_size": 500})
    assert {x.number - id_ for id_, x in traced(out)} == {FIRST.get(kind, 1)}


@slow
@pytest.mark.parametrize("output", ["tfrecord", "jsonl", "parquet"])
def test_map_may_drop_and_copy_rows(output, tmp_path, out):
    def change(table):
        return pa.concat_tables([table.filter(table["id"].to_numpy() % 2 == 0)] * 2)

    wanted = write_two(tmp_path / "in", "jsonl")
    manifest = build(tmp_path / "in", out, format=output, map=change, **OPTIONS)
    assert traced(out) == {pair for pair in wanted if pair[0] % 2 == 0}
    assert sorted(manifest["inputs"]["schema"]) == sorted(row(0))


@slow
def test_a_map_that_loses_the_origins_is_told_how_to_keep_them(tmp_path, out):
    wanted = write_two(tmp_path / "in", "csv")
    with pytest.raises(DataError, match=r'"_origin": table\["_origin"\]'):
        build(tmp_path / "in", out, map=lambda x: pa.table({"id": x["id"]}), origins=True)

    def keep(table):
        return pa.table({"id": table["id"], "_origin": table["_origin"]})

    build(tmp_path / "in", out, map=keep, origins=True, batch_size=16)
    assert traced(out) == wanted


@slow
def test_origins_pass_through_pandas(tmp_path, out):
    wanted = write_two(tmp_path / "in", "parquet")
    build(tmp_path / "in", out, map=lambda x: pa.table(x.to_pandas()), **OPTIONS)
    assert traced(out) == wanted


@slow
def test_a_column_of_the_same_name_is_refused_under_map(tmp_path, out):
    path = save(tmp_path / "in.csv", "id,_origin\n1,web\n")
    with pytest.raises(DataError, match="has a column '_origin'"):
        build(path, out, map=lambda table: table, origins=True)
    build(path, out, map=lambda table: table, origins=True, columns="id")
    assert traced(out) == {(1, (str(path), "line", 2))}


@slow
def test_text_images_and_tfds(tmp_path, out):
    from tests.tfds_support import picture, write_files

    text = save(tmp_path / "in.txt", "one\ntwo\n")
    build(text, out, input_format="text", origins=True, format="parquet")
    assert traced(out, "text") == {("one", (str(text), "line", 1)), ("two", (str(text), "line", 2))}

    files = {f"{'ab'[n % 2]}/{n}.png": picture(seed=n) for n in range(6)}
    build(write_files(tmp_path / "in", files), out, origins=True, format="tfds", overwrite=True)
    assert {(path, str(x)) for path, x in traced(out, "path")} == {
        (name, str(tmp_path / "in" / name)) for name in files
    }

    build(out / "dataset/1.0.0", tmp_path / "again", origins=True)
    order = [batch.table["path"][0].as_py() for batch in preshuffle.load(out)]
    found = sorted(
        (x.number, Path(x.path).name, name) for name, x in traced(out.parent / "again", "path")
    )
    shard = "dataset-train.tfrecord-00000-of-00001"
    assert found == [(n, shard, name) for n, name in enumerate(order, 1)]


@slow
def test_verify_finds_a_damaged_table_of_origins(tmp_path, out):
    write_two(tmp_path / "in", "csv")
    build(tmp_path / "in", out, **OPTIONS)
    (table,) = out.glob("_tables/origins-*")
    table.write_bytes(table.read_bytes()[::-1])
    assert table.name in " ".join(verify(str(out)).faults)


@slow
def test_an_origin_takes_less_than_8_bytes_and_is_found_in_any_row_group(tmp_path, out):
    for file in range(3):
        ids = range(file * 50_000, (file + 1) * 50_000)
        pq.write_table(pa.table({"id": ids}), tmp_path / f"{file}.parquet")
    build(tmp_path / "*.parquet", out, format="parquet", origins=True, batch_size=30_000)
    assert sum(map(len, stored_bytes(out, "origins-*").values())) < 8 * 150_000
    stored = open_dataset(str(out))
    (shard,) = stored.manifest.splits["train"].epochs[0].shards
    found = origins.origins_of(stored, shard, 120_000, 30_000)
    ids = pq.read_table(out / shard.name)["id"].to_pylist()[120_000:]
    assert [int(Path(x.path).stem) * 50_000 + x.number - 1 for x in found] == ids


def write_documents(path):
    """The values of a document count up from 100 times its line."""
    rows = [
        {"label": "ab"[line % 2], "ids": list(range(100 * line, 100 * line + 1 + line * 7 % 23))}
        for line in range(1, 61)
    ]
    return write_rows(path, rows)


def pieces_traced(folder):
    """Checks each piece against its origin, and gives the lines and offsets."""
    found = set()
    for split, number, _ in open_dataset(str(folder)).manifest.epochs():
        for batch in preshuffle.load(folder, split).batches(number):
            for packed, pieces in zip(batch.table.to_pylist(), batch.origins, strict=True):
                assert packed["ids"] == [
                    100 * piece.number + piece.offset + n
                    for piece, length in zip(pieces, packed["seq_lengths"], strict=True)
                    for n in range(length)
                ]
                found |= {(Path(x.path).name, x.unit, x.number, x.offset) for x in pieces}
    return found


PACKED = {"pack": "ids", "pack_length": 10, "batch_size": 4, "origins": True}


def test_each_piece_of_a_packed_row_has_its_origin(tmp_path, out):
    build(write_documents(tmp_path / "in.jsonl"), out, **PACKED)
    assert pieces_traced(out) == {
        ("in.jsonl", "line", line, offset)
        for line in range(1, 61)
        for offset in range(0, 1 + line * 7 % 23, 10)
    }


@slow
@pytest.mark.parametrize(
    "more",
    [
        {"format": "parquet", "epochs": 2, "split": "train=0.8,test=0.2", "class_by": "label"},
        {"format": "jsonl", "too_long": "truncate", "shards": 2},
        {"format": "array-record", "too_long": "drop"},
        {"format": "tfds", "map": lambda table: table.take(sorted([*range(len(table))] * 2))},
    ],
    ids=lambda more: more["format"],
)
def test_origins_change_no_packed_shard_whatever_the_budget(more, tmp_path, out):
    path = write_documents(tmp_path / "in.jsonl")
    build(path, out, **PACKED | more)
    assert pieces_traced(out)
    build(path, tmp_path / "tiny", TINY, **PACKED | more)
    before = stored_bytes(out, "*-of-*")
    assert stored_bytes(tmp_path / "tiny", "*-of-*") == before
    build(path, tmp_path / "plain", **PACKED | more | {"origins": False})
    after = stored_bytes(tmp_path / "plain", "*-of-*")
    assert after == {name: data for name, data in before.items() if "origins" not in name}


@slow
def test_pieces_are_found_in_any_row_group(tmp_path, out):
    rows = [{"ids": [100 * line, 100 * line + 1]} for line in range(1, 5001)]
    build(
        write_rows(tmp_path / "in.jsonl", rows),
        out,
        **PACKED | {"pack_length": 4, "batch_size": 500},
    )
    assert len(pieces_traced(out)) == 5000


@slow
def test_pieces_keep_their_offsets_in_a_continuation(tmp_path, out):
    build(path := write_documents(tmp_path / "in.jsonl"), tmp_path / "old", **PACKED)
    build(path, out, continue_from=str(tmp_path / "old"), at_step=9, epochs=2)
    assert pieces_traced(out) == pieces_traced(tmp_path / "old")
