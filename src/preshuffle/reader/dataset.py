"""`preshuffle.load`, and the `Dataset` that it returns."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from preshuffle.dataset.open import StoredDataset, open_dataset
from preshuffle.errors import UsageError
from preshuffle.outputs import output_of
from preshuffle.reader.batch import Batch
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.features import Feature, features_in
from preshuffle.reader.padding import Padding
from preshuffle.reader.ranks import ALONE, warn_if_not_alone
from preshuffle.reader.request import ReadRequest

Leftover = Literal["drop", "repeat"]


def load(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    schema: Mapping[str, Feature] | Literal["scan"] | None = None,
) -> "Dataset":
    """Opens a split of the dataset that a build wrote to `path`.

    Args:
        path: The build's `--output`.
        split: The name of the split.
        schema: The features to parse, and their shapes. The default is the manifest's schema.
            If that comes from a sample, `load` warns, and "scan" reads all the data instead.

    Raises:
        DataError: There is no dataset, or it is damaged, or its format is too new.
        UsageError: It has no such split.
    """
    dataset = open_dataset(os.fspath(path))
    dataset.check_split(split)
    holds_rows = output_of(dataset.output_options).payloads.name == "rows"
    if holds_rows and not dataset.manifest.inputs.row_schema:
        raise dataset.damaged_manifest("'inputs' lacks 'row_schema'")
    if schema is None and _may_be_contradicted(dataset):
        warnings.warn(
            f"The schema of {dataset.root} comes from a sample, so an example that differs would "
            "stop training in mid-epoch.\nPass schema='scan' to load, which reads all the data "
            "first, or state the schema. Pass schema={} if you use only the records.",
            stacklevel=2,
        )
    return Dataset(dataset, split, _parser(dataset, schema))


class Dataset:
    """A split of a stored dataset, as `load` returns it. Its length is the steps in epoch 0."""

    def __init__(self, dataset: StoredDataset, split: str, parser: ExampleParser) -> None:
        self._dataset, self._split, self._parser = dataset, split, parser
        self._epochs = dataset.manifest.splits[split].epochs
        self._steps = tuple(epoch.steps for epoch in self._epochs)

    @property
    def id(self) -> str:
        """Names the content of all splits. It changes whenever a shard does, but not in a copy."""
        return self._dataset.id

    @property
    def batch_size(self) -> int | None:
        """The examples in a full batch. Under --batch-tokens, there is no such number."""
        options = self._dataset.order_of(self._split)
        return None if options.sequences.batch_tokens else options.batch_size

    @property
    def class_names(self) -> list[str]:
        """The classes of the whole dataset, in the same order for every split."""
        return list(self._dataset.class_names.to_pylist())

    @property
    def schema(self) -> dict[str, Feature]:
        """The features that are parsed, and their shapes."""
        return dict(self._parser.schema)

    def steps(self, epoch: int = 0) -> int:
        """The steps in an epoch, over all ranks."""
        return self._steps[epoch % len(self._steps)]

    def __len__(self) -> int:
        return self.steps()

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def __repr__(self) -> str:
        return (
            f"<Dataset: split {self._split!r} of {self._dataset.root}, {len(self):,} steps "
            f"of {self.batch_size or 'varying size'}, {len(self._epochs)} stored epoch(s)>"
        )

    def batches(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = "drop",
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
    ) -> Iterator[Batch]:
        """Yields one rank's batches: step `start + i` goes to rank `i % world_size`.

        Args:
            epoch: The epoch to read. With E stored epochs, its batches are those of `epoch % E`.
            start: The steps of that epoch that all ranks together have already taken.
            rank: This process's number, from 0 to `world_size - 1`.
            world_size: How many processes share the steps.
            reshuffle: Whether an epoch that is read again has its batches in a new order.
            leftover: All ranks take equally many steps. "drop" leaves out an epoch's last few;
                "repeat" adds its first few again, as steps past its end.
            epochs: How many epochs to read, one after another. "all" reads on to the end of the
                stored ones, such as the stages of a schedule.
            skip: Steps of `epoch` to pass over. The others keep their numbers, and the ranks
                take turns among them.
            split_batches: Whether every rank takes every step, and gets its slice of the batch.

        Raises:
            DataError: A shard is missing or damaged. No damaged record is ever yielded.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share)
        warn_if_not_alone(world_size)
        return (batch for group in reader.groups() for batch in reader.batches_in(group))

    def as_tf_dataset(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = "drop",
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as a `tf.data.Dataset` of known cardinality.

        An element is a dict of tensors, ragged for a feature of any length. With `label`, it is
        (the other features, that feature), as `keras.Model.fit` takes it; the label "@class" is
        each example's place in `class_names`. With `parse=False`, records replace the features.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share, label, parse)  # Refuses bad ones before the slow import.
        from preshuffle.reader.for_tensorflow import tf_dataset

        return tf_dataset(reader)

    def as_torch(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = "drop",
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as an `IterableDataset`, for `DataLoader(..., batch_size=None)`.

        Their order does not depend on the number of workers. Elements are as in `as_tf_dataset`,
        but bytes, and features of any length, stay NumPy arrays of objects. The result has
        `set_epoch`, `state_dict` and `load_state_dict`.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share, label, parse)
        from preshuffle.reader.for_torch import TorchBatches

        warn_if_not_alone(world_size)
        return TorchBatches(reader, world_size)

    def _reader(self, *arguments: Any) -> BatchReader:
        request = ReadRequest(self._steps, tuple(self._parser.schema), *arguments)
        if request.split_batches and (self.batch_size or 0) % request.world_size:
            raise UsageError(
                f"Batches of {self.batch_size} cannot be split evenly among {request.world_size} "
                "ranks.\nBuild with a --batch-size that is a multiple of world_size."
            )
        return BatchReader(self._dataset, self._split, request, self._parser)


def _may_be_contradicted(dataset: StoredDataset) -> bool:
    inputs = dataset.manifest.inputs
    return not inputs.schema_is_whole and bool(features_in(inputs.schema))


def _parser(dataset: StoredDataset, schema: Mapping[str, Feature] | str | None) -> ExampleParser:
    inputs, options = dataset.manifest.inputs, dataset.options
    padding = Padding(options.pack, options.pack_length or 0) if options.pack else None
    if isinstance(schema, Mapping) and all(
        isinstance(name, str) and isinstance(feature, Feature) for name, feature in schema.items()
    ):
        cure = "Correct the schema that was given to load."
        return ExampleParser(schema, cure, padding, complete=False)
    if schema not in (None, "scan"):
        raise UsageError(
            f"schema cannot be {schema!r}.\n"
            "Give 'scan', or a dict such as {'label': preshuffle.Feature('int64')}."
        )
    choose = "name the features to parse with load(..., schema={name: Feature(...)})."
    # Only a feature with values of several kinds can contradict a whole schema.
    found, cure = inputs.schema, f"It has values of several kinds, so {choose}"
    if not inputs.schema_is_whole and schema == "scan":
        from preshuffle.reader.schema_scan import scan_schema

        found = scan_schema(dataset)
    elif not inputs.schema_is_whole:
        cure = f"The schema comes from a sample. Pass schema='scan' to load, or {choose}"
    # Rows keep in `batch.table` the columns that cannot be arrays.
    is_table = bool(inputs.row_schema) and inputs.schema_is_whole
    return ExampleParser(features_in(found), cure, padding, complete=not is_table)
