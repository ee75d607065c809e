"""Gives examples the fingerprints by which `--continue-from` and `--dedup-by` match them."""

import numpy as np
import pyarrow as pa

from preshuffle.kernel.arrays import Bools, Ints, bounds_of
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.options import SOURCE
from preshuffle.order.batching.base import units_in
from preshuffle.reading.setup import ReadSetup
from preshuffle.records import fingerprints
from preshuffle.records.fingerprints import Prints
from preshuffle.records.packed import Pieces
from preshuffle.records.schema import Schema


def keys_of(
    examples: pa.Array, source: str, schema: Schema, setup: ReadSetup, *, like_records: bool
) -> tuple[pa.StructArray, dict[str, int]]:
    """The column `key` for --dedup-by, and how many examples have a value of each feature.

    An example that has none of them equals no other, so its key is null.
    """
    by = setup.options.dedup_by or ()
    names, are_lines = [x for x in by if x != SOURCE], setup.output.payloads.name == "lines"
    prints, have = fingerprints.of_values(
        examples, names, schema, are_lines=are_lines, like_records=like_records
    )
    if SOURCE in by:
        prints = np.stack([keyed(derive(source, n), half) for n, half in enumerate(prints)])
    having = dict(zip(names, have.sum(axis=1).tolist(), strict=True))
    return _column(prints, have.sum(axis=0) == 0), having


def prints_of(
    payloads: pa.Array, tokens: Ints | None, schema: Schema, setup: ReadSetup
) -> pa.Array:
    """The column `prints`. Under --pack, an example has a list with one for each of its pieces."""
    names, length = setup.options.sequences.pack, setup.options.sequences.pack_length
    if not (names and length and tokens is not None):
        are_lines = setup.output.payloads.name == "lines"
        return _column(fingerprints.of_payloads(payloads, schema, are_lines=are_lines))
    whole, kind = Pieces(payloads, names), setup.output.stored_payloads
    found = [np.zeros((2, 0), np.uint64)]
    for piece in whole.in_parts(tokens, length, setup.budget):
        found.append(fingerprints.of_pieces(piece.payloads, schema, kind))
    bounds = bounds_of(units_in(tokens, length, "keep"))
    return pa.LargeListArray.from_arrays(bounds, _column(np.hstack(found)))


def _column(prints: Prints, is_null: Bools | None = None) -> pa.StructArray:
    mask = None if is_null is None else pa.array(is_null)
    return pa.StructArray.from_arrays(list(prints), ["high", "low"], mask=mask)
