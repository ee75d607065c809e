"""Opens a Parquet file, and finds a span's row groups in its footer."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.formats import stand_ins
from preshuffle.inputs.parquet.column_chunk import BUFFER
from preshuffle.inputs.parquet.wide_integers import narrowed_footer
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.sources.files import File, Span
from preshuffle.storage import storage_of


@contextlib.contextmanager
def open_parquet(
    path: str, int96: str = "us", buffer_size: int = BUFFER, **settings: Any
) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with storage_of(path).open(path) as file, _for_arrow(file, path) as source:
        opened = functools.partial(
            pq.ParquetFile,
            source,
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96,
            page_checksum_verification=True,
        )
        try:
            try:
                parquet = opened(**settings)
            except pa.ArrowNotImplementedError:
                parquet = opened(**settings | {"metadata": pq.read_metadata(narrowed_footer(file))})
            yield parquet
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
                raise
            file.seek(0)
            stand_ins.refuse_stand_in(file.read(stand_ins.HEAD), path)
            detail = str(error).partition("\n")[0].rstrip(". ")
            if isinstance(error, pa.ArrowNotImplementedError) or "LogicalType that is" in detail:
                raise DataError(
                    f"{path} holds what pyarrow {pa.__version__} cannot read: {detail}.\n"
                    "Upgrade pyarrow, or write the file again with other types."
                ) from None
            raise DataError(
                f"{path} is not a Parquet file, or is damaged: {detail}.\n"
                "Restore it from its source, or move it out of the input."
            ) from None


def _for_arrow(file: IO[bytes], path: str) -> Any:
    """Each page that comes through a file of Python's is in memory twice."""
    return pa.OSFile(os.fsencode(path)) if storage_of(path).local else contextlib.nullcontext(file)


def groups_in(parquet: Any, span: Span) -> list[int]:
    """The numbers of the span's row groups, without the empty ones."""
    offsets, firsts = row_group_starts(parquet.metadata, span.file)
    if firsts[-1] != parquet.metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not add up to its rows")
    inside = (offsets[:-1] >= span.start) & (offsets[:-1] < span.stop)
    return list(np.flatnonzero(inside & (np.diff(firsts) > 0)).tolist())


def row_group_starts(metadata: Any, file: File) -> tuple[Ints, Ints]:
    """For each row group, a nominal offset that spans refer to, and its first row's number."""
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    firsts = bounds_of(np.array(counts, np.int64))
    spare = file.size - len(counts)  # One byte for each group keeps their offsets distinct.
    offsets = (firsts / max(firsts[-1], 1) * spare).astype(np.int64) + np.arange(len(firsts))
    return offsets, firsts
