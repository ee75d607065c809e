"""The bytes of a shard of tokens, and of the files beside it.

datatrove's index lists the end of each piece, and of each row's padding. It cannot tell padding
from a piece that holds only end tokens, nor where a row's pieces are listed. Our own file of
*entries* tells both, so any run of rows is read, and checked, with one request to each file.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from preshuffle.dataset.checksum import SummedFile
from preshuffle.formats.defects import Defect
from preshuffle.kernel.arrays import Bools, Ints, bounds_of, ints, ranks_in_runs
from preshuffle.kernel.decode import Array
from preshuffle.records.packed import padded
from preshuffle.records.rows import digests
from preshuffle.records.rows.types import items_of

_TOKENS, INDEX, METADATA, ENTRIES = "", ".index", ".metadata", ".rows"  # After the shard's name.

_END = np.dtype("<i8")  # In datatrove it is unsigned, which gives the same bytes.
_ENTRY = np.dtype(
    [
        ("first", "<i8"),  # How many ends the index lists before those of this row.
        ("pieces", "<i4"),  # The padding does not count.
        ("hash", "<u8"),  # Of the ids and the lengths of the pieces.
    ]
)
_BYTES_AT_ONCE = 1 << 20  # Padded rows may be far larger than their payloads.

ReadRange: TypeAlias = Callable[[str, int, int], bytes]
"""Reads from a shard's file, given its suffix, an offset and a size."""


@dataclass(frozen=True)
class TokenFiles:
    row_type: pa.StructType  # The ids, and the lengths of the pieces.
    length: int
    end_id: int
    token_bytes: int

    @property
    def row_bytes(self) -> int:
        return self.length * self.token_bytes

    def write(
        self,
        payloads: Iterable[pa.StructArray],
        tokens: SummedFile,
        index: SummedFile,
        entries: SummedFile,
    ) -> None:
        step = max(_BYTES_AT_ONCE // self.row_bytes, 1)
        for rows in (x[at : at + step] for x in payloads for at in range(0, len(x), step)):
            (ids, id_bounds), (lengths, piece_bounds) = map(items_of, rows.flatten())
            filled = np.diff(id_bounds)
            padding = self.length - filled
            spans = np.insert(ints(lengths), piece_bounds[1:][padding > 0], padding[padding > 0])
            ends = tokens.tell() // self.token_bytes + np.cumsum(spans)

            listed = np.empty(len(rows), _ENTRY)
            listed["pieces"], listed["hash"] = np.diff(piece_bounds), digests.hashes(rows)
            before = bounds_of(listed["pieces"] + ints(padding > 0))[:-1]
            listed["first"] = index.tell() // _END.itemsize + before

            narrow = np.asarray(ids.cast(f"uint{8 * self.token_bytes}"), self._token)
            tokens.write(padded(narrow, filled, self.length, self.end_id).ravel().view(np.uint8))
            index.write(ends.astype(_END).view(np.uint8))
            entries.write(listed.view(np.uint8))

    def metadata(self, tokenizer: str, shard_bytes: int) -> bytes:
        tokens = shard_bytes // self.token_bytes
        return f"{tokenizer}|{self.token_bytes}\n{tokens}\n{_for_people(tokens)}".encode()

    def read(self, read_range: ReadRange, first: int, count: int) -> pa.StructArray:
        """Consecutive rows without their padding. Raises a `Defect` at any damage."""

        def items(suffix: str, kind: np.dtype, start: int, stop: int) -> Array:
            size = (stop - start) * kind.itemsize
            if len(data := read_range(suffix, start * kind.itemsize, size)) < size:
                raise Defect(f"its {suffix or 'data'} ends before row {first + count:,}")
            return np.frombuffer(data, kind)

        def require(is_sound: Bools, problem: str) -> None:
            if not is_sound.all():
                raise Defect(f"row {first + int(is_sound.argmin()) + 1:,} {problem}")

        row_starts = np.arange(first, first + count) * self.length
        listed = items(ENTRIES, _ENTRY, first, first + count)
        firsts, pieces = ints(listed["first"]), ints(listed["pieces"])
        # Checked before they are used, since a damaged count could ask for any amount of memory.
        paddings = np.append(np.diff(firsts) - pieces[:-1], 0)
        is_possible = (firsts >= 0) & (firsts <= row_starts) & (paddings >= 0) & (paddings <= 1)
        require(is_possible & (pieces > 0) & (pieces <= self.length), f"is damaged in {ENTRIES}")

        index = items(INDEX, _END, int(firsts[0]), int(firsts[-1] + pieces[-1]))
        ranks, piece_bounds = ranks_in_runs(pieces), bounds_of(pieces)
        ends = index[(firsts - firsts[0]).repeat(pieces) + ranks] - row_starts.repeat(pieces)
        lengths = np.where(ranks == 0, ends, np.diff(ends, prepend=0))
        fits = (lengths > 0) & (ends > 0) & (ends <= self.length)
        require(np.logical_and.reduceat(fits, piece_bounds[:-1]), f"does not match its {INDEX}")

        start, filled = first * self.length, ends[piece_bounds[1:] - 1]
        tokens = items(_TOKENS, self._token, start, start + count * self.length).reshape(count, -1)
        is_token = np.arange(self.length) < filled[:, None]
        require((is_token | (tokens == self.end_id)).all(axis=1), "has wrong padding")

        columns = [(tokens[is_token], bounds_of(filled)), (lengths, piece_bounds)]
        lists = [_lists(*x, field.type) for x, field in zip(columns, self.row_type, strict=True)]
        rows = pa.StructArray.from_arrays(lists, fields=list(self.row_type))
        require(digests.hashes(rows) == listed["hash"], f"does not match its hash in {ENTRIES}")
        return rows

    @property
    def _token(self) -> np.dtype:
        return np.dtype(f"<u{self.token_bytes}")


def _lists(values: Array, bounds: Ints, kind: pa.ListType) -> pa.ListArray:
    items = pa.array(values).cast(kind.value_type, safe=False)  # The hash finds what does not fit.
    return pa.ListArray.from_arrays(bounds, items, type=kind)


def _for_people(tokens: int) -> str:
    """Such as "1.2 MT", for 1.2 million."""
    thousands = (len(str(tokens)) - 1) // 3
    return f"{tokens / 1000**thousands:.1f} {' kMGTPE'[thousands].strip()}T"
