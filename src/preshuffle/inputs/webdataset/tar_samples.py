"""Groups the members of a tar into samples, and makes rows of those."""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from preshuffle.errors import shown
from preshuffle.formats.decoding import UNDECODABLE
from preshuffle.formats.defects import Defect, too_large
from preshuffle.formats.media_names import kind_by_suffix
from preshuffle.formats.tar import Member, Tar
from preshuffle.kernel.key_stats import decode_line
from preshuffle.options.source import as_text
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.records.rows.types import JSON, caseless
from preshuffle.sources.files import Span, is_litter
from preshuffle.tables.column_flags import ColumnFlags
from preshuffle.tables.parsed_block import ParsedBlock, check_width

KEY = "__key__"

_NAME = re.compile(r"(?s)((?:.*/)?[^./]+)\.([^/]+)")  # The key ends at the base name's first dot.
_NOTE = re.compile(r"__[^/]*__(/|$)")  # Such as `__meta__`, which WebDataset passes over.
_BY_SUFFIX = {"txt": pa.string(), "cls": pa.int64(), "json": JSON}
# Under --types, numbers are made of text, as in any table.
_BY_FLAG = {"json": JSON, "bytes": pa.binary(), **dict.fromkeys(MEDIA_TYPES, FILE)}
_MOST_SUFFIXES = 1000
_WATCHED_KEYS = 10_000
_ROW_BYTES = 1024  # What a row takes as Python's objects, beside its content.


class NamedMember(NamedTuple):
    key: str
    suffix: str
    member: Member


class TarSample(NamedTuple):
    """A run of members that share their key. They can be taken once, before the next sample."""

    key: str
    start: int
    members: Iterator[NamedMember]


def samples_in(tar: Tar, without_suffix: Callable[[str], object]) -> Iterator[TarSample]:
    """`without_suffix` is told the name of each member that can be no part of a sample."""
    named = _in_order(_named_members(tar, without_suffix))
    for key, run in itertools.groupby(named, operator.attrgetter("key")):
        first = next(run)
        yield TarSample(key, first.member.start, itertools.chain([first], run))  # noqa: B031


def _named_members(tar: Tar, without_suffix: Callable[[str], object]) -> Iterator[NamedMember]:
    for member in tar.members():
        folder, _, base = member.name.rpartition("/")
        if _NOTE.match(member.name) or is_litter(base) or _holds_litter(folder):
            continue
        if name := _NAME.fullmatch(as_text(member.name)):
            yield NamedMember(name[1], name[2].lower(), member)
        else:
            without_suffix(member.name)


def _in_order(members: Iterator[NamedMember]) -> Iterator[NamedMember]:
    """Raises if one of the first samples is torn apart. A key may come again as a whole sample."""
    suffixes_of, last_key = dict[str, set[str]](), ""
    for named in members:
        key, suffix, member = named
        if key != last_key and key in suffixes_of and suffix not in suffixes_of[key]:
            raise Defect(
                f"{as_text(member.name)!r} lies apart from the other files of its sample",
                "Unpack the tar, and write its folder again with tar --sort=name.",
            )
        if key in suffixes_of or len(suffixes_of) < _WATCHED_KEYS:
            suffixes_of.setdefault(key, set()).add(suffix)
        last_key = key
        yield named


@functools.lru_cache(maxsize=1)
def _holds_litter(folder: str) -> bool:
    return any(is_litter(part) for part in folder.split("/") if part not in (".", ".."))


def type_of(column: str, flags: ColumnFlags) -> pa.DataType:
    """The last part of a suffix decides, as of `left.jpg`."""
    if column == KEY:
        return pa.string()
    if given := flags.given_type(column):
        return _BY_FLAG.get(given, pa.string())
    if kind_by_suffix(f".{column}"):
        return FILE
    return _BY_SUFFIX.get(column.rpartition(".")[2], pa.binary())


class SampleRows:
    """Gathers the samples of a span into blocks."""

    def __init__(self, span: Span, flags: ColumnFlags, only: Collection[str] | None = None) -> None:
        """With `only`, the other columns are null, and no sample is bad."""
        self._path, self._before, self._flags = span.file.path, span.first, flags
        self._only = None if only is None else set(map(caseless, only))
        self._names = {KEY: None}  # Of all the columns so far.
        self._types = {KEY: pa.string()} if flags.wants(KEY) else {}  # Of the wanted ones.
        self._rows: list[dict[str, Any]] = []
        self._defects: dict[int, Defect] = {}
        self.nbytes = 0

    def add(self, sample: TarSample, tar: Tar) -> int:
        """Gives the number of its members."""
        row: dict[str, Any] = {KEY: sample.key}
        for _, suffix, member in sample.members:
            if suffix not in self._names:
                self._add_column(suffix)
            value = None
            if suffix in self._types and (self._only is None or suffix in self._only):
                refusal = self._refusal(member, is_second=suffix in row)
                value = refusal or self._value(member, tar.content(member), self._types[suffix])
                self.nbytes += member.size
            if isinstance(value, Defect) and self._only is None:
                self._defects.setdefault(len(self._rows), value.within(member.name))
            row[suffix] = None if isinstance(value, Defect) else value
        self._rows.append(row)
        self.nbytes += _ROW_BYTES
        return len(row) - 1

    def take(self) -> ParsedBlock:
        rows, defects, examples = self._rows, self._defects, pa.repeat({}, len(self._rows))
        columns = {
            x: pa.array([row.get(x) for row in rows], kind) for x, kind in self._types.items()
        }
        if columns:
            examples = pa.record_batch(columns).to_struct_array()
        block = InputBlock(examples, Places.counted(self._path, "sample", self._before, len(rows)))
        self._rows, self._defects, self.nbytes = [], {}, 0
        self._before += len(rows)
        return ParsedBlock(block.rejecting(defects), list(self._names), has_header=False)

    def _add_column(self, suffix: str) -> None:
        self._names[suffix] = None
        cure = "A sample's key ends at the first dot of a file's name, so rename the files."
        check_width(len(self._names), self._path, _MOST_SUFFIXES, cure)
        if self._flags.wants(suffix):
            self._types[suffix] = type_of(suffix, self._flags)

    def _refusal(self, member: Member, *, is_second: bool) -> Defect | None:
        if is_second:
            return Defect("the sample has two members of this name", "Give each its own key.")
        if not member.is_plain:
            cure = "Write the tar with --dereference and --hard-dereference, and without --sparse."
            return Defect("it is a link, or some other special file", cure)
        limit = self._flags.options.max_record_size
        return too_large(member.size, limit) if member.size > limit else None

    def _value(self, member: Member, data: bytes, kind: pa.DataType) -> Any:
        """A `Defect` for content that is not of this type."""
        if kind is FILE:
            return {"bytes": data, "path": as_text(member.name)}
        if pa.types.is_binary(kind):
            return data
        try:
            text = data.decode(self._flags.options.tables.encoding or "utf-8-sig")
            if kind is JSON:
                decode_line(text.encode())
            return np.int64(int(text)) if pa.types.is_integer(kind) else text
        except UnicodeError:
            return UNDECODABLE
        except (ValueError, OverflowError, RecursionError):
            expected = "valid JSON" if kind is JSON else "a whole number"
            cure = "Correct it, or give its column another type with --types."
            return Defect(f"{shown(data)} is not {expected}", cure)
