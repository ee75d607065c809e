"""The schema of all the examples, for a dataset whose manifest has only a sample's."""

from collections.abc import Iterator

import pyarrow as pa

from preshuffle.dataset.snapshot import Snapshot
from preshuffle.kernel import frames
from preshuffle.kernel.feature_stats import stats_of
from preshuffle.reader.reading import Reading
from preshuffle.reader.schedule import Schedule
from preshuffle.records import schema
from preshuffle.records.schema import whole_schema


def scan(snapshot: Snapshot) -> schema.Schema:
    """Covers every split, so that a model gets the same shapes from each."""
    return schema.merge(map(_schema_of, _blocks(snapshot)))


def _blocks(snapshot: Snapshot) -> Iterator[list[bytes]]:
    for name, split in snapshot.stored.manifest.splits.items():
        # Later epochs hold nothing new, unless the first left something out.
        epochs = len(split.epochs) if split.epochs[0].dropped else 1
        schedule = Schedule([epoch.steps for epoch in split.epochs], epochs=epochs)
        yield from (block.records for block in Reading(snapshot, name, schedule).blocks())


def _schema_of(records: list[bytes]) -> schema.Schema:
    found = stats_of(frames.frame(pa.array(records, pa.large_binary())))
    return schema.infer(records) if found.foreign else whole_schema(found, {})
