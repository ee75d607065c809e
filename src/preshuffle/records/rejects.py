"""Counts bad records, and makes the lines of the rejects file."""

import base64
import json
from collections import Counter

import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord
from preshuffle.records.block import Parcel

MAX_CONTENT = 1 << 20


class Rejects:
    """Counts one chunk's bad records, and stops the build when they are too many.

    The limit is None where there is no such option.
    """

    def __init__(self, limit: int | None) -> None:
        self.counts = Counter[str]()  # By split.
        self.first: BadRecord | None = None
        self._limit = limit

    def add(self, bad: BadRecord, split: str = "train") -> None:
        self.counts[split] += 1
        self.first = self.first or bad._replace(content=b"")
        check_limit(self.counts.total(), self._limit, self.first)


def check_limit(count: int, limit: int | None, first: BadRecord) -> None:
    if limit is None:
        raise DataError(str(first))
    if count > limit:
        more = (
            f"There are more bad records than the {limit:,} that --max-bad-records allows."
            if limit
            else "--max-bad-records N sets up to N such records aside."
        )
        raise DataError(f"{first}\n{more}")


def line_of(bad: BadRecord) -> bytes:
    entry: dict[str, object] = {"place": bad.place, "reason": bad.reason}
    content = bad.content[:MAX_CONTENT]
    try:
        entry["content"] = content.decode()
    except UnicodeDecodeError:
        entry |= {"content": base64.b64encode(content).decode(), "encoding": "base64"}
    if len(bad.content) > MAX_CONTENT:
        entry["truncated"] = True
    return json.dumps(entry).encode() + b"\n"


def lines_parcel(key: int, lines: bytes | bytearray) -> Parcel:
    return Parcel(key, pa.record_batch({"lines": [bytes(lines)]}))
