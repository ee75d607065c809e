"""`load(schema="scan")`: finds the schema by reading all the examples."""

import pyarrow as pa

from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel import frames
from preshuffle.kernel.feature_stats import stats_of
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.request import ReadRequest
from preshuffle.records import schema


def scan_schema(dataset: StoredDataset) -> schema.Schema:
    """Reads every split, so that a model gets the same shapes from each."""
    found, unused = [], ExampleParser({}, "", complete=False)
    for name, split in dataset.manifest.splits.items():
        # Later epochs hold nothing new, unless the first left something out.
        epochs = len(split.epochs) if split.epochs[0].dropped else 1
        request = ReadRequest(tuple(epoch.steps for epoch in split.epochs), (), epochs=epochs)
        groups = BatchReader(dataset, name, request, unused).groups()
        found.append(schema.merge(_schema_of(x.contents.examples()) for x in groups))
    return schema.merge(found)


def _schema_of(records: list[bytes]) -> schema.Schema:
    found = stats_of(frames.frame(pa.array(records, pa.large_binary())))
    return schema.infer(records) if found.foreign else schema.whole_schema(found, {})
