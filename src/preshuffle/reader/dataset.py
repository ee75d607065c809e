"""`Dataset`: a split of a stored dataset, and the ways to read it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn

from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import UsageError, needing_extra
from preshuffle.reader.batch import Batch
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.features import Feature
from preshuffle.reader.handover import at_steps
from preshuffle.reader.padding import PadValues
from preshuffle.reader.ranks import ALONE, DROP, FIRST, check_ranks_given
from preshuffle.reader.request import ReadRequest

Leftover = Literal["drop", "repeat"]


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

    @property
    def first_step(self) -> int:
        """The run's step at which a continuation begins, or else 0. Its own steps count from 0."""
        return self._dataset.manifest.inputs.first_step

    def step_of(self, saved: Mapping[str, Any] | str | os.PathLike[str]) -> int:
        """The --at-step with which to continue this dataset from a saved state.

        That is the state of `as_torch` or of a `StatefulDataLoader`, a checkpoint that holds it at
        any depth, or the folder of a planned Trainer's checkpoint.
        """
        if isinstance(saved, str | os.PathLike):
            if not (path := Path(saved, "trainer_state.json")).is_file():
                raise UsageError(
                    f"{saved} has no {path.name}.\nGive the folder of a Trainer's checkpoint, or "
                    "what torch.load makes of any other."
                )
            saved = json.loads(path.read_text())
        return at_steps(saved, self.id, self._split, self._steps)[0]

    def steps(self, epoch: int = 0) -> int:
        """The steps in an epoch, over all ranks."""
        return self._steps[epoch % len(self._steps)]

    def __len__(self) -> int:
        return self.steps()

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def __getitem__(self, index: object) -> NoReturn:
        raise UsageError(
            "A preshuffle Dataset holds planned batches, so no loader may pick its examples.\n"
            "Give a DataLoader data.as_torch() and batch_size=None, give Grain data.as_grain(), "
            "and use preshuffle.planned(Trainer) for Hugging Face's Trainer."
        )

    def __repr__(self) -> str:
        return (
            f"<Dataset: split {self._split!r} of {self._dataset.root}, {len(self):,} steps "
            f"of {self.batch_size or 'varying size'}, {len(self._epochs)} stored epoch(s)>"
        )

    def batches(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = FIRST,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = DROP,
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
        pad: PadValues | None = None,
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
            pad: The value that pads each packed feature, in the place of what `load` was given.

        Raises:
            DataError: A shard is missing or damaged. No damaged record is ever yielded.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share, pad=pad)
        return reader.batches()

    def as_tf_dataset(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = FIRST,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = DROP,
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
        pad: PadValues | None = None,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as a `tf.data.Dataset` of known cardinality.

        An element is a dict of tensors, ragged for a feature of any length. With `label`, it is
        (the other features, that feature), as `keras.Model.fit` takes it; the label "@class" is
        each example's place in `class_names`. With `parse=False`, records replace the features.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share, label, parse, pad=pad)  # Refuses before the slow import.
        with needing_extra("tensorflow", "as_tf_dataset"):
            from preshuffle.reader.for_tensorflow import tf_dataset

        return tf_dataset(reader)

    def as_torch(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = FIRST,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = DROP,
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
        pad: PadValues | None = None,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as an `IterableDataset`, for `DataLoader(..., batch_size=None)`.

        Their order does not depend on the number of workers. Elements are as in `as_tf_dataset`,
        but bytes, and features of any length, stay NumPy arrays of objects. The result has
        `set_epoch`, `state_dict` and `load_state_dict`.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share, label, parse, pad=pad)
        with needing_extra("torch", "as_torch"):
            from preshuffle.reader.for_torch import TorchBatches

        return TorchBatches(reader, rank, world_size)

    def as_grain(
        self,
        epoch: int = 0,
        start: int = 0,
        rank: int = FIRST,
        world_size: int = ALONE,
        reshuffle: bool = True,
        *,
        leftover: Leftover = DROP,
        epochs: int | Literal["all"] = 1,
        skip: Iterable[int] = (),
        split_batches: bool = False,
        pad: PadValues | None = None,
        label: str | None = None,
        parse: bool = True,
    ) -> Any:
        """The same batches as a `grain.MapDataset`, whose element is one whole batch.

        So no slice and no number of workers can cut one. Elements are as in `as_torch`, with NumPy
        arrays in the place of tensors.
        """
        share = epoch, start, rank, world_size, reshuffle, leftover, epochs, skip, split_batches
        reader = self._reader(*share, label, parse, pad=pad)
        with needing_extra("grain", "as_grain"):
            from preshuffle.reader.for_grain import GrainBatches

        return GrainBatches(reader)

    def _reader(
        self, epoch: int, start: int, rank: int, world_size: int, *more: Any, pad: PadValues | None
    ) -> BatchReader:
        features = tuple(self._parser.schema)
        request = ReadRequest(self._steps, features, epoch, start, rank, world_size, *more)
        check_ranks_given(rank, world_size)
        if request.split_batches and (self.batch_size or 0) % request.world_size:
            raise UsageError(
                f"Batches of {self.batch_size} cannot be split evenly among {request.world_size} "
                "ranks.\nBuild with a --batch-size that is a multiple of world_size."
            )
        return BatchReader(self._dataset, self._split, request, self._parser.padding_with(pad))


def reader_of(data: Dataset) -> BatchReader:
    """Reads epoch 0 for a single rank. The layers above make their readers from it."""
    return data._reader(0, 0, 0, 1, pad=None)
