"""Checks the records against the TFDS features that the input or --features declares."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, listing, suggestion
from preshuffle.formats import tfds
from preshuffle.kernel import frames
from preshuffle.kernel.decode import KINDS, NotAnExample, columns_of
from preshuffle.kernel.feature_stats import ExampleStats, FeatureStats, Seen
from preshuffle.outputs.tfds.inferred_features import CHANNELS, RecordNotes, TfdsLoader, infer
from preshuffle.records.schema import with_tfds_features

_RAGGED = re.compile(r"/ragged_(flat_values|row_lengths_\d+)$")


def with_features_file(inputs: Inputs, path: str) -> Inputs:
    """Adds what --features says, so that options and reports can use its label names."""
    features = tfds.read_features(path)
    for key, label in tfds.labels_in(features).items():
        own = inputs.schema[key].names if key in inputs.schema else ()
        if own and (tfds.names_of(label) not in ((), own) or label.num_classes != len(own)):
            raise DataError(
                f"{path} gives {key!r} other classes than the input, which numbers "
                f"them {listing(own)}.\nList these in its label file, in this order."
            )
    schema = with_tfds_features(inputs.schema, features)
    return replace(inputs, schema=schema, tfds_features=tfds.to_text(features))


def checked(
    inputs: Inputs, notes: RecordNotes, classes: pa.Array, loader: TfdsLoader
) -> tuple[tfds.Connector, list[str]]:
    """The declared features, checked against all the records, and warnings on what they hide."""
    features, examples = tfds.from_text(inputs.tfds_features or ""), notes.examples
    check_fit(features, examples, "in the input", loader)
    specs = _specs(features)
    unknown = sorted(
        {_RAGGED.sub("", n) for n in examples.by_feature.keys() - specs} - specs.keys()
    )
    warnings = list(_about_channels(features, examples, inputs, loader))
    kinds = tfds.api().features
    if unknown and _is_borrowed(inputs, loader) and isinstance(features, kinds.FeaturesDict):
        rest = {name: info for name, info in inputs.schema.items() if name in unknown}
        added, doubts = infer(replace(inputs, schema=rest), notes, classes, loader)
        return kinds.FeaturesDict(dict(features.items()) | dict(added.items())), warnings + doubts
    warning = f"{_origin(loader)} does not list {listing(unknown)}, which TFDS will not show."
    return features, [warning, *warnings] if unknown else warnings


def check_numbers(records: pa.Array, inputs: Inputs, loader: TfdsLoader) -> None:
    """Refuses an integer that TFDS would wrap, or that is beyond its label's classes."""
    if not (inputs.tfds_features and (loader.features or _is_borrowed(inputs, loader))):
        return
    if not (bounds := _bounds(inputs.tfds_features, has_fixed_labels=bool(loader.features))):
        return
    try:
        found = columns_of(frames.payloads(records).to_pylist(), list(bounds))
    except NotAnExample:
        return  # This and a wrong kind are refused once all the records are counted.
    for row, (key, (low, high, declared)) in enumerate(bounds.items()):
        if not np.isin(found.kinds[row], (0, KINDS["int64"])).all():
            continue
        numbers = found.values(row, KINDS["int64"])
        if len(outside := numbers[(numbers < low) | (numbers > high)]):
            raise DataError(
                f"{_origin(loader)} does not fit the records: {key!r} is {declared}, but one "
                f"example has {outside[0]}.\nGive --features a features.json that does, or use "
                "--format tfrecord."
            )


@functools.lru_cache(maxsize=1)
def _bounds(text: str, *, has_fixed_labels: bool) -> dict[str, tuple[int, int, str]]:
    """The lowest and the highest number of each key that has fewer than int64, and its type."""
    features, bounds = tfds.from_text(text), {}
    for key, spec in _specs(features).items():
        if (dtype := np.dtype(spec.np_dtype)).kind == "b":
            bounds[_values_key(key, spec)] = 0, 1, "bool"
        elif dtype.kind in "iu" and dtype.itemsize < 8:
            bounds[_values_key(key, spec)] = np.iinfo(dtype).min, np.iinfo(dtype).max, dtype.name
    for key, label in tfds.labels_in(features).items() if has_fixed_labels else ():
        if count := label.num_classes:  # A negative number marks an example that has no label.
            bounds[key] = -(1 << 63), count - 1, f"a label of {count:,} classes"
    return bounds


def _is_borrowed(inputs: Inputs, loader: TfdsLoader) -> bool:
    """Whether the features are one source's own, and have to serve the others too."""
    return not loader.features and len(inputs.sources) > 1


def _values_key(key: str, spec: Any) -> str:
    return f"{key}/ragged_flat_values" if spec.sequence_rank > 1 else key


def _about_channels(
    features: tfds.Connector, examples: ExampleStats, inputs: Inputs, loader: TfdsLoader
) -> Iterator[str]:
    """Warns of images with other channels than declared: only TensorFlow converts those."""
    for key, _, feature in tfds.leaves(features):
        if not isinstance(feature, tfds.api().features.Image) or key not in examples.by_feature:
            continue
        found = {n for kind, n in CHANNELS.items() if examples.by_feature[key].pixels & kind}
        # TFDS keeps a float in the four channels of a PNG.
        if (declared := feature.shape[-1]) is None or np.dtype(feature.np_dtype).kind == "f":
            continue
        start = f"{_origin(loader)} gives {key!r} the shape {feature.shape}, but some images have"
        if loader.is_data_source and (others := found - {declared}):
            problem = f"{start} a depth of {max(others)}, and tfds.data_source converts none."
        elif declared == 1 and found - {1}:
            problem = f"{start} colours, which TFDS turns gray."
        else:
            continue
        if _is_borrowed(inputs, loader):
            raise DataError(
                f"{problem}\nUse --format tfds, and give --features a features.json with the "
                "channels that you want."
            )
        yield f"{problem} --features can declare {max(found)} channels."


def check_fit(
    features: tfds.Connector, examples: ExampleStats, where: str, loader: TfdsLoader
) -> None:
    """Refuses features with which TFDS would fail on any of these records."""
    leaves = {key: feature for key, _, feature in tfds.leaves(features)}
    for key, spec in _specs(features).items():
        name = _values_key(key, spec)
        stats = examples.by_feature.get(name, FeatureStats())
        problem = _misfit(spec, stats, examples.records, loader)
        if problem := problem or _wrong_size(leaves.get(key), stats):
            hint = "" if name in examples.by_feature else suggestion(key, examples.by_feature)
            raise DataError(
                f"{_origin(loader)} does not fit the records {where}: {key!r} {problem}.\n"
                f"{hint}Give --features a features.json that does, or use --format tfrecord."
            )


def _misfit(spec: Any, stats: FeatureStats, records: int, loader: TfdsLoader) -> str | None:
    kind = {"f": "float", "i": "int64", "u": "int64", "b": "int64"}.get(
        np.dtype(spec.np_dtype).kind, "bytes"
    )
    if others := [other for other in stats.kinds if other != kind]:
        return f"should be {kind}, and is {others[0]}"
    if loader.is_data_source and stats.seen & Seen.NO_KIND:
        return "is at times a Feature with no kind, on which tfds.data_source fails"
    size, fixed = math.prod(n for n in spec.shape if n is not None), None not in spec.shape
    if fixed and size and stats.examples < records and not spec.optional:
        return f"is missing from {records - stats.examples:,} of {records:,}, and is not optional"
    for count in (stats.min_count, stats.max_count) if stats.examples else ():
        if fixed and count != size:
            return f"has the shape {spec.shape}, but one example has {count:,} values"
        if size and count % size and spec.sequence_rank < 2:
            return f"has the shape {spec.shape}, which {count:,} values cannot fill"
    return None


def _wrong_size(feature: tfds.Connector, stats: FeatureStats) -> str | None:
    if isinstance(feature, tfds.api().features.Image) and stats.pixels:
        found = (stats.min_height, stats.max_height), (stats.min_width, stats.max_width)
        for side, declared, sizes in zip(("high", "wide"), feature.shape[-3:], found, strict=False):
            for size in sizes:
                if declared not in (None, size):
                    return f"has the shape {feature.shape}, but one image is {size:,} pixels {side}"
    return None


def _specs(features: tfds.Connector) -> dict[str, Any]:
    """How each key of an Example is parsed."""
    return dict(tfds.api().core.utils.flatten_nest_dict(features.get_serialized_info()))


def _origin(loader: TfdsLoader) -> str:
    return loader.features or f"The input's {tfds.FEATURES}"
