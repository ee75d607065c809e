"""Refuses options that cannot work together, before any data is read."""

import re
from collections import Counter
from collections.abc import Mapping

from preshuffle.errors import UsageError
from preshuffle.options.choices import BATCHING_MODES, OUTPUT_FORMATS, BatchingChoice, FormatChoice
from preshuffle.options.fields import CONTENT, SOURCE, OptionFields, flag

TEXT_COLUMN, INPUT_IDS = "text", "input_ids"
"""The column that `--tokenizer` takes by default, and the one that it puts in its place."""

_NEEDS = {
    "pack": ("pack_length",),
    "pack_length": ("pack",),
    "batch_tokens": ("length_by",),
    "too_long": ("pack", "batch_tokens"),
    "shared_pictures": ("split", "split_from"),
    "text_column": ("tokenizer",),
    "paths_within": ("types",),
    "at_step": ("continue_from",),
    "without": ("continue_from",),
}
_CLASHES = {
    ("pack", "length_by"): "packed rows are all about as long",
    ("pack", "unique_by"): "a packed row holds many examples",
    ("pack", "no_shuffle"): "a row's examples are drawn at random",
    ("length_by", "unique_by"): "each chooses the examples of a batch",
    ("length_by", "no_shuffle"): "examples are sorted by length",
    ("unique_by", "no_shuffle"): "examples change places",
    ("batch_tokens", "steps"): "the lengths decide the number of steps",
    ("batch_tokens", "stage"): "the lengths decide the number of steps",
}


class Clash(UsageError):
    """Options that cannot work together."""

    needless: tuple[str, ...] = ()  # Those that give way if they are only inherited.


def check_combination(options: OptionFields) -> None:
    _check_batches(options)
    _check_stages(options)
    _check_mixing(options)
    _check_sequences(options)
    _check_tokenizer(options)
    _check_token_files(options)
    _check_splits(options)
    _check_output(options)


def check_source_names(options: OptionFields) -> None:
    """Refuses sources whose paths give them the same name, where that would merge their classes."""
    plain_shuffle = options.batching == "mixed" and options.order == "random"
    plain_shuffle &= not (
        options.weighted or options.no_shuffle or options.split_by or options.pack
    )
    if plain_shuffle or SOURCE not in (*(options.class_by or [SOURCE]), *(options.split_by or ())):
        return
    uses = Counter((source.label, source.split) for source in options.input)
    for source in options.input:
        if source.name is None and uses[source.label, source.split] > 1:
            raise UsageError(
                f"Several sources would have the name {source.label!r}, and so be one class.\n"
                "Name each of them, as in --input NAME=PATH."
            )


def _check_batches(options: OptionFields) -> None:
    mode, size, p = BATCHING_MODES[options.batching], options.batch_size, options.classes_per_batch
    for name in mode.takes:
        _refuse(
            getattr(options, name) is None,
            f"--batching {options.batching} needs {flag(name)}.",
            "Add that option, or use another --batching.",
        )
    _check_taken(options, "batching", BATCHING_MODES)
    if p is not None:
        _refuse(
            size % p != 0,
            f"--batch-size {size} is not divisible by --classes-per-batch {p}.",
            f"Use a multiple of {p}, such as {(size // p + 1) * p}.",
        )
    able = [name for name, other in BATCHING_MODES.items() if other.takes_order]
    _refuse(
        options.order != "random" and not mode.takes_order,
        f"--batching {options.batching} orders the classes itself, so it takes no --order.",
        f"Leave out --order, or use --batching {' or '.join(able)}.",
        "order",
    )
    _refuse(
        options.no_shuffle and mode.always_shuffles,
        f"--batching {options.batching} fills each batch at random, so it takes no --no-shuffle.",
        "Leave out --no-shuffle, or use another --batching.",
        "no_shuffle",
    )


def _check_stages(options: OptionFields) -> None:
    for name in ("weights", "temperature", "steps", "stop") if options.stage else ():
        _refuse(
            getattr(options, name) is not None,
            f"--stage gives each epoch its steps and its weights, so it takes no {flag(name)}.",
            f"Leave out {flag(name)}.",
            name,
        )
    stages = len(options.stage or ())
    _refuse(
        stages not in (0, options.epoch_count),
        f"Each --stage is one epoch, and there are {stages}, but --epochs is {options.epochs}.",
        "Leave out --epochs.",
    )


def _check_sequences(options: OptionFields) -> None:
    given = {name for name, x in vars(options).items() if x is not None and x is not False}
    for name, others in _NEEDS.items():
        _refuse(
            name in given and given.isdisjoint(others),
            f"{flag(name)} needs {' or '.join(map(flag, others))}.",
            f"Add that, or leave out {flag(name)}.",
            name,
        )
    for (name, other), reason in _CLASHES.items():
        _refuse(
            {name, other} <= given,
            f"{flag(name)} and {flag(other)} cannot work together: {reason}.",
            "Leave out one of them.",
        )
    if options.length_by:
        _refuse(
            options.batching not in ("mixed", "pure"),
            f"--length-by chooses a batch's examples, and so does --batching {options.batching}.",
            "Use --batching mixed or pure.",
        )
        _refuse(
            options.batching == "mixed" and options.order != "random",
            "--length-by mixes the classes by their lengths, so they cannot follow this --order.",
            "Add --batching pure, or leave out --order.",
            "order",
        )
    if options.batch_tokens:
        _refuse(
            options.batch_size != 1,
            "--batch-size and --batch-tokens both set the size of a batch.",
            "Give one of them.",
            "batch_size",
            "batch_tokens",
        )
        _refuse(
            options.too_long not in (None, "drop"),
            f"--batch-tokens leaves each example whole, so it cannot {options.too_long} one.",
            "Use --too-long drop, or --pack.",
            "too_long",
        )
    _refuse(
        len(set(options.pack or ())) < len(options.pack or ()),
        "--pack names a feature twice.",
        "Name each one once.",
    )


def _check_tokenizer(options: OptionFields) -> None:
    _refuse(
        options.eos is not None and not options.tokenizer and options.format != "tokens",
        "--eos needs --tokenizer or --format tokens.",
        "Add that, or leave out --eos.",
        "eos",
    )
    text = options.text_column or TEXT_COLUMN
    if not options.tokenizer or text == INPUT_IDS:
        return
    # For these, `verify` must find the values in the shards.
    cures = {
        "pack": f"Name {INPUT_IDS} instead.",
        "length_by": f"Name {INPUT_IDS} instead.",
        "split_by": "Give it alone, or name a copy that --map makes.",
        "unique_by": "Name a copy that --map makes.",
        "class_by": "Name a copy that --map makes.",
        "split_from": "Name a copy that --map makes.",
    }
    if options.split_by == (text,):
        del cures["split_by"]
    for name, cure in cures.items():
        named = getattr(options, name)
        _refuse(
            text in (named if isinstance(named, tuple) else [named]),
            f"{flag(name)} names {text!r}, which --tokenizer replaces by {INPUT_IDS!r}.",
            cure,
        )


def _check_token_files(options: OptionFields) -> None:
    if options.format != "tokens":
        return
    _refuse(
        options.pack_length is None,
        "--format tokens stores rows of one length, so it needs --pack-length.",
        "Add that, or use another --format.",
    )
    _refuse(
        len(options.pack or ()) > 1,
        "--format tokens stores one list, but --pack names several.",
        "Name only the tokens in --pack, or use --format parquet.",
    )
    _refuse(
        options.eos == "none",
        "--format tokens pads its rows with the end token, so it takes no --eos none.",
        "Name a token with --eos, or use another --format.",
    )
    _refuse(
        not options.tokenizer and not (options.eos or "").isdecimal(),
        "--format tokens pads its rows with the end token, and only --tokenizer knows its id.",
        "Add --tokenizer, or give the id as in --eos 50256.",
    )


def _check_mixing(options: OptionFields) -> None:
    _refuse(
        options.weights is not None and options.temperature is not None,
        "--weights and --temperature both set the shares of the classes.",
        "Give one of them.",
        "weights",
        "temperature",
    )
    _refuse(
        options.stop is not None and not options.weighted and options.steps is None,
        "--stop has no meaning without weights, because an epoch then has every example once.",
        "Add --weights or --temperature, or leave out --stop.",
        "stop",
    )
    lengths = len(options.steps or [0])
    _refuse(
        lengths not in (1, options.epoch_count),
        f"--steps gives {lengths} epochs, but --epochs is {options.epochs}.",
        "Give one length for all the epochs, or one for each.",
    )


def _check_splits(options: OptionFields) -> None:
    _refuse(
        options.split_by is not None and options.split is None,
        "--split-by needs --split, which names the splits and their shares.",
        "Add --split train=0.8,test=0.2 or the like.",
        "split_by",
    )
    for name, features in {"split_by": options.split_by, "dedup_by": options.dedup_by}.items():
        _refuse(
            CONTENT in (features or ()) and features != (CONTENT,),
            f"{flag(name)} {CONTENT} stands for all of an example's features.",
            "Give it alone, or name only the features.",
        )
    _refuse(
        CONTENT in (options.class_by or ()),
        f"{CONTENT} would make each example a class of its own.",
        f"To split by it, use --split-by {CONTENT}.",
    )
    for_train = options.weighted or options.steps is not None or options.epoch_count > 1
    _refuse(
        for_train and options.split is not None and "train" not in options.split,
        "Weights, steps and epochs apply to the split 'train', and --split makes none.",
        "Name one of the splits train.",
    )


def _check_output(options: OptionFields) -> None:
    chosen, compression = OUTPUT_FORMATS[options.format], options.compression
    able = [name for name, other in OUTPUT_FORMATS.items() if compression in other.compressions]
    _refuse(
        compression not in ("none", *chosen.compressions),
        f"The readers of --format {options.format} cannot load shards with {compression}.",
        f"Leave out --compression, or use --format {' or '.join(able)}.",
        "compression",
    )
    _check_taken(options, "format", OUTPUT_FORMATS)
    for split in (*(options.split or ()), *(s.split for s in options.input if s.split)):
        _refuse(
            bool(re.fullmatch(chosen.reserved_splits, split)),
            f"A split cannot be named {split!r}: --format {options.format} reserves that name.",
            "Give it another name.",
        )


def _check_taken(
    options: OptionFields, field: str, table: Mapping[str, BatchingChoice | FormatChoice]
) -> None:
    """Refuses an option that belongs to another batching mode or format than the chosen one."""
    chosen = getattr(options, field)
    for other, choice in table.items():
        for name in choice.takes:
            _refuse(
                getattr(options, name) is not None and name not in table[chosen].takes,
                f"{flag(name)} has no meaning under {flag(field)} {chosen}.",
                f"Add {flag(field)} {other}, or leave it out.",
                name,
            )


def _refuse(condition: bool, cause: str, cure: str, *needless: str) -> None:
    if condition:
        clash = Clash(f"{cause}\n{cure}")
        clash.needless = needless
        raise clash
