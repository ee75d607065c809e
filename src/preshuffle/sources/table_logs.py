"""Finds the logs that say which files of a table are live: the others hold rows of the past."""

import functools
import glob
import json
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preshuffle.errors import DataError
from preshuffle.sources import delta
from preshuffle.storage import join, storage_of
from preshuffle.storage.base import Denied

# Only files with such names can belong to a table, so the folders of others need no look.
_TABLE_FILE = re.compile(r"^part-|\.parquet$|[0-9a-f]{8}(-[0-9a-f]{4}){3}")
_DUCKLAKE_FILE = re.compile(r"/ducklake-[0-9a-f-]{36}\.parquet$")  # Its log is a database.


class _Log(NamedTuple):
    kind: str
    folder: str  # Within the table's folder.
    entry: str  # The pattern of a name in there.
    format: str  # What Spark calls such a table.


_DELTA = _Log("a Delta table", delta.LOG, r"\d{20}\.", "delta")
_LOGS = (
    _DELTA,  # First, because it may keep the logs of others beside its own.
    _Log("an Iceberg table", "metadata", r"(v\d+|\d+-[\w-]+)(\.gz)?\.metadata\.json", "iceberg"),
    _Log("a Hudi table", ".hoodie", r"hoodie\.properties", "hudi"),
    _Log("a Paimon table", "snapshot", r"snapshot-\d+$", "paimon"),
    _Log("the output of a Spark stream", "_spark_metadata", r"\d+", "parquet"),
)


def live_files(paths: Collection[str], folder: str | None) -> dict[str, delta.Partition]:
    """The paths that no log has dropped, in their order. Refuses a log that we cannot read.

    `folder` is where these are all the files, unless a glob has selected them.
    """
    live = _by_logs(paths, folder)
    if not storage_of(next(iter(paths))).local:
        return live
    # A link to a table's partition hides the log above that.
    resolve = functools.cache(os.path.realpath)
    real = {x: join(resolve(os.path.dirname(x)), os.path.basename(x)) for x in live}
    behind = _by_logs([target for path, target in real.items() if target != path], None)
    return {
        path: partition or behind.get(real[path], partition)
        for path, partition in live.items()
        if real[path] == path or real[path] in behind
    }


def _by_logs(paths: Collection[str], folder: str | None) -> dict[str, delta.Partition]:
    live = dict.fromkeys(paths, delta.Partition())
    parts = (path.rpartition("/") for path in paths)
    parents = sorted({parent for parent, _, name in parts if _TABLE_FILE.search(name)})
    if not parents:
        return live
    for path in (path for path in paths if _DUCKLAKE_FILE.search(path)):
        export = "COPY (FROM lake.TABLE) TO 'NEW/rows.parquet' in DuckDB"
        raise _refusal(path.rpartition("/")[0], "a DuckLake table", export)
    storage = storage_of(parents[0])
    # The log may lie above the given path, as when that is one partition.
    folders = sorted({above for parent in parents for above in _up_from(parent)})
    for root, log in zip(folders, storage.each(_log_in, folders), strict=True):
        if log is _DELTA:
            live = delta.with_live_files(live, root, folder)
        elif log:
            export = f"spark.read.format({log.format!r}).load(DIR).write.parquet(NEW)"
            if log.format == "iceberg":
                export += ", or pyiceberg's table.scan().to_arrow_batch_reader()"
            raise _refusal(root, log.kind, export)
    for parent, is_plain in zip(parents, storage.each(_is_all_committed, parents), strict=True):
        if not is_plain:
            export = "spark.read.parquet(DIR).write.parquet(NEW) on Databricks"
            raise _refusal(parent, "a folder with Databricks' _started and _committed logs", export)
    return live


def _refusal(root: str, kind: str, export: str) -> DataError:
    return DataError(
        f"{root} is {kind}. Only its log says which files are live, and preshuffle cannot read "
        f"that.\nExport its rows to an empty folder, and give that as --input: {export}."
    )


def _up_from(folder: str) -> Iterator[str]:
    while folder and not folder.endswith(":/"):
        yield folder
        folder = folder.rpartition("/")[0]


def _log_in(folder: str) -> _Log | None:
    for log in _LOGS:
        try:
            names = storage_of(folder).children(join(folder, log.folder))
        except (PermissionError, Denied):  # The user's rights may end above the source.
            return None
        if any(re.match(log.entry, name) for name in names):
            return log
    return None


def _is_all_committed(folder: str) -> bool:
    """Databricks leaves its logs after every write. They hide nothing if each file is live."""
    storage = storage_of(folder)
    try:
        starts = storage.glob(join(glob.escape(folder), "_started_[0-9]*"))
        commits = storage.glob(join(glob.escape(folder), "_committed_[0-9]*"))
    except Denied:  # To read a single file, the user needs no right to list its folder.
        return True
    if not (starts or commits):
        return True
    files = {name for name in storage.children(folder) if name.startswith("part-")}
    try:
        logs = [json.loads(storage.read(path)) for path in commits]
        added, removed = ({x for log in logs for x in log[key]} for key in ("added", "removed"))
        return files <= added - removed
    except (ValueError, LookupError, TypeError):
        return False
