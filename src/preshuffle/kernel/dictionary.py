"""Measures a dictionary page of Parquet: dictionary.c and its Python twin."""

import pyarrow as pa

from preshuffle import kernel


def measure_entries(page: bytes | pa.Buffer) -> tuple[int, int]:
    """The number of texts in a dictionary page of Parquet, and the length of the longest."""
    if kernel.compiled is not None:
        count, longest = kernel.compiled.measure_entries(page)
        return count, longest
    data, at, lengths = bytes(page), 0, []
    while at + 4 <= len(data):
        lengths.append(int.from_bytes(data[at : at + 4], "little"))
        at += 4 + lengths[-1]
    return len(lengths), max(lengths, default=0)
