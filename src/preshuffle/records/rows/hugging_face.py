"""What Hugging Face's `datasets` keeps in a schema's metadata: label names, images and audio."""

import json
import posixpath
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from preshuffle.records.rows.types import is_binary
from preshuffle.records.schema import Schema

FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
"""The type of an image or a recording."""

KEY = b"huggingface"


def is_file(kind: pa.DataType) -> bool:
    """Whether it is `FILE`, in any width."""
    return set(getattr(kind, "names", ())) == {"bytes", "path"} and is_binary(kind["bytes"].type)


def with_features(arrow: pa.Schema, schema: Schema) -> pa.Schema:
    """Declares the labels and media. `datasets` takes the other columns' types from Arrow."""
    declared, known = _features(arrow), label_names(arrow)
    kinds = dict(zip(arrow.names, arrow.types, strict=True))
    added: dict[str, Any] = {}
    for name, info in schema.items():
        kind = kinds.get(name)
        if kind == pa.int64() and info.names and info.names != known.get(name):
            added[name] = {"names": info.names, "_type": "ClassLabel"}
        elif kind == FILE and info.is_media and name not in declared:
            added[name] = {"_type": "Audio" if info.role == "audio" else "Image"}
    return _declaring(arrow, declared | added) if added else arrow


def without_feature(arrow: pa.Schema, name: str) -> pa.Schema:
    return _declaring(arrow, {k: v for k, v in _features(arrow).items() if k != name})


def label_names(arrow: pa.Schema) -> dict[str, tuple[str, ...]]:
    columns = set(arrow.names)
    return dict(labels_in({k: v for k, v in _features(arrow).items() if k in columns}))


def labels_in(features: Any, path: str = "") -> Iterator[tuple[str, tuple[str, ...]]]:
    """The names of each `ClassLabel` in the JSON of features, also within lists and structs."""
    if isinstance(features, list):
        yield from (found for item in features for found in labels_in(item, path))
    elif not isinstance(features, dict):
        return
    elif features.get("_type") == "ClassLabel" and isinstance(features.get("names"), list):
        yield path, tuple(map(str, features["names"]))
    elif isinstance(features.get("_type"), str):
        yield from labels_in(features.get("feature"), path)
    else:
        for name, feature in features.items():
            yield from labels_in(feature, posixpath.join(path, name))


def _features(arrow: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads((arrow.metadata or {})[KEY])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _declaring(arrow: pa.Schema, features: dict[str, Any]) -> pa.Schema:
    content = json.dumps({"info": {"features": features}})
    return arrow.with_metadata((arrow.metadata or {}) | {KEY: content})
