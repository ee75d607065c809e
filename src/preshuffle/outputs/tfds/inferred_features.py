"""Chooses TFDS features that fit every record, for a dataset that declares none."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, listing
from preshuffle.formats import tfds
from preshuffle.formats.audio import Sound
from preshuffle.kernel.feature_stats import ExampleStats, FeatureStats, Seen
from preshuffle.kernel.image_header import ANY_GRAY, Pixels
from preshuffle.outputs.tfds.recordings import audio_feature, sample_warnings
from preshuffle.records.schema import FeatureInfo, Schema

_DTYPES = {"bytes": np.str_, "float": np.float32, "int64": np.int64}
CHANNELS = {Pixels.GRAY: 1, Pixels.GRAY_16: 1, Pixels.RGB: 3, Pixels.RGBA: 4}


class TfdsLoader(NamedTuple):
    """How TFDS will read the records."""

    features: str | None  # The path of --features.
    is_data_source: bool  # Whether by tfds.data_source, whose parser can do less than TensorFlow's.


@dataclass
class RecordNotes:
    """What was seen of the records as they were written."""

    examples: ExampleStats = field(default_factory=ExampleStats)
    sounds: set[tuple[str, Sound]] = field(default_factory=set)  # Each with its feature.


def check_examples(examples: ExampleStats, where: str) -> None:
    if examples.foreign:
        raise DataError(
            f"{examples.foreign:,} of {examples.records:,} records {where} are not plain "
            "tf.train.Examples (a SequenceExample is none), and TFDS reads nothing else.\n"
            "Use --format tfrecord, which takes any record."
        )


def check_kinds(examples: ExampleStats, where: str, loader: TfdsLoader) -> None:
    kindless = [name for name, stats in examples.by_feature.items() if stats.seen & Seen.NO_KIND]
    if kindless and loader.is_data_source:
        raise DataError(
            f"Some records {where} have a Feature with no kind, as TFX writes a null, in "
            f"{listing(sorted(kindless))}. tfds.data_source fails on those.\nUse --format tfds, or "
            "build with --format parquet first and use that as the input."
        )


def infer(
    inputs: Inputs, notes: RecordNotes, classes: pa.Array, loader: TfdsLoader
) -> tuple[tfds.Connector, list[str]]:
    """A FeaturesDict for the whole schema, and warnings on what TFDS will make of it."""
    by_feature = {x: notes.examples.by_feature.get(x, FeatureStats()) for x in inputs.schema}
    check_kinds(ExampleStats(by_feature=by_feature), "in the input", loader)
    features, warnings = {}, list(_warnings(inputs.schema, by_feature, loader))
    for name, info in inputs.schema.items():
        if len(by_feature[name].kinds) > 1:
            kinds = " in some examples and ".join(by_feature[name].kinds)
            raise DataError(
                f"The feature {name!r} is {kinds} in others, but TFDS gives a feature one type.\n"
                "Correct the input, or give --features a features.json that leaves it out."
            )
        count = len(classes) if inputs.class_by == (name,) and _count_up(classes) else 0
        features[name] = _feature(info, by_feature[name], count, loader)
        if info.role == "image" and not by_feature[name].is_image:
            warnings.append(
                f"TFDS gives {name!r} as encoded bytes, because some are not JPEG, PNG or BMP. "
                "Convert those, as --resize does, or use --format parquet."
            )
        if info.role == "mask":
            _check_depths(name, by_feature[name])
        if info.role == "audio":
            sounds = [sound for feature, sound in notes.sounds if feature == name]
            if loader.is_data_source or (info.min_count, info.max_count) != (1, 1):
                warnings.append(
                    f"TFDS gives {name!r} as encoded bytes. It decodes audio only under --format "
                    "tfds, and only if every example has one recording."
                )
            else:
                features[name] = audio_feature(sounds)
                warnings += sample_warnings(name, sounds)
    if not features:
        raise DataError("The records have no features for TFDS.\nUse --format tfrecord.")
    return tfds.api().features.FeaturesDict(features), warnings


def _check_depths(name: str, masks: FeatureStats) -> None:
    if masks.pixels & Pixels.GRAY_16 and masks.pixels != Pixels.GRAY_16:
        raise DataError(
            f"Some masks in {name!r} have 16 bits and others 8, so TFDS would scale the ids of "
            "some.\nSave them all with 16 bits, or use --format parquet."
        )


def _count_up(classes: pa.Array) -> bool:
    """Whether the classes are 0, 1, 2 and so on, as a ClassLabel's are."""
    numbers = pa.array(np.arange(len(classes))).cast(classes.type)
    return not pc.is_in(classes, numbers).false_count


def _stays_encoded(stats: FeatureStats, loader: TfdsLoader) -> bool:
    """tfds.data_source converts no channels, and gives a palette's indices as if they were gray."""
    return loader.is_data_source and stats.is_image and stats.pixels not in CHANNELS


def _feature(
    info: FeatureInfo, stats: FeatureStats, classes: int, loader: TfdsLoader
) -> tfds.Connector:
    kinds, dtype = tfds.api().features, _DTYPES.get(info.kind, np.str_)
    length = info.max_count if 0 < info.min_count == info.max_count else None
    if _stays_encoded(stats, loader):
        stats = stats._replace(pixels=0)
    if stats.is_image:
        item = _image(stats)
    elif info.kind == "int64" and (info.names or classes):
        item = kinds.ClassLabel(num_classes=len(info.names) or classes)
    elif info.role == "text":
        item = kinds.Text()
    else:
        item = None
    if length and info.shape and not stats.is_image:
        return kinds.Tensor(shape=info.shape, dtype=dtype)
    if length == 1:
        return kinds.Scalar(dtype) if item is None else item
    if not stats.examples or (stats.min_count == stats.max_count == 1 and not stats.is_image):
        # Of TFDS's features only a tensor keeps `optional` when it is saved.
        return kinds.Scalar(dtype, optional=True)
    if item is None or not _fits_a_sequence(info, stats, loader):
        return kinds.Tensor(shape=(length,), dtype=dtype)
    return kinds.Sequence(item, length=length)


def _fits_a_sequence(info: FeatureInfo, stats: FeatureStats, loader: TfdsLoader) -> bool:
    """A Sequence needs items of one size, and tfds.data_source fails on an empty one."""
    one_size = (stats.min_height, stats.min_width) == (stats.max_height, stats.max_width)
    stacks = not stats.is_image or one_size or info.max_count == 1
    return stacks and (info.min_count > 0 or not loader.is_data_source)


def _image(stats: FeatureStats) -> tfds.Connector:
    height = stats.max_height if stats.min_height == stats.max_height else None
    width = stats.max_width if stats.min_width == stats.max_width else None
    channels = CHANNELS.get(Pixels(stats.pixels), 1 if stats.pixels | ANY_GRAY == ANY_GRAY else 3)
    dtype = np.uint16 if stats.pixels == Pixels.GRAY_16 else np.uint8
    return tfds.api().features.Image(shape=(height, width, channels), dtype=dtype)


def _warnings(
    schema: Schema, by_feature: dict[str, FeatureStats], loader: TfdsLoader
) -> Iterator[str]:
    if not loader.is_data_source:
        if empty := [
            name
            for name, stats in by_feature.items()
            if schema[name].kind != "bytes" and (stats.min_count, stats.max_count) == (0, 1)
        ]:
            yield (
                f"Some examples have an empty {listing(empty)}, so TFDS sees lists of 0 or 1 "
                "values, which batch_size= pads with zeros. To tell a missing value from 0, "
                "batch with ragged_batch()."
            )
        if gappy := [
            name
            for name, stats in by_feature.items()
            if schema[name].kind != "bytes"
            and (schema[name].min_count, stats.min_count, stats.max_count) == (0, 1, 1)
        ]:
            yield (
                f"Some examples have no {listing(gappy)}, and tfds.load gives them the type's "
                "lowest number, such as -3.4e38. Replace it in a map before training."
            )
        return
    if uneven := [name for name, stats in by_feature.items() if _stays_encoded(stats, loader)]:
        yield (
            f"The images in {listing(uneven)} are not all gray, all RGB or all RGBA, and "
            "tfds.data_source converts none. So it gives them as encoded bytes."
        )


def name_labels(features: tfds.Connector, schema: Schema) -> list[str]:
    """Gives each ClassLabel its names, and warns of those that a label file cannot hold."""
    warnings = []
    for key, label in tfds.labels_in(features).items():
        if key in schema and (names := schema[key].names):
            # TFDS keeps a name a line, strips each line, and skips empty ones.
            unfit = {n for n in names if not n or n != n.strip() or "\n" in n or "\r" in n}
            quoted = {name: json.dumps(name, ensure_ascii=False) for name in unfit}
            while not set(quoted.values()).isdisjoint(names):
                quoted = {name: json.dumps(text) for name, text in quoted.items()}
            # Its count of classes is set anew, since those of several sources may have joined.
            label.__init__(names=[quoted.get(name, name) for name in names], doc=label.doc)
            if unfit:
                warnings.append(
                    f"TFDS cannot keep the names {listing(sorted(unfit))} of {key!r} as they are, "
                    "so it has them in quotes."
                )
    return warnings


def check_classes(inputs: Inputs, classes: pa.Array) -> None:
    """Refuses a class that is a label with names, if some of its numbers have none."""
    key, *others = inputs.class_by
    names = inputs.schema[key].names if key in inputs.schema and not others else ()
    # A negative number marks an example that has no label.
    if names and (unnamed := sorted(filter(str.isdigit, set(classes.to_pylist()) - {*names}))):
        raise DataError(
            f"{key!r} has the values {listing(unnamed)}, but its ClassLabel names only 0 to "
            f"{len(names) - 1}.\nName every class, in --class-names or the label file of "
            "--features, or use --format tfrecord."
        )


def supervised_keys(features: tfds.Connector, class_by: Sequence[str]) -> tuple[str, str] | None:
    """The pair for `as_supervised=True`, where there is one label, and one image, sound or text."""
    kinds = tfds.api().features
    if not isinstance(features, kinds.FeaturesDict):
        return None

    def keys(kind: type) -> list[str]:
        return [key for key, feature in features.items() if isinstance(feature, kind)]

    labels = keys(kinds.ClassLabel)
    labels = [key for key in labels if key in class_by] or labels
    inputs = (
        keys(kinds.Image) or keys(kinds.Audio) or (keys(kinds.Text) if len(features) == 2 else [])
    )
    return (inputs[0], labels[0]) if len(inputs) == len(labels) == 1 else None
