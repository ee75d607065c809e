"""Our own readers give of token files what they give of the same build in Parquet."""

import json
import shutil

import numpy as np
import pytest

import preshuffle
from preshuffle import DataError, Feature, UsageError
from preshuffle.dataset.open import open_dataset
from preshuffle.formats.limits import Limits
from preshuffle.outputs.scanning import scan_shard
from preshuffle.verify.dataset_checks import verify
from tests.rows import read_rows
from tests.support import build
from tests.token_files import END, LENGTH, TOKENS, write_documents

STORED = ["input_ids", "seq_lengths"]
ARRAYS = ["input_ids", "input_ids_segment_ids", "input_ids_positions"]
SHARD = "train/train-e0000-00000-of-00003.ds"


def both(pair, split="train"):
    return [preshuffle.load(pair / name, split) for name in ("tokens", "parquet")]


def arrays(batches):
    return [[np.asarray(features[name]).tolist() for name in ARRAYS] for features in batches]


@pytest.mark.parametrize(
    ("split", "arguments"),
    [
        ("train", {"epochs": "all"}),
        ("train", {"rank": 1, "world_size": 2, "start": 4}),
        ("train", {"rank": 1, "world_size": 2, "split_batches": True}),
        ("test", {}),
    ],
)
def test_the_batches_are_the_same(pair, split, arguments):
    ours, theirs = (list(data.batches(**arguments)) for data in both(pair, split))
    assert arrays(x.features for x in ours) == arrays(x.features for x in theirs)
    assert [x.table for x in ours] == [x.table.select(STORED) for x in theirs]
    assert [x.origins for x in ours] == [x.origins for x in theirs]


def test_a_later_epoch_has_the_batches_in_a_new_order(pair):
    data = preshuffle.load(pair / "tokens")
    first, again = (arrays(x.features for x in data.batches(epoch)) for epoch in (0, 2))
    assert first != again and sorted(first) == sorted(again)


def test_the_feature_of_the_class_is_not_offered(pair, cli):
    data = preshuffle.load(pair / "tokens")
    assert list(data.schema) == STORED
    assert set(next(iter(data)).features) == {*STORED, *ARRAYS}
    with pytest.raises(UsageError, match="'kind', which no example has"):
        preshuffle.load(pair / "tokens", schema={"kind": Feature("object")})
    assert "no feature 'kind'" in cli("inspect", pair / "tokens", "--find=kind=a").stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["as_torch", "as_tf_dataset", "as_grain"])
def test_each_framework_gets_the_same_batches(pair, method):
    ours, theirs = (arrays(getattr(data, method)(epochs=2)) for data in both(pair))
    assert ours == theirs and len(ours) == 2 * len(both(pair)[0])


@pytest.mark.slow
def test_a_trainer_gets_the_same_labels_and_positions(pair, tmp_path):
    import transformers

    from tests.loops.models import arguments, tiny

    def inputs(data):
        trainer = preshuffle.planned(transformers.Trainer)(tiny(), arguments(tmp_path), None, data)
        loader = trainer.get_train_dataloader()
        return [{name: np.asarray(x).tolist() for name, x in each.items()} for each in loader]

    ours, theirs = map(inputs, both(pair))
    assert ours == theirs and {"labels", "position_ids"} < ours[0].keys()


@pytest.mark.parametrize("flag", ["--until-step=30", f"--find=input_ids={END}"])
def test_inspect_gives_the_same_answers(pair, cli, flag):
    ours, theirs = (cli("inspect", pair / x, flag, "--json") for x in ("tokens", "parquet"))
    assert ours.returncode == 0 and json.loads(ours.stdout) == json.loads(theirs.stdout)


def test_inspect_shows_a_step_and_draws_the_page(pair, cli, tmp_path):
    shown = json.loads(cli("inspect", pair / "tokens", "--step=1", "--json").stdout)["examples"]
    rows = read_rows(pair / "parquet")[4:8]
    assert [x["values"] for x in shown] == [{name: row[name] for name in STORED} for row in rows]
    assert cli("inspect", pair / "tokens", "--html", tmp_path / "page.html").returncode == 0
    assert "seq_len=7" in (tmp_path / "page.html").read_text()


def test_a_shard_is_read_in_blocks_within_the_limit(pair):
    stored = open_dataset(str(pair / "tokens"))
    shard = stored.manifest.splits["train"].epochs[0].shards[0]
    blocks = [x.payloads for x in scan_shard(stored, shard, 0, Limits(512))]
    assert len(blocks) > 2 and max(block.nbytes for block in blocks) <= 512
    rows = [row["input_ids"] for block in blocks for row in block.to_pylist()]
    assert rows == [x["input_ids"] for x in read_rows(pair / "parquet")[: shard.examples]]


@pytest.fixture
def copy(pair, out):
    return shutil.copytree(pair / "tokens", out)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x41
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("suffix", "offset", "problem"),
    [
        ("", 2 * LENGTH, "row 2 does not match its hash"),
        (".index", 0, "row 1 does not match its .index"),
        (".rows", 8, "row 1 is damaged in .rows"),
        (".rows", 12, "row 1 does not match its hash"),
    ],
)
def test_damage_is_found_by_verify_and_by_the_reader(copy, suffix, offset, problem):
    flip(copy / (SHARD + suffix), offset)
    by_checksum, by_reading = verify(str(copy)).faults
    assert by_checksum == f"{SHARD}{suffix} does not match its checksum"
    assert problem in by_reading
    with pytest.raises(DataError, match=f"{SHARD} is damaged: {problem}"):
        list(preshuffle.load(copy))


def test_damaged_padding_is_found(pair, copy):
    rows = read_rows(pair / "parquet")
    short = next(n for n, row in enumerate(rows) if len(row["input_ids"]) < LENGTH)
    flip(copy / SHARD, 2 * LENGTH * (short + 1) - 1)
    assert f"row {short + 1} has wrong padding" in verify(str(copy)).faults[1]
    with pytest.raises(DataError, match="has wrong padding"):
        list(preshuffle.load(copy))


def test_no_damaged_byte_gives_other_rows(tmp_path, out):
    build(write_documents(tmp_path / "in", 5), out, **TOKENS | {"batch_size": 1})
    stored = open_dataset(str(out))
    (shard,) = stored.manifest.splits["train"].epochs[0].shards

    def rows():
        return [x.payloads for x in scan_shard(stored, shard, 0, Limits())]

    sound, unnoticed = rows(), set()
    for file in shard.files:
        for offset in range(file.size):
            flip(out / file.name, offset)
            try:
                assert rows() == sound
                unnoticed.add(file.name.rpartition(".")[2])
            except DataError:
                pass
            flip(out / file.name, offset)
    assert unnoticed <= {"metadata", "index"}  # It needs neither the name nor the padding's end.


@pytest.mark.parametrize("suffix", ["", ".index", ".metadata", ".rows"])
def test_a_cut_or_missing_file_stops_a_run_at_once(copy, suffix):
    path = copy / (SHARD + suffix)
    path.write_bytes(path.read_bytes()[:-1])
    assert verify(str(copy)).faults[0].startswith(f"{SHARD}{suffix} has ")
    with pytest.raises(DataError, match=f"{SHARD}{suffix} is damaged: it has"):
        preshuffle.load(copy).batches()
    path.unlink()
    assert verify(str(copy)).faults == [f"{SHARD}{suffix} is missing"]
    with pytest.raises(DataError, match=f"{SHARD}{suffix} is missing"):
        preshuffle.load(copy).batches()


def test_verify_finds_changed_metadata_and_a_stray_shard(copy):
    flip(copy / f"{SHARD}.metadata", 0)
    (copy / "train/other.ds").touch()
    assert verify(str(copy)).faults == [
        f"{SHARD}.metadata does not match its checksum",
        "train/other.ds is not in the manifest, but a glob would take it for a shard",
    ]
