"""Every option of a build, with its default, its parser and its help text."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from preshuffle.options import values
from preshuffle.options.choices import BATCHING_MODES, OUTPUT_FORMATS, BatchingChoice, FormatChoice
from preshuffle.options.source import Source, parse_sources
from preshuffle.options.stages import Stage, parse_stages

SOURCE = "@source"
"""In `class_by` or `split_by`, stands for the name of an example's source."""

CONTENT = "@content"
"""In `split_by` or `dedup_by`, stands for all the values of an example."""

FUNCTION = "@function"
"""In a manifest's `class_by`, says that a Python function gave the classes."""

ELEMENT = "@element"
"""The column in which `PlanBatches` carries the user's element, as Beam has encoded it."""


_COMPRESSIONS = "none", *sorted({x for f in OUTPUT_FORMATS.values() for x in f.compressions})


class Implied(str):
    """A default that follows from another option, and changes when that one is replaced."""


class Resolved(str):
    """A `continue_from` whose inputs and options have been inherited."""


class OptionSpec(NamedTuple):
    """How an option is read and described. A switch has no placeholder."""

    group: str
    placeholder: str | None
    parse: Callable[[Any], Any]
    help: str
    repeatable: bool = False
    stored: bool = True  # Whether the manifest records it among the dataset's options.


def _option(default: Any, *spec: Any, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec": OptionSpec(*spec, **more)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _described(choices: Mapping[str, BatchingChoice | FormatChoice]) -> str:
    return "; ".join(f"{name}: {choice.help}" for name, choice in choices.items())


@dataclass(frozen=True, kw_only=True)
class OptionFields:
    """The flags, the config file's keys and the manifest's options are all made from these."""

    # fmt: off
    input: tuple[Source, ...] = _option(
        (), "input", "[NAME=]PATH", parse_sources,
        "a file, folder or glob; repeat it for several sources", repeatable=True, stored=False)
    input_format: str | None = _option(
        None, "input", "FORMAT", values.text,
        "the format of every source (default: detected from content and suffix)")
    input_split: dict[str, str] | None = _option(
        None, "input", "[SOURCE=]SPLIT", values.by_source(values.split_name),
        "put all of a source in this split (default: what its names show, or else train)",
        repeatable=True, stored=False)
    input_before: dict[str, str] | None = _option(
        None, "input", "[SOURCE=]DATE", values.by_source(values.day),
        "leave out the files whose paths have this date, such as 2026-03-01, or a later one",
        repeatable=True, stored=False)
    subset: dict[str, str] | None = _option(
        None, "input", "[SOURCE=]NAME", values.by_source(values.text),
        "the configuration to read, of those in a dataset card (default: the card's own)",
        repeatable=True, stored=False)
    resize: tuple[int, int] | None = _option(
        None, "input", "WxH", values.dimensions, "resize images to this width and height")
    max_bad_records: int = _option(
        0, "input", "N", values.whole(0), "bad records to set aside before failing (default: 0)")
    max_record_size: int = _option(
        256 << 20, "input", "SIZE", values.size,
        "refuse a larger record or row (default: 256MiB)")
    map: str | Callable[[Any], Any] | None = _option(
        None, "input", "MODULE:FUNCTION", values.function,
        "a function from a pyarrow.Table to another; MODULE may be the path of a .py file")
    tokenizer: str | None = _option(
        None, "input", "NAME", values.text,
        "replace the column text by input_ids: a model on Hugging Face, a folder or a "
        "tokenizer.json")
    text_column: str | None = _option(
        None, "input", "F", values.text, "the column to tokenise (default: text)")
    eos: str | None = _option(
        None, "input", "TOKEN|none", values.token,
        "the token that ends each document (default: the one in the tokenizer's config); "
        "its id, for --format tokens without --tokenizer")
    class_names: tuple[str, ...] | None = _option(
        None, "input", "A,B|FILE|DIR", values.names,
        "the names of the labels 0, 1, ..., a file with one on each line, or an earlier dataset, "
        "whose labels keep their numbers")
    origins: bool = _option(
        False, "input", None, values.switch,
        "store each example's file, and its row or line there")
    continue_from: str | None = _option(
        None, "input", "OLD", values.text,
        "build the rest of the run that trained on this dataset, with its inputs and options "
        "unless they are given; unseen examples come first", stored=False)
    at_step: int | None = _option(
        None, "input", "N", values.whole(0),
        "how many steps of OLD were trained on, through its stored epochs (default: all)",
        stored=False)
    without: tuple[str, ...] | None = _option(
        None, "input", "OPTION|input=NAME", values.name_lists,
        "options and sources of OLD not to inherit", repeatable=True, stored=False)

    columns: tuple[str, ...] | None = _option(
        None, "tables", "A,B", values.names, "the columns to keep (default: all)")
    types: dict[str, str] | None = _option(
        None, "tables", "A=TYPE,...", values.types,
        "int, float, text, bytes, json or skip; image, mask or audio for the paths of such files "
        "(default: decided from all the rows)", repeatable=True)
    paths_from: str | None = _option(
        None, "tables", "DIR", values.text,
        "the folder at which the paths of images and audio start (default: the table's)")
    paths_within: tuple[str, ...] | None = _option(
        None, "tables", "DIR", values.texts,
        "another folder to which those paths, and links, may lead", repeatable=True)
    na_values: tuple[str, ...] | None = _option(
        None, "tables", "NA,?", values.words,
        "texts that mean a missing value (default: NA and the like, in columns of numbers)")
    delimiter: str | None = _option(
        None, "tables", "CHAR", values.delimiter,
        "what separates the cells of CSV, such as ';' or tab (default: detected in each file)")
    header: int | str | None = _option(
        None, "tables", "LINE|none", values.header,
        "the line with the columns' names (default: the first, or the first after a title)")
    column_names: tuple[str, ...] | None = _option(
        None, "tables", "A,B", values.names,
        "the names of all CSV columns: for files without a header, or to replace that at --header")
    quote: str | None = _option(
        None, "tables", "QUOTE", values.Choice(['"', "'", "backslash", "none"]),
        "what quotes a cell: \" (default), ', none, or backslash for \" that is escaped as \\\"")
    decimal: str | None = _option(
        None, "tables", "point|comma", values.decimal,
        "the decimal mark (default: detected in each column)")
    encoding: str | None = _option(
        None, "tables", "NAME", values.encoding,
        "the encoding of CSV, JSON and text, such as cp1252 or utf-16 (default: UTF-8)")
    json_rows: str | None = _option(
        None, "tables", "KEY|keys|columns|whole", values.text,
        "where the rows are in a JSON file that is one object: under KEY, one under each of its "
        "keys, in its columns, or the whole object is one row (default: detected)")
    pad: bool = _option(
        False, "tables", None, values.switch,
        "fill short rows, and columns that a file lacks, with missing values")

    batch_size: int = _option(
        1, "batches", "B", values.whole(1, 1 << 24),
        "examples in a batch (default: 1, a plain shuffle)")
    class_by: tuple[str, ...] | None = _option(
        None, "batches", "F[,G]", values.names,
        "the features whose value is the class (default: @source, the source's name)")
    batching: str = _option(
        "mixed", "batches", "MODE", values.Choice(BATCHING_MODES), _described(BATCHING_MODES))
    classes_per_batch: int | None = _option(
        None, "batches", "P", values.whole(1), "classes in each batch, for pk")
    remainder: dict[str, str] | None = _option(
        None, "batches", "[SPLIT=]WHAT", values.remainders,
        "an incomplete batch: fill it (default), drop it, or keep it short", repeatable=True)

    unique_by: tuple[str, ...] | None = _option(
        None, "sequences", "F[,G]", values.names,
        "no two examples of a batch share a value of these features")
    length_by: str | None = _option(
        None, "sequences", "F", values.text,
        "batch examples of similar length: that of a list or a text, or a number")
    batch_tokens: float | None = _option(
        None, "sequences", "T", values.amount,
        "instead of --batch-size: a batch's examples times its longest is at most T, which "
        "may be seconds")
    pack: tuple[str, ...] | None = _option(
        None, "sequences", "F[,G]", values.names,
        "join examples into rows of the list F; G has the same length, and is joined alike")
    pack_length: int | None = _option(
        None, "sequences", "L", values.whole(1, 1 << 24),
        "the most values in a packed row")
    too_long: str | None = _option(
        None, "sequences", "WHAT", values.Choice(["split", "truncate", "drop"]),
        "an example longer than L: split, truncate or drop it (default: split, but with --pack F,G "
        "it fails the build); one longer than T fails the build, unless this is drop")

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
        None, "mixing", "WHEN", values.Choice(["all-exhausted", "first-exhausted"]),
        "with weights, end an epoch when every class is used up (all-exhausted, the default) "
        "or when the first one is (first-exhausted)")
    steps: tuple[int, ...] | None = _option(
        None, "mixing", "N[,N...]", values.steps,
        "batches in an epoch: one number, or one for each epoch; overrides --stop")
    stage: tuple[Stage, ...] | None = _option(
        None, "mixing", "STEPS:WEIGHTS", parse_stages,
        "a stored epoch of these steps and weights; repeat it for a schedule of mixtures",
        repeatable=True)

    dedup_by: tuple[str, ...] | None = _option(
        None, "splits", "F[,G]", values.names,
        "keep one example for each value of these features, or of @content, before --split")
    split: dict[str, float] | None = _option(
        None, "splits", "train=0.8,test=0.2", values.shares,
        "the splits and their shares, which each class keeps exactly (default: only train)")
    split_by: tuple[str, ...] | None = _option(
        None, "splits", "F[,G]", values.names,
        "keep examples with the same value of these features in one split; "
        "with @content, an example keeps its split when data is added")
    split_from: str | None = _option(
        None, "splits", "F", values.text, "the feature whose value names the split")
    shared_pictures: bool = _option(
        False, "splits", None, values.switch,
        "let examples with the same picture go to different splits")

    output: str | None = _option(
        None, "output", "DIR", values.text, "the dataset's folder", stored=False)
    format: str = _option(
        "tfrecord", "output", "FORMAT", values.Choice(OUTPUT_FORMATS), _described(OUTPUT_FORMATS))
    name: str | None = _option(
        None, "output", "NAME", values.dataset_name,
        "the name of a TFDS dataset (default: dataset)")
    dataset_version: str | None = _option(
        None, "output", "X.Y.Z", values.dataset_version,
        "the version of a TFDS dataset (default: that of a TFDS input, or else 1.0.0)")
    features: str | None = _option(
        None, "output", "FILE", values.text,
        "a TFDS features.json for the output (default: inferred from all the examples)")
    compression: str = _option(
        Implied("none"), "output", "|".join(_COMPRESSIONS), values.Choice(_COMPRESSIONS),
        "compress the shards (default: snappy for Parquet, and else none)")
    shards: int | None = _option(
        None, "output", "N", values.whole(1, 99_999),
        "shards in an epoch (default: about 128 MiB each)")
    overwrite: bool = _option(
        False, "output", None, values.switch, "replace the dataset that is there", stored=False)
    reuse: bool = _option(
        False, "output", None, values.switch,
        "succeed without writing if the output already holds this same build", stored=False)

    workers: int | None = _option(
        None, "local runs", "N", values.whole(1, 1024),
        "parallel workers (default: the cores)", stored=False)
    memory_limit: int = _option(
        2 << 30, "local runs", "SIZE", values.size,
        "memory for the whole build (default: 2GiB)", stored=False)
    temp_dir: str | None = _option(
        None, "local runs", "DIR", values.text,
        "where temporary files go (default: a hidden folder in the output)", stored=False)
    # fmt: on

    def __new__(cls, *_: Any, **given: Any) -> Self:
        """Notes which arguments the constructor was given, and whether each has a value."""
        self = super().__new__(cls)
        vars(self)["_arguments"] = {name: value is not None for name, value in given.items()}
        return self

    @property
    def weighted(self) -> bool:
        return bool(self.weights or self.temperature or self.stage)

    @property
    def epoch_count(self) -> int:
        return self.epochs or len(self.stage or self.steps or [0])
