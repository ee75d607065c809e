"""Finds in the shards what the manifest of a dataset with a sampled schema does not tell."""

import contextlib
import itertools
from collections.abc import Generator, Iterable

import pyarrow as pa

from preshuffle.dataset.census import Census
from preshuffle.dataset.manifest import Inputs
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import DataError
from preshuffle.kernel import frames
from preshuffle.kernel.feature_stats import MAX_FEATURES
from preshuffle.reader.batch_reader import BatchGroup, BatchReader
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.request import ReadRequest


def scan(dataset: StoredDataset) -> Inputs:
    """Reads every split, so that a model gets the same shapes from each."""
    inputs = _described(dataset, _groups(dataset))
    if not inputs.schema_is_whole:
        raise DataError(
            f"The examples of {dataset.root} have over {MAX_FEATURES:,} different features, or "
            "one whose name is not Unicode.\nName the features to parse with "
            "load(..., schema={name: Feature(...)})."
        )
    return inputs


def glance(dataset: StoredDataset) -> Inputs:
    """As if the first few megabytes were all."""
    with contextlib.closing(_groups(dataset)) as groups:
        return _described(dataset, itertools.islice(groups, 1))


def _groups(dataset: StoredDataset) -> Generator[BatchGroup, None, None]:
    for name, split in dataset.manifest.splits.items():
        # Later epochs hold nothing new, unless the first left something out.
        epochs = len(split.epochs) if split.epochs[0].dropped else 1
        request = ReadRequest(tuple(epoch.steps for epoch in split.epochs), (), epochs=epochs)
        yield from BatchReader(dataset, name, request, ExampleParser({}, "")).groups()


def _described(dataset: StoredDataset, groups: Iterable[BatchGroup]) -> Inputs:
    census, inputs = Census(), dataset.manifest.inputs
    for group in groups:
        payloads = pa.array(group.contents.records(), pa.large_binary())
        if inputs.row_schema:
            census.look_at_lines(payloads)
        else:
            census.look_at_records(frames.frame(payloads), group.where)
    return census.described(inputs)
