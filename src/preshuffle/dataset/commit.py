"""Puts a finished dataset in its place, all or nothing.

A build stages everything in `DIR/.preshuffle/<id>/`, its manifest last. From then on the commit can
be finished by anyone, as often as need be: the old manifest goes, then the old files, then the new
files are linked in (in an object store, copied), then the new manifest. While `DIR` has no
manifest, readers use the staged dataset.
"""

import errno
import json
import os
import posixpath
from collections.abc import Collection, Iterator

from preshuffle.dataset.checksum import measure
from preshuffle.dataset.filenames import MANIFEST
from preshuffle.dataset.manifest import FileInfo, Manifest, decode_manifest, read_manifest
from preshuffle.dataset.staging import Staging
from preshuffle.errors import DataError, PreshuffleError, UsageError, listing
from preshuffle.storage import join, storage_of

_OBSOLETE = "obsolete.json"


def commit(staging: Staging, manifest: Manifest) -> None:
    """Publishes the staged files. A runner may repeat this, even while it is still going on."""
    storage, output = storage_of(staging.output), staging.output
    try:
        if not staging.is_complete():
            _check_staged(staging, manifest)
            obsolete = owned_files(output)
            check_no_clash(
                output, obsolete, manifest.splits, [f.name for f in manifest.all_files()]
            )
            storage.write(join(staging.folder, _OBSOLETE), json.dumps(sorted(obsolete)).encode())
            storage.write(join(staging.dataset, MANIFEST), manifest.encode())
        publish(staging)
    except FileNotFoundError as error:
        # Either another attempt has finished and cleared the staging, or the files are lost.
        if read_manifest(output) != manifest:
            if not all(storage.each(lambda file: _holds(output, file), manifest.all_files())):
                raise PreshuffleError(
                    f"{error.filename} vanished before it was published.\n"
                    f"Let only one build at a time write to {output}, and build again."
                ) from None
            storage.write(join(output, MANIFEST), manifest.encode())
    staging.clear()


def publish(staging: Staging) -> None:
    storage, output, dataset = storage_of(staging.output), staging.output, staging.dataset
    manifest = decode_manifest(storage.read(join(dataset, MANIFEST)), join(dataset, MANIFEST))
    names = [file.name for file in manifest.all_files()]
    # A name that stays is replaced and not deleted: another attempt may have published it.
    obsolete = set(json.loads(storage.read(join(staging.folder, _OBSOLETE)))) - set(names)
    _check_staged(staging, manifest)
    storage.delete(join(output, MANIFEST))
    storage.each(storage.delete, [join(output, name) for name in sorted(obsolete)])
    for folder in sorted(
        {parent for name in obsolete for parent in folders_above(name)}, reverse=True
    ):
        storage.prune(join(output, folder))
    storage.each(lambda name: storage.link(join(dataset, name), join(output, name)), names)
    storage.link(join(dataset, MANIFEST), join(output, MANIFEST))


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
    if clashes := sorted(n for n in present - owned if n in wanted or n.startswith(prefixes)):
        raise UsageError(
            f"{output} holds {listing(clashes, 3)}, which no manifest there lists, and which would "
            "be replaced or be taken for shards.\nMove such files away, or choose another --output."
        )
