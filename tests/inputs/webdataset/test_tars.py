import bz2
import gzip
import json
import lzma
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import zstandard

from preshuffle import DataError
from preshuffle.storage import storage_of
from tests.layouts import found_in
from tests.media_files import (
    IDS,
    mask,
    photo,
    pixels,
    put,
    recording,
    rejects_in,
    stored_rows,
    tar_of,
)
from tests.rows import write_parquet
from tests.support import TINY, build, shard_bytes

COMPRESSORS = {
    "tar": bytes,
    "tar.gz": gzip.compress,
    "tgz": gzip.compress,
    "tar.bz2": bz2.compress,
    "tar.xz": lzma.compress,
    "tar.zst": zstandard.compress,
}


def members(count, first=0):
    for n in range(first, first + count):
        yield from {f"{n:04}.jpg": photo(n), f"{n:04}.txt": f"caption {n}".encode()}.items()


def rows_in(source, **given):
    return found_in(source, format="parquet", **given).rows["train"]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_the_rows_are_those_of_the_librarys_own_reader(tmp_path, out, suffix):
    import webdataset

    (source := tmp_path / "in").mkdir()
    with webdataset.ShardWriter(f"{source}/%03d.{suffix}", maxcount=7, verbose=0) as sink:
        for n in range(20):
            sample = {"__key__": f"déjà/{'long' * 30}{n:02}", "jpg": photo(n), "cls": n % 3}
            sample |= {"txt": f"náme {n}\n", "json": {"n": n, "tags": ["a"] * (n % 2)}}
            sample |= {"left.WEBP": photo(n, "WEBP"), "flac": recording(1 + n, "FLAC")}
            sink.write(sample | ({"npy": np.arange(n)} if n > 16 else {}))
    build(source, out, format="parquet")
    shards = sorted(map(str, source.iterdir()))
    expected = list(webdataset.WebDataset(shards, shardshuffle=False))
    rows = stored_rows(out, "__key__")
    assert len(rows) == len(expected) == 20
    for n, (row, sample) in enumerate(zip(rows, expected, strict=True)):
        assert row.pop("duration") == 1 + n
        assert row.keys() == sample.keys() - {"__url__", "__local_path__"} | {"npy"}
        assert (row["__key__"], row["npy"]) == (sample["__key__"], sample.get("npy"))
        assert (row["txt"], row["cls"]) == (sample["txt"].decode(), int(sample["cls"]))
        assert row["json"] == sample["json"].decode()
        assert all(row[name]["bytes"] == sample[name] for name in ("jpg", "left.webp", "flac"))


def test_what_img2dataset_writes_loads_in_datasets_and_tfds(tmp_path):
    import datasets
    import tensorflow_datasets as tfds

    notes = [(f"{n:04}.json", json.dumps({"width": 4}, indent=4).encode()) for n in range(3)]
    files = {"00000.tar": tar_of(sorted([*members(3), *notes])), "00000_stats.json": "{}"}
    source = put(tmp_path / "in", files)
    write_parquet(source / "00000.parquet", pa.table({"url": [np.random.bytes(50_000)]}))
    assert build(source, tmp_path / "rows", format="parquet")["warnings"] == []
    data = datasets.load_dataset(str(tmp_path / "rows"), cache_dir=str(tmp_path / "cache"))
    row = data["train"].sort("__key__")[1]
    assert (row["jpg"].size, row["txt"], row["json"]) == ((4, 3), "caption 1", {"width": 4})
    build(source, tmp_path / "tfds", format="tfds")
    example = next(iter(tfds.load("dataset", data_dir=tmp_path / "tfds", split="train")))
    assert example["jpg"].shape == (3, 4, 3)
    assert example["txt"].numpy().startswith(b"caption")


@pytest.mark.parametrize("suffix", [*COMPRESSORS, ""])
def test_any_compression_and_joined_tars(tmp_path, suffix):
    joined = tar_of(members(2)) + tar_of(members(2, first=2), format=tarfile.GNU_FORMAT)
    put(tmp_path, {f"shard.{suffix}".rstrip("."): COMPRESSORS.get(suffix, bytes)(joined)})
    assert [row["txt"] for row in rows_in(tmp_path)] == [f"caption {n}" for n in range(4)]


def test_the_bytes_are_the_same_in_a_store_and_from_a_tar_that_is_cut_up(tmp_path, root):
    data = tar_of(members(40))
    storage_of(root).write(f"{root}/a.tar", data)
    build(f"x={root}/a.tar", tmp_path / "a", format="parquet", origins=True)
    build(f"x={put(tmp_path / 'in', {'a.tar': data})}", tmp_path / "b", TINY, format="parquet")
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b")


def test_names_give_splits_and_flags_apply(tmp_path):
    for split in "train", "val":
        own = [("a.cls", b"7\n"), ("a.id", b"12"), ("a.jpg", b"not read"), ("a.png", b"raw")]
        put(tmp_path, {f"{split}-000.tar": tar_of(own)})
    found = found_in(tmp_path, types="jpg=skip,id=int,png=bytes", class_by="cls", format="parquet")
    row = {"__key__": "a", "cls": 7, "id": 12, "png": b"raw"}
    assert found.rows == {"train": [row], "val": [row]}


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_samples_that_are_torn_apart_are_refused(tmp_path, suffix):
    def source(files):
        return put(tmp_path, {f"0.{suffix}": COMPRESSORS[suffix](tar_of(files))})

    torn = [(f"{n}.{kind}", b"1") for kind in ("txt", "json") for n in range(4)]
    with pytest.raises(DataError, match=r"(?s)'0\.json' lies apart.*--sort=name"):
        rows_in(source(torn), pad=True, max_bad_records=9)
    assert [row["txt"] for row in rows_in(source(sorted(torn) * 2))] == ["1"] * 8


def test_a_range_in_braces_is_answered_with_a_glob(tmp_path):
    put(tmp_path, {f"s-0{n}.tar": tar_of(members(2, 2 * n)) for n in range(2)})
    with pytest.raises(DataError, match="no ranges in braces") as error:
        rows_in(f"{tmp_path}/s-{{00..01}}.tar")
    assert len(rows_in(str(error.value).split("'")[1])) == 4


def test_tfds_says_which_images_it_will_not_decode(tmp_path, out):
    source = put(tmp_path / "in", {"0.tar": tar_of([("1.webp", photo(format="WEBP"))])})
    (warning,) = build(source, out, format="tfds")["warnings"]
    assert "--resize" in warning
    assert build(source, out, format="tfds", resize="4x3", overwrite=True)["warnings"] == []


def test_a_text_becomes_a_class_label(tmp_path):
    put(tmp_path, {"a.tar": tar_of(members(2))})
    found = found_in(tmp_path, class_by="txt", format="tfds")
    assert found.inputs.schema["txt"].names == ("caption 0", "caption 1")


def test_a_mask_keeps_its_ids(tmp_path):
    put(tmp_path, {"a.tar": tar_of([("1.jpg", photo()), ("1.mask.png", mask())])})
    (row,) = rows_in(tmp_path, resize="8x3")
    assert np.array_equal(pixels(row["mask.png"]), IDS.repeat(2, axis=1))
    assert rows_in(tmp_path, types="mask.png=image")[0]["mask.png"]["bytes"] == mask()


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_tar_that_is_cut_off_anywhere_fails_the_build(tmp_path, suffix):
    whole = tar_of(members(2))
    end = len(whole.rstrip(b"\0")) // 512 * 512 + 512
    broken = [COMPRESSORS[suffix](whole[:cut]) for cut in range(0, end + 512, 256)]
    broken.append(COMPRESSORS[suffix](whole[:2560] + b"?" + whole[2561:]))
    if suffix != "tar":
        broken.append(gzip.compress(whole)[:-4])
    for data in broken:
        put(tmp_path, {f"0.{suffix}": COMPRESSORS[suffix](whole), f"1.{suffix}": data})
        with pytest.raises(DataError, match=rf"1\.{suffix}: .*cut off.*\nRestore"):
            rows_in(tmp_path, max_bad_records=100)


def test_each_bad_member_is_a_bad_record_with_its_name(tmp_path, out):
    link = tarfile.TarInfo("5.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, "../secret"
    bad = [
        *[("1.jpg", b""), ("2.jpg", photo()), ("2.txt", b"\xff"), ("3.jpg", photo())],
        *[("3.cls", b"cat"), ("4.jpg", photo()), ("4.json", b"{"), (link, None)],
        *[("6.jpg", photo()), ("6.JPG", photo()), ("7.txt", b"alone"), ("8.jpg", bytes(5000))],
    ]
    put(tmp_path / "in", {"a.tar": tar_of([*bad, *members(9, first=10)])})
    build(tmp_path / "in", out, format="parquet", max_bad_records=8, max_record_size=4000)
    assert len(stored_rows(out, "__key__")) == 9
    reasons = [
        "'1.jpg': the file is empty",
        "'2.txt': it has bytes that are not valid text",
        "'3.cls': 'cat' is not a whole number",
        "'4.json': '{' is not valid JSON",
        "'5.jpg': it is a link, or some other special file",
        "'6.JPG': the sample has two members of this name",
        "the sample has no image ('jpg')",
        "'8.jpg': it has 5,000 bytes, over the limit of 4,000",
    ]
    assert rejects_in(out) == {f"a.tar, sample {n}": x for n, x in enumerate(reasons, 1)}


def test_no_member_is_written_to_disk(tmp_path, out, monkeypatch):
    (work := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(work)
    keys = ["../up", f"{tmp_path}/absolute", "plain"]
    odd = [(f"{key}.{suffix}", b"1") for key in keys for suffix in ("txt", "cls")]
    litter = [("._plain.txt", b"\0"), ("__meta__/a.txt", b""), ("README", b"words")]
    put(work, {"a.tar": tar_of([*odd, *litter])})
    (warning,) = build("a.tar", out, format="parquet")["warnings"]
    assert "'README'" in warning
    assert [row["__key__"] for row in stored_rows(out, "__key__")] == keys
    others = [x for x in tmp_path.rglob("*") if x.is_file() and not x.is_relative_to(out)]
    assert others == [work / "a.tar"]


@pytest.mark.parametrize(
    "names", [("cat/1.jpg", "dog/1.jpg"), ("train.csv",), ("c/batch_1", "c/readme.html"), ("x",)]
)
def test_an_archive_of_other_files_is_refused(tmp_path, names):
    put(tmp_path, {"a.tar": tar_of((name, photo()) for name in names)})
    with pytest.raises(DataError, match=r"is an archive.*\nUnpack it"):
        rows_in(tmp_path)
    if keys := [name.partition(".")[0] for name in names if "." in name]:
        assert [row["__key__"] for row in rows_in(tmp_path, input_format="webdataset")] == keys
