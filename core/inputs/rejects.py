"""Sets bad records aside: each chunk writes a part of the rejects file, which joins them."""

import base64
import contextlib
import json
import shutil
from collections import Counter
from typing import BinaryIO

from msgspec.structs import replace

from preshuffle.checksum import create_summed
from preshuffle.commit import Staging
from preshuffle.errors import DataError
from preshuffle.inputs.base import BadRecord
from preshuffle.manifest import Manifest, SplitInfo
from preshuffle.storage import join, storage_of

REJECTS = "_rejects.jsonl"  # No split's name starts with an underscore.
MAX_CONTENT = 1 << 20


class Rejects(contextlib.ExitStack):
    """Counts one chunk's bad records, and stops the build when they are too many.

    Without a staging folder, as when nothing is to be written, they are only counted.
    """

    def __init__(self, limit: int, staging: Staging | None = None, key: int = 0) -> None:
        super().__init__()
        self.counts = Counter[str]()  # By split.
        self.first: BadRecord | None = None
        self._limit = limit
        self._path = staging and join(_parts(staging), f"{key:016x}.jsonl")
        self._file: BinaryIO | None = None

    def add(self, bad: BadRecord, split: str = "train") -> None:
        self.counts[split] += 1
        self.first = self.first or bad._replace(content=b"")
        check_limit(self.counts.total(), self._limit, self.first)
        if self._path:
            self._file = self._file or self.enter_context(storage_of(self._path).create(self._path))
            self._file.write(_line(bad))


def check_limit(count: int, limit: int, first: BadRecord) -> None:
    if count > limit:
        more = (
            f"There are more bad records than the {limit:,} that --max-bad-records allows."
            if limit
            else "--max-bad-records N sets up to N such records aside."
        )
        raise DataError(f"{first.place}: {first.reason}.\n{first.cure}\n{more}")


def with_rejects(manifest: Manifest, staging: Staging) -> Manifest:
    """Adds the rejects file to a staged dataset, and their counts to its splits."""
    if not manifest.inputs.rejected:
        return manifest
    storage, folder = storage_of(staging.output), _parts(staging)
    with create_summed(staging.dataset, REJECTS) as file:
        for name in sorted(storage.children(folder)):
            if name.endswith(".jsonl"):
                with storage.open(join(folder, name)) as part:
                    shutil.copyfileobj(part, file)
    counts = sum((Counter(source.rejected) for source in manifest.inputs.sources), Counter[str]())
    splits = {
        name: SplitInfo(epochs=[replace(epoch, rejected=counts[name]) for epoch in split.epochs])
        for name, split in manifest.splits.items()
    }
    return replace(manifest, splits=splits, files=[*manifest.files, file.info()])


def _parts(staging: Staging) -> str:
    return join(staging.folder, "rejects")


def _line(bad: BadRecord) -> bytes:
    entry: dict[str, object] = {"place": bad.place, "reason": bad.reason}
    content = bad.content[:MAX_CONTENT]
    try:
        entry["content"] = content.decode()
    except UnicodeDecodeError:
        entry |= {"content": base64.b64encode(content).decode(), "encoding": "base64"}
    if len(bad.content) > MAX_CONTENT:
        entry["truncated"] = True
    return json.dumps(entry).encode() + b"\n"
