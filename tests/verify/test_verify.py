"""`verify` finds damage, even where the manifest has been made to agree with it."""

import json
import shutil

import pytest
from google_crc32c import value as crc32c

from preshuffle.verify.dataset_checks import verify
from tests.support import build, example, read_records, write_records

SHARD = "train-e0000-00000-of-00002.tfrecord"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Records of one length, so that any two can change places."""
    labels = "a" * 48 + "b" * 32 + "c" * 16 + "d" * 16
    payloads = (example(id=i, label=label) for i, label in enumerate(labels))
    return write_records(tmp_path_factory.mktemp("data") / "data", payloads)


@pytest.fixture(scope="module")
def built(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "out"
    build(data, folder, class_by="label", batching="pure", batch_size=4, shards=2)
    return folder


@pytest.fixture
def pure(built, out):
    return shutil.copytree(built, out)


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def rewrite(folder, edit, *, cover_up):
    """Changes the records of the first shard, and perhaps its checksum in the manifest too."""
    records = read_records(folder, SHARD)
    edit(records)
    content = write_records(folder / SHARD, records).read_bytes()
    if cover_up:
        facts = {"size": len(content), "crc32c": f"{crc32c(content):08x}"}
        edit_manifest(folder, lambda m: epoch_of(m)["shards"][0].update(facts))


def epoch_of(manifest):
    return manifest["splits"]["train"]["epochs"][0]


def label_of(record):
    return record[-1:]


def swap(*, same_class):
    def edit(records):
        same = (label_of(record) == label_of(records[0]) for record in records[1:])
        other = 1 + list(same).index(same_class)
        records[0], records[other] = records[other], records[0]

    return edit


def faults(folder):
    return "\n".join(verify(str(folder)).faults)


def test_a_sound_dataset_passes(pure, cli):
    result = cli("verify", pure)
    assert result.returncode == 0
    assert "112 examples in 28 pure batches" in result.stdout


def test_a_flipped_bit_in_any_file(pure):
    for path in sorted(pure.rglob("*.*")):
        if path.name != "manifest.json":
            sound = path.read_bytes()
            path.write_bytes(sound[:60] + bytes([sound[60] ^ 4]) + sound[61:])
            assert f"{path.name} does not match its checksum" in faults(pure)
            path.write_bytes(sound)


def test_a_missing_shard(pure, cli):
    (pure / SHARD).unlink()
    result = cli("verify", pure)
    assert result.returncode == 1
    assert f"{SHARD} is missing" in result.stderr


def test_a_stray_shard(pure):
    shutil.copy(pure / SHARD, pure / "train-copy")
    assert "train-copy is not in the manifest" in faults(pure)


def test_swapped_records(pure):
    rewrite(pure, swap(same_class=True), cover_up=False)
    assert "does not match its checksum" in faults(pure)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (swap(same_class=False), "record 1: it is of class"),
        (lambda r: r.__setitem__(0, r[1]), "lost, altered"),
        (lambda r: r.__setitem__(0, example(id=127, label=label_of(r[0]))), "lost, altered"),
        (lambda r: r.pop(), "has 55 records"),
        (lambda r: r.append(r[0]), "more records than its index"),
    ],
    ids=["impure", "doubled", "altered", "lost", "added"],
)
def test_damage_that_the_manifest_covers_up(pure, edit, fault):
    rewrite(pure, edit, cover_up=True)
    assert fault in faults(pure)


@pytest.mark.parametrize("word", ["read", "written", "repeated", "dropped", "steps"])
def test_a_wrong_count(pure, word):
    edit_manifest(pure, lambda m: epoch_of(m).update({word: epoch_of(m)[word] + 1}))
    assert faults(pure)


@pytest.mark.parametrize(
    ("built_with", "claim", "fault"),
    [
        ({}, {"batching": "pure"}, "more than one class"),
        ({}, {"batching": "stratified"}, "each class's share"),
        ({}, {"batching": "pk", "classes_per_batch": 2}, "not 2 classes with 4"),
        ({}, {"batch_size": 4}, "not of size 4"),
        ({}, {"order": "round-robin"}, "out of turn"),
        ({}, {"order": "even"}, "out of turn"),
        ({"order": "pattern:a,b,c,d,a"}, {"order": "pattern:a,a,b,c,d"}, "out of turn"),
        ({}, {"weights": "uniform"}, "misses its share"),
        ({"temperature": 2}, {"temperature": 3}, "misses its share"),
        ({"weights": "uniform"}, {"stop": "first-exhausted"}, "has repeats"),
        ({"weights": "uniform", "stop": "first-exhausted"}, {"stop": None}, "lacks examples"),
        ({"steps": 5}, {"steps": 6}, "against --steps"),
        ({}, {"no_shuffle": True}, "not in their input order"),
        ({"split": "train=0.5,test=0.5"}, {"split": "train=0.6,test=0.4"}, "its share of 0.6"),
        ({"split": "train=0.5,test=0.5"}, {"split_by": "id"}, "its group belongs in"),
    ],
)
@pytest.mark.slow
def test_a_promise_that_the_shards_do_not_keep(data, out, built_with, claim, fault):
    build(data, out, class_by="label", batch_size=8, **built_with)
    edit_manifest(out, lambda manifest: manifest["options"].update(claim))
    assert fault in faults(out)


def test_a_class_out_of_its_input_order(data, out):
    build(data, out, class_by="label", no_shuffle=True, shards=2)
    rewrite(out, swap(same_class=True), cover_up=True)
    assert "not in their input order" in faults(out)


def test_records_that_change_sources(tmp_path, out):
    sources = [write_records(tmp_path / x, (example(id=i, z=x) for i in range(8))) for x in "ab"]
    build(sources, out, batching="pure", batch_size=2, order="round-robin", shards=2)
    rewrite(out, swap(same_class=False), cover_up=True)
    assert "in another class" in faults(out)


@pytest.mark.parametrize(
    ("content", "phrase"), [(b"{", "damaged"), (b'{"format_version": 99}', "Upgrade")]
)
def test_a_manifest_that_cannot_be_read(pure, cli, content, phrase):
    (pure / "manifest.json").write_bytes(content)
    result = cli("verify", pure)
    assert result.returncode == 1
    assert phrase in result.stderr
