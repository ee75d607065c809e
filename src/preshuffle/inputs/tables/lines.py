"""What CSV and JSON share: text that is split into records, and may not be UTF-8."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.inputs.base import BadRecord, File, Span
from preshuffle.inputs.tables.columns import Column, Note, Rows
from preshuffle.inputs.tables.convert import Fault
from preshuffle.inputs.tables.split import STRAY, Records, Sizes, Syntax, read_records, skip_lines
from preshuffle.inputs.tables.table import TableInput
from preshuffle.inputs.tables.text import MIXED, NOT_UTF8, open_text
from preshuffle.kernel.arrays import Bools
from preshuffle.storage import storage_of

_UNDECODABLE = Fault(
    "it has bytes that are no text in the file's encoding",
    "Correct the line, or name the encoding with --encoding.",
)


class TextInput(TableInput):
    @abstractmethod
    def syntax_for_cuts(self, file: File) -> tuple[Syntax, int] | None:
        """How to find the file's rows and how many lines to skip first, if it can be cut."""

    @property
    def sizes(self) -> Sizes:
        # A block of text grows several times over on its way to examples.
        budget = self.budget
        return Sizes(budget.block_bytes // 8, budget.block_rows, self.options.max_record_size)

    def cut(self, file: File, spacing: int) -> Iterable[Span]:
        """Rows are followed from the start, since a line end may lie within quotes."""
        cuts, strays = [(0, 0)], 0
        # Finding rows in a remote file would cost as much as reading it.
        found = self.syntax_for_cuts(file) if storage_of(file.path).local else None
        with open_text(file.path, self.options.tables.encoding) as text:
            if found and text.is_plain:
                syntax, lines = found
                read, skipped = skip_lines(text.read, lines)
                offset = text.start + skipped
                for records in read_records(read, syntax, file.path, self.sizes, lines):
                    if offset - cuts[-1][0] >= spacing:
                        cuts.append((offset, records.lines_before))
                    offset += len(records.data)
                    strays += int(np.count_nonzero(records.widths == STRAY))
                    if strays > self.options.max_bad_records:
                        break
        stops = [start for start, _ in cuts[1:]] + [file.size]
        return [
            Span(file, start, stop, first) for (start, first), stop in zip(cuts, stops, strict=True)
        ]


def as_utf8(
    records: Records, faults: dict[int, Fault], *, is_utf8: bool
) -> Generator[Note, None, pa.LargeBinaryArray]:
    """The records as UTF-8. Unless the file is known to be UTF-8, the rest is Windows-1252."""
    array = records.array
    if records.data.max(initial=0) < 128:
        return array
    try:
        array.cast(pa.large_string())
    except pa.ArrowInvalid:
        pass
    else:
        yield Note(MIXED, "")
        return array
    texts = array.to_pylist()
    is_ascii = np.asarray(pc.string_is_ascii(array.view(pa.large_string())))
    for index in np.flatnonzero(~is_ascii).tolist():
        if _decode(texts[index], "utf-8") is not None:
            yield Note(MIXED, "")
        elif is_utf8 or (decoded := _decode(texts[index], "cp1252")) is None:
            faults.setdefault(index, _UNDECODABLE)
        else:
            texts[index] = decoded.encode()
            yield Note(
                NOT_UTF8,
                f"{records.place(index)} is not UTF-8, so the file is read as Windows-1252. "
                "If that is wrong, name its encoding with --encoding.",
            )
    return pa.array(texts, pa.large_binary())


def _decode(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def rows_of(
    records: Records,
    good: Bools,
    columns: dict[str, Column],
    faults: dict[int, Fault],
    place: Callable[[int], str] | None = None,
) -> Rows:
    """The good records as rows, with the faults of some of the others."""
    indices, place = np.flatnonzero(good), place or records.place
    bad = [
        (
            int(np.searchsorted(indices, index)),
            BadRecord(place(index), *fault, records.content(index)),
        )
        for index, fault in sorted(faults.items())
    ]
    return Rows(
        len(indices),
        columns,
        lambda row: place(int(indices[row])),
        lambda row: records.content(int(indices[row])),
        bad,
    )
