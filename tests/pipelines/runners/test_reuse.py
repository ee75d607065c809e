"""`--reuse` passes only if the output is the very dataset that the build would write."""

import json
import shutil

import numpy as np
import pytest

from preshuffle.dataset import commit
from tests.support import write_classes

SPLIT = "--split=train=0.8,test=0.2"


@pytest.fixture
def data(tmp_path):
    return write_classes(tmp_path / "in" / "a", {"x": 20, "y": 11}).parent


@pytest.fixture
def again(cli, data, out):
    def build(*flags, source=data):
        common = ["--output", out, "--class-by=label", "--batch-size=4", SPLIT, "--json"]
        return cli("build", *(["--input", source] if source else []), *common, *flags)

    assert json.loads(build("--reuse").stdout)["reused"] is False
    return build


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_the_same_build_touches_nothing(again, out):
    before = stamps(out)
    for flags in [(), ("--workers=1", "--seed=0"), ("--overwrite",)]:
        summary = json.loads(again("--reuse", *flags).stdout)
        assert (summary["reused"], summary["read"]) == (True, 31)
    assert again().returncode == 2
    assert stamps(out) == before


def test_another_build_is_refused_with_the_difference(again, data, out, tmp_path):
    before = stamps(out)
    (tmp_path / "c.yaml").write_text(json.dumps({"input": [{"path": str(data), "split": "train"}]}))
    for done, words in [
        (again("--reuse", "--seed=1"), "its --seed is 0, not 1"),
        (again("--reuse", "--split=test=0.2,train=0.8"), "its --split is"),
        (again("--reuse", "--input", f"more={data}"), "another number of sources"),
        (again("--reuse", source=f"other={data}"), "another name"),
        (again("--reuse", "--config", tmp_path / "c.yaml", source=None), "format or split"),
    ]:
        assert done.returncode == 2 and words in done.stderr
    assert stamps(out) == before


@pytest.mark.parametrize("version", [1, 2])
def test_a_dataset_of_an_earlier_format_version_is_another_build(again, out, version):
    path = out / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": version}))
    done = again("--reuse")
    assert done.returncode == 2 and f"with format_version {version}" in done.stderr
    assert json.loads(again("--reuse", "--overwrite").stdout)["reused"] is False
    assert json.loads(again("--reuse").stdout)["reused"] is True


def test_splits_that_the_names_of_files_give_are_reused(cli, tmp_path, out):
    for split in ("train", "test"):
        write_classes(tmp_path / "named" / f"{split}.tfrecord", {"x": 3})
    command = "build", "--input", tmp_path / "named", "--output", out, "--reuse", "--json"
    first, second = (json.loads(cli(*command).stdout) for _ in range(2))
    assert first["splits"].keys() == {"train", "test"}
    assert (first["reused"], second["reused"]) == (False, True)


def test_an_input_of_the_same_names_and_sizes_is_not_enough(again, data):
    write_classes(data / "a", {"x": 11, "y": 20})
    assert "other files" in again("--reuse").stderr
    assert json.loads(again("--reuse", "--overwrite").stdout)["reused"] is False
    assert json.loads(again("--reuse").stdout)["reused"] is True


def test_a_dataset_that_has_lost_a_shard_is_not_reused(again, out):
    next(out.glob("test-*")).unlink()
    done = again("--reuse")
    assert done.returncode == 2 and "is missing or damaged" in done.stderr


def test_a_retry_finishes_the_commit_that_was_cut_short(again, cli, out, monkeypatch):
    def fail(*_):
        raise OSError("cut short")

    shutil.rmtree(out)
    with monkeypatch.context() as patch:
        patch.setattr(commit, "_withdraw_old", fail)
        assert again("--reuse").returncode == 1
    assert not (out / "manifest.json").exists()
    assert json.loads(again("--reuse").stdout)["reused"] is True
    assert (out / "manifest.json").exists() and cli("verify", out).returncode == 0


def test_the_content_of_the_features_file_counts(cli, data, tmp_path, out):
    import tensorflow_datasets as tfds

    def build(doc):
        features = {"id": tfds.features.Scalar(np.int64), "label": tfds.features.Text(doc=doc)}
        tfds.features.FeaturesDict(features).save_config(tmp_path)
        described = ["--format=tfds", "--features", tmp_path / "features.json"]
        return cli("build", "--input", data, "--output", out, *described, "--reuse")

    assert "Built" in build("a fruit").stdout
    assert "Nothing was written" in build("a fruit").stdout
    assert "features.json has changed" in build("a beast").stderr


@pytest.mark.slow
def test_a_continuation_is_the_same_only_from_the_same_dataset_and_step(again, cli, out, tmp_path):
    def continuing(old, step, *flags):
        flags = "--continue-from", old, f"--at-step={step}", "--reuse", "--seed=0", *flags
        return cli("build", "--output", tmp_path / "new", "--json", *flags)

    assert json.loads(continuing(out, 2).stdout)["reused"] is False
    assert json.loads(continuing(shutil.copytree(out, tmp_path / "copy"), 2).stdout)["reused"]
    assert again("--seed=1", "--output", tmp_path / "other").returncode == 0
    for done, words in [
        (continuing(out, 3), "its --at-step is 2, not 3"),
        (continuing(tmp_path / "other", 2), "it continues another dataset than"),
        (continuing(tmp_path / "copy", 0, "--output", out), "it continues no dataset"),
        (again("--reuse", "--output", tmp_path / "new"), "it continues another dataset."),
    ]:
        assert done.returncode == 2 and words in done.stderr
