"""Gives the examples that have been read their payloads, classes, splits and hashes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.formats.defects import BadRecord, Defect, Unwritable
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Hashes, unpack
from preshuffle.kernel.hashing import hash_texts
from preshuffle.options import CONTENT, FUNCTION
from preshuffle.reading import identifying
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.measuring import TooLong, measure
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.tokenizer import Tokenizer
from preshuffle.reading.tokenizing import tokenized
from preshuffle.records import example_splits, labels
from preshuffle.records.encoder import Encoder
from preshuffle.records.input_block import InputBlock
from preshuffle.records.marks import Precedence, codes_of
from preshuffle.records.pictures import picture_hashes
from preshuffle.records.pointers import pointers
from preshuffle.records.rejects import Rejects, line_of
from preshuffle.records.rows.flat import FlatColumn, features_of_rows
from preshuffle.records.rows.to_json import as_lines_hold
from preshuffle.records.rows.types import caseless, column_types, is_json

_SAMPLED_BYTES = 64 << 20  # The sample of the groups is drawn from about this much of the input.
_GROUP = "group"  # Carries the hash of a tokenised text for --split-by.


@dataclass
class Labeller:
    """Labels consecutive examples of one source, and adds what it learns to `counts`."""

    setup: ReadSetup
    inputs: Inputs
    counts: ChunkCounts
    source_name: str
    rejects: Rejects
    split_from: str | None
    encoder: Encoder = field(default_factory=Encoder)
    tokenizer: Tokenizer | None = None
    takes_census: bool = False  # Whether only the payloads can tell the schema.
    beside_records: bool = False  # Whether some source's examples are copied records.
    # The features that are lists, which a record does not show. Encoding rows renews them.
    lists: set[str] = field(default_factory=set)
    json_names: set[str] = field(default_factory=set)  # Nor does it show that a text is JSON.

    def label(self, block: InputBlock, split: str) -> Iterator[pa.RecordBatch | bytes]:
        """Yields the good examples as the columns of a `Block`, and a line for each bad one.

        One is bad if it lacks the feature for its class or split, or if no payload can hold it.
        """
        if not (self.tokenizer and len(block)):
            yield from self._label(self._with_keys(block), split)
            return
        for part, texts in tokenized(block, self.tokenizer, self.setup):
            part = self._with_keys(part, texts)
            if self.setup.options.splits_by_text:
                part = replace(part, carried={**part.carried, _GROUP: pa.array(hash_texts(texts))})
            yield from self._label(part, split)

    def reject(self, bad: BadRecord, split: str) -> bytes:
        """Counts a bad record, and gives its line in the rejects file."""
        self.rejects.add(bad, split)
        self.counts.rejected, self.counts.first_bad = self.rejects.counts, self.rejects.first
        return line_of(bad)

    def _label(self, block: InputBlock, split: str) -> Iterator[pa.RecordBatch | bytes]:
        is_encoded = self.setup.output.wants_records and labels.is_rows(block.examples)
        for part in self._as_records(block) if is_encoded else [block]:
            while len(part):
                try:
                    yield self._labelled(part, split)
                    break
                except labels.Unlabelled as error:
                    rows = error.rows.tolist()
                    part = part.rejecting({n: self._lack(part, n, error.feature) for n in rows})
                except Unwritable as error:
                    part = part.rejecting(dict.fromkeys(error.rows.tolist(), error.defect))
                except TooLong as error:
                    if error.defect:
                        raise error.defect.error(part.places(int(error.rows[0]))) from None
                    self.counts.measured.add(error.counts)
                    part = part.without(error.rows)
            yield from (self.reject(bad, split) for _, bad in part.bad)

    def _with_keys(self, block: InputBlock, texts: pa.Array | None = None) -> InputBlock:
        """For --dedup-by, before a record rounds numbers. It may name the tokenised `texts`."""
        options, examples = self.setup.options, block.examples
        if not (options.dedup_by and len(block)):
            return block
        if texts is not None and options.tokenized_column in options.dedup_columns:
            names = [*examples.type.names, options.tokenized_column]
            examples = pa.StructArray.from_arrays([*examples.flatten(), texts], names)
        keys, having = identifying.keys_of(
            examples,
            self.source_name,
            self.inputs.schema,
            self.setup,
            like_records=self.beside_records,
        )
        self.counts.measured.values.update({("dedup_by", x): n for x, n in having.items()})
        return replace(block, carried={**block.carried, "key": keys})

    def _as_records(self, block: InputBlock) -> Iterator[InputBlock]:
        """In parts, since each Example repeats the names of its features."""
        block, columns = self._encodable(block)
        if not len(block):
            yield block
            return
        keys, flags = self.setup.options.key_columns(self.inputs.class_by), self.setup.flags
        unaccepted = [x for x in columns if x.kind == "float" and not flags.given_type(x.name)]
        self.counts.float32.look_at(unaccepted, block.places, keys)
        if not self.takes_census:
            features = self.encoder.features(columns)
            single = {*self.inputs.class_by, self.setup.options.splits.split_from}
            for key in features.keys() & keys:  # A row with more or fewer values will be bad.
                info = features[key]
                counts = (1, 1) if key in single else (info.min_count or 1, info.max_count or 1)
                features[key] = msgspec.structs.replace(
                    info, min_count=counts[0], max_count=counts[1]
                )
            self.counts.note_features(features)
        self.lists = {column.name for column in columns if column.bounds is not None}
        self.json_names = {name for name, x in column_types(block.examples.type) if is_json(x)}
        start = 0
        for examples in self.encoder.examples(columns, len(block), self.setup.budget.block_bytes):
            part = block.part(start, start := start + len(examples))
            yield replace(part, examples=frames.frame(examples))

    def _encodable(self, block: InputBlock) -> tuple[InputBlock, list[FlatColumn]]:
        """The block in which the rows that fit no Example are bad, and the others' features."""
        while len(block):
            try:
                return block, self.encoder.columns(block.examples)
            except Unwritable as error:
                block = block.rejecting(dict.fromkeys(error.rows.tolist(), error.defect))
        return block, []

    def _labelled(self, block: InputBlock, split: str) -> pa.RecordBatch:
        options, inputs, kind = self.setup.options, self.inputs, self.setup.output.payloads
        is_rows, are_lines = labels.is_rows(block.examples), kind.name == "lines"
        if is_rows and are_lines:
            block = replace(block, examples=as_lines_hold(block.examples))
        try:
            measures, measured = measure(block, options.sequences, self.lists, are_lines=are_lines)
        except Defect as defect:
            raise defect.error(block.places(0)) from None
        keys = payloads = block.examples
        if is_rows:
            payloads = kind.from_rows(block.examples)
        else:
            keys = kind.with_keys(
                payloads, options.key_columns(inputs.class_by), inputs.rows.row_type
            )
        examples = example_splits.KeyedExamples(
            block.examples, keys, self.source_name, inputs.schema, are_lines, self.json_names
        )
        carried = dict(block.carried)
        if _GROUP in carried:
            examples = examples._replace(groups=np.asarray(carried.pop(_GROUP)))
        if inputs.class_by == (FUNCTION,):
            classes = block.carried["class"].dictionary_encode()
        else:
            classes = examples.labels(inputs.class_by)
        given = example_splits.given_splits(examples, self.split_from, split)
        final = example_splits.final_splits(examples, given, options.splits)
        columns = kind.columns(payloads, salts := labels.hash_labels(classes))
        columns |= {**carried, "class": classes, "split": final, **measures}
        if options.dedup_by:
            is_train = codes_of(given, ["train"]) == 0
            ranks = np.where(is_train, Precedence.OTHER, Precedence.BROUGHT)
            columns["precedence"] = ranks.astype(np.int8)
        if options.continue_from:
            columns["prints"] = identifying.prints_of(
                payloads, measures.get("tokens"), inputs.schema, self.setup
            )
            columns["source"] = np.full(len(block), self.counts.source, np.int32)
        if block.stored_at:
            columns |= pointers(*block.stored_at, np.diff(unpack(payloads)[1]))

        counts, group_by = self.counts, options.splits.split_by
        counts.examples += example_splits.count_splits(given)
        counts.measured.add(measured)
        pictures = None if are_lines else self._pictures(block.examples, given)
        if pictures is not None:
            counts.pictures.look_at(pictures, salts, final)
            if options.splits.split and not group_by:  # SplitExamples will need them.
                columns["picture"] = pictures
        counts.note_classes(classes.dictionary)
        if self.takes_census and are_lines:
            counts.census.look_at_lines(payloads)
        elif self.takes_census:
            counts.census.look_at_records(payloads, block.places)
        elif is_rows:
            counts.note_features(features_of_rows(block.examples))
        if group_by and final is not given and CONTENT not in group_by and examples.groups is None:
            nbytes = max(sum(source.bytes for source in inputs.sources), _SAMPLED_BYTES + 1)
            below = (_SAMPLED_BYTES << 64) // nbytes
            counts.groups.look_at(examples, np.asarray(columns["hash"]), group_by, below)
        return pa.record_batch(columns)

    def _pictures(self, examples: pa.Array, given: pa.DictionaryArray) -> Hashes | None:
        """The hashes of the pictures whose splits the options choose."""
        splits = self.setup.options.splits
        if splits.shared_pictures or not (splits.split or self.split_from):
            return None
        keys = *(splits.split_by or ()), *(self.setup.options.dedup_by or ())
        hashes = picture_hashes(examples, self.inputs.schema, keys)
        if hashes is not None and not self.split_from and given[0].as_py() != "train":
            hashes[:] = 0
        return hashes

    def _lack(self, block: InputBlock, row: int, feature: str) -> Defect:
        """Why an example has no single value of this feature."""
        one = block.examples.slice(row, 1)
        keys = one if labels.is_rows(one) else self.setup.output.payloads.with_all_keys(one)
        if keys is not one and feature not in keys.type.names:  # Then it is a copied line.
            for other in (x for x in keys.type.names if caseless(x) == caseless(feature)):
                return Defect(
                    f"the line has the key {other!r}, and not {feature!r}",
                    "Copied lines keep their keys. To write them anew with one spelling, list the "
                    "keys in --columns. Or use --format parquet.",
                )
        is_column = self.encoder.is_table and feature in self.inputs.schema
        return Defect(*labels.complaint(labels.example_at(keys, 0), feature, is_column=is_column))
