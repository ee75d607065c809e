"""Functions for `--map`, as in `--map examples/maps.py:drop_short`. docs/recipes.md uses each."""

import functools

import pyarrow as pa
import pyarrow.compute as pc


def drop_short(table: pa.Table) -> pa.Table:
    """Keeps the rows whose text has at least 20 characters."""
    return table.filter(pc.greater_equal(pc.utf8_length(table["text"]), 20))


def add_size(table: pa.Table) -> pa.Table:
    """Adds the column `size`, which is "long" for a text of 100 characters or more."""
    is_long = pc.greater_equal(pc.utf8_length(table["text"]), 100)
    return table.append_column("size", pc.if_else(is_long, "long", "short"))


def tokenise(table: pa.Table) -> pa.Table:
    """Replaces each text by its `tokens`, and leaves out the texts that have none."""
    encodings = _tokenizer().encode_batch([text for text in table["text"].to_pylist() if text])
    tokens = [encoding.ids for encoding in encodings if encoding.ids]
    return pa.table({"tokens": pa.array(tokens, pa.list_(pa.int32()))})


@functools.cache
def _tokenizer():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file("tokenizer.json")
    # Padding to the longest text of a block would make a row depend on its neighbours.
    tokenizer.no_padding()
    return tokenizer
