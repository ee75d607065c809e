"""Gives the examples that have been read their payloads, classes, splits and hashes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.formats.defects import BadRecord, Defect
from preshuffle.inputs.base import RecordRun
from preshuffle.kernel.arrays import unpack
from preshuffle.options import SOURCE, SplitOptions
from preshuffle.records import labels, schema
from preshuffle.records.payloads import PayloadKind
from preshuffle.records.pointers import pointers
from preshuffle.records.rows.to_json import Unwritable


@dataclass(frozen=True)
class Labeller:
    source: str
    inputs: Inputs
    splits: SplitOptions
    kind: PayloadKind

    def label(
        self, found: RecordRun, split: str
    ) -> Iterator[tuple[pa.Array, pa.RecordBatch] | BadRecord]:
        """Yields the good examples with their block's columns, and then the bad ones.

        One is bad if it lacks the feature for its class or split, or if no payload can hold it.
        """
        rows, run, faults = np.arange(len(found.records)), found, dict[int, str | Defect]()
        while len(rows):
            try:
                yield run.records, self._label(run, split)
                break
            except (labels.Unlabelled, Unwritable) as error:
                why = error.defect if isinstance(error, Unwritable) else error.feature
                faults |= dict.fromkeys(rows[error.rows].tolist(), why)
                rows = np.delete(rows, error.rows)
                run = found._replace(records=found.records.take(rows), origin=None)
        for row, why in sorted(faults.items()):
            yield self._bad_record(found, row, why)

    def _label(self, run: RecordRun, split: str) -> pa.RecordBatch:
        keys = payloads = run.records
        class_by, names = self.inputs.class_by, schema.value_names(self.inputs.schema)
        if labels.is_rows(keys):
            payloads = self.kind.from_rows(keys)
        else:
            wanted = sorted({*class_by, *(self.splits.split_by or ())} - {SOURCE})
            keys = self.kind.with_keys(payloads, wanted, self.inputs.rows.row_type)
        classes = labels.labels_of(keys, class_by, self.source, names)
        if split == "train":
            splits = labels.splits_of(keys, self.splits, self.source, names)
        else:
            splits = labels.constant(split, len(keys))
        columns = self.kind.columns(payloads, labels.hash_labels(classes))
        columns |= {"class": classes, "split": splits}
        if run.origin:
            columns |= pointers(*run.origin, np.diff(unpack(payloads)[1]))
        return pa.record_batch(columns)

    def _bad_record(self, run: RecordRun, row: int, why: str | Defect) -> BadRecord:
        one = run.records.slice(row, 1)
        example = labels.example_at(one if labels.is_rows(one) else self.kind.with_all_keys(one), 0)
        content = run.content(row) if run.content else example
        if isinstance(why, Defect):
            return why.record(run.where(row), content)
        is_column = run.content is not None and why in self.inputs.schema
        return BadRecord(
            run.where(row), *labels.complaint(example, why, is_column=is_column), content
        )
