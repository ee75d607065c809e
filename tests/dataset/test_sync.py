"""What a build syncs, and when, so that a loss of power leaves the old dataset or the new."""

import errno
import os
import re

import pytest

from preshuffle import PreshuffleError
from preshuffle.dataset import checksum
from preshuffle.dataset.manifest import read_manifest
from preshuffle.options.memory import Budget
from tests.stores import contents
from tests.support import build, write_classes

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")

STAGED = ".preshuffle/ID/dataset"


@pytest.fixture(scope="module")
def overwrite(tmp_path_factory):
    """The system calls of a build that replaces a dataset, in order, and the new files' names."""
    folder, calls = tmp_path_factory.mktemp("sync").resolve(), []
    source, out = write_classes(folder / "in", {"a": 600}), folder / "out"
    build(source, out, epochs=2)

    def note(verb, argument):
        function = getattr(os, verb)

        def noted(*arguments, **settings):
            path = arguments[argument]
            path = os.readlink(f"/proc/self/fd/{path}") if isinstance(path, int) else path
            result = function(*arguments, **settings)
            if os.path.isabs(path := os.fsdecode(path)):
                name = re.sub(r"/\w{32}\b", "/ID", os.path.relpath(path, out))
                calls.append(f"{verb} {name}")
            return result

        return noted

    with pytest.MonkeyPatch.context() as patch:
        for verb, argument in {"fsync": 0, "posix_fadvise": 0, "replace": 1, "remove": 0}.items():
            patch.setattr(os, verb, note(verb, argument))
        build(source, out, Budget(workers=2, range_bytes=4096), overwrite=True, seed=1, shards=2)
    return calls, [file.name for file in read_manifest(str(out)).all_files()]


def between(calls, first, last):
    return set(calls[calls.index(first) : calls.index(last)])


def test_all_that_is_staged_is_synced_before_the_staged_manifest_appears(overwrite):
    calls, names = overwrite
    staged = f"replace {STAGED}/manifest.json"
    for name in names:
        synced = between(calls, f"replace {STAGED}/{name}", staged)
        assert {f"fsync {STAGED}/{name}", f"fsync {os.path.dirname(f'{STAGED}/{name}')}"} <= synced
    notes = [".preshuffle/ID/manifest.json", ".preshuffle/ID/obsolete.json"]
    wanted = {f"fsync {path}" for path in (*notes, ".preshuffle/ID", ".preshuffle", ".")}
    assert wanted <= between(calls, f"replace {notes[0]}", staged)


def test_each_step_of_the_commit_is_synced_before_the_next(overwrite):
    calls, names = overwrite
    withdrawn, published = "remove manifest.json", "replace manifest.json"
    changes = [c for c in calls if re.match(r"(replace|remove) (train-|_tables/)[^.]", c)]
    assert {f"replace {name}" for name in names} < set(changes)
    assert f"fsync {STAGED}" in between(calls, f"replace {STAGED}/manifest.json", withdrawn)
    assert "fsync ." in between(calls, withdrawn, changes[0])
    assert {"fsync .", "fsync _tables"} <= between(calls, changes[-1], published)
    assert {"fsync .", "fsync .."} <= between(calls, published, f"remove {STAGED}/manifest.json")


def test_the_disk_starts_on_each_file_as_it_is_written_and_on_no_part(overwrite):
    calls, names = overwrite
    assert any(call.startswith("replace .preshuffle/ID/parts/") for call in calls)
    assert sum(call.startswith(f"posix_fadvise {STAGED}/") for call in calls) == len(names)
    assert not [c for c in calls if re.match(r"(fsync|posix_fadvise) .*/(parts|temp)/", c)]


def test_the_disk_starts_on_a_large_file_before_its_end(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *_: sizes.append(os.fstat(file).st_size))
    with checksum.create_summed(str(tmp_path / "dataset"), "shard") as file:
        for _ in range(40):
            file.write(bytes(1 << 20))
    assert sizes == [16 << 20, 32 << 20, 40 << 20]


def test_a_sync_that_fails_leaves_the_old_dataset(tmp_path, out, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    build(source := write_classes(tmp_path / "in", {"a": 12}), out)
    before = contents(str(out))
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((OSError, PreshuffleError), match="Input/output error"):
        build(source, out, overwrite=True, seed=1)
    assert contents(str(out)) == before
