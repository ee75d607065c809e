"""Warns when a rebuild may have moved held-out examples into `train`."""

from msgspec.structs import replace

from preshuffle.dataset.manifest import Manifest, read_manifest
from preshuffle.errors import DataError
from preshuffle.options import CONTENT, DestinationOptions


def with_leak_warning(new: Manifest, target: DestinationOptions) -> Manifest:
    """Compares a dataset with the one that it is about to replace."""
    try:
        old = read_manifest(target.output) if target.overwrite else None
    except DataError:
        return new
    if old is None or not old.options.get("split") or not (cause := _cause(old, new)):
        return new
    warning = (
        f"{cause}, so examples that the replaced dataset held out may now be in 'train'. With "
        f"--split-by {CONTENT} or --split-by a feature, and one --seed, each keeps its split."
    )
    return replace(new, warnings=[*new.warnings, warning])


def _cause(old: Manifest, new: Manifest) -> str | None:
    for name in ("split", "split_by", "seed"):
        if str(old.options.get(name)) != str(new.options[name]):
            return f"--{name.replace('_', '-')} has changed"
    if old.options.get("split_by") or _held_out(old) == _held_out(new):
        return None
    if old.inputs.class_by != new.inputs.class_by:
        return "Exact splits are drawn within each class, and --class-by has changed"
    stamps = ([source.stamp for source in each.inputs.sources] for each in (old, new))
    if next(stamps) != next(stamps) or old.inputs.map != new.inputs.map:
        return "The input has changed and exact splits are drawn anew"
    return None  # The same examples have other hashes in another format.


def _held_out(manifest: Manifest) -> dict[str, str]:
    return {name: x.epochs[0].hashes.read for name, x in manifest.splits.items() if name != "train"}
