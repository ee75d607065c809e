"""Adds up what each chunk of the input held, for the manifest."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
from msgspec import UNSET
from msgspec.structs import replace

from preshuffle.dataset.census import Census
from preshuffle.dataset.filenames import REJECTS
from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.formats.defects import BadRecord
from preshuffle.options import SOURCE
from preshuffle.reading.linked_stamps import as_stored
from preshuffle.reading.measuring import MeasuredCounts
from preshuffle.reading.setup import ReadSetup
from preshuffle.records import schema
from preshuffle.records.example_splits import GroupSample
from preshuffle.records.float32 import Float32Losses
from preshuffle.records.labels import NO_LABEL, has_negative_name
from preshuffle.records.pictures import SeenPictures
from preshuffle.records.rejects import check_limit
from preshuffle.records.rows.tensors import shapes_in

_MOST_CLASSES_COMPARED = 10_000
_NEGATIVE = re.compile(rf"(^|/)(-\d|{NO_LABEL})")


@dataclass
class ChunkCounts:
    """How many examples and bad records a chunk held, by the split that the input gave them."""

    key: int
    source: int
    examples: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    first_bad: BadRecord | None = None
    linked_stamp: int = 0  # The sum of its blocks'.
    features: list[schema.Schema] = field(default_factory=list)  # One, if it gave any rows.
    census: Census = field(default_factory=Census)  # In their place, if some payloads are copied.
    groups: GroupSample = field(default_factory=GroupSample)
    pictures: SeenPictures = field(default_factory=SeenPictures)
    measured: MeasuredCounts = field(default_factory=MeasuredCounts)
    files: pa.RecordBatch | None = None  # Under --origins: its rows of the table of files.
    float32: Float32Losses = field(default_factory=Float32Losses)
    classes: set[str] = field(default_factory=set)  # All of them, unless they are too many.

    def note_features(self, features: schema.Schema) -> None:
        self.features = [schema.merge([*self.features, features])]

    def note_classes(self, names: pa.Array) -> None:
        if len(self.classes) <= _MOST_CLASSES_COMPARED:
            self.classes.update(names[: _MOST_CLASSES_COMPARED + 1].to_pylist())


def account(inputs: Inputs, chunks: Iterable[ChunkCounts], setup: ReadSetup) -> Inputs:
    """Adds what reading found to the description of the input."""
    examples, rejected = ([Counter[str]() for _ in inputs.sources] for _ in range(2))
    first_bad, features, groups = dict[int, BadRecord](), list[schema.Schema](), GroupSample()
    measured, too_long, census = MeasuredCounts(), Counter[int](), Census()
    linked_stamps = Counter[int]()
    float32, classes, pictures = Float32Losses(), set[str](), SeenPictures()
    for chunk in sorted(chunks, key=lambda chunk: chunk.key):
        examples[chunk.source] += chunk.examples
        rejected[chunk.source] += chunk.rejected
        linked_stamps[chunk.source] += chunk.linked_stamp
        features += chunk.features
        census.add(chunk.census)
        float32.add(chunk.float32)
        if len(classes) <= _MOST_CLASSES_COMPARED:
            classes |= chunk.classes
        groups.add(chunk.groups)
        pictures.parts += chunk.pictures.parts
        measured.add(chunk.measured)
        too_long[chunk.source] += chunk.measured.tokens["too_long"]
        if chunk.first_bad:
            first_bad.setdefault(chunk.source, chunk.first_bad)
    total, warnings = sum(counts.total() for counts in rejected), list(inputs.warnings)
    if first := next(iter(first_bad.values()), None):
        check_limit(total, setup.options.max_bad_records, first)
        counted = f"{total:,} bad records are" if total > 1 else "1 bad record is"
        warnings.append(f"{counted} set aside in {REJECTS}. {first.place}: {first.reason}.")
    float32.check(is_mapped=setup.is_mapped)
    warnings += _similar_classes(classes, inputs.class_by)
    warnings += float32.warnings(is_mapped=setup.is_mapped)
    sources = []
    for index, source in enumerate(inputs.sources):
        good, bad = (dict(sorted(counts[index].items())) for counts in (examples, rejected))
        if not good and too_long[index]:
            raise DataError(
                f"--too-long drop leaves no example of the source {source.name!r}.\n"
                "Raise --pack-length or --batch-tokens, or leave that source out."
            )
        if not good and (first := first_bad.get(index)):
            raise DataError(f"Every record of the source {source.name!r} is bad. {first}")
        if not good:
            raise DataError(
                f"The source {source.name!r} is empty: there are no examples in {source.path}.\n"
                "Check the job that wrote it, or leave it out."
            )
        linked = as_stored(linked_stamps[index])
        sources.append(replace(source, examples=good, rejected=bad, linked_stamp=linked))
    if features:
        named = schema.with_names(schema.merge(features), inputs.schema)
        inputs = replace(inputs, schema=schema.with_shapes(named, shapes_in(inputs.rows.arrow)))
    inputs = setup.output.annotate(census.described(inputs))
    measured.check(inputs)
    largest, tokens = groups.largest() or UNSET, measured.token_info() or UNSET
    pictures.check(setup.options.splits, inputs.schema)
    dealt = pictures.dealt(setup.options.splits)
    return replace(
        inputs,
        sources=sources,
        rejected=total,
        warnings=warnings,
        largest_group=largest,
        tokens=tokens,
        negatives=dict(_negatives(classes, inputs, setup)) or UNSET,
        shares_pictures=bool(dealt) or UNSET,
        picture_splits=dealt or UNSET,
    )


def _negatives(classes: set[str], inputs: Inputs, setup: ReadSetup) -> Iterator[tuple[str, str]]:
    """What a negative number is in each feature of the class, unless it is known to be a class."""
    if len(classes) <= _MOST_CLASSES_COMPARED and not any(map(_NEGATIVE.search, classes)):
        return
    are_files = all(source.path for source in inputs.sources)  # In a PCollection, -1 is a class.
    for name in inputs.class_by:
        if not (info := inputs.schema.get(name)) or info.kind not in ("int64", "float"):
            continue
        if has_negative_name(info.names):
            yield name, "names"
        elif info.names or _is_class_label(inputs.tfds_features, name):
            yield name, "no label"
        elif are_files and not setup.flags.given_type(name):
            yield name, "unknown"


def _is_class_label(tfds_features: str | None, name: str) -> bool:
    """Whether TFDS declares it so. Its ClassLabel need not have names."""
    feature = json.loads(tfds_features or "{}")
    for key in name.split("/"):
        feature = feature.get("featuresDict", {}).get("features", {}).get(key, {})
    return "classLabel" in feature


def _similar_classes(names: set[str], class_by: tuple[str, ...]) -> Iterator[str]:
    """Warns of two classes whose names differ only in letter case, spaces or Unicode form."""
    if len(names) > _MOST_CLASSES_COMPARED or class_by == (SOURCE,):
        return
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(), name)
        if other != name and len(name) > 1:  # 'a' and 'A' are likely meant as two.
            column = ",".join(class_by)
            yield f"The column {column!r} has both {other!a} and {name!a}, which are two classes."
            return
