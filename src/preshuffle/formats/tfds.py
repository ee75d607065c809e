"""TFDS's own descriptions of features, read through its API.

TFDS imports TensorFlow only for a few kinds of feature: `Audio`, `Video` and tensors of bfloat16.
"""

import json
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from preshuffle.errors import DataError, UsageError, needing_extra
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.storage import join, storage_of

INFO = "dataset_info.json"
FEATURES = "features.json"
METADATA = "metadata.json"

Connector: TypeAlias = Any  # A tfds.features.FeatureConnector.


class SourceDescription(NamedTuple):
    """What a prepared dataset says of itself, beside its features."""

    name: str
    version: str
    info: bytes  # A serialized DatasetInfo, without the splits.
    metadata: bytes | None  # The content of metadata.json.


def api() -> Any:
    """The TFDS module, imported on first use because that is slow.

    Never make a `DatasetBuilder` with it, as `tfds.load` and `tfds.builder` do: a builder may ask
    Google's public bucket about the dataset. Features and `DatasetInfo` need no network.
    """
    import tensorflow_datasets as tfds

    return tfds


def read_features(path: str) -> Connector:
    """The features in a features.json, with the label names that lie beside it."""
    storage = storage_of(path)
    folder = posixpath.dirname(path := storage.absolute(path))
    if not storage.stat(path):
        raise DataError(
            f"There is no file {path}.\n"
            f"Give the {FEATURES} that TFDS wrote, as `features.save_config(folder)` does."
        )
    refuse_stand_in(content := storage.read(path), path)
    with tempfile.TemporaryDirectory(prefix="preshuffle-") as copies:
        for name in storage.children(folder):
            if name.endswith(".labels.txt"):
                names = storage.read(join(folder, name))
                Path(copies, name).write_bytes(names.removeprefix(b"\xef\xbb\xbf"))
        try:
            features = from_text(content, path)
            if not isinstance(features, api().features.FeaturesDict | api().features.Sequence):
                raise ValueError("its top level is no FeaturesDict")
            features.get_serialized_info()
            # One by one, since a FeaturesDict swallows the errors of its members.
            for _, stem, feature in leaves(features):
                feature.load_metadata(copies, stem)
        except UsageError:
            raise
        except Exception as error:  # Each kind of feature has its own ways to fail.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise DataError(
                f"TFDS cannot read {path} and its label files: {cause}.\n"
                "Write them again with `features.save_config(folder)`."
            ) from None
    return features


def from_text(text: str | bytes, path: str = FEATURES) -> Connector:
    with needing_extra("tensorflow", f"A feature in {path}"):
        return api().features.FeatureConnector.from_json(json.loads(text))


def to_text(features: Connector) -> str:
    from google.protobuf.json_format import MessageToDict

    return json.dumps(MessageToDict(features.to_proto()), sort_keys=True)


def leaves(
    feature: Connector, key: str = "", stem: str = ""
) -> Iterator[tuple[str, str, Connector]]:
    """Yields (key in an Example, stem of its metadata files, feature) for each innermost one."""
    kinds = api().features
    if isinstance(feature, kinds.FeaturesDict):
        for name, member in feature.items():
            part = name.replace("/", ".")
            yield from leaves(
                member, f"{key}/{name}" if key else name, f"{stem}-{part}" if stem else part
            )
    elif isinstance(feature, kinds.Sequence):
        yield from leaves(feature.feature, key, stem)
    else:
        yield key, stem, feature


def labels_in(features: Connector) -> dict[str, Connector]:
    """The ClassLabels, by their keys. A LabeledImage has no public name for the one it holds."""
    kinds = api().features
    return {
        key: feature._class_label if isinstance(feature, kinds.LabeledImage) else feature
        for key, _, feature in leaves(features)
        if isinstance(feature, kinds.ClassLabel | kinds.LabeledImage)
    }


def names_of(label: Connector) -> tuple[str, ...]:
    """A ClassLabel's names. Empty if it has none, in which case TFDS reports 0, 1, 2 and so on."""
    names = tuple(label.names) if label.num_classes else ()
    return () if all(name == str(number) for number, name in enumerate(names)) else names
