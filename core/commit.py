"""Puts a finished dataset in its place, all or nothing.

A build stages everything in `DIR/.preshuffle/<id>/`, its manifest last. From then on the commit can
be finished by anyone, as often as need be: the old manifest goes, then the old files, then the new
files are linked in (in an object store, copied), then the new manifest. While `DIR` has no
manifest, readers use the staged dataset.
"""

import contextlib
import errno
import json
import os
import posixpath
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from preshuffle.checksum import measure
from preshuffle.errors import DataError, PreshuffleError, UsageError, listing
from preshuffle.layout import MANIFEST, STAGING
from preshuffle.manifest import FileInfo, Manifest, decode_manifest
from preshuffle.options import Options
from preshuffle.storage import join, storage_of

_OBSOLETE = "obsolete.json"
_TEMP_NOTE = "temp-dir.txt"


@dataclass(frozen=True)
class Staging:
    """One build's private folder inside the output."""

    output: str
    id: str

    @classmethod
    def new(cls, output: str) -> "Staging":
        return cls(storage_of(output).absolute(output), uuid.uuid4().hex)

    @property
    def folder(self) -> str:
        return join(self.output, STAGING, self.id)

    @property
    def dataset(self) -> str:
        return join(self.folder, "dataset")

    @property
    def parts(self) -> str:
        return join(self.folder, "parts")

    def temp(self, temp_dir: str | None) -> str:
        """Where to spill. A folder elsewhere is noted, so that it is cleared even after a kill."""
        if temp_dir is None and storage_of(self.output).local:
            return join(self.folder, "temp")
        temp_dir = temp_dir or tempfile.gettempdir()
        if not storage_of(temp_dir).local:
            raise UsageError(f"--temp-dir cannot be {temp_dir}.\nName a folder on a local disk.")
        path = join(storage_of(temp_dir).absolute(temp_dir), f"preshuffle-{self.id}")
        storage_of(self.output).write(
            join(self.folder, _TEMP_NOTE), path.encode(errors="surrogateescape")
        )
        return path

    def is_complete(self) -> bool:
        return storage_of(self.output).stat(join(self.dataset, MANIFEST)) is not None

    def clear(self) -> None:
        storage, note = storage_of(self.output), join(self.folder, _TEMP_NOTE)
        storage.delete(join(self.dataset, MANIFEST))
        if storage.stat(note):
            temp = storage.read(note).decode(errors="surrogateescape")
            if temp.endswith(f"/preshuffle-{self.id}"):
                storage_of(temp).delete_tree(temp)
        storage.delete_tree(self.folder)
        storage.prune(join(self.output, STAGING))


def stagings(output: str) -> list[Staging]:
    names = storage_of(output).children(join(output, STAGING))
    return [Staging(output, name) for name in names if len(name) == 32 and name.isalnum()]


def read_manifest(folder: str) -> Manifest | None:
    path = join(folder, MANIFEST)
    try:
        return decode_manifest(storage_of(path).read(path), path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def prepare(output: str, options: Options) -> None:
    """Finishes or clears what earlier builds left, and refuses an output that is in use."""
    storage = storage_of(output)
    for staging in stagings(output):
        if staging.is_complete():
            with contextlib.suppress(FileNotFoundError):  # Then it was being cleared.
                _publish(staging)
        staging.clear()
    names = [name for name in storage.children(output) if not name.startswith(".")]
    if names and not options.overwrite:
        held, cure = (
            ("a dataset", "replace it")
            if MANIFEST in names
            else (listing(names, 3), "build beside them")
        )
        raise UsageError(
            f"The output {options.output} exists, and holds {held}.\n"
            f"Choose another folder, or add --overwrite to {cure}."
        )
    splits = {"train", *(options.split or ()), *(s.split for s in options.input if s.split)}
    owned = _owned(output)
    _check_room(output, owned, splits, files=())
    if owned:
        _spare_inputs(output, owned, options)
    if storage.local:  # Or else the commit would fail when the old manifest is gone already.
        for folder in sorted({join(output, parent) for name in owned for parent in _parents(name)}):
            if os.path.isdir(folder) and not os.access(folder, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)


@contextlib.contextmanager
def claim(staging: Staging, options: Options) -> Iterator[None]:
    """Holds the output for one build, and leaves nothing of the build behind if it fails."""
    storage = storage_of(staging.output)
    if storage.stat(staging.output):
        raise UsageError(f"The output {options.output} exists, and is a file.\nName a folder.")
    is_new = storage.local and not os.path.lexists(staging.output)
    with storage.lock(staging.output):
        try:
            prepare(staging.output, options)
            yield
        except BaseException:
            # The first error is the one to report, and the next build clears what stays.
            with contextlib.suppress(PreshuffleError, OSError):
                _release(staging, is_new)
            raise
        _release(staging, is_new)


def _release(staging: Staging, is_new: bool) -> None:
    # A complete one may be all that is left of the old dataset and the new.
    if not staging.is_complete():
        staging.clear()
    if is_new:
        storage_of(staging.output).prune(staging.output)


def commit(staging: Staging, manifest: Manifest) -> None:
    """Publishes the staged files. A runner may repeat this, even while it is still going on."""
    storage, output = storage_of(staging.output), staging.output
    try:
        if not staging.is_complete():
            _check_staged(staging, manifest)
            obsolete = _owned(output)
            _check_room(output, obsolete, manifest.splits, [f.name for f in manifest.all_files()])
            storage.write(join(staging.folder, _OBSOLETE), json.dumps(sorted(obsolete)).encode())
            storage.write(join(staging.dataset, MANIFEST), manifest.encode())
        _publish(staging)
    except FileNotFoundError as error:
        # Either a twin of this attempt has finished and cleared the staging, or the files are lost.
        if read_manifest(output) != manifest:
            if not all(storage.each(lambda file: _holds(output, file), manifest.all_files())):
                raise PreshuffleError(
                    f"{error.filename} vanished before it was published.\n"
                    f"Let only one build at a time write to {output}, and build again."
                ) from None
            storage.write(join(output, MANIFEST), manifest.encode())
    staging.clear()


def _publish(staging: Staging) -> None:
    storage, output, dataset = storage_of(staging.output), staging.output, staging.dataset
    manifest = decode_manifest(storage.read(join(dataset, MANIFEST)), join(dataset, MANIFEST))
    names = [file.name for file in manifest.all_files()]
    # A file whose name stays is replaced, never deleted: it may be a twin's finished work.
    obsolete = set(json.loads(storage.read(join(staging.folder, _OBSOLETE)))) - set(names)
    _check_staged(staging, manifest)
    storage.delete(join(output, MANIFEST))
    storage.each(storage.delete, [join(output, name) for name in sorted(obsolete)])
    for folder in sorted({parent for name in obsolete for parent in _parents(name)}, reverse=True):
        storage.prune(join(output, folder))
    storage.each(lambda name: storage.link(join(dataset, name), join(output, name)), names)
    storage.link(join(dataset, MANIFEST), join(output, MANIFEST))


def _check_staged(staging: Staging, manifest: Manifest) -> None:
    """The old dataset goes only for a new one that is all there."""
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


def _parents(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def _owned(output: str) -> set[str]:
    """The files that preshuffle is known to have written there."""
    try:
        manifest = read_manifest(output)
    except DataError as error:
        cause = str(error).splitlines()[0]
        raise UsageError(
            f"{cause}\nIt will not be replaced: empty the folder, or choose another."
        ) from None
    return {file.name for file in manifest.all_files()} if manifest else set()


def _spare_inputs(output: str, owned: set[str], options: Options) -> None:
    """Refuses to replace a dataset whose files are the build's own input."""
    from preshuffle.inputs.listing import files_of  # Too heavy for those who only read.

    local = storage_of(output).local
    resolve: Callable[[str], str] = os.path.realpath if local else str
    doomed = {join(resolve(output), name) for name in owned}
    for source in options.input:
        # A link on a disk may lead anywhere. In a store, only the path itself can.
        if storage_of(source.path).local if local else source.path.startswith(output):
            for file in files_of(source):
                if resolve(file.path) in doomed:
                    raise UsageError(
                        f"The input {file.path} belongs to the dataset that --overwrite would "
                        "replace.\nChoose another --output, so that the input stays as it is."
                    )


def _check_room(
    output: str, owned: set[str], splits: Collection[str], files: Collection[str]
) -> None:
    """Refuses files of others that would be replaced, or be taken for shards."""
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
