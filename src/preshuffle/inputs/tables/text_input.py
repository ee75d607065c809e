"""What CSV and JSON share: a text file that is read as blocks of records."""

import contextlib
from abc import abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import Defect
from preshuffle.formats.tfrecord import Limits
from preshuffle.inputs.base import File, Span, spans_from
from preshuffle.inputs.tables.columns import HAS_UTF8, NOT_UTF8, Caveat, RowBlock
from preshuffle.inputs.tables.table_input import TableInput
from preshuffle.kernel.arrays import Bools
from preshuffle.kernel.text import STRAY, RowSyntax
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import Column
from preshuffle.storage import storage_of
from preshuffle.tables.text_blocks import TextBlock, read_blocks

_UNDECODABLE = Defect(
    "it has bytes that are not valid in the file's encoding",
    "Correct the line, or name the encoding with --encoding.",
)


class TextInput(TableInput):
    growth = 8  # About how many times its size a block of text takes on its way to examples.

    @abstractmethod
    def syntax_for_cuts(self, file: File) -> tuple[RowSyntax, int] | None:
        """How to find the file's rows and how many lines to skip first, if it can be cut."""

    @property
    def text_limits(self) -> Limits:
        return self.limits._replace(block_bytes=self.limits.block_bytes // self.growth)

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        """Follows the rows from the start of the file, since a line end may lie within quotes."""
        cuts, strays = [(0, 0)], 0
        # Finding rows in a remote file would cost as much as reading it.
        found = self.syntax_for_cuts(file) if storage_of(file.path).local else None
        with open_text(file.path, self.options.tables.encoding) as text:
            if found and text.offset is not None:
                syntax, skip = found
                for block in read_blocks(text.read, syntax, file.path, self.text_limits, 0, skip):
                    if text.offset + block.offset - cuts[-1][1] >= spacing:
                        cuts.append((block.lines_before, text.offset + block.offset))
                    strays += int(np.count_nonzero(block.widths == STRAY))
                    if strays > self.options.max_bad_records:
                        break  # The build is going to fail, so the rest need not be cut.
        return spans_from(file, cuts)


def as_utf8(
    block: TextBlock, defects: dict[int, Defect], *, is_utf8: bool
) -> Generator[Caveat, None, pa.LargeBinaryArray]:
    """Returns the block's records as UTF-8, and adds those that cannot be decoded to `defects`.

    The start of a file does not tell Windows-1252 from damaged UTF-8, so the survey decides from
    all the rows: a file is UTF-8 if any non-ASCII row is. The caveats carry that evidence.
    """
    if block.data.max(initial=0) < 128:
        return block.array
    with contextlib.suppress(pa.ArrowInvalid):
        block.array.cast(pa.large_string())
        yield Caveat(HAS_UTF8, "")
        return block.array
    texts = block.array.to_pylist()
    invalid = [index for index, text in enumerate(texts) if not _is_valid(text, "utf-8")]
    if len(invalid) < sum(not text.isascii() for text in texts):
        yield Caveat(HAS_UTF8, "")
    recoded = [] if is_utf8 else [index for index in invalid if _is_valid(texts[index], "cp1252")]
    for index in set(invalid).difference(recoded, defects):
        defects[index] = _UNDECODABLE
    for index in recoded:
        texts[index] = texts[index].decode("cp1252").encode()
    if recoded:
        yield Caveat(
            NOT_UTF8,
            f"{block.place(recoded[0])} is not UTF-8, so the file is read as Windows-1252. "
            "If that is wrong, name its encoding with --encoding.",
        )
    return pa.array(texts, pa.large_binary())


def _is_valid(data: bytes, encoding: str) -> bool:
    return data.decode(encoding, errors="ignore").encode(encoding) == data


def good_records(block: TextBlock, defects: dict[int, Defect]) -> Bools:
    """Which records are neither blank nor bad."""
    good: Bools = block.widths != 0
    good[list(defects)] = False
    return good


def rows_of(
    block: TextBlock,
    columns: dict[str, Column],
    defects: dict[int, Defect],
    place: Places,
) -> RowBlock:
    """The block's good records as rows with these columns, and its bad records among them."""
    indices = np.flatnonzero(good_records(block, defects))
    bad = [
        (
            int(np.searchsorted(indices, at)),
            defect.record(place(at), block.content(at)),
        )
        for at, defect in sorted(defects.items())
    ]
    where = replace(
        place, count=lambda: place.numbers[indices], detail=lambda row: place.detail(indices[row])
    )
    return RowBlock(
        len(indices),
        columns,
        where,
        lambda row: block.content(int(indices[row])),
        bad,
    )
