"""The options of a build. Flags, the config file and the manifest all come from this one class."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from preshuffle.errors import UsageError, suggestion
from preshuffle.options import values
from preshuffle.options.choices import BATCHING_MODES, OUTPUT_FORMATS, BatchingChoice, FormatChoice
from preshuffle.options.source import Source, parse_sources

T = TypeVar("T")

SOURCE = "@source"
"""In `class_by` or `split_by`, stands for the name of an example's source."""

FUNCTION = "@function"
"""In a manifest's `class_by`, says that a Python function gave the classes."""


_COMPRESSIONS = "none", *sorted({x for f in OUTPUT_FORMATS.values() for x in f.compressions})


class Spec(NamedTuple):
    """How an option is read and described. A switch has no placeholder."""

    group: str
    placeholder: str | None
    parse: Callable[[Any], Any]
    help: str
    repeatable: bool = False
    stored: bool = True  # False for what says how or where to build, and not what.


def _option(default: Any, *spec: Any, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec": Spec(*spec, **more)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _described(choices: Mapping[str, BatchingChoice | FormatChoice]) -> str:
    return "; ".join(f"{name}: {choice.help}" for name, choice in choices.items())


def _noting_arguments(cls: type[T]) -> type[T]:
    """Keeps the names of the constructor's arguments, which a dataclass forgets."""
    construct = cls.__init__

    @functools.wraps(construct)
    def noting(self: T, **given: Any) -> None:
        construct(self, **given)
        object.__setattr__(self, "_arguments", frozenset(given))

    cls.__init__ = noting  # type: ignore[method-assign, assignment]
    return cls


@_noting_arguments
@dataclass(frozen=True, kw_only=True)
class Options:
    """What to build. Each value may be given as the text of its flag, and is checked at once."""

    # fmt: off
    input: tuple[Source, ...] = _option(
        (), "input", "[NAME=]PATH", parse_sources,
        "a file, folder or glob; repeat it for several sources", repeatable=True, stored=False)
    input_format: str | None = _option(
        None, "input", "FORMAT", values.text,
        "the format of every source (default: told from content and suffix)", stored=False)
    resize: tuple[int, int] | None = _option(
        None, "input", "WxH", values.dimensions, "resize images to this width and height")
    max_bad_records: int = _option(
        0, "input", "N", values.whole(0), "bad records to set aside before failing (default: 0)")
    max_record_size: int = _option(
        256 << 20, "input", "SIZE", values.size,
        "refuse a larger record or row (default: 256MiB)", stored=False)

    columns: tuple[str, ...] | None = _option(
        None, "tables", "A,B", values.names, "the columns to keep (default: all)")
    types: dict[str, str] | None = _option(
        None, "tables", "A=TYPE,...", values.types,
        "int, float, text, bytes or skip (default: decided from all the rows)", repeatable=True)
    na_values: tuple[str, ...] | None = _option(
        None, "tables", "NA,?", values.words,
        "what is missing in any column (default: NA and the like, among numbers)")
    delimiter: str | None = _option(
        None, "tables", "CHAR", values.delimiter,
        "what separates the cells of CSV, such as ';' or tab (default: told from each file)")
    header: int | str | None = _option(
        None, "tables", "LINE|none", values.header,
        "the line with the columns' names (default: the first, or the first after a title)")
    column_names: tuple[str, ...] | None = _option(
        None, "tables", "A,B", values.names,
        "name all the columns of CSV without a header, or in place of the one at --header")
    quote: str | None = _option(
        None, "tables", "QUOTE", values.choice('"', "'", "backslash", "none"),
        "what quotes a cell: \" (default), ', none, or backslash for \" that is escaped as \\\"")
    decimal: str | None = _option(
        None, "tables", "point|comma", values.decimal,
        "the decimal mark (default: told from each column)")
    encoding: str | None = _option(
        None, "tables", "NAME", values.encoding,
        "of text without a byte-order mark (default: UTF-8, or else Windows-1252)")
    pad: bool = _option(
        False, "tables", None, values.switch,
        "give missing values to short rows, and to files that lack a column")

    batch_size: int = _option(
        1, "batches", "B", values.whole(1, 1 << 24),
        "examples in a batch (default: 1, a plain shuffle)")
    class_by: tuple[str, ...] | None = _option(
        None, "batches", "F[,G]", values.names,
        "the features whose value is the class (default: @source, the source's name)")
    batching: str = _option(
        "mixed", "batches", "MODE", values.key_of(BATCHING_MODES), _described(BATCHING_MODES))
    classes_per_batch: int | None = _option(
        None, "batches", "P", values.whole(1), "classes in each batch, for pk")
    remainder: dict[str, str] | None = _option(
        None, "batches", "[SPLIT=]WHAT", values.remainders,
        "an incomplete batch: fill it (default), drop it, or keep it short", repeatable=True)

    order: str | tuple[str, ...] = _option(
        "random", "order", "ORDER", values.order,
        "how classes follow each other: random (default), even, round-robin or pattern:a,a,b")
    no_shuffle: bool = _option(
        False, "order", None, values.switch, "keep the input order within each class")
    seed: int = _option(
        0, "order", "S", values.whole(-(1 << 63), (1 << 64) - 1),
        "the same seed gives the same bytes (default: 0)")
    epochs: int | None = _option(
        None, "order", "E", values.whole(1, 10_000),
        "independently shuffled epochs to store (default: 1)")

    weights: str | dict[str, float] | None = _option(
        None, "mixing", "a=3,b=1", values.weights,
        "each class's share of the examples, or uniform (default: natural shares)")
    temperature: float | None = _option(
        None, "mixing", "T", values.positive, "shares in proportion to size^(1/T)")
    stop: str | None = _option(
        None, "mixing", "WHEN", values.choice("all-exhausted", "first-exhausted"),
        "with weights, an epoch ends when classes are all-exhausted (default) or first-exhausted")
    steps: tuple[int, ...] | None = _option(
        None, "mixing", "N[,N...]", values.steps,
        "batches in an epoch, or in each epoch; overrides --stop")

    split: dict[str, float] | None = _option(
        None, "splits", "train=0.8,test=0.2", values.shares,
        "hold-out splits, exact in each class (default: train alone)")
    split_by: tuple[str, ...] | None = _option(
        None, "splits", "F[,G]", values.names,
        "keep examples with the same value of these features in one split")

    output: str | None = _option(
        None, "output", "DIR", values.text, "the dataset's folder", stored=False)
    format: str = _option(
        "tfrecord", "output", "FORMAT", values.key_of(OUTPUT_FORMATS), _described(OUTPUT_FORMATS))
    name: str | None = _option(
        None, "output", "NAME", values.dataset_name,
        "the name of a TFDS dataset (default: dataset)")
    features: str | None = _option(
        None, "output", "FILE", values.text,
        "a TFDS features.json for the output (default: inferred from all the examples)")
    compression: str = _option(
        "none", "output", "|".join(_COMPRESSIONS), values.choice(*_COMPRESSIONS),
        "compress the shards (default: none)")
    shards: int | None = _option(
        None, "output", "N", values.whole(1, 99_999),
        "shards in an epoch (default: about 128 MiB each)")
    overwrite: bool = _option(
        False, "output", None, values.switch, "replace the dataset that is there", stored=False)
    reuse: bool = _option(
        False, "output", None, values.switch,
        "succeed without writing if the output is already this very build", stored=False)

    workers: int | None = _option(
        None, "local runs", "N", values.whole(1, 1024),
        "parallel workers (default: the cores)", stored=False)
    memory_limit: int = _option(
        2 << 30, "local runs", "SIZE", values.size,
        "memory for the whole build (default: 2GiB)", stored=False)
    temp_dir: str | None = _option(
        None, "local runs", "DIR", values.text,
        "where to spill (default: a hidden folder in the output)", stored=False)
    # fmt: on

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            try:
                parsed = field.default if value is None else field.metadata["spec"].parse(value)
            except ValueError as error:
                raise UsageError(f"{flag(field.name)} cannot be {value!r}.\n{error}") from None
            object.__setattr__(self, field.name, parsed)
        self._take_weights_from_sources()
        self._check_batches()
        self._check_mixing()
        self._check_splits()
        self._check_output()

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    @classmethod
    def from_mapping(cls, given: Mapping[str, Any]) -> Self:
        """Like the constructor, but a name may have dashes, and an unknown one is explained."""
        named = {name.replace("-", "_"): value for name, value in given.items()}
        for name in named.keys() - cls.specs():
            raise UsageError(
                f"There is no option {name!r}.\n"
                f"{suggestion(name, cls.specs())}`preshuffle build --help` lists them."
            )
        return cls(**named)

    def stored(self) -> dict[str, Any]:
        """The options that decide the dataset's content."""
        return {name: getattr(self, name) for name, spec in self.specs().items() if spec.stored}

    def given(self) -> dict[str, Any]:
        """The options that were named when this was made, or that differ from their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.name in vars(self)["_arguments"] or getattr(self, field.name) != field.default
        }

    @property
    def weighted(self) -> bool:
        return self.weights is not None or self.temperature is not None

    @property
    def epoch_count(self) -> int:
        return self.epochs or len(self.steps or [0])

    def _take_weights_from_sources(self) -> None:
        given = {source.label: source.weight for source in self.input if source.weight is not None}
        if not given or self.weights is not None or self.temperature is not None:
            return
        if self.class_by not in (None, (SOURCE,)):
            raise UsageError(
                "Sources have weights, but the classes are not the sources.\n"
                "Leave out --class-by, or give the classes' weights with --weights."
            )
        if not any(given.values()):
            raise UsageError("Every source has weight 0.\nGive at least one a weight above 0.")
        object.__setattr__(self, "weights", given)
        object.__setattr__(self, "class_by", (SOURCE,))

    def _check_batches(self) -> None:
        p = self.classes_per_batch
        _refuse(
            self.batching == "pk" and p is None,
            "--batching pk needs to know how many classes share a batch.",
            "Add --classes-per-batch P.",
        )
        _refuse(
            self.batching != "pk" and p is not None,
            f"--classes-per-batch has no meaning under --batching {self.batching}.",
            "Add --batching pk, or leave it out.",
        )
        if p is not None:
            _refuse(
                self.batch_size % p != 0,
                f"--batch-size {self.batch_size} is not divisible by --classes-per-batch {p}.",
                f"Use a multiple of {p}, such as {(self.batch_size // p + 1) * p}.",
            )
        _refuse(
            not BATCHING_MODES[self.batching].takes_order and self.order != "random",
            f"--batching {self.batching} decides which classes meet, so it takes no --order.",
            "Leave out --order, or use --batching mixed or pure.",
        )
        _refuse(
            self.batching == "pk" and self.no_shuffle,
            "--batching pk draws the members of each batch at random, against --no-shuffle.",
            "Leave out --no-shuffle, or use another --batching.",
        )

    def _check_mixing(self) -> None:
        _refuse(
            self.weights is not None and self.temperature is not None,
            "--weights and --temperature both set the shares of the classes.",
            "Give one of them.",
        )
        _refuse(
            self.stop is not None and not self.weighted and self.steps is None,
            "--stop has no meaning without weights, when every class ends with the epoch.",
            "Add --weights or --temperature, or leave out --stop.",
        )
        lengths = len(self.steps or [0])
        _refuse(
            lengths not in (1, self.epoch_count),
            f"--steps gives {lengths} epochs, but --epochs is {self.epochs}.",
            "Give one length for all the epochs, or one for each.",
        )

    def _check_splits(self) -> None:
        _refuse(
            self.split_by is not None and self.split is None,
            "--split-by needs the splits and their shares.",
            "Add --split train=0.8,test=0.2 or the like.",
        )
        for_train = self.weighted or self.steps is not None or self.epoch_count > 1
        _refuse(
            for_train and self.split is not None and "train" not in self.split,
            "Weights, steps and epochs apply to the split 'train', and --split makes none.",
            "Name one of the splits train.",
        )

    def _check_output(self) -> None:
        chosen = OUTPUT_FORMATS[self.format]
        able = [name for name, f in OUTPUT_FORMATS.items() if self.compression in f.compressions]
        _refuse(
            self.compression not in ("none", *chosen.compressions),
            f"The readers of --format {self.format} cannot load shards with {self.compression}.",
            f"Leave out --compression, or use --format {' or '.join(able)}.",
        )
        for name, other in OUTPUT_FORMATS.items():
            for option in other.takes:
                _refuse(
                    getattr(self, option) is not None and option not in chosen.takes,
                    f"{flag(option)} has no meaning under --format {self.format}.",
                    f"Add --format {name}, or leave it out.",
                )
        for split in (*(self.split or ()), *(s.split for s in self.input if s.split)):
            _refuse(
                bool(re.fullmatch(chosen.reserved_splits, split)),
                f"A split cannot be named {split!r}: --format {self.format} reserves that name.",
                "Give it another name.",
            )


def _refuse(condition: bool, cause: str, cure: str) -> None:
    if condition:
        raise UsageError(f"{cause}\n{cure}")


def check_source_names(options: Options) -> None:
    """Sources may share a name, and so a class, but only on purpose."""
    plain_shuffle = options.batching == "mixed" and options.order == "random"
    plain_shuffle &= not (options.weighted or options.no_shuffle or options.split_by)
    if plain_shuffle or SOURCE not in (*(options.class_by or [SOURCE]), *(options.split_by or ())):
        return
    uses = Counter((source.label, source.split) for source in options.input)
    for source in options.input:
        if source.name is None and uses[source.label, source.split] > 1:
            raise UsageError(
                f"Several sources would have the name {source.label!r}, and so be one class.\n"
                "Name each of them, as in --input NAME=PATH."
            )
