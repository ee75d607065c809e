"""`--class-names DIR`: the labels of an earlier dataset keep their numbers."""

import json
from pathlib import Path

import pyarrow.compute as pc
import pytest

from preshuffle.errors import DataError, UsageError
from preshuffle.options import Options
from preshuffle.pipelines.runners.cluster import for_workers
from preshuffle.pipelines.runners.launch import Ending, run_build, runner_of
from tests.layouts import found_in, lay_out, write_table
from tests.stores import fresh, upload
from tests.support import build, shard_bytes
from tests.tfds_support import builder_of

OUTPUTS = ["tfrecord", "tfds", "array-record", "parquet", "jsonl"]
STORED = sorted((Path(__file__).parents[1] / "compatibility").glob("v*/*/manifest.json"))


def photos(folder, *classes):
    return lay_out(folder, *(f"{name}/1.png" for name in classes))


def table(path, labels, names=None):
    return write_table(path, [{"id": n, "label": x} for n, x in enumerate(labels)], names)


def names_in(manifest):
    return {x: info["names"] for x, info in manifest["inputs"]["schema"].items() if "names" in info}


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monday")
    build(photos(folder / "photos", "cat", "dog", "eel"), folder / "out")
    return str(folder / "out")


@pytest.mark.parametrize("output", OUTPUTS[:4])
def test_new_classes_come_last_and_one_that_is_gone_keeps_its_number(tmp_path, monday, output):
    found = found_in(photos(tmp_path, "ant", "dog", "eel"), class_names=monday, format=output)
    assert found.names == ["cat", "dog", "eel", "ant"]
    assert (found.column("label"), found.warnings) == ({"train": [3, 1, 2]}, "")


@pytest.mark.slow
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_dataset_of_any_format_gives_its_numbers(tmp_path, out, output):
    build(table(tmp_path / "a.csv", [0, 1]), out, format=output, class_names="dog,cat")
    found = found_in(photos(tmp_path / "photos", "ant", "cat"), class_names=str(out))
    assert found.names == ["dog", "cat", "ant"]


def test_a_dataset_of_any_version_gives_its_numbers(tmp_path):
    versions = set()
    for path in STORED:
        manifest = json.loads(path.read_text())
        labels = names_in(manifest)
        rows = write_table(tmp_path / "a.csv", [dict.fromkeys(["n", *labels], 0)])
        schema = found_in(rows, class_names=str(path.parent)).inputs.schema
        assert {x: list(info.names) for x, info in schema.items() if info.names} == labels
        versions |= {manifest["format_version"] for _ in labels}
    assert 1 in versions


@pytest.mark.slow
def test_the_dataset_may_be_in_a_store(tmp_path, monday, root):
    earlier = upload(monday, fresh(root))
    assert found_in(photos(tmp_path, "ant"), class_names=earlier).names[2:] == ["eel", "ant"]


def in_capitals(rows):
    return rows.set_column(0, "kind", pc.utf8_upper(rows["kind"]))


@pytest.mark.slow
@pytest.mark.parametrize("function", [None, in_capitals])
def test_every_label_of_text_keeps_its_numbers(tmp_path, out, function):
    given = {"format": "tfds", "class_by": "kind,size", "map": function}
    path = write_table(tmp_path / "a.csv", [{"kind": "DOG", "size": "small"}])
    build(path, out, **given)
    write_table(path, [{"kind": "ANT", "size": "big"}])
    build(path, out, class_names=str(out), overwrite=True, **given)
    features = builder_of(out).info.features
    assert (features["kind"].names, features["size"].names) == (["DOG", "ANT"], ["small", "big"])
    (row,) = builder_of(out).as_dataset(split="train").as_numpy_iterator()
    assert row == {"kind": 1, "size": 1}


def renamed(rows):
    return rows.rename_columns({"label": "kind"})


def unchanged(rows):
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("function", [renamed, unchanged])
def test_a_label_keeps_its_numbers_through_a_map_or_the_build_warns(tmp_path, out, function):
    given = {"format": "parquet", "class_by": "@source", "map": function}
    build(images := photos(tmp_path / "photos", "cat", "dog"), out, **given)
    second = build(photos(images, "ant"), tmp_path / "second", class_names=str(out), **given)
    if function is renamed:
        assert "has no names for 'label', so its classes are numbered anew" in second["warnings"][0]
    else:
        assert (names_in(second), second["warnings"]) == ({"label": ["cat", "dog", "ant"]}, [])


@pytest.mark.parametrize("own", [None, ["cat", "dog"], ["cat", "dog", "eel", "ant"]])
def test_stored_numbers_stay_and_get_the_longer_list(tmp_path, monday, own):
    found = found_in(table(tmp_path / "a.parquet", [1, 0], own), class_names=monday)
    assert found.names == max(own or [], ["cat", "dog", "eel"], key=len)
    assert found.column("label") == {"train": [1, 0]}


@pytest.mark.parametrize("own", [["ant", "cat"], ["ant", "cat", "dog", "eel"]])
def test_stored_numbers_with_other_names_are_refused(tmp_path, monday, own):
    path = table(tmp_path / "a.parquet", [1, 0], own)
    with pytest.raises(DataError, match=r"has other names.*\n.*leave out --class-names"):
        found_in(path, class_names=monday)
    assert found_in(path).names == own


@pytest.mark.parametrize("labels", [[5, 7], ["dog", "ant"]])
def test_a_dataset_without_names_changes_nothing(tmp_path, out, labels):
    path, again = table(tmp_path / "a.csv", labels), tmp_path / "again"
    first = build(path, out, class_by="label")
    second = build(path, again, class_by="label", class_names=str(out))
    assert (shard_bytes(again), second["inputs"]) == (shard_bytes(out), first["inputs"])


@pytest.mark.parametrize("rows", [[{"label": "ant"}], [{"other": 1}]])
def test_text_that_stays_text_and_a_label_that_is_gone_are_left_alone(tmp_path, monday, rows):
    path = write_table(tmp_path / "a.csv", rows)
    assert found_in(path, class_names=monday) == found_in(path)


def test_a_folder_that_is_no_dataset_is_refused(tmp_path, monday):
    images = photos(tmp_path, "cat")
    with pytest.raises(DataError, match=r"cat has no manifest.json.\nGive the --output of a build"):
        found_in(images, class_names=str(tmp_path / "cat"))
    with pytest.raises(UsageError, match=r"no file or dataset .*missing for --class-names"):
        found_in(images, class_names=str(tmp_path / "missing"))
    assert found_in(images, class_names=monday).names == ["cat", "dog", "eel"]


def test_only_a_dataset_with_the_outer_folders_confirms_them_as_classes(tmp_path, monday):
    days = photos(tmp_path / "days", "mon/cat", "mon/dog", "tue/cat", "tue/dog")
    with pytest.raises(DataError, match="Either may be the classes"):
        found_in(days, class_names=monday)
    pets = photos(tmp_path / "pets", "ant/mon", "ant/tue", "dog/mon", "dog/tue")
    assert found_in(pets, class_names=monday).names == ["cat", "dog", "eel", "ant"]


@pytest.mark.slow
def test_reuse_goes_by_the_labels_and_not_by_their_folder(tmp_path, out, monday):
    images, other = photos(tmp_path / "photos", "ant", "dog"), tmp_path / "other"

    def again(folder):
        return run_build(Options(input=images, output=out, class_names=str(folder), reuse=True))

    assert [again(x) for x in (monday, monday, out)] == [Ending.BUILT, *[Ending.REUSED] * 2]
    build(images, other)
    with pytest.raises(UsageError, match="its 'label' does not start with the classes of"):
        again(other)
    build(table(tmp_path / "a.csv", [0]), other, overwrite=True)
    with pytest.raises(UsageError, match="its --class-names is"):
        again(other)


@pytest.mark.slow
def test_a_dataset_is_rebuilt_in_place_with_its_own_numbers(tmp_path, out):
    path = table(tmp_path / "a.csv", ["dog"] * 40)
    given = {"format": "tfds", "class_by": "label", "overwrite": True, "reuse": True}
    given |= {"split": "train=0.5,test=0.5", "split_by": "@content"}
    first = build(path, out, **given)
    assert build(path, out, class_names=str(out), **given) == first
    table(path, ["dog"] * 40 + ["ant"] * 40)
    second = build(path, out, class_names=str(out), **given)
    assert (names_in(second), second["warnings"]) == ({"label": ["dog", "ant"]}, [])
    assert (
        run_build(Options(input=path, output=out, class_names=str(out), **given)).name == "REUSED"
    )


def test_plan_counts_the_classes_that_a_build_would_have(tmp_path, out, monday, cli):
    flags = "--input", photos(tmp_path / "photos", "ant", "dog"), "--class-names", monday, "--json"
    planned = json.loads(cli("plan", *flags).stdout)
    built = json.loads(cli("build", *flags, "--output", out).stdout)
    assert (planned["classes"], planned["warnings"]) == (built["classes"], built["warnings"])
    refused = cli("plan", *flags, "--class-names", tmp_path / "photos")
    assert refused.returncode and "has no manifest.json" in refused.stderr


def test_workers_get_the_whole_path(monday, monkeypatch):
    monkeypatch.chdir(Path(monday).parent)
    runner = runner_of(["--runner=FlinkRunner"])
    assert for_workers(Options(class_names="out"), runner).class_names == (monday,)
