"""`load`, and the split that it opens."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from preshuffle.dataset.snapshot import Snapshot
from preshuffle.errors import UsageError, listing, suggestion
from preshuffle.reader.batch import Batch
from preshuffle.reader.features import CLASS, Feature, features_in
from preshuffle.reader.parser import UNPARSED, ExampleParser
from preshuffle.reader.reading import Reading
from preshuffle.reader.schedule import Schedule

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
        schema: The features to parse, and their shapes. By default, those in the manifest,
            which for TFRecord input are a sample's; "scan" then reads all the data to find them.

    Raises:
        DataError: There is no dataset, or it is damaged, or its format is too new.
        UsageError: It has no such split.
    """
    snapshot = Snapshot(os.fspath(path))
    if split not in (splits := snapshot.stored.manifest.splits):
        raise UsageError(
            f"The dataset in {path} has no split {split!r}.\n"
            f"{suggestion(str(split), splits)}It has {listing(splits)}."
        )
    return Dataset(snapshot, split, _parser(snapshot, schema))


class Dataset:
    """A split of a stored dataset, as `load` returns it. Its length is the steps in epoch 0."""

    def __init__(self, snapshot: Snapshot, split: str, parser: ExampleParser) -> None:
        self._snapshot, self._split, self._parser = snapshot, split, parser
        self._epochs = snapshot.stored.manifest.splits[split].epochs
        self._steps = [epoch.steps for epoch in self._epochs]
        self._checked: set[int] = set()

    @property
    def batch_size(self) -> int:
        """The examples in a full batch."""
        return self._snapshot.stored.options.batch_size

    @property
    def class_names(self) -> list[str]:
        """The classes of the whole dataset, in the same order for every split."""
        return list(self._snapshot.class_names.to_pylist())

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
            f"<Dataset: split {self._split!r} of {self._snapshot.root}, {len(self):,} steps "
            f"of {self.batch_size}, {len(self._epochs)} stored epoch(s)>"
        )

    def batches(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = 1,
        reshuffle: bool = True,
        *,
        leftover: Leftover = "drop",
        epochs: int = 1,
    ) -> Iterator[Batch]:
        """Yields one rank's batches: step `start + i` goes to rank `i % world_size`.

        Args:
            epoch: Past the E stored epochs, stored epoch `epoch % E` is read again.
            start: The steps of that epoch that all ranks together have already taken.
            rank: This process's number, from 0 to `world_size - 1`.
            world_size: How many processes share the steps.
            reshuffle: Whether an epoch that is read again has its batches in a new order.
            leftover: All ranks take equally many steps. "drop" leaves out an epoch's last few;
                "repeat" adds its first few again, as steps past its end.
            epochs: How many epochs to read, one after another.

        Raises:
            DataError: A shard is missing or damaged. No damaged record is ever yielded.
        """
        wanted = Schedule(self._steps, epoch, start, rank, world_size, reshuffle, leftover, epochs)
        reading = self._reading(wanted)
        return (b for block in reading.blocks() for b in reading.batches_in(block, self._parser))

    def as_tf_dataset(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = 1,
        reshuffle: bool = True,
        *,
        leftover: Leftover = "drop",
        epochs: int = 1,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as a `tf.data.Dataset` of known cardinality.

        An element is a dict of tensors, ragged for a feature of any length. With `label`, it is
        (the other features, that feature), as `keras.Model.fit` takes it; the label "@class" is
        each example's place in `class_names`. With `parse=False`, records replace the features.
        """
        self._check_parsing(label, parse)
        wanted = Schedule(self._steps, epoch, start, rank, world_size, reshuffle, leftover, epochs)
        reading = self._reading(wanted, with_labels=label == CLASS)
        from preshuffle.reader.for_tensorflow import tf_dataset

        return tf_dataset(reading, self._parser, label, parse)

    def as_torch(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = 1,
        reshuffle: bool = True,
        *,
        leftover: Leftover = "drop",
        epochs: int = 1,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as an `IterableDataset`, for `DataLoader(..., batch_size=None)`.

        Their order does not depend on the number of workers. Elements are as in `as_tf_dataset`,
        but bytes, and features of any length, stay NumPy arrays of objects.
        """
        self._check_parsing(label, parse)
        wanted = Schedule(self._steps, epoch, start, rank, world_size, reshuffle, leftover, epochs)
        reading = self._reading(wanted, with_labels=label == CLASS)
        from preshuffle.reader.for_torch import TorchBatches

        return TorchBatches(reading, self._parser, label, parse)

    def _reading(self, schedule: Schedule, *, with_labels: bool = False) -> Reading:
        # A missing or cut-off shard should stop a run at once, and not hours into it.
        stored = len(self._epochs)
        wanted = {(schedule.epoch + i) % stored for i in range(min(schedule.epochs, stored))}
        shards = [shard for i in sorted(wanted - self._checked) for shard in self._epochs[i].shards]
        with self._snapshot.unchanged():
            self._snapshot.storage.each(self._snapshot.check_size, shards)
        self._checked |= wanted
        return Reading(self._snapshot, self._split, schedule, with_labels=with_labels)

    def _check_parsing(self, label: str | None, parse: bool) -> None:
        schema = self._parser.schema
        if parse and not schema:
            raise UsageError(f"The records have no features that can be parsed.\n{UNPARSED}")
        labels = [CLASS, *(schema if parse else ())]
        if label is not None and label not in labels:
            raise UsageError(
                f"label cannot be {label!r}{'' if parse else ' with parse=False'}.\n"
                f"{suggestion(str(label), labels)}Give one of {listing(labels, 50)}."
            )


def _parser(snapshot: Snapshot, schema: Mapping[str, Feature] | str | None) -> ExampleParser:
    inputs = snapshot.stored.manifest.inputs
    if isinstance(schema, Mapping) and all(
        isinstance(name, str) and isinstance(feature, Feature) for name, feature in schema.items()
    ):
        return ExampleParser(schema, "Correct the schema that was given to load.", complete=False)
    if schema not in (None, "scan"):
        raise UsageError(
            f"schema cannot be {schema!r}.\n"
            "Give 'scan', or a dict such as {'label': preshuffle.Feature('int64')}."
        )
    choose = "name the features to parse with load(..., schema={name: Feature(...)})."
    # Only a feature with values of several kinds can contradict a whole schema.
    found, cure = inputs.schema, f"It has values of several kinds, so {choose}"
    if not inputs.schema_is_whole and schema == "scan":
        from preshuffle.reader.scan import scan

        found = scan(snapshot)
    elif not inputs.schema_is_whole:
        cure = f"The schema comes from a sample. Pass schema='scan' to load, or {choose}"
    return ExampleParser(features_in(found), cure, complete=True)
