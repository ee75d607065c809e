"""Gives the examples that have been read their payloads, classes, splits and hashes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.manifest import Inputs
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.base import RecordRun
from preshuffle.kernel.arrays import Ints, unpack
from preshuffle.options import CONTENT, ReadOptions
from preshuffle.reading.counts import ChunkCounts
from preshuffle.reading.measuring import TooLong, measure
from preshuffle.records import labels, schema
from preshuffle.records import split_labels as splits
from preshuffle.records.places import Places
from preshuffle.records.pointers import pointers
from preshuffle.records.rejects import Rejects, line_of
from preshuffle.records.rows.examples import features_of_rows
from preshuffle.records.rows.to_json import Unwritable

_SAMPLED_BYTES = 64 << 20  # The sample of the groups is drawn from about this much of the input.


class Labeller:
    """Labels the examples of one chunk, and counts them."""

    def __init__(
        self, key: int, source: int, options: ReadOptions, inputs: Inputs, demands: Demands
    ) -> None:
        self._source, self._options, self._inputs = options.input[source], options, inputs
        self._kind, self._rejects = demands.payloads, Rejects(options.max_bad_records)
        # A format that declares its features takes their statistics itself, as it writes.
        self._takes_census = not (inputs.schema_is_whole or demands.typed_features)
        self._counts = ChunkCounts(key, source)

    def label(
        self, found: RecordRun, split: str, more: Mapping[str, Ints]
    ) -> Iterator[pa.RecordBatch | bytes]:
        """Yields the good examples as a block's columns with `more`, and a line for each bad one.

        One is bad if it lacks the feature for its class or split, or if no payload can hold it.
        """
        rows, run, faults = np.arange(len(found.records)), found, dict[int, str | Defect]()
        while len(rows):
            try:
                block = self._label(run, split, {name: x[rows] for name, x in more.items()})
                if self._takes_census:
                    self._count_features(block["payload"], found.where, rows)
                yield block
                break
            except (labels.Unlabelled, Unwritable) as error:
                why = error.defect if isinstance(error, Unwritable) else error.feature
                faults |= dict.fromkeys(rows[error.rows].tolist(), why)
                rows = np.delete(rows, error.rows)
            except TooLong as error:
                if error.defect:
                    raise error.defect.error(found.where(int(rows[error.rows[0]]))) from None
                self._counts.measured.add(error.counts)
                rows = np.delete(rows, error.rows)
            run = found._replace(records=found.records.take(rows), origin=None)
        for row, why in sorted(faults.items()):
            yield self.reject(self._bad_record(found, row, why), split)

    def reject(self, bad: BadRecord, split: str) -> bytes:
        """Counts a bad record, and gives its line in the rejects file."""
        self._rejects.add(bad, split)
        return line_of(bad)

    def counts(self) -> ChunkCounts:
        return replace(self._counts, rejected=self._rejects.counts, first_bad=self._rejects.first)

    def _label(self, run: RecordRun, split: str, more: Mapping[str, Ints]) -> pa.RecordBatch:
        inputs, options, counts = self._inputs, self._options.splits, self._counts
        keys = payloads = run.records
        are_lines = self._kind.name == "lines"
        try:
            measures, measured = measure(
                keys, run.where, self._options.sequences, inputs.schema, are_lines=are_lines
            )
        except Defect as defect:
            raise defect.error(run.where(0)) from None
        if is_rows := labels.is_rows(keys):
            payloads = self._kind.from_rows(keys)
        else:
            keys = self._kind.with_keys(
                payloads, self._options.keys(inputs.class_by), inputs.rows.row_type
            )
        examples = splits.Examples(run.records, keys, self._source.label, inputs.schema, are_lines)
        classes = examples.labels(inputs.class_by)
        named_by = None if self._source.split else options.split_from
        given = splits.given_splits(examples, named_by, split)
        final = splits.final_splits(examples, given, options)
        columns = self._kind.columns(payloads, labels.hash_labels(classes))
        columns |= {"class": classes, "split": final, **measures, **more}
        if run.origin:
            columns |= pointers(*run.origin, np.diff(unpack(payloads)[1]))

        counts.examples += splits.count_splits(given)
        counts.measured.add(measured)
        if is_rows and not self._takes_census:
            counts.features = [schema.merge([*counts.features, features_of_rows(keys)])]
        if options.split_by and final is not given and CONTENT not in options.split_by:
            nbytes = max(sum(source.bytes for source in inputs.sources), _SAMPLED_BYTES + 1)
            below = (_SAMPLED_BYTES << 64) // nbytes
            counts.groups.look_at(examples, np.asarray(columns["hash"]), options.split_by, below)
        return pa.record_batch(columns)

    def _count_features(self, payloads: pa.Array, where: Places, rows: Ints) -> None:
        if self._kind.name == "lines":
            self._counts.census.look_at_lines(payloads)
        else:
            self._counts.census.look_at_records(payloads, lambda row: where(int(rows[row])))

    def _bad_record(self, run: RecordRun, row: int, why: str | Defect) -> BadRecord:
        one = run.records.slice(row, 1)
        keys = one if labels.is_rows(one) else self._kind.with_all_keys(one)
        example = labels.example_at(keys, 0)
        content = run.content(row) if run.content else example
        if isinstance(why, Defect):
            return why.record(run.where(row), content)
        is_column = run.content is not None and why in self._inputs.schema
        return BadRecord(
            run.where(row), *labels.complaint(example, why, is_column=is_column), content
        )
