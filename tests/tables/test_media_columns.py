import os

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import DataError, Options, UsageError
from preshuffle.storage import storage_of
from preshuffle.transforms import BuildDataset
from tests.graphs import finish, new_pipeline
from tests.layouts import advised, found_in, write_table
from tests.media_files import IDS, mask, photo, pixels, put, recording, rejects_in, stored_rows
from tests.rows import write_parquet
from tests.support import TINY, build, shard_bytes

TYPES = "photo=image,truth=mask,said=audio"


def table_with_files(folder, name="t.csv", count=3):
    rows = [
        {"id": n, "photo": f"p/{n}.jpg", "truth": f"m\\{n}.png", "said": f"./{n}.flac"}
        for n in range(count)
    ]
    for n in range(count):
        files = {f"p/{n}.jpg": photo(n), f"m/{n}.png": mask(), f"{n}.flac": recording(1 + n / 8)}
        put(folder, files)
    write_table(folder / name, rows)
    return folder / name


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_any_table_of_paths_gets_the_files(tmp_path, name):
    found = found_in(table_with_files(tmp_path, name), types=TYPES, format="parquet")
    rows = found.rows["train"]
    assert [row["photo"] for row in rows] == [
        {"bytes": photo(n), "path": f"p/{n}.jpg"} for n in range(3)
    ]
    assert all(np.array_equal(pixels(row["truth"]), IDS) for row in rows)
    assert [row["duration"] for row in rows] == [1, 1.125, 1.25]
    roles = {name: info.role for name, info in found.inputs.schema.items() if info.role}
    assert roles == {"photo": "image", "truth": "mask", "said": "audio"}


def test_tfds_gets_images_and_audio(tmp_path, out):
    import tensorflow_datasets as tfds

    build(table_with_files(tmp_path / "in"), out, format="tfds", types=TYPES, resize="4x3")
    data, info = tfds.load("dataset", data_dir=out, split="train", with_info=True)
    kinds = {name: type(feature).__name__ for name, feature in info.features.items()}
    assert [kinds[name] for name in ("photo", "truth", "said")] == ["Image", "Image", "Audio"]
    assert np.array_equal(next(iter(data))["truth"][..., 0], IDS)


def test_renamed_columns_keep_their_kinds(tmp_path, out):
    import datasets

    def rename(table):
        return table.rename_columns({"photo": "image", "truth": "ids", "said": "voice"})

    build(table_with_files(tmp_path / "in"), out, format="parquet", types=TYPES, map=rename)
    features = datasets.Features.from_arrow_schema(pq.read_schema(next(out.glob("*.parquet"))))
    kinds = [type(features[name]).__name__ for name in ("image", "ids", "voice")]
    assert kinds == ["Image", "Image", "Audio"]


def test_audio_stays_audio_through_a_map(tmp_path, out):
    def keep(table):
        return pa.table({"said": table["said"]})

    table = table_with_files(tmp_path / "in")
    for format in "tfds", "parquet":
        manifest = build(table, out, format=format, types=TYPES, map=keep, overwrite=True)
        assert manifest["inputs"]["schema"]["said"]["role"] == "audio"
    assert b'"Audio"' in pq.read_schema(next(out.glob("*.parquet"))).metadata[b"huggingface"]


def test_a_column_may_hold_the_files_themselves(tmp_path):
    columns = {"truth": [mask()], "said": [{"bytes": recording(2), "path": "/gone/a.wav"}]}
    table = write_parquet(tmp_path / "t.parquet", pa.table(columns))
    (row,) = found_in(table, types="truth=mask,said=audio", format="parquet").rows["train"]
    assert (pixels(row["truth"]).tolist(), row["duration"]) == (IDS.tolist(), 2)


def test_a_tables_own_duration_is_kept(tmp_path):
    put(tmp_path, {"a.wav": recording(2), "t.jsonl": '{"path": "a.wav", "duration": 1900}\n'})
    found = found_in(tmp_path / "t.jsonl", types="path=audio", format="parquet")
    (row,) = found.rows["train"]
    assert (row["duration"], row["given_duration"]) == (2, 1900)
    assert "kept as 'given_duration'" in found.warnings


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_recordings_in_a_column_named_path_are_content(tmp_path, out, format):
    files = {"a.wav": recording(1), "b.wav": recording(1, channels=2), "c.wav": recording(1)}
    put(tmp_path / "in", files | {"t.csv": "path,n\na.wav,1\nb.wav,1\nc.wav,1\n"})
    given = {"types": "path=audio", "dedup_by": "@content", "format": format}
    manifest = build(tmp_path / "in/t.csv", out, **given)
    assert manifest["inputs"]["duplicates"]["examples"] == {"train": 1}


@pytest.mark.parametrize(
    ("line", "types", "message"),
    [
        ('{"p": ["a.jpg"]}', "p=image", "one path, or one file's bytes"),
        ('{"p": {"q": "a.jpg"}}', "p/q=image", "a field within a column"),
        ('{"p": "a.jpg"}', "q=image", "no such column"),
    ],
)
def test_a_column_that_holds_no_paths_is_refused(tmp_path, line, types, message):
    put(tmp_path, {"t.jsonl": line + "\n"})
    with pytest.raises(DataError, match=message):
        found_in(tmp_path / "t.jsonl", types=types)


@pytest.mark.parametrize(("named", "stored"), [("\xe9", "e\u0301"), ("e\u0301", "\xe9")])
def test_an_accent_has_two_spellings(tmp_path, out, named, stored):
    put(tmp_path, {"t.csv": f"id,p\n1,{named}.jpg\n", f"{stored}.jpg": photo()})
    build(tmp_path / "t.csv", out, format="parquet", types="p=image")
    assert [row["p"]["bytes"] for row in stored_rows(out, "id")] == [photo()]


@pytest.mark.parametrize("table", ["", "id,p\n"])
def test_a_table_without_rows_is_called_empty(tmp_path, out, table):
    with pytest.raises(DataError, match="no examples"):
        build(put(tmp_path, {"t.csv": table}) / "t.csv", out, types="p=image")


def test_the_elements_of_a_pipeline_have_no_folder(out):
    pipeline = new_pipeline()
    pipeline | beam.Create([{"p": "a.jpg"}]) | BuildDataset(output=str(out), types="p=image")
    with pytest.raises(Exception, match="only the paths in a table's file"):
        finish(pipeline, out)


def test_each_bad_file_is_a_bad_record_with_its_row(tmp_path, out):
    names = "good.jpg", "gone.jpg", "empty.jpg", "cut.jpg", "", "large.jpg", "pipe.jpg", "x" * 300
    lines = "".join(f"{n},{name}\n" for n, name in enumerate(names))
    files = {"good.jpg": photo(), "empty.jpg": b"", "cut.jpg": photo()[:-9]}
    source = put(tmp_path / "in", files | {"large.jpg": bytes(5000), "t.csv": "id,p\n" + lines})
    os.mkfifo(source / "pipe.jpg")
    given = {"types": "p=image", "max_record_size": 4000, "format": "parquet"}
    build(source / "t.csv", out, max_bad_records=7, **given)
    assert [row["id"] for row in stored_rows(out, "id")] == [0]
    assert rejects_in(out) == {
        "t.csv, line 3": f"'gone.jpg': there is no such file in {source}",
        "t.csv, line 4": "'empty.jpg': the file is empty",
        "t.csv, line 5": "'cut.jpg': the image does not decode (it is truncated)",
        "t.csv, line 6": "the example has no 'p'",
        "t.csv, line 7": "'large.jpg': it has 5,000 bytes, over the limit of 4,000",
        "t.csv, line 8": "'pipe.jpg': it is not a plain file",
        "t.csv, line 9": f"'{names[-1]}': there is no such file in {source}",
    }


@pytest.mark.parametrize(
    "path", ["../in2/a.jpg", "sub/../../in2/a.jpg", "{}/a.jpg", "file://{}/a.jpg", "link/a.jpg"]
)
def test_a_path_leaves_the_tables_folder_only_if_allowed(tmp_path, path):
    outside = put(tmp_path / "in2", {"a.jpg": photo(7)})
    table = put(tmp_path / "in", {"t.csv": f"id,p\n1,{path.format(outside)}\n"}) / "t.csv"
    (tmp_path / "in/link").symlink_to(outside)
    with pytest.raises(DataError, match=r"t\.csv, line 2: .* leads outside") as error:
        found_in(table, types="p=image")
    allowed = advised(str(error.value).replace(", or", " or"), "--paths-within")
    found = found_in(table, types="p=image", paths_within=allowed, format="parquet")
    assert found.rows["train"][0]["p"]["bytes"] == photo(7)


def test_a_url_is_not_followed(tmp_path):
    storage_of("memory://elsewhere/a.jpg").write("memory://elsewhere/a.jpg", photo())
    put(tmp_path, {"t.csv": "id,p\n1,memory://elsewhere/a.jpg\n"})
    with pytest.raises(DataError, match="leads outside"):
        found_in(tmp_path / "t.csv", types="p=image")
    assert found_in(tmp_path / "t.csv", types="p=image", paths_within="memory://elsewhere").rows


def test_metadata_reaches_only_the_files_of_its_source(tmp_path):
    put(tmp_path, {"m.png": mask(), "in/a.jpg": photo()})
    put(tmp_path, {"in/metadata.csv": "file_name,mask_file_name\na.jpg,../m.png\n"})
    with pytest.raises(DataError, match="the input has no such file"):
        found_in(tmp_path / "in")


def test_paths_may_start_at_another_folder(tmp_path):
    put(tmp_path, {"clips/a.mp3": recording(2, "MP3"), "train.tsv": "path\tsentence\na.mp3\thi\n"})
    with pytest.raises(DataError, match="--paths-from"):
        found_in(tmp_path / "train.tsv", types="path=audio")
    found = found_in(tmp_path / "train.tsv", types="path=audio", paths_from=tmp_path / "clips")
    assert found.column("duration") == {"train": [2]}


def test_a_small_table_is_shared_among_workers_wherever_it_lies(tmp_path, root):
    from preshuffle.options.memory import Budget
    from preshuffle.reading.chunks import list_inputs
    from preshuffle.transforms._runtime.step import setup_of

    lines = "".join(f"{n},{'a' * 150},pictures/{n % 2}.jpg\n" for n in range(400))
    files = {"t.csv": b"id,text,p\n" + lines.encode(), "pictures/0.jpg": photo()}
    for name, data in (files | {"pictures/1.jpg": photo(99)}).items():
        put(tmp_path / "in", {name: data})
        if "://" not in root:
            put(type(tmp_path)(root), {name: data})
        else:
            storage_of(root).write(f"{root}/{name}", data)
    given = {"types": "p=image", "format": "parquet"}
    setup = setup_of(Options(input=f"{root}/t.csv", **given), Budget())
    (chunk,) = list_inputs(setup)[1]
    assert len(chunk.cut(setup)) > 4
    build(f"x={root}/t.csv", tmp_path / "a", **given)
    build(f"x={tmp_path}/in/t.csv", tmp_path / "b", TINY, **given)
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b")


@pytest.mark.parametrize("is_folder", [False, True])
def test_reuse_notices_a_changed_file(tmp_path, out, is_folder):
    table = table_with_files(tmp_path / "in")
    given = {"input": table, "types": TYPES, "output": out, "reuse": True}
    if is_folder:
        put(tmp_path / "pairs", {"images/1.jpg": photo(), "masks/1.png": mask()})
        given |= {"input": tmp_path / "pairs", "types": None}
    preshuffle.build(**given)
    written = (out / "manifest.json").stat().st_mtime_ns
    put(tmp_path / "in", {"unrelated.png": mask()})
    preshuffle.build(**given)
    assert (out / "manifest.json").stat().st_mtime_ns == written
    put(tmp_path, dict.fromkeys(["in/m/2.png", "pairs/masks/1.png"], mask(IDS[::-1])))
    with pytest.raises(UsageError, match="is not this build"):
        preshuffle.build(**given)
