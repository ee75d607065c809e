"""Puts a finished dataset in its place, all or nothing, even if the power fails.

A build stages everything in `DIR/.preshuffle/<id>/`, its manifest last. From then on the commit can
be finished by anyone, as often as need be: the old manifest goes, then the old files, then the new
files are linked in (in a remote store, copied), then the new manifest. While `DIR` has no manifest,
readers use the staged dataset. Each of these steps is synced to the disk before the next.

`begin`, `place` and `finish` are the commit in three parts, so that a graph can spread the copying,
and the clearing, over its workers. A runner may repeat each part, even while it is still going on.
"""

import contextlib
import errno
import functools
import json
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePosixPath
from typing import TypeVar

from preshuffle.dataset.checksum import measure
from preshuffle.dataset.filenames import MANIFEST, STAGING, TOKEN_SUFFIX
from preshuffle.dataset.manifest import FileInfo, Manifest, decode_manifest, read_manifest
from preshuffle.dataset.staging import Staging, stagings
from preshuffle.errors import DataError, PreshuffleError, UsageError, listing
from preshuffle.storage import join, storage_of

T = TypeVar("T")

_OBSOLETE = "obsolete.json"
_ATTEMPTS = 3


def commit(staging: Staging, manifest: Manifest, *, overwrite: bool = True) -> None:
    """Publishes the staged files from one process."""
    names = persist(lambda: begin(staging, manifest, overwrite=overwrite))
    place_all(staging, names)
    persist(lambda: finish(staging, manifest))
    staging.clear()


def persist(part: Callable[[], T]) -> T:
    """Repeats a part of the commit that fails, because the old manifest may be gone already.

    It does not pause: a store's driver has waited for as long as it thinks right.
    """
    for _ in range(_ATTEMPTS):
        try:
            return part()
        except (UsageError, DataError):
            raise
        except PreshuffleError as error:
            failure = error
    raise PreshuffleError(
        f"{failure} The next build finishes a commit that has begun, and with --reuse it does no "
        "more than that."
    ) from failure


def begin(staging: Staging, manifest: Manifest, *, overwrite: bool = True) -> list[str]:
    """Withdraws the old dataset in favour of the staged one. Gives the names to `place`."""
    with staging.holding("commit", wait=True):
        finish_others(staging)
        try:
            if not staging.is_complete():
                _stage_manifest(staging, manifest, overwrite)
            return _withdraw_old(staging, manifest)
        except FileNotFoundError as error:
            _check_published(staging, manifest, error)
            return []


def place(staging: Staging, name: str) -> None:
    """Gives one staged file its name in the output."""
    try:
        storage_of(staging.output).link(join(staging.dataset, name), join(staging.output, name))
    except FileNotFoundError as error:
        if staging.is_complete():  # Otherwise another attempt has ended, which `finish` checks.
            raise _vanished(staging, error) from None


def place_all(staging: Staging, names: Iterable[str]) -> None:
    storage_of(staging.output).each(lambda name: persist(lambda: place(staging, name)), names)


def finish(staging: Staging, manifest: Manifest) -> None:
    """Publishes the manifest, once every file has been placed. The staging may then be cleared."""
    with staging.holding("commit", wait=True):
        try:
            _publish_manifest(staging, manifest)
        except FileNotFoundError as error:
            _check_published(staging, manifest, error)
        # With a file missing, a late `begin` cannot withdraw the dataset to publish it again.
        for name in (MANIFEST, *_names(manifest)[:1]):
            storage_of(staging.output).delete(join(staging.dataset, name))


def finish_others(own: Staging) -> None:
    """Finishes any commit that another build has begun. The caller holds the commit lock."""
    for other in stagings(own.output):
        if other != own and other.is_complete():
            storage, path = storage_of(other.output), join(other.dataset, MANIFEST)
            with contextlib.suppress(FileNotFoundError):  # Then it was being cleared.
                manifest = decode_manifest(storage.read(path), path)
                storage.each(functools.partial(place, other), _withdraw_old(other, manifest))
                _publish_manifest(other, manifest)
            other.clear()


def _stage_manifest(staging: Staging, manifest: Manifest, overwrite: bool) -> None:
    storage, output, names = storage_of(staging.output), staging.output, _names(manifest)
    _check_staged(staging, manifest)
    if not overwrite and read_manifest(output) not in (None, manifest):
        staging.clear()
        raise UsageError(
            f"Another build has put a dataset in {output} since this one started.\n"
            "Choose another folder, or add --overwrite to replace it."
        )
    obsolete = owned_files(output)
    check_no_clash(output, obsolete, manifest.splits, names)
    note, draft = join(staging.folder, _OBSOLETE), join(staging.folder, MANIFEST)
    storage.write(note, json.dumps(sorted(obsolete)).encode())
    storage.write(draft, manifest.encode())
    files = [note, draft, *(join(staging.dataset, name) for name in names)]
    above = [staging.folder, join(output, STAGING), output]
    storage.sync([*files, *_folders(staging.dataset, names), *above])
    storage.link(draft, join(staging.dataset, MANIFEST))


def _withdraw_old(staging: Staging, manifest: Manifest) -> list[str]:
    storage, output, names = storage_of(staging.output), staging.output, _names(manifest)
    # A name that stays is replaced and not deleted: another attempt may have published it.
    obsolete = set(json.loads(storage.read(join(staging.folder, _OBSOLETE)))) - set(names)
    _check_staged(staging, manifest)
    storage.sync([staging.dataset])
    # By the same kind of request as the rest, so that a store that refuses it does so now.
    storage.delete_all([join(output, MANIFEST)])
    storage.sync([output])
    storage.delete_all([join(output, name) for name in sorted(obsolete)])
    for folder in reversed(_folders(output, obsolete)[1:]):
        with contextlib.suppress(FileNotFoundError):
            storage.sync([folder])
        storage.prune(folder)
    return names


def _publish_manifest(staging: Staging, manifest: Manifest) -> None:
    storage, output = storage_of(staging.output), staging.output
    storage.sync(_folders(output, _names(manifest)))
    storage.link(join(staging.dataset, MANIFEST), join(output, MANIFEST))
    storage.sync([output])
    with contextlib.suppress(OSError):  # The build may have made these. Some may be unreadable.
        storage.sync(map(str, PurePosixPath(output).parents))


def _check_published(staging: Staging, manifest: Manifest, error: FileNotFoundError) -> None:
    """A staged file is gone. That is no fault if another attempt has finished the commit."""
    storage, output = storage_of(staging.output), staging.output
    if read_manifest(output) != manifest:
        if not all(storage.each(lambda file: _holds(output, file), manifest.all_files())):
            raise _vanished(staging, error) from None
        # Where locks do not work, a late attempt may have deleted the new manifest.
        storage.write(join(output, MANIFEST), manifest.encode())
        storage.sync([join(output, MANIFEST), output])


def _vanished(staging: Staging, error: FileNotFoundError) -> PreshuffleError:
    return PreshuffleError(
        f"{error.filename} vanished before it was published.\n"
        f"Let only one build at a time write to {staging.output}, and build again."
    )


def _names(manifest: Manifest) -> list[str]:
    return [file.name for file in manifest.all_files()]


def _folders(root: str, names: Iterable[str]) -> list[str]:
    """The root, and then the folders in it that lead to these names, in sorted order."""
    return [root, *sorted({join(root, above) for name in names for above in folders_above(name)})]


def _check_staged(staging: Staging, manifest: Manifest) -> None:
    """Checks that every new file is staged in full, before the old dataset is deleted."""
    found = storage_of(staging.output).walk(staging.dataset, lambda name: name.endswith(".partial"))
    sizes = {file.path: file.size for file in found}
    for file in manifest.all_files():
        if sizes.get(path := join(staging.dataset, file.name)) != file.size:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _holds(output: str, file: FileInfo) -> bool:
    found = storage_of(output).stat(join(output, file.name))
    if not found or found.size != file.size:
        return False
    return measure(output, file.name).crc32c == file.crc32c


def folders_above(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def owned_files(output: str) -> set[str]:
    """The files that the output's manifest lists. A commit may delete no others."""
    try:
        manifest = read_manifest(output)
    except DataError as error:
        cause = str(error).splitlines()[0]
        raise UsageError(
            f"{cause}\nIt will not be replaced: empty the folder, or choose another."
        ) from None
    return {file.name for file in manifest.all_files()} if manifest else set()


def check_no_clash(
    output: str, owned: set[str], splits: Collection[str], files: Collection[str]
) -> None:
    """Refuses to go on if a file that is not ours would be replaced, or be taken for a shard."""
    storage, prefixes = storage_of(output), tuple(f"{split}-" for split in splits)
    folders = {"", *map(posixpath.dirname, files)}
    present = {
        posixpath.join(f, name) for f in folders for name in storage.children(join(output, f))
    }
    wanted = set(files)

    def is_like_a_shard(name: str) -> bool:
        is_in_split = posixpath.dirname(name) in splits
        return name.startswith(prefixes) or (is_in_split and name.endswith(TOKEN_SUFFIX))

    if clashes := sorted(n for n in present - owned if n in wanted or is_like_a_shard(n)):
        raise UsageError(
            f"{output} holds {listing(clashes, 3)}, which no manifest there lists, and which would "
            "be replaced or be taken for shards.\nMove such files away, or choose another --output."
        )
