"""Surveys and settles elements as a table or as records, whatever blocks they came in."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.inputs.elements.collecting import Collected, check_keys
from preshuffle.kernel.feature_stats import ExampleStats, TooManyFeatures, join_stats, stats_of
from preshuffle.options import ReadOptions
from preshuffle.records.labels import is_rows
from preshuffle.records.rows.examples import schema_for_rows
from preshuffle.records.rows.types import is_list, with_children
from preshuffle.records.schema import Shape, whole_schema
from preshuffle.sources.files import File, Span
from preshuffle.sources.layout import SourceLayout
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.survey import TableFindings, TableSurvey
from preshuffle.tables.table_layout import settle_table


class RowFindings(NamedTuple):
    source: int
    table: TableFindings
    shapes: dict[str, Shape]
    are_objects: bool  # And not an Arrow table.


class RecordFindings(NamedTuple):
    source: int
    stats: ExampleStats | None  # None if they have more features than a schema can list.


def file_for(place: str) -> File:
    """Stands for a PCollection where `tables/` asks for a file."""
    return File(place, size=0, stamp="", name="", number=0)


def survey(
    collected: Collected, flags: ColumnFlags, listed: Sequence[str]
) -> RowFindings | RecordFindings:
    block = collected.parsed.block
    if not is_rows(block.examples):
        with contextlib.suppress(TooManyFeatures):
            return RecordFindings(collected.source, stats_of(block.examples))
        return RecordFindings(collected.source, None)
    table = TableSurvey(file := file_for(block.places.path(0)), flags, listed)
    table.look_at(Span(file, 0, 0), [collected.parsed])
    return RowFindings(
        collected.source, table.findings, collected.shapes, not collected.parsed.declared
    )


def settle_records(found: Sequence[RecordFindings], place: str, *, copies: bool) -> SourceLayout:
    stats = ExampleStats(foreign=True)
    if all(each.stats for each in found):
        with contextlib.suppress(TooManyFeatures):
            stats = join_stats(each.stats for each in found if each.stats)
    if not copies:
        return SourceLayout(features=schema_for_rows(stats, f"of {place}"))
    features = {} if stats.foreign else whole_schema(stats, {})
    return SourceLayout(features={name: replace(x, role="") for name, x in features.items()})


def shared_shapes(found: Sequence[RowFindings | RecordFindings]) -> dict[str, Shape]:
    """Of the arrays that every element of every source has."""
    each = [set(x.shapes.items()) if isinstance(x, RowFindings) else set() for x in found]
    return dict(set.intersection(*each)) if each else {}


def settle_rows(
    found: Sequence[RowFindings],
    shapes: Mapping[str, Shape],
    options: ReadOptions,
    *,
    is_flat: bool,
) -> SourceLayout:
    tables = sorted((x.table for x in found), key=lambda x: x.typed.encode())
    names = {name for each in found if each.are_objects for name in each.table.names}
    check_keys(len(names), tables[0].first_file)
    layout = settle_table(tables, options)
    distinct = {each.typed.arrow.remove_metadata() for each in tables}
    arrow = layout.row_schema.arrow
    kind = _agreed(pa.struct(arrow), [pa.struct(each) for each in distinct])
    arrow = pa.schema(_with_shapes(kind, shapes, is_flat), arrow.metadata)
    return dataclasses.replace(
        layout, row_schema=dataclasses.replace(layout.row_schema, arrow=arrow)
    )


def _agreed(united: pa.DataType, kinds: list[pa.DataType]) -> pa.DataType:
    """The type that one block of all the elements would have had. `kinds` are the blocks' own."""
    if pa.types.is_struct(united):
        structs = list(filter(pa.types.is_struct, kinds))
        is_uniform = all(kind.names == structs[0].names for kind in structs)
        fields = list(united) if is_uniform else sorted(united, key=lambda field: field.name)
        types = [{field.name: field.type for field in kind} for kind in structs]
        return pa.struct(
            x.with_type(_agreed(x.type, [each[x.name] for each in types if x.name in each]))
            for x in fields
        )
    if is_list(united) and not pa.types.is_map(united):
        items = [kind.field(0).type if is_list(kind) else kind for kind in kinds]
        return with_children(united, lambda item: _agreed(item, items))
    return pa.uint64() if united == pa.int64() and pa.uint64() in kinds else united


def _with_shapes(
    columns: pa.StructType, shapes: Mapping[str, Shape], is_flat: bool, prefix: str = ""
) -> pa.StructType:
    def shaped(name: str, kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return _with_shapes(kind, shapes, is_flat, f"{name}/")
        if name not in shapes or not is_list(kind):
            return kind
        while is_list(kind):
            kind = kind.value_type
        if is_flat:
            return pa.fixed_shape_tensor(kind, shapes[name])
        for length in reversed(shapes[name]):
            kind = pa.list_(kind, length)
        return kind

    return pa.struct(x.with_type(shaped(prefix + x.name, x.type)) for x in columns)
