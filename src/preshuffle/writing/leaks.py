"""Warns when a rebuild may have moved held-out examples into `train`."""

from msgspec.structs import replace

from preshuffle.dataset.manifest import Manifest, read_manifest
from preshuffle.errors import DataError
from preshuffle.options import CONTENT, DestinationOptions, flag
from preshuffle.records.schema import value_names

_CHOOSING = "split", "split_by", "split_from"
_CHANGING_VALUES = (
    "columns",
    "types",
    "na_values",
    "column_names",
    "class_names",
    "resize",
    "map",
    "tokenizer",
    "text_column",
    "eos",
)


def with_leak_warning(new: Manifest, target: DestinationOptions) -> Manifest:
    """Compares a dataset with the one that it is about to replace."""
    try:
        old = read_manifest(target.output) if target.overwrite else None
    except DataError:
        return new
    if old is None or "train" not in new.splits or not (cause := _cause(old, new)):
        return new
    cure = f"With --split-by {CONTENT} or --split-by a feature, each keeps its split."
    if new.options.get("split_by") or not new.options.get("split"):
        cure = "Do not compare new models with old ones on those examples."
    moved = f"{cause}, so examples that the replaced dataset held out may now be in 'train'."
    return replace(new, warnings=[*new.warnings, f"{moved} {cure}"])


def _cause(old: Manifest, new: Manifest) -> str | None:
    shares, by, named_by = (old.options.get(name) for name in _CHOOSING)
    if not (shares or named_by) or _held_out(old).items() <= _held_out(new).items():
        return None
    by_content = CONTENT in (by or ())
    for name in (*_CHOOSING, *("seed",) * bool(shares), *_CHANGING_VALUES * by_content):
        if name == "class_names" and _keeps_names(old, new):
            continue
        if str(old.options.get(name)) != str(new.options.get(name)):
            return f"{flag(name)} has changed"
    before, after = (x.inputs.map and x.inputs.map.fingerprint for x in (old, new))
    if by_content and before != after:
        return "The source of --map has changed"
    if by or not shares:
        return None
    if old.inputs.class_by != new.inputs.class_by:
        return "Exact splits are drawn within each class, and --class-by has changed"
    stamps = ([(x.stamp, x.linked_stamp) for x in each.inputs.sources] for each in (old, new))
    if next(stamps) != next(stamps) or old.inputs.map != new.inputs.map:
        return "The input has changed and exact splits are drawn anew"
    return None  # The same examples have other hashes in another format.


def _keeps_names(old: Manifest, new: Manifest) -> bool:
    before, after = (value_names(x.inputs.schema) for x in (old, new))
    return before == {x: names[: len(before.get(x, ()))] for x, names in after.items()}


def _held_out(manifest: Manifest) -> dict[str, str]:
    return {name: x.epochs[0].hashes.read for name, x in manifest.splits.items() if name != "train"}
