"""Asks the `deltalake` library which files of a Delta table are live."""

import json
import os
import re
import tempfile
import urllib.parse
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from preshuffle.errors import DataError, listing, needing_extra
from preshuffle.storage import join, storage_of

LOG = "_delta_log"
Partition = tuple[tuple[str, pa.Scalar], ...]
"""The columns that the log holds for all the rows of a file."""

# With these, a Parquet file may still mean just what it holds. Those in use are found one by one.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_EXPORT = (
    "Export its rows to an empty folder, and give that as --input: pyarrow.dataset.write_dataset("
    "pyarrow.RecordBatchReader.from_stream(deltalake.DeltaTable(DIR).scan()), NEW, "
    "format='parquet'), or spark.read.format('delta').load(DIR).write.parquet(NEW)."
)


def with_live_files(
    listed: Mapping[str, Partition], root: str, folder: str | None
) -> dict[str, Partition]:
    """Keeps the live files of the table at `root`. All of them in `folder` must be listed."""
    live, inside = _live_files(root), join(root, "")
    wanted = [path for path in live if folder and path.startswith(join(folder, ""))]
    if missing := sorted(path.removeprefix(inside) for path in wanted if path not in listed):
        raise DataError(
            f"The log of the Delta table {root} names files that are missing: "
            f"{listing(missing, 3)}.\nCopy the whole table, or select what is there with a glob."
        )
    if not live:
        raise DataError(f"The Delta table {root} has no rows.\nLeave it out, or restore a version.")
    if not any(path in live for path in listed):
        raise DataError(
            f"{next(x for x in listed if x.startswith(inside))} is in the Delta table {root}, "
            "whose log has none of the given files as live.\n"
            "Give the table's folder. To read such files all the same, copy them out of it."
        )
    return {
        path: live.get(path, partition)
        for path, partition in listed.items()
        if path in live or not path.startswith(inside)
    }


def _live_files(root: str) -> dict[str, Partition]:
    with needing_extra("deltalake", f"The Delta table {root}"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory(prefix="preshuffle-delta-") as copy:
        try:
            _copy_log(root, copy)
            table = DeltaTable(copy)
            files = pa.table(table.get_add_actions())
        except (DeltaError, ValueError, LookupError) as error:
            cause = str(error).replace(copy, root).splitlines()[0]
            raise DataError(
                f"The log of the Delta table {root} cannot be read: {cause}.\nCopy the whole table "
                "again, or export its rows to plain Parquet with the program that wrote it."
            ) from None
        unread = sorted(set(table.protocol().reader_features or ()) - _KNOWN_FEATURES)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            unread.append("column mapping")
    if "deletion_vector" in files.column_names and files["deletion_vector"].null_count < len(files):
        unread.append("deletion vectors")
    names = [urllib.parse.unquote(name) for name in files["path"].to_pylist()]
    if any(re.match(r"/|\w+:/", name) for name in names):
        unread.append("files outside its folder")
    if unread:
        raise DataError(
            f"The Delta table {root} has {' and '.join(unread)}, so its Parquet files are not its "
            f"rows.\n{_EXPORT}"
        )
    if "partition" not in files.column_names:
        return {join(root, name): Partition() for name in names}
    pairs = zip(names, files["partition"], strict=True)
    return {join(root, name): tuple(partition.items()) for name, partition in pairs}


def _copy_log(root: str, copy: str) -> None:
    """From the last checkpoint on. The library would reach a store with other credentials."""
    storage, log = storage_of(root), join(root, LOG)
    first = 0
    if storage.stat(pointer := join(log, "_last_checkpoint")):
        first = json.loads(storage.read(pointer))["version"]

    def fetch(path: str) -> None:
        name = os.path.relpath(path, log)
        if not name[:20].isdecimal() or int(name[:20]) >= first:
            target = Path(copy, LOG, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(storage.read(path))

    storage.each(fetch, [file.path for file in storage.walk(log, lambda name: name[:1] == ".")])
