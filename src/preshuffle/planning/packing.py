"""`--pack`: cuts examples into pieces, and joins the pieces of each class into nearly full rows.

Each piece goes to a random *window* of its class and split. A window holds about 2,048 rows, which
it fills by best fit, longest piece first. Windows are part of the order, so their size never
depends on the memory limit. Only how many of them share a worker does.

In a continuation, the pieces that were seen have windows of their own, as if they were a split.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset import origins
from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect, Unwritable
from preshuffle.kernel import arranging
from preshuffle.kernel.arrays import (
    Ints,
    bounds_of,
    ints,
    ranks_in_runs,
    slices_within,
    starts_of,
    sums_between,
)
from preshuffle.kernel.hashing import derive, keyed
from preshuffle.options import OrderOptions, SequenceOptions
from preshuffle.options.memory import ROW_BYTES, Budget
from preshuffle.order.batching.base import units_in
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.prefix_sums import BlockSize, count_block
from preshuffle.records import schema
from preshuffle.records.block import Block, Parcel, concat, sizes_of, with_columns
from preshuffle.records.gatherer import Gatherer
from preshuffle.records.hops import Addressed
from preshuffle.records.labels import TEXT, hash_labels
from preshuffle.records.marks import SEEN, codes_of, names_in, splits_named
from preshuffle.records.packed import Pieces, packed_type
from preshuffle.records.rows import digests
from preshuffle.records.rows.flat import features_of_rows
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import items_of

_WINDOW_ROWS, _MOST_TOKENS, _MOST_EXAMPLES = 2048, 1 << 26, 1 << 17
_PIECE_FACTS = ["id", "window", "tokens", "size"]


class PackedCounts(NamedTuple):
    rows: int
    features: schema.Schema
    ids: int


class Packer:
    """Is made once the classes have been counted, and refuses what cannot be packed."""

    def __init__(
        self,
        counted: ClassCounts,
        inputs: Inputs,
        options: OrderOptions,
        output: Demands,
        budget: Budget,
    ) -> None:
        self.counted, self.inputs, self._output, self._budget = counted, inputs, output, budget
        self._names, self._length = options.sequences.pack or (), options.sequences.pack_length or 1
        self._key = derive(options.seed, "pack")
        try:
            self._type = packed_type(inputs.rows.row_type, self._names)
            for field in self._type:
                output.payloads.check_column(field)
        except Defect as defect:
            raise defect.error("The packed rows") from None
        _refuse_unasked_cuts(inputs, options.sequences)
        # These have an entry for each class of each split.
        tokens, sizes, nbytes = (
            np.ravel(x) for x in (counted.tokens, counted.sizes, counted.bytes)
        )
        by_tokens = units_in(tokens, min(_WINDOW_ROWS * self._length, _MOST_TOKENS), "keep")
        self._windows = np.maximum(by_tokens, units_in(sizes, _MOST_EXAMPLES, "keep"))
        self._firsts = starts_of(self._windows)
        weights = (nbytes + ROW_BYTES * (sizes + tokens // self._length)) // self._windows.clip(
            min=1
        )
        shares = slices_within(weights.repeat(self._windows), budget.range_bytes)
        self._key_starts = np.array([share.start for share in shares])

    def scatter(self, block: Block) -> Iterator[Addressed]:
        """Cuts a numbered block into pieces, and addresses them to their windows."""
        examples = block.examples
        groups = codes_of(examples["split"], self.counted.splits) * len(self.counted.names)
        groups += ints(examples["class_index"])
        tokens, draws = ints(examples["tokens"]), keyed(self._key, ints(examples["origin"]))
        whole = Pieces(examples["payload"], self._names)
        for payloads, owners, numbers, lengths in whole.in_parts(
            tokens, self._length, self._budget
        ):
            ids, own = keyed(draws[owners], numbers), groups[owners]
            if "is_seen" in examples.column_names:
                marks, bounds = items_of(examples["is_seen"])
                first = self.counted.splits.index(SEEN) * len(self.counted.names)
                is_seen = np.asarray(marks)[bounds[owners] + numbers]
                own[is_seen] = first + own[is_seen] % len(self.counted.names)
            windows = self._firsts[own] + (ids >> 1).astype(np.int64) % self._windows[own]
            keys = np.searchsorted(self._key_starts, windows, side="right") - 1
            facts = {"id": ids, "window": windows, "tokens": lengths}
            if traced := origins.columns_in(examples):
                facts |= {name: ints(column)[owners] for name, column in traced.items()}
                facts["file_offset"] = numbers * self._length
            rows = pa.record_batch({"payload": payloads, "size": digests.sizes(payloads), **facts})
            yield Addressed(int(ids[0]), rows, keys, len(self._key_starts))

    def pack(self, key: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Block | PackedCounts]:
        """Yields the rows of some windows. Too many pieces for the budget are read in passes."""
        held, facts, load = list[pa.RecordBatch](), [], 0
        for parcel in parcels:
            facts.append(parcel.select(_PIECE_FACTS).take(np.arange(len(parcel))))
            held.append(parcel)
            if (load := load + int(sizes_of(parcel).sum())) > 1.25 * self._budget.range_bytes:
                held.clear()
        pieces = concat(facts)
        order, counts = self._arrange(pieces)
        ids, windows, tokens, sizes = (np.asarray(column)[order] for column in pieces.columns)
        bounds, made, features, id_limit = bounds_of(counts), 0, [], 0
        weights = np.add.reduceat(sizes + ROW_BYTES, bounds[:-1])
        for rows in slices_within(weights, 1 << 62 if held else self._budget.range_bytes):
            wanted = ids[bounds[rows.start] : bounds[rows.stop]]
            gatherer, indices = _gathered(held or _holding(parcels, wanted), wanted)
            for part in slices_within(weights[rows], self._budget.block_bytes // 2):
                own = bounds[rows.start + part.start : rows.start + part.stop + 1]
                taken = gatherer.take(indices[own[0] - bounds[rows.start] :][: own[-1] - own[0]])
                packed = Pieces(taken["payload"], self._names).joined(own - own[0], self._type)
                features.append(features_of_rows(packed))
                lengths = np.add.reduceat(tokens[own[0] : own[-1]], own[:-1] - own[0])
                labelled = self._labelled(packed, windows[own[:-1]], lengths)
                id_limit = max(id_limit, self._output.payloads.ids_in(packed))
                traced = {
                    name: pa.ListArray.from_arrays(own - own[0], column)
                    for name, column in origins.columns_in(taken).items()
                }
                yield Block(key << 24 | made, with_columns(labelled, **traced))
                made += 1
        yield PackedCounts(len(counts), schema.merge(features), id_limit)

    def account(self, found: Iterable[PackedCounts]) -> Inputs:
        """Describes the packed rows."""
        counts, inputs = list(found), self.inputs
        assert inputs.tokens
        rows = RowSchema(pa.schema(self._type)).encode()
        described = msgspec.structs.replace(
            inputs,
            schema=schema.with_names(schema.merge(x.features for x in counts), inputs.schema),
            schema_is_whole=True,
            tfds_features=None,
            row_schema=msgspec.UNSET if self._output.wants_records else rows,
            tokens=msgspec.structs.replace(
                inputs.tokens,
                rows=sum(x.rows for x in counts),
                ids=max((x.ids for x in counts), default=0) or msgspec.UNSET,
            ),
        )
        return self._output.annotate(described)

    def _arrange(self, pieces: pa.RecordBatch) -> tuple[Ints, Ints]:
        """The pieces row after row, at random within a row; and how many each row has."""
        shuffled = np.argsort(keyed(self._key, np.asarray(pieces["id"])))
        windows, tokens = (ints(pieces[name])[shuffled] for name in ("window", "tokens"))
        longest_first = np.lexsort((-tokens, windows))
        rows = np.empty_like(shuffled)
        rows[longest_first] = arranging.best_fit(
            tokens[longest_first], windows[longest_first], self._length
        )
        return shuffled[np.argsort(rows, kind="stable")], np.bincount(rows)

    def _labelled(self, packed: pa.StructArray, windows: Ints, tokens: Ints) -> pa.RecordBatch:
        groups = np.searchsorted(self._firsts, windows, side="right") - 1
        splits, numbers = np.divmod(groups, len(self.counted.names))
        classes, kind = self.counted.names.take(numbers).dictionary_encode(), self._output.payloads
        try:
            payloads = kind.from_rows(packed)
        except (Defect, Unwritable) as error:
            raise (error if isinstance(error, Defect) else error.defect).error(
                "The packed rows"
            ) from None
        names = pa.array(self.counted.splits, TEXT)
        labels = {"class": classes, "split": pa.DictionaryArray.from_arrays(splits, names)}
        return pa.record_batch(
            kind.columns(payloads, hash_labels(classes)) | labels | {"tokens": tokens}
        )


def count_tokens(block: Block, length: int) -> Iterator[Parcel | BlockSize]:
    """Like `count_block`. An example with seen pieces counts once more, with their tokens."""
    examples = block.examples
    if "is_seen" not in examples.column_names:
        return count_block(block)
    (marks, bounds), tokens = items_of(examples["is_seen"]), ints(examples["tokens"])
    lengths = np.minimum(
        tokens.repeat(np.diff(bounds)) - length * ranks_in_runs(np.diff(bounds)), length
    )
    seen, sizes = sums_between(lengths * np.asarray(marks), bounds), sizes_of(examples)
    seen_sizes, having = sizes * seen // tokens.clip(min=1), np.flatnonzero(seen)
    names = names_in(examples["split"])
    splits = np.append(codes_of(examples["split"], names), np.full_like(having, names.index(SEEN)))
    both = with_columns(
        examples.select(["class", "hash"]).take(np.append(np.arange(len(examples)), having)),
        split=splits_named(splits, names),
        tokens=np.append(tokens - seen, seen[having]),
        size=np.append(sizes - seen_sizes, seen_sizes[having]),
    )
    return count_block(block, both)


def _refuse_unasked_cuts(inputs: Inputs, options: SequenceOptions) -> None:
    """A second list means that an example is not plain text, so --too-long has no default."""
    assert inputs.tokens and options.pack
    if inputs.tokens.too_long and len(options.pack) > 1 and options.too_long is None:
        raise DataError(
            f"{options.pack[0]!r} is longer than --pack-length {options.pack_length} in "
            f"{inputs.tokens.too_long:,} of {inputs.examples:,} examples, and with several lists "
            "in --pack, --too-long has no default.\n"
            "Raise the length, or choose --too-long drop to leave such examples out, --too-long "
            "truncate to cut off their ends, or --too-long split to cut them into pieces, which "
            "can part an answer from its question."
        )


def _holding(parcels: Iterable[pa.RecordBatch], ids: Ints) -> list[pa.RecordBatch]:
    wanted = pa.array(ids)
    return [some for x in parcels if len(some := x.filter(pc.is_in(x["id"], wanted)))]


def _gathered(parcels: list[pa.RecordBatch], ids: Ints) -> tuple[Gatherer, Ints]:
    """The parcels' pieces as one, and the index there of each of these ids."""
    found = pc.index_in(ids, pa.concat_arrays([parcel["id"] for parcel in parcels]))
    kept = ["payload", *origins.columns_in(parcels[0])]
    return Gatherer([x.select(kept) for x in parcels]), ints(found)
