"""Tells where the rows of a JSON file are: on its lines, in an array, or within one object."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from preshuffle.errors import DataError, listing, suggestion
from preshuffle.formats.decoding import open_text, remembered
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.inputs.json.cursor import InvalidJSON, open_cursor
from preshuffle.records.rows.to_python import key_of
from preshuffle.sources.files import File

_MAX_MEMBERS = 200  # An object with more is no wrapper and no record, but is keyed by id.
_SAMPLE_LENGTH = 1 << 14
_LONG_LINE = 1 << 20
_DEEPEST = 4
_WHOLE = "--json-rows whole makes one example of the file."
_LINES_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines)(\.\w+)?$", re.IGNORECASE)
_SPLIT = re.compile(
    r"train(ing)?|val(id(ation)?)?|dev|eval(uation)?|test(ing)?|holdout", re.IGNORECASE
)
_ID = re.compile(r"-?\d+|\d{4}-\d\d-\d\d.*|[\da-f-]{16,}|.+\.(jpe?g|png|wav|mp[34]|txt)", re.I)


class Shape(NamedTuple):
    """Where a file's rows are.

    lines: one on each line. values: objects that follow each other. items: in a list.
    keys: one under each key of an object. columns: across the members of an object.
    """

    kind: Literal["lines", "values", "items", "keys", "columns"]
    start: int = 0  # The offset of that list or object in the text.
    path: tuple[str, ...] = ()  # The keys that lead to it.
    names: tuple[str, ...] = ()  # Of the columns, if each row is a list of values.
    key: str = "key"  # The column that takes a row's key.
    warning: str = ""

    @property
    def flag(self) -> str:
        return _flag(*self.path) if self.kind == "items" else _flag(*self.path, self.kind)


class _Member(NamedTuple):
    key: str
    sample: Any  # The start of its value.
    length: int  # The number of entries in the whole value.
    start: int
    size: int


class _Object(NamedTuple):
    """An object that may hold the rows, with its first members."""

    file: str
    encoding: str | None
    limit: int  # The most bytes of a record.
    start: int
    path: tuple[str, ...]
    members: list[_Member]
    is_followed: bool  # By more text. It is known only if `members` are all that it has.

    @property
    def by_key(self) -> dict[str, _Member]:
        return {member.key: member for member in self.members}

    def inner(self, member: _Member) -> "_Object":
        return _look(self.file, self.encoding, self.limit, member.start, (*self.path, member.key))

    def flag(self, last: str) -> str:
        return _flag(*self.path, last)

    def as_columns(self) -> Shape:
        return Shape("columns", self.start, self.path)

    def as_keyed(self) -> Shape:
        is_taken = any(type(x.sample) is dict and "key" in x.sample for x in self.members)
        return Shape("keys", self.start, self.path, key="_key" if is_taken else "key")


def _look(
    file: str, encoding: str | None, limit: int, start: int, path: tuple[str, ...]
) -> _Object:
    members = []
    with open_cursor(file, encoding, start, max(limit, _SAMPLE_LENGTH)) as cursor:
        for key in itertools.islice(cursor.entries(), _MAX_MEMBERS + 1):
            offset = cursor.offset
            sample, length = cursor.sample(offset + _SAMPLE_LENGTH)
            members.append(_Member(key, sample, length, offset, cursor.offset - offset))
        is_followed = len(members) <= _MAX_MEMBERS and bool(cursor.peek())
    return _Object(file, encoding, limit, start, path, members, is_followed)


@remembered
def detect_shape(file: File, encoding: str | None, flag: str | None, limit: int) -> Shape:
    """`flag` is the value of --json-rows, and `limit` that of --max-record-size."""
    first, line_end, follows = _first_line(file.path, encoding, max(limit, _LONG_LINE))
    unused = f"--json-rows does not apply to {file.path}, which is not one object."
    lines = Shape("lines", warning=unused if first and flag not in (None, "whole") else "")
    if first != b"{":
        return lines._replace(kind="items") if first == b"[" else lines
    takes_lines = follows and (line_end in b"{[,:" or follows in b",}]")
    if not takes_lines and (follows or (not flag and _LINES_NAME.search(file.name))):
        return lines
    whole = Shape("values" if takes_lines else "lines")
    if flag == "whole":
        return whole
    try:
        top = _look(file.path, encoding, limit, 0, ())
    except InvalidJSON:
        is_one_of_many = not takes_lines and not file.alone and not flag
        if is_one_of_many or _has_objects_on_lines(file.path, encoding):
            return lines  # Whose first is a bad record.
        raise
    if top.is_followed:
        return lines._replace(kind="values")
    if flag:
        return _follow_flag(top, flag)
    if file.alone:
        return _detect(top) or whole
    # A folder often has a file for each example, which may well hold a list of objects.
    try:
        shape = _detect(top)
        within = shape.flag if shape else ""
    except DataError:
        within = "--json-rows KEY, keys or columns"
    if within:
        raise DataError(
            f"{file.path} is one object among several files, and may be one example or hold many."
            f"\n--json-rows whole makes one example of each file, and {within} reads the rows "
            "within each."
        )
    return whole


def _first_line(path: str, encoding: str | None, limit: int) -> tuple[bytes, bytes, bytes]:
    """The first and the last character of the first line that is not blank, and the next one.

    A line of more than `limit` bytes is no record, and counts as the only one.
    """
    first, last, has_ended, size = b"", b"", False, 0
    with open_text(path, encoding) as stream:
        while size <= limit and (text := stream.read(1 << 16)):
            size += len(text)
            if not first and (text := text.lstrip()):
                refuse_stand_in(text, path)
                if (first := text[:1]) != b"{":
                    break
            if not has_ended:
                line, line_end, text = text.replace(b"\r", b"\n").partition(b"\n")
                last, has_ended = line.rstrip()[-1:] or last, bool(line_end)
            if text.strip():
                return first, last, text.lstrip()[:1]
    return first, last, b""


def _has_objects_on_lines(path: str, encoding: str | None) -> bool:
    with open_text(path, encoding) as stream:
        lines = stream.read(1 << 20).split(b"\n")[1:3]
    return any(line.rstrip().endswith(b"}") and line.startswith(b"{") for line in lines)


def _follow_flag(outer: _Object, flag: str) -> Shape:
    """Follows a value of --json-rows such as `data`, `result/rows` or `data/keys`."""
    if flag == "keys":
        return outer.as_keyed()
    # pandas' own key `columns` holds only names, so the word always means the orientation.
    if flag == "columns":
        return outer.as_columns()
    holders = [x.key for x in outer.members if isinstance(x.sample, list | dict)]
    key = key_of(flag, outer.by_key)
    if key is not None:
        member, rest = outer.by_key[key], flag[len(key) + 1 :]
        if isinstance(member.sample, list) and not rest:
            return Shape("items", member.start, (*outer.path, key), _names(outer, member))
        if isinstance(member.sample, dict):
            inner = outer.inner(member)
            return _follow_flag(inner, rest) if rest else _detect(inner) or inner.as_keyed()
    raise DataError(
        f"--json-rows names {flag!r}, but {outer.file} has no list or object there.\n"
        f"{suggestion(flag, holders)}Give keys, columns or whole"
        + (f", or one of {listing(holders)}." if holders else ".")
    )


def _detect(outer: _Object) -> Shape | None:
    """None if the object looks like one row. Raises if it may hold rows in several ways."""
    members, by_key = outer.members, outer.by_key
    if len(splits := [x.key for x in members if x.length and _SPLIT.fullmatch(x.key)]) > 1:
        cure = f"Choose one, as in {outer.flag(splits[0])}, and build each by itself."
        raise DataError(f"{outer.file} holds the splits {listing(splits)}.\n{cure}")
    if (data := by_key.get("data")) and (names := _names(outer, data)):
        index = by_key["index"].sample if "index" in by_key else []
        is_plain = isinstance(index, list) and index == list(range(len(index)))
        known = {"columns", "index"} if is_plain else {"columns"}
        return _wrapped(outer, data, known)._replace(names=names)
    kinds = {type(member.sample) for member in members}
    if len(members) > 1 and kinds == {dict} and (shape := _of_objects(outer)):
        return shape
    has_ids = _are_ids(list(by_key))
    tables = [x for x in members if _is_list_of(dict, x.sample)]
    lengths = {member.length for member in members}
    if kinds == {list} and len(lengths) == 1 and min(lengths) > 1 and len(tables) < len(members):
        # Lists of one type may as well be the members of each class.
        if has_ids or len({_type(x) for each in members for x in each.sample} - {None}) < 2:
            raise _either(outer)
        return outer.as_columns()
    if has_ids and len(kinds - {type(None)}) <= 1:
        return outer.as_keyed()._replace(
            warning=f"Each key of {outer.file} gives a row, with the columns 'key' and 'value'. "
            f"{outer.flag('keys')} confirms that, and {_WHOLE}"
        )
    if len(tables) > 1:
        longest = max(tables, key=lambda member: member.length)
        raise DataError(
            f"{outer.file} has several lists of objects: {listing([x.key for x in tables])}.\n"
            f"Name the one that holds the rows, as in {outer.flag(longest.key)}. {_WHOLE}"
        )
    if tables and (tables[0].length > 1 or len(members) == 1):
        schema = by_key["schema"].sample if "schema" in by_key else None
        is_pandas = isinstance(schema, dict) and "fields" in schema
        return _wrapped(outer, tables[0], {"schema"} if is_pandas else set())
    # The rows may lie deeper, in an object that makes up most of the file.
    largest = max(members, key=lambda member: member.size, default=None)
    if not largest or not isinstance(largest.sample, dict) or len(outer.path) >= _DEEPEST:
        return None
    if deeper := _detect(outer.inner(largest)):
        left_out = _wrapped(outer, largest, set(), deeper.flag).warning
        return deeper._replace(warning=f"{left_out} {deeper.warning}".strip())
    return None


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _wrapped(outer: _Object, rows: _Member, known: set[str], flag: str = "") -> Shape:
    """The rows of one member. The others, unless their keys are `known`, must only describe it."""
    shape = Shape("items", rows.start, (*outer.path, rows.key))
    flag = flag or shape.flag
    if _SPLIT.fullmatch(rows.key) and not rows.key.lower().startswith("train"):
        raise DataError(
            f"The rows of {outer.file} lie under {rows.key!r}, so they may be held out.\n"
            f"{flag} reads them all the same."
        )
    others = [x for x in outer.members if x is not rows and x.key not in known]
    if holders := [x.key for x in others if _may_hold_rows(x, rows)]:
        raise DataError(
            f"{outer.file} has rows under {rows.key!r}, and may have more of its data under "
            f"{listing(holders, 5)}.\n{flag} reads only those rows, and {_WHOLE}"
        )
    if not others:
        return shape
    return shape._replace(
        warning=f"The rows of {outer.file} are taken from {rows.key!r}, and "
        f"{listing([x.key for x in others], 5)} {'are' if others[1:] else 'is'} left out. "
        f"{flag} confirms that, and {_WHOLE}"
    )


def _may_hold_rows(member: _Member, rows: _Member) -> bool:
    """Whether it is named like a split, has a value for each of the rows, or has a table."""
    if member.key == "index" and _is_list_of(int, member.sample):  # pandas' numbers of the rows.
        return False
    is_column = member.length == rows.length and isinstance(rows.sample, list)
    is_named = member.length and any(map(_SPLIT.fullmatch, re.split(r"[\W_]", member.key)))
    return bool(is_named or is_column or member.length > _MAX_MEMBERS or _has_table(member.sample))


def _has_table(value: Any) -> bool:
    if not isinstance(value, dict):
        return _is_list_of(dict, value) or _is_list_of(list, value)
    is_keyed = len(value) > 1 and {type(x) for x in value.values()} in ({dict}, {list})
    return is_keyed or any(map(_has_table, value.values()))


def _names(outer: _Object, rows: _Member) -> tuple[str, ...]:
    """The columns of rows that are lists of values, as pandas writes with orient="split"."""
    columns = outer.by_key.get("columns")
    if not (columns and isinstance(columns.sample, list) and _is_list_of(list, rows.sample)):
        return ()
    with open_cursor(outer.file, outer.encoding, columns.start, outer.limit) as cursor:
        names, _ = cursor.sample(columns.start + (1 << 24))
    if any(type(name) is dict for name in names):
        return ()
    return tuple("/".join(map(str, x)) if type(x) is list else str(x) for x in names)


def _of_objects(outer: _Object) -> Shape | None:
    """Whether each member, an object, is a row or a column. None if they are unlike."""
    objects, outer_keys = [x.sample for x in outer.members], [x.key for x in outer.members]
    inner_keys = Counter(key for each in objects for key in each)
    shortest = min(map(len, objects))
    is_grid = len({x.length for x in outer.members}) == 1 and shortest
    if not is_grid or len({tuple(each)[:shortest] for each in objects}) > 1:
        shares_keys = 2 * max(inner_keys.values(), default=0) > len(objects)
        return outer.as_keyed() if shares_keys or _are_ids(outer_keys) else None
    # A column's values have one type, and a row's need not.
    types = [[_type(value) for value in list(each.values())[:shortest]] for each in objects]
    mixed_within = any(len({*line} - {None}) > 1 for line in types)
    mixed_across = any(len({*line} - {None}) > 1 for line in zip(*types, strict=True))
    if mixed_within != mixed_across:
        return outer.as_keyed() if mixed_within else outer.as_columns()
    for name_rows in (_are_ids, _are_numbered):
        if name_rows(outer_keys) != name_rows(list(inner_keys)):
            return outer.as_keyed() if name_rows(outer_keys) else outer.as_columns()
    raise _either(outer)


def _type(value: Any) -> type | None:
    return None if value is None else float if type(value) is int else type(value)


def _are_ids(keys: Sequence[str]) -> bool:
    return len(keys) > _MAX_MEMBERS or (len(keys) > 1 and all(map(_ID.fullmatch, keys)))


def _are_numbered(keys: Sequence[str]) -> bool:
    """As q1, q2 and q3 are. Columns are named so too, so only a good many of them tell."""
    return len(keys) > 4 and len({re.sub(r"\d+", "0", key) for key in keys}) == 1


def _either(outer: _Object) -> DataError:
    return DataError(
        f"{outer.file} is one object, and does not show whether its keys name rows or columns.\n"
        f"Add {outer.flag('keys')} for a row under each key, {outer.flag('columns')} for a column "
        "under each, or --json-rows whole for one example."
    )


def _flag(*parts: str) -> str:
    return "--json-rows " + shlex.quote("/".join(parts))
