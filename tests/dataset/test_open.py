"""A manifest that no build would write is refused by name, and a link is followed once."""

import functools
import json
import operator
import shutil
from pathlib import Path

import pytest

import preshuffle
from preshuffle import DataError

STORED = Path(__file__).parents[1] / "compatibility"
EPOCH = ("splits", "train", "epochs", 0)
REMOVED = object()


def altered(out, path, value):
    manifest = shutil.copytree(STORED / "v2/parquet", out) / "manifest.json"
    content = json.loads(manifest.read_text())
    holder = functools.reduce(operator.getitem, path[:-1], content)
    if value is REMOVED:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    manifest.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        (("files",), REMOVED, "missing required field `files`"),
        ((*EPOCH, "hashes"), REMOVED, "missing required field `hashes`"),
        (("options", "seed"), REMOVED, "'options' lacks 'seed'"),
        (("files", 0), REMOVED, "'files' lacks _tables/classes.parquet"),
        (("files",), [], "'files' is empty"),
        (("splits",), {}, "'splits' is empty"),
        (("inputs", "class_by"), [], "'class_by' is empty"),
        (("classes",), 0, "'classes' is 0"),
        ((*EPOCH, "steps"), 0, "'steps' is 0 in epoch 0 of 'train'"),
        ((*EPOCH, "read"), 0, "'read' is 0 in epoch 0 of 'train'"),
        ((*EPOCH, "written"), 0, "'written' is 0 in epoch 0 of 'train'"),
        ((*EPOCH, "shards", 0, "steps"), 0, "'steps' is 0 for train-e0000"),
        ((*EPOCH, "shards", 0, "examples"), 0, "'examples' is 0 for train-e0000"),
    ],
)
def test_load_verify_and_inspect_name_the_fault(out, cli, path, value, fault):
    altered(out, path, value)
    with pytest.raises(DataError, match=f"manifest.json is damaged.*{fault}"):
        preshuffle.load(out)
    for command in ("verify", "inspect"):
        result = cli(command, out)
        assert result.returncode == 1
        assert fault in " ".join(result.stderr.split())


def test_steps_that_the_shards_lack_are_refused_before_the_first_batch(out):
    altered(out, (*EPOCH, "steps"), 9)
    with pytest.raises(DataError, match="has 9 steps, but its shards have 5"):
        preshuffle.load(out).batches()


def test_rows_are_not_read_without_their_schema(out):
    altered(out, ("inputs", "row_schema"), REMOVED)
    with pytest.raises(DataError, match="lacks 'row_schema'"):
        preshuffle.load(out)


@pytest.mark.parametrize("within", ["", "parquet"], ids=["the folder", "a folder above"])
def test_a_reader_goes_on_when_its_link_is_pointed_elsewhere(tmp_path, within):
    old, link = STORED / "v2/parquet", tmp_path / "latest"
    link.symlink_to(old.parent if within else old)
    data = preshuffle.load(link / within)
    batches = data.batches(epochs=3)
    seen = [next(batches).records]
    link.unlink()
    link.symlink_to(STORED / "v2/jsonl")
    seen += [batch.records for batch in batches]
    assert seen == [batch.records for batch in preshuffle.load(old).batches(epochs=3)]
    assert data.id == preshuffle.load(old).id != preshuffle.load(link).id
