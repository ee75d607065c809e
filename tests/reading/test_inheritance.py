"""A continuation has the inputs and options of the dataset that it continues, and spares it."""

import dataclasses
import functools
import json
import runpy
import shutil
from pathlib import Path

import apache_beam as beam
import pyarrow.parquet as pq
import pytest

import preshuffle
from preshuffle import DataError, Options, PreshuffleError, UsageError
from preshuffle.pipelines.runners.cluster import for_workers
from preshuffle.pipelines.runners.launch import runner_of
from preshuffle.reading.inheritance import inherit
from preshuffle.transforms import (
    BuildDataset,
    OrderBatches,
    PackBatches,
    PartitionByClass,
    PlanBatches,
    ReadExamples,
    ShuffleExamples,
    WriteDataset,
)
from tests.graphs import new_pipeline
from tests.jobs import TEMPLATES
from tests.support import build, shard_bytes

slow = pytest.mark.slow

STORED = Path(__file__).parents[1] / "compatibility"
OLD = {"batch_size": 4, "weights": "web=3,books=1", "steps": 5, "epochs": 2, "seed": 7}
OLD |= {"format": "parquet", "max_record_size": "1MiB"}
PK = {"batching": "pk", "classes_per_batch": 2}
PACKED = {"pack": ["ids"], "pack_length": 8}
BY_TOKENS = {"batch_size": 1, "length_by": "ids", "batch_tokens": 9, "steps": None}


def write_rows(path, ids, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps({"id": n, **columns}) + "\n" for n in ids))


def ids_in(folder):
    return set(pq.read_table(sorted(Path(folder).glob("train-*")))["id"].to_pylist())


def files_in(folder):
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {x: (x.stat().st_mtime_ns, x.is_file() and x.read_bytes()) for x in paths}


def rewrite(change):
    manifest = json.loads(Path("old/manifest.json").read_text())
    change(manifest)
    Path("old/manifest.json").write_text(json.dumps(manifest))


def continued(**given):
    return inherit(Options(continue_from="old", **given))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("first"))
        write_rows("data/web/a.jsonl", range(40))
        write_rows("data/books/a.jsonl", range(100, 120))
        write_rows("data/math/a.jsonl", range(200, 210))
        write_rows("data/exam/a.jsonl", range(300, 304))
        inputs = ["data/web", "books=data/books", {"path": "data/exam", "split": "test"}]
        build(inputs, "old", **OLD)
    return folder


@pytest.fixture(autouse=True)
def here(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first, tmp_path / "here"))


def test_all_but_the_length_is_inherited_once():
    options = continued()
    expected = Options(**OLD | {"steps": None, "epochs": None})
    assert (options.stored(), options.at_step) == (expected.stored(), 10)
    sources = [(x.label, x.path, x.format, x.split) for x in options.input]
    assert sources == [
        ("web", "data/web", "json", None),
        ("books", "data/books", "json", None),
        ("exam", "data/exam", "json", "test"),
    ]
    assert continued(at_step=0).at_step == 0
    assert inherit(dataclasses.replace(Options(continue_from="old"), seed=1)) == continued(seed=1)
    assert continued(seed=None, input=None) == options and continued(seed=0).seed == 0
    flink = runner_of(["--runner=FlinkRunner", "--environment_type=LOOPBACK"])
    remote = for_workers(options, flink)
    assert remote.continue_from == str(Path("old").absolute())
    shutil.rmtree("old")
    assert inherit(options) is options and inherit(remote) is remote


@pytest.mark.parametrize(
    ("before", "given", "expected"),
    [
        ({}, {"stop": "first-exhausted"}, {"weights": {"web": 3, "books": 1}}),
        (PACKED, {"pack_length": 4}, {"pack": ("ids",), "pack_length": 4}),
        (PACKED | {"too_long": "drop"}, {"without": "pack"}, {"pack_length": None}),
        ({}, {"temperature": 2}, {"weights": None}),
        ({"weights": None, "temperature": 2}, {"weights": "uniform"}, {"temperature": None}),
        ({"stop": "first-exhausted"}, {"stage": "2:uniform"}, {"weights": None, "stop": None}),
        ({"stop": "first-exhausted"}, {"without": "weights"}, {"weights": None, "stop": None}),
        ({}, {"input": {"path": "data/web", "weight": 2}}, {"weights": {"web": 2}}),
        ({}, {"length_by": "ids", "batch_tokens": 9}, {"batch_size": 1}),
        (BY_TOKENS | {"too_long": "drop"}, {"batch_size": 2}, {"batch_tokens": None}),
        (PK, {"batching": "pure"}, {"classes_per_batch": None}),
        ({"order": "even"}, {"batching": "stratified"}, {"order": "random"}),
        ({}, {"format": "jsonl"}, {"compression": "none"}),
        ({"compression": "zstd"}, {"format": "jsonl"}, {"compression": "zstd"}),
        ({"compression": "zstd"}, {"format": "tfds"}, {"compression": "none"}),
        (
            {"format": "tfds", "compression": "none", "name": "a"},
            {"format": "parquet"},
            {"name": None, "compression": "snappy"},
        ),
    ],
)
def test_what_is_given_displaces_what_it_must(before, given, expected):
    rewrite(lambda manifest: manifest["options"].update(before))
    options = continued(**given)
    assert {name: getattr(options, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("before", "given", "cure"),
    [
        (BY_TOKENS, {"steps": 3}, "batch-tokens"),
        (PACKED, {"unique_by": "id"}, "pack"),
        ({"batching": "stratified"}, {"order": "even"}, "batching"),
    ],
)
def test_another_clash_names_what_to_leave_out(before, given, cure):
    rewrite(lambda manifest: manifest["options"].update(before))
    with pytest.raises(UsageError, match=f"--without {cure}\\.$"):
        continued(**given)
    assert getattr(continued(**given, without=cure), next(iter(given)))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"input": "data/math"}, "web=data/web books=data/books exam=data/exam math=data/math"),
        ({"input": ["x/exam", "books=b"]}, "web=data/web books=b exam=x/exam"),
        ({"input": "data/books/"}, "web=data/web books=data/books/ exam=data/exam"),
        ({"without": "input=web,input=exam"}, "books=data/books"),
        ({"without": "input", "input": "data/math"}, "math=data/math"),
    ],
)
def test_a_source_is_replaced_added_or_dropped(given, expected):
    sources = continued(**given).input
    assert " ".join(f"{x.label}={x.path}" for x in sources) == expected
    assert all((x.split == "test") == (x.label == "exam") for x in sources)


def test_sources_that_share_a_name_are_replaced_together():
    rewrite(lambda manifest: manifest["inputs"]["sources"][2].update(name="web"))
    with pytest.raises(UsageError, match="Several inherited sources have the name 'web'"):
        continued(input="web=a")
    for given in (["web=a", "web=data/exam"], ["web=data/exam", "web=a"]):
        sources = [(x.path, x.split) for x in continued(input=given).input]
        assert sources == [("a", None), ("data/books", None), ("data/exam", "test")]


def test_a_subset_and_a_date_are_inherited():
    card = "---\nconfigs:\n- {config_name: a, data_files: a/*}\n- {config_name: b, data_files: b/*}"
    for n, name in enumerate(["a/2026-01-01", "b/2026-01-01", "b/2026-01-02"]):
        write_rows(f"hub/{name}.jsonl", [n])
    Path("hub/README.md").write_text(f"{card}\n---\n")
    build("hub", "old", subset="b", input_before="2026-01-02", format="parquet", overwrite=True)
    build(None, "new", continue_from="old")
    assert ids_in("new") == {1}
    assert continued(input_before="2026-02-01").input[0].before == "2026-02-01"
    assert continued(without="input-before").input[0].before is None


@slow
@pytest.mark.filterwarnings("ignore")
def test_every_way_in_gives_the_same_dataset(cli):
    given = {"continue_from": "old", "at_step": 3, "input": "data/math", "temperature": 2}
    build(output="expected", **given)
    assert ids_in("expected") >= {0, 100, 200}
    flags = [f"--{name}={value}" for name, value in given.items()]
    launcher = runpy.run_path(str(TEMPLATES / "dataflow/launcher.py"))
    assert cli("build", *launcher["flags"]([*flags, "--weights="]), "--output=a").returncode == 0
    Path("c.yaml").write_text(json.dumps(given))
    preshuffle.build(output="b", config="c.yaml")
    same = Options(**given, output="c")
    apart = Options(**given | {"temperature": None}), Options(temperature=2), Options(output="d")
    for read, partition, write in [(same, same, same), apart]:
        with new_pipeline() as pipeline:
            numbered = pipeline | ReadExamples(read) | PartitionByClass(partition)
            numbered | ShuffleExamples() | PackBatches() | OrderBatches() | WriteDataset(write)
    assert [shard_bytes(name) for name in "abcd"] == [shard_bytes("expected")] * 4


def test_a_later_step_cannot_change_what_was_read():
    blocks = new_pipeline() | ReadExamples(Options(continue_from="old"))
    for late in ({"at_step": 1}, {"input": "data/math"}, {"continue_from": "other"}):
        with pytest.raises(UsageError, match=f"is given {next(iter(late))}="):
            blocks | str(late) >> PartitionByClass(Options(**{"continue_from": "old"} | late))


@slow
def test_a_pcollection_continues_and_is_continued():
    def collect(output, **given):
        with new_pipeline() as pipeline:
            rows = pipeline | beam.Create([{"id": n} for n in range(8)])
            rows | BuildDataset(output=output, **given)

    def parity(row):
        return row["id"] % 2

    collect("a", class_by=parity, batch_size=2, format="parquet", seed=3)
    with pytest.raises(UsageError, match="A function gave the classes"):
        collect("b", continue_from="a")
    collect("b", continue_from="a", class_by=parity)
    stored = [json.loads(Path(x, "manifest.json").read_text())["options"] for x in "ab"]
    assert stored[0] == stored[1] and ids_in("b") == set(range(8))
    with pytest.raises(DataError, match=r"it was a PCollection.*\n.*--input examples=PATH"):
        build(None, "c", continue_from="b", class_by="id")


def test_elements_inherit_only_what_applies_to_them():
    rewrite(lambda manifest: manifest["options"].update(map="gone.py:f", delimiter=";"))
    shutil.rmtree("data")
    options = preshuffle.transforms.CollectExamples(continue_from="old").options
    assert (options.input, options.map, options.delimiter, options.seed) == ((), None, None, 7)
    with pytest.raises(UsageError, match="continue_from has no meaning for PlanBatches"):
        PlanBatches(continue_from="old")


@pytest.mark.parametrize("name", ["gone.py:f", f"{__name__}:<lambda>", "functools:partial"])
def test_a_function_that_cannot_be_found_must_be_given_again(name):
    rewrite(lambda manifest: manifest["options"].update(map=name))
    with pytest.raises(UsageError, match=r"cannot be inherited.*\nGive that function again"):
        continued()
    Path("gone.py").write_text("def f(table): return table")
    assert continued(map=(function := functools.partial(abs))).map is function
    rewrite(lambda manifest: manifest["options"].update(map="gone.py:f"))
    assert continued().map == "gone.py:f"


@slow
def test_features_that_are_gone_come_from_the_dataset():
    build(STORED / "pets.csv", "plain", format="tfds", class_by="pet")
    features = "plain/dataset/1.0.0/features.json"
    before = build(STORED / "pets.csv", "a", format="tfds", class_by="pet", features=features)
    shutil.rmtree("plain")
    after = build(None, "b", continue_from="a")
    assert after["inputs"]["tfds_features"] == before["inputs"]["tfds_features"]


@pytest.mark.parametrize("delete", [shutil.rmtree, lambda x: Path(x, "a.jsonl").unlink()])
def test_a_source_that_is_gone_is_left_out_only_if_it_has_no_weight(delete):
    delete("data/books")
    none, some = "1:web=1,books=0", "1:web=1,books=1"
    for given in ({}, {"stage": [none, some]}, {"weights": "web=1,books=0", "class_by": "id"}):
        with pytest.raises(DataError, match=r"no files at data/books.\n.*--without input=books"):
            continued(**given)
    for given in ({"weights": "web=1,books=0"}, {"stage": [none] * 2}, {"without": "input=books"}):
        assert [source.label for source in continued(**given).input] == ["web", "exam"]


@slow
def test_a_dropped_source_stays_dropped_down_a_chain():
    shutil.rmtree("data/books")
    build(None, "a", continue_from="old", at_step=2, without="input=books")
    build(None, "b", continue_from="a", at_step=1)
    assert max(ids_in("a") | ids_in("b")) < 100


@pytest.mark.parametrize("path", sorted(STORED.glob("v[12]/*")), ids=lambda x: x.name)
def test_an_earlier_release_stored_enough(path, monkeypatch):
    manifest = json.loads((path / "manifest.json").read_text())
    inputs = [f"{source['name']}=data/web" for source in manifest["inputs"]["sources"]]
    with pytest.raises(DataError, match="Run this in the folder of that build, give --input"):
        inherit(Options(continue_from=path))
    options = inherit(Options(continue_from=path, input=inputs))
    assert options.at_step == sum(x["steps"] for x in manifest["splits"]["train"]["epochs"])
    assert (options.format, options.compression, options.batch_size) == tuple(
        manifest["options"][name] for name in ("format", "compression", "batch_size")
    )


def link(name, target):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).symlink_to(Path(target).absolute())


def link_shards():
    shutil.move("old", "real")
    shutil.copytree("real", "old", copy_function=lambda source, copy: link(copy, source))


def shard(split):
    return min(Path("old").glob(f"{split}-*"))


@pytest.mark.parametrize(
    ("prepare", "flags", "words"),
    [
        (None, "--at-step 11", "past the end of"),
        (None, "--continue-from nowhere", "is no folder"),
        (lambda: Path("old/manifest.json").write_text("{"), "", "is damaged"),
        (lambda: shard("train").write_bytes(b"short"), "--at-step 1", "it has 5 bytes"),
        (lambda: shard("test").unlink(), "--at-step 0", "is missing"),
        (lambda: Path("old/_tables/classes.parquet").unlink(), "", "is missing"),
        (lambda: rewrite(lambda x: x["splits"].pop("train")), "", "has no split 'train'"),
        (lambda: shutil.rmtree("data/web"), "", "no files at data/web"),
        (None, "--input nothing", "No input files match nothing"),
        (None, "--without wieghts", "Did you mean 'weights'"),
        (None, "--without input", "is left to read"),
        (None, "--dedup-by @content,id", "Give it alone"),
        (None, "--output old", "overlaps"),
        (None, "--output old/next", "overlaps"),
        (None, "--output . --without input --input /nothing", "overlaps"),
        (lambda: link("latest", "old"), "--output latest/next", "overlaps"),
        (lambda: link("latest", "old"), "--continue-from latest --output old", "overlaps"),
        (lambda: link("new/_tables", "old/_tables"), "", "overlaps"),
        (link_shards, "--output real", "that --overwrite would replace"),
        (None, "--temp-dir old/temp", "--temp-dir old/temp overlaps"),
        (None, "--input all=. --output ../new", "old lies inside the input ."),
        (None, "--input all=o*", "old lies inside the input o*"),
    ],
)
def test_bad_use_is_refused_and_changes_nothing(cli, prepare, flags, words):
    if prepare:
        prepare()
    before = files_in("old")
    result = cli("build", "--continue-from=old", "--output=new", "--overwrite", *flags.split())
    assert result.returncode and words in result.stderr
    assert files_in("old") == before and not Path("new/manifest.json").exists()


def test_a_plan_and_a_last_step_spare_the_dataset_too(cli):
    assert "overlaps" in cli("plan", "--continue-from=old", "--temp-dir=old/temp").stderr
    numbered = new_pipeline() | ReadExamples(Options(continue_from="old"))
    placed = numbered | PartitionByClass(Options()) | ShuffleExamples() | PackBatches()
    with pytest.raises(PreshuffleError, match="overlaps"):
        placed | OrderBatches() | WriteDataset(Options(output="old", overwrite=True))


def test_shards_that_were_not_trained_on_may_be_gone():
    max(Path("old").glob("train-*")).unlink()
    assert continued(at_step=5).at_step == 5
    with pytest.raises(DataError, match="is missing"):
        continued(at_step=6)


@slow
@pytest.mark.parametrize("names", ["dog,cat", "names.txt"])
def test_labels_keep_their_numbers_down_a_chain(names):
    def labels(manifest):
        return manifest["inputs"]["schema"]["pet"]["names"]

    Path("names.txt").write_text("dog\ncat\n")
    Path("a.csv").write_text("id,pet\n1,cat\n2,dog\n")
    options = {"format": "tfds", "class_by": "pet", "class_names": names}
    assert labels(build("a.csv", "a", **options)) == ["dog", "cat"]
    Path("names.txt").unlink()
    Path("b.csv").write_text("id,pet\n3,bee\n")
    assert labels(build("b.csv", "b", continue_from="a")) == ["dog", "cat", "bee"]
    shutil.rmtree("a")
    Path("c.csv").write_text("id,pet\n4,ant\n")
    with pytest.raises(DataError, match=r"0 is 'ant', and not 'dog'.*\n.*leave out --class-names"):
        build("c.csv", "c", continue_from="b", class_names="ant,bee,cat,dog")
    with pytest.raises(DataError, match="leave out --class-names"):
        build("c.csv", "c", continue_from="b", class_names=f"{STORED}/v1/tfds")
    assert labels(build("c.csv", "c", continue_from="b")) == ["dog", "cat", "bee", "ant"]


@slow
def test_a_new_source_is_read_in_the_format_that_was_given_before():
    Path("a.txt").write_text("one, two\n")
    Path("b.txt").write_text("three, four\n")
    build("a.txt", "a", input_format="text", format="parquet")
    build("b.txt", "b", continue_from="a")
    assert pq.read_table(sorted(Path("b").glob("train-*"))).to_pylist() == [{"text": "three, four"}]


def test_without_an_output_no_input_is_asked_for(cli):
    assert "A build needs --output." in cli("build", "--continue-from=old").stderr
    with pytest.raises(UsageError, match="needs an output"):
        preshuffle.build(continue_from="old")
