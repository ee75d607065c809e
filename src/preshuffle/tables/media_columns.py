"""The columns that hold images, masks and recordings, whatever input they come from."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, listing, types_flag
from preshuffle.formats.defects import Defect
from preshuffle.options import ReadOptions
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.hugging_face import FILE, is_file
from preshuffle.records.rows.other_readers import carried
from preshuffle.records.rows.row_schema import RowSchema
from preshuffle.records.rows.types import (
    caseless,
    conform,
    is_binary,
    is_string,
    plain_type,
    with_fields,
)
from preshuffle.records.schema import FeatureInfo, Schema

DURATION = "duration"
_GIVEN_DURATION = "given_duration"


@dataclass(frozen=True)
class MediaColumns:
    """Checks each file, converts the images that need it, and measures the recordings."""

    kinds: Mapping[str, str] = field(default_factory=dict)  # By column: image, mask or audio.
    modes: Mapping[str, str] = field(default_factory=dict)  # Pillow's, if all must have one.
    # Whether the columns of a kind are alternatives, as `jpg` and `png` are in a tar. Their images
    # also keep their format.
    are_members: bool = False

    @property
    def features(self) -> Schema:
        return {name: FeatureInfo("bytes", 1, 1, role=kind) for name, kind in self.kinds.items()}

    @property
    def added(self) -> tuple[str, ...]:
        """The columns that the examples gain."""
        return (DURATION,) if "audio" in self.kinds.values() else ()

    def schema(self, before: RowSchema) -> RowSchema:
        """The columns once they are `prepared`."""
        if not self.kinds:
            return before
        fields = []
        for column in before.arrow:
            if column.name in self.kinds:
                _check_type(column, self.kinds[column.name], before.place_of(column.name))
                column = pa.field(column.name, FILE)
            fields.append(column.with_name(self._name_for(column.name)))
        arrow = pa.schema([*fields, *(pa.field(name, pa.float64()) for name in self.added)])
        arrow = carried(arrow, [before.arrow])
        for name in self.kinds:
            arrow = hugging_face.without_feature(arrow, name)
        categories = {name: x for name, x in before.categories.items() if name not in self.kinds}
        arrow = hugging_face.with_features(arrow, self.features)
        return RowSchema(arrow, categories, before.places)

    def warnings(self, before: RowSchema) -> Iterator[str]:
        for name in before.arrow.names:
            if self._name_for(name) != name:
                yield (
                    f"The column {name!r} is kept as {_GIVEN_DURATION!r}, because {DURATION!r} "
                    "holds the seconds of each whole recording."
                )

    def as_files(self, block: InputBlock) -> InputBlock:
        """With the type `FILE` for each column, whether it had paths or bytes."""
        if not len(block):
            return block
        columns = {name: _as_files(block.examples.field(name)) for name in self.kinds}
        return replace(block, examples=with_fields(block.examples, columns))

    def prepared(self, block: InputBlock, options: ReadOptions) -> InputBlock:
        """Takes `FILE` columns with their bytes. A row is bad if a file is absent or damaged."""
        if not len(block):
            return block
        rows, defects = block.examples, dict[int, Defect]()
        cells = {name: rows.field(name).to_pylist() for name in self.kinds}
        durations, preparer = list[float | None](), _Preparer(self, options)
        for row, own in enumerate(zip(*cells.values(), strict=True)):
            files = {name: x for name, x in zip(cells, own, strict=True) if x}
            try:
                if not options.tables.pad:
                    self._check_present(files)
                durations.append(preparer.prepare(files))
            except Defect as defect:
                defects[row] = defect
                durations.append(None)
        columns = {name: pa.array(cells[name], FILE) for name in preparer.changed}
        rows = with_fields(rows, columns)
        if self.added:
            values = [*rows.flatten(), pa.array(durations, pa.float64())]
            rows = pa.StructArray.from_arrays(
                values, [*map(self._name_for, rows.type.names), DURATION]
            )
        return replace(block, examples=rows).rejecting(defects)

    def _name_for(self, column: str) -> str:
        return _GIVEN_DURATION if caseless(column) in self.added else column

    def _check_present(self, present: Collection[str]) -> None:
        for name, kind in self.kinds.items():
            if name in present:
                continue
            if not self.are_members:
                raise Defect(
                    f"the example has no {name!r}",
                    "Give it that file, or remove it. --pad keeps such examples, with a null.",
                )
            if kind not in (self.kinds[x] for x in present):
                suffixes = listing([x for x, other in self.kinds.items() if other == kind], 5)
                raise Defect(
                    f"the sample has no {kind} ({suffixes})",
                    "The files of a sample must follow each other, as tar --sort=name puts them. "
                    "--pad keeps such samples, with a null.",
                )


class _Preparer:
    """Prepares the files of one example after another."""

    def __init__(self, columns: MediaColumns, options: ReadOptions) -> None:
        self._columns, self._size = columns, options.resize
        self.changed = set[str]()  # The columns in which some file was converted.
        # An image with five captions comes five times in a row.
        self._last: dict[str, tuple[bytes, bytes, float | None]] = {}

    def prepare(self, files: Mapping[str, dict[str, Any]]) -> float | None:
        """Replaces their bytes where they must change. Gives the longest recording's seconds."""
        self._check_alignment(files)
        durations = []
        for name, file in files.items():
            given = file["bytes"]
            if name not in self._last or self._last[name][0] != given:
                try:
                    self._last[name] = given, *self._prepared(name, given)
                except Defect as defect:
                    raise defect.within(file["path"] or "") from None
            _, file["bytes"], seconds = self._last[name]
            if file["bytes"] != given:
                self.changed.add(name)
            if seconds is not None:
                durations.append(seconds)
        return max(durations, default=None)

    def _prepared(self, name: str, data: bytes) -> tuple[bytes, float | None]:
        columns = self._columns
        if columns.kinds[name] == "audio":
            from preshuffle.formats.audio import seconds_of

            return data, seconds_of(data)
        from preshuffle.formats import image

        if columns.kinds[name] == "mask":
            return image.prepare_mask(data, self._size), None
        if columns.are_members and not self._size:
            return image.checked(data), None
        return image.prepare(data, self._size, columns.modes.get(name)), None

    def _check_alignment(self, files: Mapping[str, dict[str, Any]]) -> None:
        kinds = self._columns.kinds
        masks = [file["bytes"] for name, file in files.items() if kinds[name] == "mask"]
        if not masks or (self._columns.are_members and not self._size):
            return
        from preshuffle.formats.image import check_alignment

        for name in (name for name in files if kinds[name] == "image"):
            check_alignment(files[name]["bytes"], masks)


def _check_type(column: pa.Field, kind: str, place: str) -> None:
    plain = plain_type(column.type)
    if not (is_string(plain) or is_binary(plain) or is_file(plain) or pa.types.is_null(plain)):
        raise DataError(
            f"The column {column.name!r} of {place} has {column.type}, but "
            f"{types_flag(kind, column.name)} needs one path, or one file's bytes, in each row.\n"
            "Give each file a row or a column of its own."
        )


def _as_files(column: pa.Array) -> pa.Array:
    if is_string(column.type):
        paths = pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
        data = pa.nulls(len(column))
    elif is_binary(column.type):
        data, paths = column, pa.nulls(len(column))
    else:
        data, paths = conform(column, FILE).flatten()
    lacking = pc.and_(data.is_null(), paths.is_null())
    return conform(pa.StructArray.from_arrays([data, paths], FILE.names, mask=lacking), FILE)
