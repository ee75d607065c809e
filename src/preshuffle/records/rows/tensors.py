"""Finds the tensors among Arrow's columns. An Example holds their values flat, row by row."""

import json
from collections.abc import Iterator, Mapping

import pyarrow as pa

from preshuffle.errors import DataError
from preshuffle.inputs.tables.columns import Caveat
from preshuffle.records.rows.flat import Column, flatten
from preshuffle.records.rows.types import is_list, items_of
from preshuffle.records.schema import Shape
from preshuffle.tables.cell_stats import ColumnStats
from preshuffle.tables.convert import FeatureRecipe


def shapes_in(fields: pa.Schema | pa.StructType, prefix: str = "") -> dict[str, Shape]:
    """The shape of each tensor of two or more dimensions, by the name of its feature."""
    shapes: dict[str, Shape] = {}
    for field in fields:
        if pa.types.is_struct(field.type):
            shapes |= shapes_in(field.type, f"{prefix}{field.name}/")
        elif len(shape := _shape_of(field)) > 1 and all(type(x) is int and x > 0 for x in shape):
            shapes[prefix + field.name] = shape
    return shapes


def _shape_of(field: pa.Field) -> Shape:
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


def flatten_tensors(
    name: str, array: pa.Array, shapes: dict[str, Shape]
) -> Iterator[tuple[str, Column]]:
    """Like `flatten`, but a tensor that is stored as lists within lists becomes one list."""
    if shapes and pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from flatten_tensors(f"{name}/{field.name}", child, shapes)
    elif name in shapes:
        items, bounds = items_of(getattr(array, "storage", array))
        while is_list(items.type):
            items, inner = items_of(items)
            bounds = inner[bounds]
        yield from flatten(name, items, bounds)
    else:
        yield from flatten(name, array)


def one_shape(feature: FeatureRecipe, columns: Mapping[str, ColumnStats]) -> Shape:
    """The shape that all the files give a feature, or () if it is no tensor."""
    shapes = {k: v for name in feature.columns for k, v in columns[name].shapes.items()}
    if len(shapes) > 1:
        (a, first), (b, second), *_ = sorted(shapes.items())
        raise DataError(
            f"The tensor {feature.name!r} has the shape {a} in {first}, but {b} in {second}.\n"
            "A feature has one shape: build these files apart."
        )
    return next(iter(shapes), ())


def permutation_warnings(schema: pa.Schema, path: str) -> Iterator[Caveat]:
    for field in schema:
        if (axes := getattr(field.type, "permutation", None)) and axes != sorted(axes):
            yield Caveat(
                "permutation",
                f"The tensor {field.name!r} of {path} is stored with its axes in another order. "
                f"The feature has the stored shape {tuple(field.type.shape)}; "
                f"transpose{tuple(axes)} on an example gives the declared one.",
            )
