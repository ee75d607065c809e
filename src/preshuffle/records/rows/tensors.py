"""Finds the tensors among Arrow's columns. An Example holds their values flat, row by row."""

import json

import pyarrow as pa

from preshuffle.records.schema import Shape


def shapes_in(fields: pa.Schema | pa.StructType, prefix: str = "") -> dict[str, Shape]:
    """The shape of each tensor of two or more dimensions, by the name of its feature."""
    shapes: dict[str, Shape] = {}
    for field in fields:
        if pa.types.is_struct(field.type):
            shapes |= shapes_in(field.type, f"{prefix}{field.name}/")
        elif len(shape := shape_of(field)) > 1 and all(type(x) is int and x > 0 for x in shape):
            shapes[prefix + field.name] = shape
    return shapes


def shape_of(field: pa.Field) -> Shape:
    kind, shape = field.type, list[int]()
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape)
    # Arrow knows the extension types of other libraries only once those are imported.
    metadata = field.metadata or {}
    name, said = (metadata.get(b"ARROW:extension:" + x, b"") for x in (b"name", b"metadata"))
    if isinstance(kind, pa.ExtensionType):
        name, said = kind.extension_name.encode(), kind.__arrow_ext_serialize__()
    if name.startswith(b"datasets.features.features.Array"):
        return tuple(json.loads(said)[0])
    if name.startswith(b"ray.data.arrow_tensor") and said.startswith(b"["):
        return tuple(json.loads(said))
    while pa.types.is_fixed_size_list(kind):
        kind, shape = kind.value_type, [*shape, kind.list_size]
    return () if pa.types.is_nested(kind) else tuple(shape)
