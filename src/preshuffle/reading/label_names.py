"""Gives each label one list of names, so that a number means the same class in every source."""

import dataclasses
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.inputs.base import GivenNames, Notes, SourceLayout, SurveyedSource
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.options.source import as_text
from preshuffle.records.rows import from_json, hugging_face
from preshuffle.records.rows.examples import features_of_rows
from preshuffle.records.schema import FeatureInfo, Schema, value_names
from preshuffle.sources.side_files import text_of
from preshuffle.storage import storage_of
from preshuffle.tables.column_names import given_type, types_flag

_FLAG = "--class-names"
_DIGITS = re.compile(r"([0-9]+)")


def class_names_of(options: ReadOptions) -> tuple[str, ...]:
    """The names that --class-names lists, or that the file which it names has."""
    names, place = options.class_names or (), _FLAG
    if len(names) == 1 and storage_of(names[0]).stat(names[0]):
        names, place = _names_in_file(names[0]), names[0]
    elif len(names) == 1 and re.search(r"/|\.(txt|json|csv|names)$", names[0]):
        raise UsageError(f"There is no file {names[0]} for {_FLAG}.\nCheck the path.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{place} has {listing(twice, 5)} twice.\nGive each class its own name.")
    return names


def _names_in_file(path: str) -> tuple[str, ...]:
    text = text_of(path).strip()
    cure = "Write a name on each line, or a JSON list of names."
    if as_text(text) != text:
        raise UsageError(f"{path} is not UTF-8.\nSave it again in that encoding.")
    if text.startswith(("[", "{")):
        try:
            names = json.loads(text)
        except ValueError:
            names = None
        if not isinstance(names, list) or not all(isinstance(x, str | int) for x in names):
            raise UsageError(f"{path} is not a JSON list of names.\n{cure}")
        return tuple(map(str, names))
    lines = re.split(r"\r\n?|\n", text)
    names = [name.strip() for name in (lines if len(lines) > 1 else text.split(","))]
    if "" in names:
        raise UsageError(
            f"{path} has no name for the class {names.index('')}, as its line is empty.\n{cure}"
        )
    return tuple(names)


def with_notes(
    source: SurveyedSource, notes: Sequence[Notes], options: ReadOptions
) -> SurveyedSource:
    """The source with the warnings of its notes, and the names that they give its labels."""
    warnings = dict.fromkeys(warning for each in notes for warning in each.warnings)
    layout = dataclasses.replace(source.layout, warnings=(*warnings, *source.layout.warnings))
    own = [found for each in notes for found in each.own_names]
    for pair in hugging_face.label_names(layout.rows.arrow).items() if layout.rows else ():
        own.append(GivenNames(*pair, source.file_of(pair[0])))
    named = {x.feature: x for x in (*(x for each in notes for x in each.card_names), *own[::-1])}
    features = _features(layout) if named else {}
    for feature, names, file in named.values():
        if given_type(feature, options):  # The user wants the plain values.
            if rows := layout.rows:
                rows = dataclasses.replace(
                    rows, arrow=hugging_face.without_feature(rows.arrow, feature)
                )
            layout = dataclasses.replace(layout, rows=rows)
        elif feature in (options.splits.split_by or ()):
            continue  # A group's split follows from its text, so a name would move it.
        elif (found := features.get(feature)) and found.kind == "int64":
            for other in (x for x in own if x.feature == feature):
                _check_same(named[feature], other, is_table=True)
                names = max(names, other.names, key=len)
            if set(found.names) <= set(names) and len(set(names)) == len(names):
                layout = _named(layout, feature, found, names)
                doubts = _digit_warnings(GivenNames(feature, names, file), options)
                layout = dataclasses.replace(
                    layout,
                    origins={**layout.origins, feature: file},
                    warnings=(*layout.warnings, *doubts),
                )
    return source._replace(layout=layout)


def _digit_warnings(given: GivenNames, options: ReadOptions) -> Iterator[str]:
    """Names that are the label's own numbers in another order make `--weights 2=1` ambiguous."""
    numbers = tuple(map(str, range(len(given.names))))
    if given.feature in (options.class_by or ()) and set(given.names) == set(numbers):
        for number, name in [x for x in zip(numbers, given.names, strict=True) if x[0] != x[1]][:1]:
            yield (
                f"{given.file} names the {given.feature} {number} {name!r}. Options and reports "
                f"use these names; with {types_flag('int', given.feature)} they use the numbers."
            )


def _features(layout: SourceLayout) -> Schema:
    if layout.sample:
        return features_of_rows(from_json.loose_rows(layout.sample, pa.struct([]))[0])
    return (
        features_of_rows(pa.nulls(1, layout.rows.row_type)) if layout.rows else {}
    ) | layout.schema


def _named(
    layout: SourceLayout, feature: str, info: FeatureInfo, names: tuple[str, ...]
) -> SourceLayout:
    """The layout with names for a feature, in an order that is now given."""
    return dataclasses.replace(
        layout,
        schema=layout.schema | {feature: replace(info, names=names)},
        trained={name: x for name, x in layout.trained.items() if name != feature},
    )


def named_feature(options: ReadOptions) -> str:
    """--class-names applies to the one feature of --class-by, or else to `label`."""
    classes = [name for name in options.class_by or () if name != SOURCE]
    return classes[0] if len(classes) == 1 else "label"


def with_class_names(
    sources: Sequence[SurveyedSource], options: ReadOptions
) -> list[SurveyedSource]:
    if not (names := class_names_of(options)):
        return list(sources)
    feature, changed = named_feature(options), []
    for source in sources:
        file, found = source.file_of(feature), _features(source.layout).get(feature)
        if found is None:
            raise UsageError(
                f"{_FLAG} names the classes of {feature!r}, but {file} has no such feature.\n"
                "Name the feature with --class-by."
            )
        if found.kind != "int64":
            raise UsageError(
                f"{_FLAG} names numbers, but {feature!r} is {found.role or found.kind} in {file}.\n"
                f"Leave it out, or have text numbered: --format tfds "
                f"--class-by {shlex.quote(feature)}."
            )
        own = source.layout.schema.get(feature, found).names
        if feature not in source.layout.relabel:
            pair = GivenNames(feature, own, file), GivenNames(feature, names, _FLAG)
            _check_same(*pair, is_table=source.layout.columns is not None)
        if unlisted := sorted(set(own) - set(names)):
            raise UsageError(
                f"{_FLAG} lacks {listing(unlisted, 5)}, which {feature!r} has in the source of "
                f"{file}.\n{suggestion(unlisted[0], names)}List every class. "
                f"It has {listing(names, 5)}."
            )
        changed.append(source._replace(layout=_named(source.layout, feature, found, names)))
    return changed


def unite_names(sources: Sequence[SurveyedSource]) -> tuple[list[SourceLayout], list[str]]:
    """The sources' layouts with the same names for each label, and warnings."""
    united, warnings = {}, []
    for feature in sorted({name for x in sources for name in value_names(x.layout.schema)}):
        having = [x for x in sources if feature in value_names(x.layout.schema)]
        head, trained, others = _groups(feature, having)
        united[feature] = (*head, *trained, *others)
        if others and any(x.layout.trained.get(feature) for x in having):
            warnings.append(
                f"The split 'train' has no examples of {listing(others, 5)}. Such classes of "
                f"{feature!r} are numbered last, from {len(head) + len(trained):,}."
            )
        warnings += _number_warnings(feature, united[feature], trained or others)

    def renamed(layout: SourceLayout) -> SourceLayout:
        named = {k: replace(v, names=united[k]) for k, v in layout.schema.items() if v.names}
        return dataclasses.replace(layout, schema=layout.schema | named)

    return [renamed(source.layout) for source in sources], warnings


def _groups(
    feature: str, sources: Sequence[SurveyedSource]
) -> tuple[tuple[str, ...], list[str], list[str]]:
    """The names whose numbers are given, then the other ones of `train`, and then the rest."""
    given = [
        GivenNames(feature, x.layout.schema[feature].names, x.file_of(feature))
        for x in sources
        if feature not in x.layout.trained
    ]
    head = max(given, key=lambda x: len(x.names), default=GivenNames(feature, (), ""))
    for other in given:
        _check_same(head, other, is_table=all(x.layout.columns is not None for x in sources))
    free = {name for x in sources for name in x.layout.schema[feature].names} - set(head.names)
    trained = {name for x in sources for name in x.layout.trained.get(feature, ())}
    return head.names, sorted(free & trained), sorted(free - trained)


def _check_same(a: GivenNames, b: GivenNames, *, is_table: bool) -> None:
    """One list may be longer than the other."""
    for number, (ours, theirs) in enumerate(zip(a.names, b.names, strict=False)):
        if ours != theirs:
            cure = f"leave out {_FLAG}" if b.file == _FLAG else "build these sources apart"
            plain = f" If the names only differ in spelling, add {types_flag('int', a.feature)}."
            raise DataError(
                f"The label {a.feature!r} has other names in {b.file} than in {a.file}: "
                f"{number} is {theirs!r}, and not {ours!r}.\n"
                f"The same number would mean two things: {cure}.{plain * is_table}"
            )


def _number_warnings(feature: str, names: tuple[str, ...], chosen: list[str]) -> Iterator[str]:
    """A warning if the names that we have sorted differ only in numbers, which are out of order."""

    def numbers(name: str) -> list[tuple[int, str]]:
        return [(len(x.lstrip("0")), x.lstrip("0")) for x in _DIGITS.findall(name)]

    if len({_DIGITS.sub("0", name) for name in chosen}) != 1:
        return
    natural = sorted(chosen, key=numbers)
    if early := next((x for x, y in zip(chosen, natural, strict=True) if x != y), None):
        wanted = sorted(names, key=numbers) if len(names) == len(chosen) else None
        listed = shlex.quote(",".join(wanted)) if wanted and len(wanted) <= 30 else None
        yield (
            f"The names of {feature!r} are sorted as text, so {early!r} gets the label "
            f"{names.index(early):,}. To number them in another order, or to confirm this one, "
            + (f"add {_FLAG} {listed}." if listed else f"add {_FLAG} FILE, with a name a line.")
        )
