import json
import os

import pytest

from preshuffle.dataset.open import open_dataset
from tests.support import example, write_classes, write_records

SIZES = {"apple": 700, "orange": 230, "pear": 3}


@pytest.fixture(scope="module")
def fruit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fruit")
    write_classes(folder / "a.tfrecord", SIZES)
    write_classes(folder / "b.tfrecord.gz", {"orange": 41}, "GZIP")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--batching pure --split train=0.8,test=0.2 --shards 500",
        "--batching stratified --weights uniform --epochs 2",
        "--batching pk --classes-per-batch 2 --remainder drop",
        "--split train=0.5,test=0.5 --split-by id --steps 7,9",
    ],
)
def test_the_plan_is_what_the_build_does(cli, fruit, out, flags):
    flags = "--input", fruit, "--class-by=label", "--batch-size=16", "--json", *flags.split()
    planned = cli("plan", *flags, "--output", out)
    assert planned.returncode == 0
    assert not out.exists()
    plan, built = (
        json.loads(planned.stdout),
        json.loads(cli("build", *flags, "--output", out).stdout),
    )
    # The sizes of repeated and dropped records are taken to be their class's mean.
    for ours, theirs in [
        (plan, built),
        *((plan["splits"][s], x) for s, x in built["splits"].items()),
    ]:
        assert ours.pop("bytes") == pytest.approx(theirs.pop("bytes"), rel=0.01)
    shared = "classes", "read", "written", "repeated", "dropped", "rejected", "splits", "warnings"
    assert {key: plan[key] for key in shared} == {key: built[key] for key in shared}
    stored = open_dataset(str(out))
    for split in built["splits"]:
        rows = stored.counts(split, 0).select(["found", "written", "repeated", "dropped"])
        assert plan["class_counts"][split] == dict(zip(SIZES, rows.to_pylist(), strict=True))


def test_a_plan_for_people_needs_no_output_and_leaves_no_file(cli, fruit, tmp_path):
    flags = "--class-by=label", "--batching=pure", "--batch-size=16", "--temp-dir", tmp_path
    result = cli("plan", "--input", fruit, *flags)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["train", "100.0%", "1", "62", "1", "974", "992", "18", "0"] in rows
    assert ["pear", "3", "16", "13", "0"] in rows
    assert "of temporary space" in result.stdout
    assert "warning: In 'train', examples repeat within a batch" in result.stderr
    assert os.listdir(tmp_path) == []


def test_a_plan_refuses_what_a_build_would(cli, fruit):
    result = cli("plan", "--input", fruit, "--class-by=label", "--weights=aple=1")
    assert result.returncode == 2
    assert "Did you mean 'apple'?" in result.stderr
    assert cli("plan", "--input", fruit, "--output", fruit / "out").returncode == 2
    assert cli("plan").returncode == 2


def test_bad_records_are_counted_by_the_plan_and_located_by_the_summary(cli, tmp_path, out):
    path = write_records(
        tmp_path / "in", [example(label="a"), example(other=1), example(label="b")]
    )
    flags = "--input", path, "--output", out, "--class-by=label", "--max-bad-records=1"
    assert "would set aside 1 bad record." in cli("plan", *flags).stdout
    assert not out.exists()
    assert f"Rejected 1 bad record: see {out}/_rejects.jsonl" in cli("build", *flags).stdout
    summary = json.loads(cli("inspect", out, "--json").stdout)
    assert summary["rejected"] == 1
    assert os.path.getsize(summary["rejects_file"]) > 0
