"""Gives a continuation the inputs and options of the dataset that it continues."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Collection
from typing import Any

from preshuffle.dataset.filenames import TABLES
from preshuffle.dataset.open import StoredDataset, open_dataset
from preshuffle.errors import DataError, UsageError, listing, source_flag, suggestion
from preshuffle.formats.tfds import FEATURES
from preshuffle.options import CONTENT, FUNCTION, SOURCE, Options, ReadOptions, flag
from preshuffle.options.choices import OUTPUT_FORMATS
from preshuffle.options.fields import Resolved
from preshuffle.options.overlay import laid_over
from preshuffle.options.public import SOURCE_FIELDS
from preshuffle.options.source import Source
from preshuffle.reading.map_function import find_function
from preshuffle.reading.tokenizer_files import find_tokenizer
from preshuffle.records.schema import value_names
from preshuffle.sources.class_names import named_feature
from preshuffle.sources.files import check_spared, has_files

_OF_ONE_BUILD = "steps", "stage", "epochs"
_NO_PATH = "<PCollection>"  # Until --input replaces such a source.


def inherit(options: Options, unwanted: Collection[str] = ()) -> Options:
    """The whole options of a continuation, with `at_step`. Any others come back as they are.

    It reads no example. The options named in `unwanted` are not inherited.
    """
    if not options.continue_from or isinstance(options.continue_from, Resolved):
        return options
    old, given = open_dataset(options.continue_from), options.changes()
    given["at_step"] = _checked_step(old, options.at_step)
    given["continue_from"] = Resolved(options.continue_from)
    without = _left_out(old, options.without or ()) | set(unwanted)
    if "pack" in without and "pack" not in given:
        without.add("pack_length")  # With a tokenizer, it alone would pack.
    inherited = {x: y for x, y in _options_of(old).items() if x not in without}
    if "input" not in without:
        inherited["input"] = _sources_of(old, without)
    if isinstance(weights := inherited.get("weights"), dict) and _by_source(options, old):
        dropped = {x for x in weights if f"input={x}" in without} - {x.label for x in options.input}
        inherited["weights"] = weights | dict.fromkeys(dropped, 0)
    if "map" in inherited and "map" not in given:
        _check_function(old, inherited["map"])
    if FUNCTION in old.manifest.inputs.class_by and "class_by" not in {*given, *without}:
        raise UsageError(
            f"A function gave the classes of {old.root}, and it is not stored.\n"
            "Give it to BuildDataset as class_by again, or name a feature with --class-by."
        )
    merged = laid_over(inherited, given)
    _check_groups(old, merged)
    if given.keys().isdisjoint({"tokenizer", "eos"}) and "eos" not in without:
        _check_tokenizer(old, merged)
    if "input" not in unwanted:
        merged = dataclasses.replace(merged, input=_present(merged, options.input, old))
    check_spared(options.continue_from, merged.input, merged.output, merged.temp_dir)
    return merged


def _checked_step(old: StoredDataset, step: int | None) -> int:
    """Also checks the sizes of the files that tell what was seen by then, and what is held out."""
    if "train" not in (splits := old.manifest.splits):
        raise UsageError(
            f"{old.root} has no split 'train', only {listing(splits)}, so no run trained on it.\n"
            "Give --continue-from the dataset that was trained on."
        )
    total = splits["train"].steps
    if (step := total if step is None else step) > total:
        before = old.manifest.inputs.first_step
        own = f" Its step 0 is step {before:,} of the run, so subtract that." if before else ""
        raise UsageError(
            f"--at-step {step} lies past the end of {old.root}, which has {total:,} steps.\n"
            f"Give at most {total}, or leave it out if all were trained on.{own}"
        )
    needed = [x for x in old.manifest.files if x.name.startswith(TABLES)]
    for split, info in splits.items():
        for shard, first_step in info.shards():
            if split != "train" or first_step < step:
                needed += [shard, shard.index]
    with old.unchanged():
        old.storage.each(old.check_size, needed)
    return step


def _left_out(old: StoredDataset, without: Collection[str]) -> set[str]:
    """What --without names: options as Python spells them, and sources as `input=NAME`."""
    sources = [f"input={source.name}" for source in old.manifest.inputs.sources]
    options = "input", *SOURCE_FIELDS, *old.options.stored()
    names = {x if "=" in x else x.lstrip("-").replace("-", "_") for x in without}
    for name in sorted(names - {*sources, *options}):
        raise UsageError(
            f"--without names {name!r}, which is not inherited from {old.root}.\n"
            f"{suggestion(name, [*sources, *options])}Name an option, or {listing(sources)}."
        )
    return names


def _options_of(old: StoredDataset) -> dict[str, Any]:
    stored = old.options
    defaults = Options().stored() | {
        "compression": OUTPUT_FORMATS[stored.format].default_compression
    }
    options = {
        x: y for x, y in stored.stored().items() if y != defaults[x] and x not in _OF_ONE_BUILD
    }
    if stored.features and not has_files(stored.features):  # A TFDS folder has its own copy.
        copies = (x.name for x in old.manifest.files if x.name.endswith(f"/{FEATURES}"))
        options["features"] = old.path(next(copies))
    if names := stored.class_names:
        # The labels of the dataset keep their numbers anyway, but --map may have dropped this one.
        is_known = named_feature(ReadOptions.of(stored)) in value_names(old.manifest.inputs.schema)
        if is_known or not (len(names) > 1 or has_files(names[0])):
            del options["class_names"]
    return options


def _sources_of(old: StoredDataset, without: Collection[str]) -> list[Source]:
    fields = [
        x for name, x in {**SOURCE_FIELDS, "input_format": "format"}.items() if name not in without
    ]
    infos, sources = old.manifest.inputs.sources, []
    uses = Counter(info.name for info in infos)
    for info in (x for x in infos if f"input={x.name}" not in without):
        source = Source(path=info.path or _NO_PATH, **{x: getattr(info, x) or None for x in fields})
        # A name that the user gave may tell a split, so one that the path gave stays implied.
        is_implied = source.label == info.name and uses[info.name] == 1
        sources.append(source if is_implied else dataclasses.replace(source, name=info.name))
    return sources


def _check_function(old: StoredDataset, name: str) -> None:
    try:  # Of an object that was called, such as a partial, only the class is stored.
        is_found = not isinstance(find_function(name).call, type)
        cause = "It was an object of that class."
    except UsageError as error:
        is_found, cause = False, str(error).splitlines()[0]
    if not is_found:
        raise UsageError(
            f"{old.root} was built with --map {name}, which cannot be inherited. {cause}\n"
            "Give that function again with --map, or run this in the folder of that build."
        )


def _check_tokenizer(old: StoredDataset, options: Options) -> None:
    """Only its name is inherited, and the files or the model of that name may have changed."""
    before, now = old.manifest.inputs.tokenizer, find_tokenizer(options)
    if before and now and before.fingerprint != now.info.fingerprint:
        raise UsageError(
            f"The tokenizer {before.name} has changed since {old.root} was built with it.\n"
            "Give --tokenizer the earlier one, or name this one again if you mean the change."
        )


def _check_groups(old: StoredDataset, options: Options) -> None:
    """The history knows values, not groups. So only the same draw keeps a group in its split."""
    before, now = (
        {"split_by": x.split_by, "split": [*(x.split or {}).items()], "seed": x.seed}
        for x in (old.options, options)
    )
    if before != now and not {before["split_by"], now["split_by"]} <= {None, (CONTENT,)}:
        changed = flag(next(name for name in before if before[name] != now[name]))
        raise UsageError(
            f"With another {changed} than {old.root} has, a group of --split-by could be both "
            f"trained on and held out.\nLeave {changed} as it is inherited. To hold out more, add "
            "a source with --input-split."
        )


def _by_source(options: Options, old: StoredDataset) -> bool:
    return (options.class_by or old.manifest.inputs.class_by) == (SOURCE,)


def _present(options: Options, given: Collection[Source], old: StoredDataset) -> tuple[Source, ...]:
    """The sources, without the inherited ones that are gone and would not be trained on."""
    by_source = _by_source(options, old)
    mixtures: list[Any] = [stage.weights for stage in options.stage or ()] or [options.weights]
    sources, new_paths = [], {source.path for source in given}
    for source in options.input:
        name, path = source.label, source.path
        if path in new_paths or has_files(path):
            sources.append(source)
        elif not (by_source and all(isinstance(x, dict) and x.get(name) == 0 for x in mixtures)):
            cause, cure = f"there are no files at {path}", "Run this in the folder of that build"
            if path == _NO_PATH:
                cause, cure = "it was a PCollection", "Use BuildDataset(continue_from=...)"
            elif path.startswith("/") or "://" in path:
                cure = "Restore them"
            raise DataError(
                f"{old.root} has the source {name!r}, but {cause}.\n"
                f"{cure}, give {source_flag('input', name, 'PATH')}, or drop the source with "
                f"--without {shlex.quote(f'input={name}')}."
            )
    if not sources:
        raise UsageError(f"No source of {old.root} is left to read.\nAdd one with --input.")
    return tuple(sources)
