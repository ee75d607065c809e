"""Refuses a continuation whose input is read so differently that it cannot tell what was seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.dataset.open import StoredDataset
from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Hashes, Ints
from preshuffle.kernel.hashing import hash_texts
from preshuffle.matching.matcher import Finding
from preshuffle.options import SOURCE, Options, OutputOptions, flag
from preshuffle.outputs import output_of
from preshuffle.records.labels import TEXT, part_of
from preshuffle.records.rows.to_json import is_quoted
from preshuffle.records.rows.to_python import lies_within
from preshuffle.records.rows.types import caseless, column_types


@dataclass(frozen=True)
class Matches(Finding):
    """Of one part. What is lost is counted by the hash of its class."""

    sources: set[int]  # Those in which a seen value was found.
    lost_seen: tuple[Hashes, Ints]
    lost_held: tuple[Hashes, Ints]

    @classmethod
    def of(cls, sources: set[int], lost_seen: Hashes, lost_held: Hashes) -> Self:
        return cls(sources, *(np.unique(x, return_counts=True) for x in (lost_seen, lost_held)))


def checked_matches(
    matches: Sequence[Matches], old: StoredDataset, options: Options, inputs: Inputs
) -> Iterator[str]:
    """Yields warnings. Examples that are gone with their whole source need none."""
    _check_group_types(old.manifest.inputs, inputs, options.split_by or ())
    names = [source.name for source in inputs.sources]
    matched = {names[index] for each in matches for index in each.sources}
    lost_seen, lost_held = [x.lost_seen for x in matches], [x.lost_held for x in matches]
    items = "pieces" if old.options.pack else "examples"
    seen, held = (_lost_by(lost, old, names) for lost in (lost_seen, lost_held))
    if (seen or held) and (change := next(_changes(old, options, inputs), None)):
        raise DataError(
            f"{change[0]}, so {seen + held:,} {items} that the run has trained on or held out "
            f"cannot be recognised.\n{change[1]}"
        )
    trained = {x.name for x in old.manifest.inputs.sources if x.examples.get("train")}
    for name in sorted(trained.intersection(names) - matched):
        if _lost_by(lost_seen, old, [name]):
            raise DataError(
                f"The source {name!r} has none of the {items} that the run has trained on, so "
                "they would all count as unseen.\nRead it with the files, --map and tokenizer "
                "that it had. If it is other data, add it under a new name."
            )
    if seen:
        yield (
            f"The input no longer has {seen:,} {items} that the run has trained on. If their "
            "values have only changed, they now count as unseen."
        )
    if held:
        yield (
            f"The input no longer has {held:,} held-out {items}. If their values have only "
            "changed, they may now be in 'train'."
        )


def _check_group_types(before: Inputs, now: Inputs, split_by: Sequence[str]) -> None:
    """A float's digits name its group, and a wider type has more of them."""
    old, new = (dict(column_types(x.rows.row_type)) for x in (before, now))
    for name in split_by:
        if old.get(name) in (pa.float16(), pa.float32()) and new.get(name) == pa.float64():
            raise DataError(
                f"The feature {name!r} was {old[name]} and is now double, so --split-by would make "
                "other groups.\nCorrect the new files, or restore its type with --map."
            )


def _lost_by(lost: Sequence[tuple[Hashes, Ints]], old: StoredDataset, sources: list[str]) -> int:
    """How many these sources may have lost. Only a class can tell a stored example's source."""
    class_by, names = old.manifest.inputs.class_by, old.class_names.cast(TEXT)
    if SOURCE not in class_by:
        return sum(int(counts.sum()) for _, counts in lost)
    owners = names if len(class_by) == 1 else part_of(names, class_by.index(SOURCE))
    own = hash_texts(names.filter(pc.is_in(owners, pa.array(sources, TEXT))))
    return sum(int(counts[np.isin(classes, own)].sum()) for classes, counts in lost)


def _changes(old: StoredDataset, options: Options, inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Causes and cures, for what makes some values of an example other values, but not all."""
    before, now = (output_of(OutputOptions.of(x)).payloads for x in (old.options, options))
    if type(before) is not type(now):
        yield (
            f"--format {options.format} stores values in another way than {old.options.format}",
            "Leave out --format.",
        )
    # These may have to go with a dropped source, whose examples only a class can tell apart.
    dropped = {x.name for x in old.manifest.inputs.sources} - {x.name for x in inputs.sources}
    of_tables = () if dropped and SOURCE not in inputs.class_by else ("columns", "na_values")
    for name in ("pack", "pack_length", "too_long", *of_tables):
        if getattr(options, name) != getattr(old.options, name):
            yield f"Another {flag(name)} makes other values", f"Leave out {flag(name)}."
    cure = "Correct the new files, or restore what it was with --types or --map."
    for change in _changed_features(old.manifest.inputs, inputs, is_lines=now.name == "lines"):
        yield change, cure


def _changed_features(before: Inputs, now: Inputs, *, is_lines: bool) -> Iterator[str]:
    """What added files have made of the features of the old ones."""
    added = {caseless(name): name for name in sorted(now.schema.keys() - before.schema.keys())}
    for name, info in before.schema.items():
        kind = now.schema.get(name, info).kind
        if kind != info.kind and {kind, info.kind}.isdisjoint(("none", "mixed")):
            yield f"The feature {name!r} was {info.kind} and is now {kind}"
        elif name not in now.schema:  # It has another spelling, or has become part of JSON.
            for heir in (y for x, y in added.items() if lies_within(caseless(name), x)):
                yield f"The feature {name!r} has become {heir!r}"
    if is_lines and not (before.copied_lines or now.copied_lines):  # Digits follow the type.
        types = dict(column_types(now.rows.row_type))
        for name, old in dict(column_types(before.rows.row_type)).items():
            if (is_quoted(old) or pa.types.is_floating(old)) and types.get(name, old) != old:
                yield f"The feature {name!r} was {old} and is now {types[name]}"
