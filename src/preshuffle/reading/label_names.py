"""Gives each label one list of names, so that a number means the same class in every source."""

import dataclasses
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.errors import DataError, UsageError, listing, suggestion, types_flag
from preshuffle.options import ReadOptions
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.surveyed_source import SurveyedSource
from preshuffle.records.given_names import CLASS_NAMES_FLAG, GivenNames, class_names_flag
from preshuffle.records.rows import from_json, hugging_face
from preshuffle.records.rows.flat import features_of_rows
from preshuffle.records.schema import FeatureInfo, Schema, value_names
from preshuffle.sources.class_names import class_names_of, earlier_labels, folder_in, named_feature

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


def with_own_names(
    source: SurveyedSource, in_card: Sequence[GivenNames], setup: ReadSetup
) -> SurveyedSource:
    """The source with the names that its labels have in its card, its metadata or its texts."""
    layout, options = source.layout, setup.options
    given = {each.feature: each for each in in_card}
    for feature, names in hugging_face.label_names(layout.row_schema.arrow).items():
        given[feature] = GivenNames(feature, names, source.place_of(feature))
    features = _features(source) if given else {}
    for feature, names, file in given.values():
        # With --types the user wants the plain values. And a name would move a group's split.
        if setup.flags.given_type(feature) or feature in (options.splits.split_by or ()):
            continue
        info = features.get(feature)
        is_number = info is not None and info.kind == "int64"
        if info and is_number and set(info.names) <= set(names) and len(set(names)) == len(names):
            source = _named(source, feature, info, names)
            rows = source.layout.row_schema
            source = source.with_layout(
                row_schema=dataclasses.replace(rows, places={**rows.places, feature: file}),
                warnings=(*source.layout.warnings, *_digit_warnings(given[feature], options)),
            )
    return with_numbered_texts(source)


def with_numbered_texts(source: SurveyedSource) -> SurveyedSource:
    """The texts that the survey has listed become the names of labels."""
    layout = source.layout
    labels = {
        x: FeatureInfo("int64", 1, 1, tuple(sorted(texts)))
        for x, texts in layout.distinct_texts.items()
    }
    return source.with_layout(
        features=layout.features | labels,
        to_number=(*layout.to_number, *labels),
        unsorted={**dict.fromkeys(labels, ()), **layout.unsorted},
    )


def with_one_list(
    sources: Sequence[SurveyedSource], options: ReadOptions
) -> tuple[list[SurveyedSource], list[str]]:
    """The sources with the same names for each label, after --class-names; and warnings."""
    is_listed = options.class_names and not folder_in(options.class_names)
    if is_listed and (class_names := class_names_of(options)):
        sources = [_with_class_names(x, named_feature(options), class_names) for x in sources]
    return unite_names(sources, options)


def unite_names(
    sources: Sequence[SurveyedSource], options: ReadOptions
) -> tuple[list[SurveyedSource], list[str]]:
    folder = folder_in(options.class_names)
    earlier, united, warnings = earlier_labels(options), {}, list[str]()
    for feature, names, _ in earlier.values():
        sources = [_with_bare_numbers_named(x, feature, names) for x in sources]
    for feature in sorted({name for x in sources for name in value_names(x.layout.features)}):
        having = [x for x in sources if feature in value_names(x.layout.features)]
        head, trained, others = _groups(feature, having, earlier.get(feature))
        united[feature] = (*head, *trained, *others)
        _check_unnamed(feature, united[feature], sources)
        if others and any(x.layout.unsorted.get(feature) for x in having):
            warnings.append(
                f"The split 'train' has no examples of {listing(others, 5)}. Such classes of "
                f"{feature!r} are numbered last, from {len(head) + len(trained):,}."
            )
        if folder and not head:
            warnings.append(
                f"The dataset of {CLASS_NAMES_FLAG} has no names for {feature!r}, so its classes "
                "are numbered anew. With --map, pass a label on under its own name."
            )
        warnings += _gap_warnings(feature, () if head else united[feature])

    def renamed(source: SurveyedSource) -> SurveyedSource:
        schema = source.layout.features
        named = {name: replace(schema[name], names=united[name]) for name in value_names(schema)}
        return source.with_layout(features=schema | named)

    return [renamed(source) for source in sources], warnings


def _with_class_names(
    source: SurveyedSource, feature: str, names: tuple[str, ...]
) -> SurveyedSource:
    place, info = source.place_of(feature), _features(source).get(feature)
    if info is None:
        raise UsageError(
            f"{CLASS_NAMES_FLAG} names the classes of {feature!r}, but {place} has no such "
            "feature.\nName the feature with --class-by."
        )
    if info.kind != "int64":
        raise UsageError(
            f"{CLASS_NAMES_FLAG} names numbers, but {feature!r} is {info.role or info.kind} in "
            f"{place}.\nLeave it out, or have text numbered: --format tfds "
            f"--class-by {shlex.quote(feature)}."
        )
    if feature not in source.layout.to_number:
        GivenNames(feature, info.names, place).check_same(
            GivenNames(feature, names, CLASS_NAMES_FLAG),
            is_table=source.takes_table_flags,
        )
    if unlisted := sorted(set(info.names) - set(names)):
        raise UsageError(
            f"{CLASS_NAMES_FLAG} lacks {listing(unlisted, 5)}, which {feature!r} has in the source "
            f"of {place}.\n{suggestion(unlisted[0], names)}List every class. "
            f"It has {listing(names, 5)}."
        )
    return _named(source, feature, info, names)


def _with_bare_numbers_named(
    source: SurveyedSource, feature: str, names: tuple[str, ...]
) -> SurveyedSource:
    info = _features(source).get(feature)
    if info and info.kind == "int64" and not info.names:
        return _named(source, feature, info, names)
    return source


def _features(source: SurveyedSource) -> Schema:
    layout = source.layout
    some = pa.nulls(1, layout.row_schema.row_type)
    if layout.sample:
        some = from_json.loose_rows(layout.sample, pa.struct([]))[0]
    return features_of_rows(some) | layout.features


def _named(
    source: SurveyedSource, feature: str, info: FeatureInfo, names: tuple[str, ...]
) -> SurveyedSource:
    """The source with names for a feature, in an order that is now given."""
    return source.with_layout(
        features=source.layout.features | {feature: replace(info, names=names)},
        unsorted={name: x for name, x in source.layout.unsorted.items() if name != feature},
    )


def _groups(
    feature: str, sources: Sequence[SurveyedSource], earlier: GivenNames | None
) -> tuple[tuple[str, ...], list[str], list[str]]:
    """The names whose numbers are settled, then the other ones of `train`, and then the rest."""
    given = [
        GivenNames(feature, x.layout.features[feature].names, x.place_of(feature))
        for x in sources
        if feature not in x.layout.unsorted
    ]
    given.append(earlier or GivenNames(feature, (), CLASS_NAMES_FLAG))
    head = max(given, key=lambda x: len(x.names))
    for other in given:
        head.check_same(other, is_table=all(x.takes_table_flags for x in sources))
    free = {name for x in sources for name in x.layout.features[feature].names} - set(head.names)
    trained = {name for x in sources for name in x.layout.unsorted.get(feature, ())}
    first = head.names or _counted_from_zero(free)
    ordered = _in_order(free - set(first))
    return first, [x for x in ordered if x in trained], [x for x in ordered if x not in trained]


def _numbers_in(name: str) -> list[Decimal]:
    return list(map(Decimal, _NUMBER.findall(name)))


def _differ_only_in_numbers(names: Collection[str]) -> bool:
    return len({_NUMBER.sub("0", name) for name in names}) == 1


def _in_order(names: Collection[str]) -> list[str]:
    """Sorted as text, except that `class_2` comes before `class_10` if all are of that form."""
    ordered = sorted(names)
    return sorted(ordered, key=_numbers_in) if _differ_only_in_numbers(names) else ordered


def _counted_from_zero(names: Collection[str]) -> tuple[str, ...]:
    """The names that say their own numbers: `0`, `01` or `class_2`, from 0 and without a gap."""
    own = _in_order(
        names if _differ_only_in_numbers(names) else [*filter(_NUMBER.fullmatch, names)]
    )
    return tuple(own) if all(_numbers_in(x) == [n] for n, x in enumerate(own)) else ()


def _check_unnamed(feature: str, names: tuple[str, ...], sources: Sequence[SurveyedSource]) -> None:
    """Bare numbers beside a label that the build numbers itself are unlikely to mean the same."""
    named = next((x for x in sources if feature in x.layout.to_number), None)
    for source in (x for x in sources if named and feature not in x.layout.to_number):
        info = _features(source).get(feature)
        if not (named and info and info.kind == "int64" and not info.names):
            continue
        if feature in named.layout.distinct_texts:
            cure = "Give it one type with --types, or convert a source."
        elif _counted_from_zero(names) == names:
            return
        else:
            cure = f"List the names in the order of those numbers, as in {class_names_flag(names)}."
        raise DataError(
            f"The label {feature!r} is a name in {named.first_file}, but a number in "
            f"{source.first_file}.\n{cure}"
        )


def _digit_warnings(given: GivenNames, options: ReadOptions) -> Iterator[str]:
    """Names that are the label's own numbers in another order make `--weights 2=1` ambiguous."""
    numbers = tuple(map(str, range(len(given.names))))
    if given.feature in (options.class_by or ()) and set(given.names) == set(numbers):
        for number, name in [x for x in zip(numbers, given.names, strict=True) if x[0] != x[1]][:1]:
            yield (
                f"{given.file} names the {given.feature} {number} {name!r}. Options and reports "
                f"use these names; with {types_flag('int', given.feature)} they use the numbers."
            )


def _gap_warnings(feature: str, names: tuple[str, ...]) -> Iterator[str]:
    """Names that are numbers from 0 on would be their own labels, but for one that is missing."""
    if not (names and all(map(_NUMBER.fullmatch, names)) and Decimal(names[0]) == 0):
        return
    label, name = next((n, x) for n, x in enumerate(names) if Decimal(x) != n)
    yield (
        f"The names of {feature!r} are numbers, but not 0 to {len(names) - 1:,}, so {name!r} gets "
        f"the label {label:,}. To number them otherwise, or to confirm this, list every name, "
        f"also those without examples, in {CLASS_NAMES_FLAG}."
    )
