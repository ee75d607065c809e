"""What Hugging Face's `datasets` keeps in a schema's metadata: label names, and images."""

import json
from typing import Any

import pyarrow as pa

from preshuffle.records.schema import Schema

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})

_KEY = b"huggingface"


def with_features(arrow: pa.Schema, schema: Schema) -> pa.Schema:
    """Declares the labels and images. `datasets` takes the other columns' types from Arrow."""
    features: dict[str, Any] = {}
    for name, info in schema.items():
        if name in arrow.names and info.names and pa.types.is_int64(arrow.field(name).type):
            features[name] = {"names": info.names, "_type": "ClassLabel"}
        elif name in arrow.names and info.role == "image" and arrow.field(name).type == IMAGE:
            features[name] = {"_type": "Image"}
    metadata = arrow.metadata or {}
    if not features or _KEY in metadata:
        return arrow
    return arrow.with_metadata(metadata | {_KEY: json.dumps({"info": {"features": features}})})


def label_names(arrow: pa.Schema) -> dict[str, list[str]]:
    try:
        features = json.loads((arrow.metadata or {})[_KEY])["info"]["features"]
        labels = {k: v for k, v in features.items() if k in arrow.names and isinstance(v, dict)}
        return {k: v["names"] for k, v in labels.items() if v.get("_type") == "ClassLabel"}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
