"""All or nothing: an overwrite is cut short at each of its steps, on a disk and in the stores."""

import contextlib
import itertools
import os

import pytest

from preshuffle import DataError, Options, PreshuffleError, UsageError
from preshuffle.dataset.commit import begin, commit, finish, place
from preshuffle.dataset.manifest import decode_manifest, read_manifest
from preshuffle.dataset.open import open_dataset
from preshuffle.dataset.staging import Staging
from preshuffle.options import DestinationOptions
from preshuffle.storage import Storage, join, storage_of
from preshuffle.verify.dataset_checks import verify
from preshuffle.writing.destination import claim
from tests.stores import contents, fresh
from tests.support import build, write_classes

NOTES = {"notes.txt": b"not preshuffle's"}

on_disk = pytest.mark.parametrize("root", ["disk"], indirect=True)


def claim_of(output, overwrite=True):
    options = Options(output=output, overwrite=overwrite)
    return claim(Staging.new(output), DestinationOptions.of(options))


def begin_another(output, overwrite=True):
    with claim_of(output, overwrite):
        pass


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """The files of an old dataset and a new one: some share a name, and some are obsolete."""
    folder = tmp_path_factory.mktemp("datasets")
    source = write_classes(folder / "in", {"a": 12})
    build(source, folder / "old", seed=1, epochs=2)
    build(source, folder / "new", seed=2)
    old, new = (contents(str(folder / name)) for name in ("old", "new"))
    return old, new, read_manifest(str(folder / "new"))


def stage(root, old, new):
    """An output that holds the old dataset, with the new one staged and about to be committed."""
    staging, storage = Staging.new(fresh(root)), storage_of(root)
    for name, data in (old | NOTES).items():
        storage.write(join(staging.output, name), data)
    for name in new.keys() - {"manifest.json"}:
        storage.write(join(staging.dataset, name), new[name])
    return staging


@contextlib.contextmanager
def before_each_change(root, action):
    """Calls `action()` before each change to a file, but not for the changes that it makes."""
    kind, busy = type(storage_of(root)), []

    def watched(method):
        def call(*arguments):
            if busy:
                return method(*arguments)
            busy.append(True)
            try:
                action()
                return method(*arguments)
            finally:
                busy.pop()

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "each", Storage.each)  # One at a time, so that steps have numbers.
        # The commit must hold on a file system that has no locks. test_lock.py tests the locks.
        patch.setattr(kind, "lock", lambda *_, **__: contextlib.nullcontext())
        for name in ("write", "link", "delete", "delete_all", "delete_tree"):
            patch.setattr(kind, name, watched(getattr(kind, name)))
        yield


def at_step(number, action):
    steps = itertools.count()
    return lambda: next(steps) == number and action()


def kill():
    raise Killed


def seen(output):
    """The files that a reader finds. Wherever a manifest lies, a glob must find them too."""
    stored = open_dataset(output)
    names = ["manifest.json", *(file.name for file in stored.manifest.all_files())]
    shards = storage_of(output).glob(stored.path("train-*"))
    assert sorted(shards) == sorted(stored.path(n) for n in names if n.startswith("train-"))
    return {name: storage_of(output).read(stored.path(name)) for name in names}


def count_steps(root, datasets):
    old, new, manifest = datasets
    staging, steps = stage(root, old, new), itertools.count()
    with before_each_change(root, lambda: next(steps)):
        commit(staging, manifest)
    return next(steps)


def test_readers_find_one_whole_dataset_at_every_step(root, datasets):
    old, new, manifest = datasets
    staging, history = stage(root, old, new), []
    with before_each_change(root, lambda: history.append(seen(staging.output))):
        commit(staging, manifest)
    assert [files for files, _ in itertools.groupby(history)] == [old, new]
    assert len(history) > len(new)
    assert contents(staging.output) == new | NOTES


@on_disk
@pytest.mark.parametrize("then", ["the next build", "a retry"])
def test_a_kill_at_any_step_is_made_good(root, datasets, then):
    old, new, manifest = datasets
    for step in range(count_steps(root, datasets)):
        staging = stage(root, old, new)
        with before_each_change(root, at_step(step, kill)), pytest.raises(Killed):
            commit(staging, manifest)
        assert verify(staging.output).faults == []
        if then == "a retry":
            commit(staging, manifest)
        else:
            begin_another(staging.output)
        # The third step stages the manifest. From then on the commit is bound to end.
        expected = old if then == "the next build" and step < 3 else new
        assert contents(staging.output) == expected | NOTES
        assert not os.path.exists(join(staging.output, ".preshuffle"))


def test_a_failure_half_way_through_the_copies_is_finished_by_the_next_build(root, datasets):
    old, new, manifest = datasets
    staging = stage(root, old, new)
    with before_each_change(root, at_step(9, kill)), pytest.raises(Killed):
        commit(staging, manifest)
    assert read_manifest(staging.output) is None
    assert verify(staging.output).faults == []
    assert seen(staging.output) == new
    with pytest.raises(UsageError, match="holds a dataset"):
        begin_another(staging.output, overwrite=False)
    assert contents(staging.output) == new | NOTES


@on_disk
def test_a_twin_may_overtake_a_commit_at_any_step(root, datasets):
    old, new, manifest = datasets
    for step in range(count_steps(root, datasets)):
        staging = stage(root, old, new)
        with before_each_change(root, at_step(step, lambda s=staging: commit(s, manifest))):
            commit(staging, manifest)
        assert contents(staging.output) == new | NOTES


@on_disk
def test_a_first_build_has_no_manifest_over_partial_data(root, datasets):
    _, new, manifest = datasets
    staging, history = stage(root, {}, new), []

    def look():
        try:
            history.append(seen(staging.output))
        except DataError:
            history.append(None)

    with before_each_change(root, look):
        commit(staging, manifest)
    assert [files for files, _ in itertools.groupby(history)] == [None, new]


def test_a_build_whose_staging_another_has_cleared_leaves_the_old_dataset(root, datasets):
    old, new, manifest = datasets
    staging = stage(root, old, new)
    begin_another(staging.output)
    with pytest.raises(PreshuffleError, match="only one build at a time"):
        commit(staging, manifest)
    assert contents(staging.output) == old | NOTES


@on_disk
@pytest.mark.parametrize("name", ["train-mine.tfrecord", "_tables/classes.parquet"])
def test_files_of_others_are_neither_replaced_nor_taken_for_shards(root, datasets, name):
    _, new, manifest = datasets
    staging = stage(root, {name: b"mine"}, new)
    with pytest.raises(UsageError, match="no manifest there lists"):
        commit(staging, manifest)
    assert storage_of(root).read(join(staging.output, name)) == b"mine"


@on_disk
def test_a_disk_without_hard_links_will_do(root, datasets, monkeypatch):
    def refuse(*_):
        raise PermissionError

    old, new, manifest = datasets
    staging = stage(root, old, new)
    monkeypatch.setattr(os, "link", refuse)
    commit(staging, manifest)
    assert contents(staging.output) == new | NOTES


def test_the_steps_of_a_spread_commit_may_be_repeated_at_any_time(root, datasets):
    old, new, manifest = datasets
    staging = stage(root, old, new)
    names = begin(staging, manifest)
    assert sorted(names) == sorted(new.keys() - {"manifest.json"})
    for name in reversed(names):
        place(staging, name)
    assert begin(staging, manifest) == names
    assert seen(staging.output) == new
    for _ in range(2):
        place(staging, names[0])
        finish(staging, manifest)
        assert begin(staging, manifest) == []  # Even before the staging is cleared.
        assert read_manifest(staging.output) == manifest
        staging.clear()
        assert contents(staging.output) == new | NOTES


@on_disk
def test_a_commit_first_finishes_one_that_another_job_has_begun(root, datasets):
    old, new, manifest = datasets
    first = stage(root, old, new)
    second, other = Staging.new(first.output), decode_manifest(old["manifest.json"], "old")
    for name in old.keys() - {"manifest.json"}:
        storage_of(root).write(join(second.dataset, name), old[name])
    names = begin(first, manifest)
    with pytest.raises(UsageError, match="Another build has put a dataset"):
        commit(second, other, overwrite=False)
    for name in names:
        place(first, name)
    finish(first, manifest)
    assert contents(first.output) == new | NOTES


@on_disk
def test_a_file_that_is_lost_while_it_is_placed_fails_the_commit(root, datasets):
    old, new, manifest = datasets
    staging = stage(root, old, new)
    name = begin(staging, manifest)[0]
    os.remove(join(staging.dataset, name))
    with pytest.raises(PreshuffleError, match=f"{name} vanished"):
        place(staging, name)


@pytest.mark.parametrize("source", ["out/train-e0000-00000-of-00001.tfrecord", "out/tr*", "links"])
def test_an_overwrite_never_replaces_its_own_input(tmp_path, out, source):
    build(write_classes(tmp_path / "in", {"a": 12}), out)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/shard").symlink_to(next(out.glob("train-*")))
    before = contents(str(out))
    with pytest.raises(UsageError, match="belongs to the dataset that --overwrite would replace"):
        build(tmp_path / source, out, overwrite=True, seed=1)
    assert contents(str(out)) == before


def test_an_overwrite_may_read_other_files_in_the_output(out):
    source = write_classes(out / "raw/in", {"a": 12})
    build(source, out, overwrite=True)
    assert build(source, out, overwrite=True, seed=1)["options"]["seed"] == 1
