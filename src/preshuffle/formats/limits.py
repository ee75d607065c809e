"""How much of a file is read at once."""

from typing import NamedTuple


class Limits(NamedTuple):
    """The most bytes and records in a block, and the longest payload that is accepted."""

    block_bytes: int = 8 << 20
    block_rows: int = 1 << 16
    max_length: int = 1 << 62
