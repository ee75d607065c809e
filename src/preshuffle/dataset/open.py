"""Opens a stored dataset, and reads its files even while a later build overwrites them."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sized
from functools import cached_property
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from preshuffle.dataset import filenames
from preshuffle.dataset.manifest import FileInfo, Manifest, read_manifest
from preshuffle.dataset.staging import stagings
from preshuffle.errors import DataError, PreshuffleError, UsageError, listing, suggestion
from preshuffle.kernel.frames import crc32c
from preshuffle.options import Options, OrderOptions, OutputOptions, PlanOptions, SplitOptions
from preshuffle.storage import join, storage_of

T = TypeVar("T")

_RESTORE = "Restore the file, or build the dataset again. `preshuffle verify` checks all its files."

_OPTIONS_OF_EVERY_VERSION = (
    "resize", "max_bad_records", "columns", "types", "na_values", "delimiter", "header",
    "column_names", "quote", "decimal", "encoding", "pad", "batch_size", "class_by", "batching",
    "classes_per_batch", "remainder", "order", "no_shuffle", "seed", "epochs", "weights",
    "temperature", "stop", "steps", "split", "split_by", "format", "name", "features",
    "compression", "shards",
)  # fmt: skip
"""A manifest may lack any other option, which then has its default."""


class StoredDataset:
    """One build's manifest and files. `read` and `unchanged` never mix them with a later build's.

    A commit deletes the manifest before it touches another file. So whatever was read while the
    manifest stayed unchanged belongs to that manifest.
    """

    def __init__(self, root: str, folder: str, manifest: Manifest) -> None:
        self.root, self.manifest, self.storage = root, manifest, storage_of(root)
        self.folder = folder  # The root, or a staging folder while a commit is under way.
        self._stamp: str | None = None  # Of the manifest's file, when it was last compared.
        self._sized: set[tuple[str, int]] = set()  # The stored epochs that `check_sizes` has seen.

    def path(self, name: str) -> str:
        return join(self.folder, name)

    @cached_property
    def options(self) -> Options:
        try:
            return Options.from_mapping(self.manifest.options)
        except UsageError as error:
            raise DataError(
                f"{self.path(filenames.MANIFEST)} has options that are not understood: "
                f"{str(error).splitlines()[0]}\n"
                "Upgrade preshuffle, or restore the manifest."
            ) from None

    @cached_property
    def id(self) -> str:
        """A hash of the shards and their indexes, and of nothing that tells where they are."""
        epochs = [
            (
                epoch.hashes.written,
                [(x.name, x.size, x.crc32c, x.index.crc32c) for x in epoch.shards],
            )
            for _, _, epoch in self.manifest.epochs()
        ]
        # A continuation may have the very shards of the dataset before it, but not its states.
        continued = self.manifest.inputs.continued
        content = (epochs, continued) if continued else epochs
        return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:32]

    def check_split(self, split: str) -> None:
        if split not in (splits := self.manifest.splits):
            raise UsageError(
                f"The dataset in {self.root} has no split {split!r}.\n"
                f"{suggestion(str(split), splits)}The splits are {listing(splits)}."
            )

    def order_of(self, split: str) -> OrderOptions:
        return PlanOptions.of(self.options).for_split(split)

    @property
    def split_options(self) -> SplitOptions:
        return SplitOptions.of(self.options)

    @property
    def output_options(self) -> OutputOptions:
        return OutputOptions.of(self.options)

    @cached_property
    def class_names(self) -> pa.Array:
        """The name of each class, by its index."""
        return self.whole_table(filenames.CLASSES)["name"].combine_chunks()

    def whole_table(self, name: str) -> pa.Table:
        """One of the dataset's tables, checked against its checksum."""
        (file,) = (file for file in self.manifest.files if file.name == name)
        return pq.ParquetFile(pa.BufferReader(self.read(file))).read(use_threads=False)

    def read(self, file: FileInfo) -> bytes:
        """The whole content of a small file, checked against its checksum."""
        with self.unchanged():
            data = self.use(file, self.storage.read)
            if f"{crc32c(data):08x}" != file.crc32c:
                raise self.damaged(file, "it does not match its checksum")
        return data

    def use(self, file: FileInfo, action: Callable[[str], T]) -> T:
        """Calls `action` with the file's path, and reports a missing file as a `DataError`."""
        while True:
            path = self.path(file.name)
            try:
                return action(path)
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                if not self._refresh() and path == self.path(file.name):
                    raise DataError(f"{path} is missing.\n{_RESTORE}") from None

    def check_size(self, file: FileInfo) -> None:
        def size_of(path: str) -> int:
            if (found := self.storage.stat(path)) is None:
                raise FileNotFoundError(path)
            return found.size

        if (size := self.use(file, size_of)) != file.size:
            raise self.damaged(file, f"it has {size:,} bytes, and should have {file.size:,}")

    def check_sizes(self, split: str, epochs: range) -> None:
        """Checks the size of each shard that these epochs read, once."""
        stored = self.manifest.splits[split].epochs
        new = {(split, epoch % len(stored)) for epoch in epochs[: len(stored)]} - self._sized
        for _, i in new:
            if (steps := sum(shard.steps for shard in stored[i].shards)) != stored[i].steps:
                raise self.damaged_manifest(
                    f"epoch {i} of {split!r} has {stored[i].steps:,} steps, but its shards have "
                    f"{steps:,}"
                )
        with self.unchanged():
            shards = [shard for _, i in sorted(new) for shard in stored[i].shards]
            self.storage.each(self.check_size, [file for x in shards for file in x.files])
        self._sized |= new

    def damaged(self, file: FileInfo, problem: str) -> DataError:
        return DataError(f"{self.path(file.name)} is damaged: {problem}.\n{_RESTORE}")

    def damaged_manifest(self, problem: str) -> DataError:
        return DataError(
            f"{self.path(filenames.MANIFEST)} is damaged: {problem}.\n"
            "Restore it, or build the dataset again in an empty folder."
        )

    def check_tables(self, *names: str) -> None:
        """Raises if one of these that the manifest lists is missing or damaged."""
        for file in self.manifest.files:
            if file.name in names:
                self.read(file)

    def counts(self, split: str, epoch: int) -> pa.Table:
        """The examples found, written, repeated and dropped, with a row for each class."""
        return self.table(filenames.COUNTS, split=split, epoch=epoch)

    def table(self, name: str, **equal: object) -> pa.Table:
        """The rows of one of the dataset's tables whose columns have the given values."""
        # Not `read_table`: its threads may still hold the file at exit, which aborts the process.
        with self.storage.open(self.path(name)) as file:
            table = pq.ParquetFile(file, pre_buffer=False)
            parts = [table.schema_arrow.empty_table()]
            for group in range(table.num_row_groups):
                if _may_hold(table, group, equal):
                    rows = table.read_row_group(group, use_threads=False)
                    for column, value in equal.items():
                        rows = rows.filter(pc.equal(rows[column], value))
                    parts.append(rows)
        return pa.concat_tables(parts).combine_chunks()

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raises if the dataset was overwritten during the block, even if the block failed."""
        try:
            yield
        except Exception:
            self._refresh()
            raise
        self._refresh()

    def _refresh(self) -> bool:
        """Reads the manifest again if its file has changed, and raises if it is another build's."""
        found = self.storage.stat(self.path(filenames.MANIFEST))
        if found and found.stamp == self._stamp:
            return False
        current = open_dataset(self.root)
        if current.manifest != self.manifest:
            raise DataError(
                f"The dataset in {self.root} was overwritten after it was loaded.\n"
                "Load it again, or build new versions in another folder."
            )
        if current.folder == self.folder:
            self._stamp = found.stamp if found else None
        else:  # A commit has moved the files from the staging folder into place.
            self.folder, self._stamp = current.folder, None
        return True


def _may_hold(table: pq.ParquetFile, group: int, equal: dict[str, Any]) -> bool:
    columns = table.metadata.row_group(group)
    for name, value in equal.items():
        found = columns.column(table.schema_arrow.get_field_index(name)).statistics
        if found and found.has_min_max and not found.min <= value <= found.max:
            return False
    return True


def open_dataset(output: str) -> StoredDataset:
    """Finds the dataset in a folder, even in the middle of an overwrite."""
    storage = storage_of(output)
    root = storage.absolute(output)
    # A link such as `latest` may be pointed elsewhere while we read. Those in /proc lead nowhere.
    if storage.local and not root.startswith("/proc/"):
        root = os.path.realpath(root)
    for folder in _places(root):
        if manifest := read_manifest(folder):
            stored = StoredDataset(root, folder, manifest)
            for fault in _manifest_faults(manifest):
                raise stored.damaged_manifest(fault)
            return stored
    if above := _dataset_around(root):
        raise DataError(f"{output} is only a folder within a dataset.\nGive {above} instead.")
    problem = (
        f"has no {filenames.MANIFEST}" if storage.children(root) else "is no folder, or is empty"
    )
    raise DataError(f"{output} {problem}.\nGive the --output of a build that has finished.")


def _manifest_faults(manifest: Manifest) -> Iterator[str]:
    """What no build writes, although its types allow it."""
    parts: dict[str, Sized] = {"splits": manifest.splits, "files": manifest.files}
    parts |= {"class_by": manifest.inputs.class_by}
    yield from (f"{key!r} is empty" for key, part in parts.items() if not part)
    if not manifest.classes:
        yield "'classes' is 0"
    for name in _OPTIONS_OF_EVERY_VERSION:  # A default in its place would change the order.
        if name not in manifest.options:
            yield f"'options' lacks {name!r}"
    tables = {filenames.CLASSES, filenames.COUNTS}
    for split, number, epoch in manifest.epochs():
        counts = {key: getattr(epoch, key) for key in ("steps", "read", "written")}
        for key in (key for key, count in counts.items() if not count):
            yield f"{key!r} is 0 in epoch {number} of {split!r}"
        for shard in epoch.shards:
            if not (shard.steps and shard.examples):
                yield f"{'examples' if shard.steps else 'steps'!r} is 0 for {shard.name}"
            if shard.origins:
                tables.add(filenames.FILES)
    for name in sorted(tables - {file.name for file in manifest.files}):
        yield f"'files' lacks {name}"


def _places(root: str) -> Iterator[str]:
    yield root
    yield from (staging.dataset for staging in stagings(root))
    yield root  # A commit may have ended while the staged manifest was sought.


def _dataset_around(folder: str) -> str | None:
    """The dataset that keeps files in this folder. Users often give the folder of the shards."""
    for above in (folder.rsplit("/", depth)[0] for depth in (1, 2)):
        with contextlib.suppress(PreshuffleError, OSError):  # The user may have no access there.
            files = manifest.all_files() if (manifest := read_manifest(above)) else []
            if any(join(above, file.name).startswith(f"{folder}/") for file in files):
                return above
    return None
