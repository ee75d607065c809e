"""Functions for `--map`, as in `--map examples/maps.py:drop_short`. docs/recipes.md uses each."""

import pyarrow as pa
import pyarrow.compute as pc


def drop_short(table: pa.Table) -> pa.Table:
    """Keeps the rows whose text has at least 20 characters."""
    return table.filter(pc.greater_equal(pc.utf8_length(table["text"]), 20))


def add_size(table: pa.Table) -> pa.Table:
    """Adds the column `size`, which is "long" for a text of 100 characters or more."""
    is_long = pc.greater_equal(pc.utf8_length(table["text"]), 100)
    return table.append_column("size", pc.if_else(is_long, "long", "short"))
