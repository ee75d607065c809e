import json
import shutil
from collections import Counter

import numpy as np
import pytest

from preshuffle.errors import DataError, UsageError
from preshuffle.options.memory import Budget
from tests.quick_read import ROOMY, blocks_in
from tests.support import build, example, read_records, shard_bytes, values, write_records
from tests.tfds_support import builder_of, examples_of, picture, tfds, write_files

F = tfds.features
KINDS = ["pear", "fig", "lime"]
CREDITS = {"description": "Trees.", "citation": "@a{b}", "homepage": "x.test", "license": "CC0"}


class Orchard(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("2.1.0")

    def _info(self):
        features = {
            "id": np.int32,
            "fruit": {"kind": F.ClassLabel(names=KINDS)},
            "rows": F.Sequence(F.Sequence(np.int64)),
            "grid": F.Tensor(shape=(None, None), dtype=np.uint8, encoding="zlib"),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=F.FeaturesDict(features),
            supervised_keys=({"x": "grid", "y": ("rows",)}, "id"),
            metadata=tfds.core.MetadataDict(mean=0.5),
            **CREDITS,
        )

    def _split_generators(self, _):
        return {
            "train": self._generate_examples(0, 90),
            "test-dev": self._generate_examples(90, 99),
        }

    def _generate_examples(self, start, stop):
        for i in range(start, stop):
            grid = np.ones((2, i % 3 + 1), np.uint8)
            yield i, {"id": i, "fruit": {"kind": i % 3}, "rows": [[i], [1, 2]], "grid": grid}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The data folder of a dataset that TFDS itself made, by its file format."""
    folders = {name: tmp_path_factory.mktemp(name) for name in ("tfrecord", "array_record")}
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3)
    for name, folder in folders.items():
        Orchard(data_dir=folder, file_format=name).download_and_prepare(download_config=config)
    return folders


@pytest.fixture
def copy(prepared, tmp_path):
    return shutil.copytree(prepared["tfrecord"] / "orchard/2.1.0", tmp_path / "in/1.0.0")


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_features_label_names_and_splits_carry_over(prepared, out, file_format):
    options = {"class_by": "fruit/kind", "weights": "pear=2,fig=1,lime=0", "format": "tfds"}
    assert build(prepared[file_format], out, **options)["warnings"] == []
    features = builder_of(out).info.features
    assert features.to_proto() == Orchard(data_dir=out).info.features.to_proto()
    assert features["fruit"]["kind"].names == KINDS
    assert Counter(one["fruit"]["kind"] for one in examples_of(out)) == {0: 60, 1: 30}
    held_out = {one["id"]: one["grid"].shape for one in examples_of(out, "test_dev")}
    assert held_out == {i: (2, i % 3 + 1) for i in range(90, 99)}


@pytest.mark.slow
def test_array_record_shards_are_shared_among_workers_without_loss(prepared, tmp_path, out):
    build(prepared["array_record"], out, Budget(workers=4, block_bytes=1024, block_rows=7))
    assert sorted(values(read_records(out), "id")) == list(range(90))
    build(prepared["array_record"], tmp_path / "whole")
    assert shard_bytes(tmp_path / "whole") == shard_bytes(out)


def test_the_bridge_episodes_pass_through_with_their_nested_features(shared_data, out):
    source = shared_data / "tfds/bridge_dataset/1.0.0"
    build(source, out, format="tfds")
    assert builder_of(out).info.features.to_proto() == F.FeaturesDict.from_config(source).to_proto()
    for split in ("train", "val"):
        written = read_records(out / "dataset/1.0.0", f"*-{split}.*")
        assert len(written) == 25 and sorted(written) == sorted(
            read_records(source, f"*-{split}.*")
        )
    (episode,) = builder_of(out).as_dataset(split="val[:1]")
    assert [step["action"].shape for step in episode["steps"]] == [(7,)] * 10


def test_a_missing_shard_is_named(copy, out):
    (copy / "orchard-train.tfrecord-00001-of-00003").unlink()
    with pytest.raises(DataError, match=r"missing: 'orchard-train.tfrecord-00001-of-00003'"):
        build(copy, out)


def test_a_shard_that_ends_early_at_a_record_is_noticed(copy, out):
    name = "orchard-train.tfrecord-00002-of-00003"
    write_records(copy / name, read_records(copy, name)[:-1])
    with pytest.raises(DataError, match=f"{name} has 29 records, but dataset_info.json says 30"):
        build(copy, out)


def test_a_corrupt_record_is_set_aside_and_still_counts_towards_its_shard(copy, out):
    shard = copy / "orchard-train.tfrecord-00000-of-00003"
    shard.write_bytes(shard.read_bytes().replace(b"fruit", b"fruiT", 1))
    with pytest.raises(DataError, match="00003, record 1 at offset 0: the record is corrupt"):
        build(copy, out)
    assert build(copy, out, max_bad_records=1)["inputs"]["rejected"] == 1
    assert len(set(read_records(out))) == 89


def test_a_table_beside_another_tools_description_is_not_claimed(tmp_path):
    files = {"dataset_info.json": b'{"builder_name": "csv"}', "train.csv": b"x,y\n1,2\n"}
    source = write_files(tmp_path / "in", files)
    assert blocks_in(ROOMY, source)[1].sources[0].format == "csv"


@pytest.mark.slow
def test_images_join_a_dataset_and_its_label_grows(tmp_path, out):
    write_files(tmp_path, {f"{path}/1.png": picture() for path in ("a/pear", "a/fig", "b/date")})
    build(tmp_path / "a", tmp_path / "first", format="tfds")
    build([tmp_path / "first", tmp_path / "b"], out, format="tfds")
    assert builder_of(out).info.features["label"].names == ["fig", "pear", "date"]
    found = {one["path"]: one["label"] for one in examples_of(out)}
    assert found == {b"fig/1.png": 0, b"pear/1.png": 1, b"date/1.png": 2}


def test_a_dataset_without_features_gets_a_warning(copy, out):
    (copy / "features.json").unlink()
    (warning,) = build(copy, out)["warnings"]
    assert "label names are unknown" in warning


def test_resize_is_refused_where_it_would_do_nothing(copy, out):
    with pytest.raises(UsageError, match=r"only to image files, and .* has none"):
        build(copy, out, resize="4x4")


@pytest.mark.parametrize("format_", ["tfds", "array-record"])
def test_the_version_the_credits_and_the_supervised_keys_carry_over(copy, out, format_):
    assert "tfds_infos" not in build(copy, out, format=format_)["inputs"]
    info = tfds.builder("dataset:2.1.0", data_dir=out).info
    assert (info.description, info.citation, info.homepage) == ("Trees.", "@a{b}", "x.test")
    assert (info.redistribution_info.license, dict(info.metadata)) == ("CC0", {"mean": 0.5})
    if format_ == "tfds":
        inputs, id_ = next(iter(tfds.load("dataset", data_dir=out, as_supervised=True)["train"]))
        assert inputs["y"][0].to_list() == [[id_], [1, 2]]


def only_ids(table):
    return table.select(["id"])


def test_another_version_can_be_asked_for_and_keys_go_with_their_features(copy, out):
    build(copy, out, format="tfds", dataset_version="3.0.0", map=only_ids)
    info = tfds.builder("dataset:3.0.0", data_dir=out).info
    assert (info.supervised_keys, dict(info.metadata), info.citation) == (None, {}, "@a{b}")


def test_another_source_adds_its_features_and_must_fit_the_types(tmp_path, out):
    F.FeaturesDict({"x": np.uint8}).save_config(tmp_path)
    first, features = write_records(tmp_path / "a", [example(x=1)]), tmp_path / "features.json"
    build(first, tmp_path / "prepared", format="tfds", features=features)
    sources = [tmp_path / "prepared", write_records(tmp_path / "b", [example(x=300, y="new")])]
    with pytest.raises(DataError, match="'x' is uint8, but one example has 300"):
        build(sources, out, format="tfds")
    write_records(tmp_path / "b", [example(x=255, y="new")])
    build(sources, out, format="tfds")
    assert sorted((one["x"], one["y"]) for one in examples_of(out)) == [(1, b""), (255, b"new")]


def test_a_dataset_may_keep_a_name_that_tfds_has(tmp_path, out):
    source = write_records(tmp_path / "in", [example(x=1)])
    build(source, tmp_path / "a", format="tfds", name="mnist", dataset_version="3.0.1")
    build(tmp_path / "a", out, format="tfds", name="mnist")
    assert list(tfds.builder("mnist:3.0.1", data_dir=out).info.features) == ["x"]


def test_two_versions_are_not_mixed(copy, out):
    shutil.copytree(copy, copy.with_name("2.0.0"))
    with pytest.raises(DataError, match=r"several: '.*1\.0\.0', '.*2\.0\.0'"):
        build(copy.parent, out)


@pytest.mark.parametrize(
    "info",
    [
        "{",
        {"name": "x", "fileFormat": "parquet"},
        {"name": "x", "splits": [{"name": "a", "shardLengths": ["1"], "filepathTemplate": "{X}"}]},
    ],
)
def test_an_unusable_description_is_explained(copy, out, info):
    (copy / "dataset_info.json").write_text(info if isinstance(info, str) else json.dumps(info))
    with pytest.raises(DataError, match=r"dataset_info\.json.*\nPrepare the dataset"):
        build(copy, out)


def test_a_uint64_is_unsigned_in_rows(tmp_path, out):
    class Hashes(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = F.FeaturesDict({"one": np.uint64, "many": F.Sequence(np.uint64)})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"one": np.uint64(2**63 + 12), "many": np.array([1, 2**64 - 1], np.uint64)}

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Hashes(data_dir=tmp_path / "in").download_and_prepare(download_config=config)
    (block,), _ = blocks_in(ROOMY, tmp_path / "in", format="parquet")
    assert block["payload"].to_pylist() == [{"one": 2**63 + 12, "many": [1, 2**64 - 1]}]
    build(tmp_path / "in", out, format="tfds")
    assert [one["one"] for one in examples_of(out)] == [2**63 + 12]
