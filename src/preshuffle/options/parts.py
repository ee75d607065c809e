"""The small part of `Options` that each layer gets. fields.py describes every field."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, cast

from preshuffle.options.checks import INPUT_IDS, TEXT_COLUMN
from preshuffle.options.choices import BATCHING_MODES
from preshuffle.options.fields import CONTENT, FUNCTION, SOURCE
from preshuffle.options.public import Options
from preshuffle.options.source import Source
from preshuffle.options.stages import Stage


@dataclass(frozen=True)
class _OptionsPart:
    @classmethod
    def of(cls, options: Options) -> Self:
        """Copies each field from the option of that name. A field may be a part itself."""
        copied = {}
        for field in dataclasses.fields(cls):
            if isinstance(field.type, type) and _OptionsPart in field.type.__bases__:
                copied[field.name] = cast(_OptionsPart, field.type).of(options)
            else:
                copied[field.name] = getattr(options, field.name)
        return cls(**copied)


@dataclass(frozen=True)
class TableOptions(_OptionsPart):
    """How CSV, JSON and Parquet become examples."""

    columns: tuple[str, ...] | None
    types: dict[str, str] | None
    paths_from: str | None
    paths_within: tuple[str, ...] | None
    na_values: tuple[str, ...] | None
    delimiter: str | None
    header: int | str | None
    column_names: tuple[str, ...] | None
    quote: str | None
    decimal: str | None
    encoding: str | None
    json_rows: str | None
    pad: bool


@dataclass(frozen=True)
class SplitOptions(_OptionsPart):
    """Which split an example belongs to."""

    split: dict[str, float] | None
    split_by: tuple[str, ...] | None
    split_from: str | None
    shared_pictures: bool
    seed: int


@dataclass(frozen=True)
class SequenceOptions(_OptionsPart):
    """What makes a row or a batch depend on the examples' lengths or values."""

    unique_by: tuple[str, ...] | None = None
    length_by: str | None = None
    batch_tokens: float | None = None
    pack: tuple[str, ...] | None = None
    pack_length: int | None = None
    too_long: str | None = None

    @property
    def measured(self) -> str | None:
        """The feature whose length is counted as tokens."""
        return self.pack[0] if self.pack else self.length_by

    @property
    def reseats(self) -> bool:
        return bool(self.length_by or self.unique_by)


@dataclass(frozen=True)
class ReadOptions(_OptionsPart):
    """What the inputs need in order to give each example with its class and split."""

    input: tuple[Source, ...]
    input_format: str | None
    resize: tuple[int, int] | None
    tokenizer: str | None
    text_column: str | None
    class_names: tuple[str, ...] | None
    origins: bool
    continue_from: str | None
    dedup_by: tuple[str, ...] | None
    max_bad_records: int
    max_record_size: int
    class_by: tuple[str, ...] | None
    splits: SplitOptions
    tables: TableOptions
    sequences: SequenceOptions

    def key_columns(self, class_by: Iterable[str] | None = None) -> list[str]:
        """The columns or features that give classes, groups and splits. `class_by` overrides."""
        classes = (self.class_by or ()) if class_by is None else class_by
        groups = () if self.splits_by_text else self.splits.split_by or ()
        named = {*classes, *groups, self.splits.split_from}
        return sorted(x for x in named - {SOURCE, CONTENT, FUNCTION} if x)

    @property
    def tokenized_column(self) -> str:
        return self.text_column or TEXT_COLUMN

    @property
    def splits_by_text(self) -> bool:
        """Whether --split-by names the text that --tokenizer replaces."""
        return bool(self.tokenizer) and self.splits.split_by == (self.tokenized_column,)

    @property
    def dedup_columns(self) -> list[str]:
        """Those of the input that --dedup-by names."""
        made = (SOURCE, CONTENT, INPUT_IDS) if self.tokenizer else (SOURCE, CONTENT)
        return [name for name in self.dedup_by or () if name not in made]

    def flagged_columns(self) -> list[str]:
        """The `key_columns` and `dedup_columns`, after those that --types and --columns name."""
        listed = *(self.tables.types or ()), *(self.tables.columns or ())
        return [*listed, *self.key_columns(), *self.dedup_columns]


@dataclass(frozen=True)
class OrderOptions:
    """How the examples of one split are put in batches and in order."""

    batch_size: int
    batching: str
    remainder: str
    no_shuffle: bool
    seed: int
    classes_per_batch: int | None = None
    order: str | tuple[str, ...] = "random"
    epochs: int = 1
    weights: str | dict[str, float] | None = None
    temperature: float | None = None
    stop: str | None = None
    steps: tuple[int, ...] | None = None
    stage: tuple[Stage, ...] | None = None
    sequences: SequenceOptions = SequenceOptions()
    # The plan sets it for an epoch whose steps must take the laps of a class one after the other.
    laps_in_order: bool = False

    def in_epoch(self, number: int) -> Self:
        """The options with the steps and the weights of that epoch's stage, if there are stages."""
        if not self.stage:
            return self
        steps, weights = self.stage[number]
        return dataclasses.replace(self, steps=(steps,), weights=weights)

    @property
    def weighted(self) -> bool:
        return bool(self.weights or self.temperature or self.stage)

    @property
    def natural(self) -> bool:
        """Whether an epoch is each example once, apart from what `--remainder` adds or drops."""
        return not (self.weighted or self.steps)


@dataclass(frozen=True)
class PlanOptions:
    """What the plan needs for all the splits."""

    train: OrderOptions
    remainders: dict[str, str]
    splits: SplitOptions
    shards: int | None
    continue_from: str | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        remainders = options.remainder or {}
        names = {field.name for field in dataclasses.fields(OrderOptions)}
        names -= {"sequences", "laps_in_order"}
        train = {name: getattr(options, name) for name in names}
        train |= {"remainder": remainders.get("train", "fill"), "epochs": options.epoch_count}
        train["sequences"] = SequenceOptions.of(options)
        splits = SplitOptions.of(options)
        return cls(OrderOptions(**train), remainders, splits, options.shards, options.continue_from)

    def for_split(self, split: str) -> OrderOptions:
        """A held-out split has one epoch with each example once, whatever `train` has."""
        train = self.train
        if split == "train":
            return train
        return OrderOptions(
            batch_size=train.batch_size,
            batching=train.batching if BATCHING_MODES[train.batching].for_holdout else "mixed",
            remainder=self.remainders.get(split, "keep"),
            no_shuffle=train.no_shuffle,
            seed=train.seed,
            sequences=train.sequences,
        )


@dataclass(frozen=True)
class OutputOptions(_OptionsPart):
    """The format of the shards."""

    format: str
    name: str | None
    dataset_version: str | None
    features: str | None
    compression: str
    eos: str | None
    sequences: SequenceOptions


@dataclass(frozen=True)
class DestinationOptions(_OptionsPart):
    """What decides whether a build may write to its output folder."""

    output: str
    overwrite: bool
    format: str
    input: tuple[Source, ...]
    split: dict[str, float] | None
    continue_from: str | None
