"""Tells where the rows of a JSON file are: on its lines, in an array, or within one object."""

import contextlib
import io
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from preshuffle.errors import DataError, listing, suggestion
from preshuffle.formats.decoding import open_text, remembered
from preshuffle.formats.stand_ins import refuse_stand_in
from preshuffle.inputs.base import File
from preshuffle.inputs.json.scan import CutOff, Member, loads, members_of
from preshuffle.kernel.text import count_lines
from preshuffle.records.rows.to_python import key_of

_SAMPLE = 200  # An object with more members is no wrapper and no record, but is keyed by id.
_DEEPEST = 4
_LINES_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines)(\.\w+)?$", re.IGNORECASE)
_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?", re.IGNORECASE)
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


class Document(NamedTuple):
    path: str
    encoding: str | None

    @contextlib.contextmanager
    def open(self, start: int) -> Iterator[tuple[Callable[[int], bytes], int]]:
        """Reads the text from an offset on. Also gives the number of lines before it."""
        with open_text(self.path, self.encoding) as text:
            lines, rest, after_return = 0, io.BytesIO(), False
            while start > 0 and (data := text.read(1 << 20)):
                skipped, rest, start = data[:start], io.BytesIO(data[start:]), start - len(data)
                lines += count_lines(np.frombuffer(skipped, np.uint8))
                lines -= after_return and data.startswith(b"\n")
                after_return = data.endswith(b"\r")
            yield (lambda size: rest.read(size) or text.read(size)), lines

    def members(self, start: int) -> Iterator[Member | bytes]:
        with self.open(start) as (read, _):
            yield from members_of(read, start, self.path)

    def text(self, start: int, stop: int) -> bytearray:
        data = bytearray()
        with self.open(start) as (read, _):
            while len(data) < stop - start and (more := read(min(stop - start, 1 << 20))):
                data += more
        del data[stop - start :]
        return data


@remembered
def shape_of(file: File, encoding: str | None, flag: str | None) -> Shape:
    """`flag` is the value of --json-rows."""
    document = Document(file.path, encoding)
    first, line_end, follows = _first_line(document)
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
        members, rest = _look(document, 0)
    except CutOff:
        if not takes_lines or _are_lines(document):
            return lines  # Whose first is a bad record.
        raise
    if rest:
        return lines._replace(kind="values")
    if flag:
        return _given(document, 0, (), members, flag)
    if file.alone:
        return _detect(document, 0, (), members) or whole
    # A folder often has a file for each example, which may well hold a list of objects.
    try:
        within = (found := _detect(document, 0, (), members)) and found.flag
    except DataError:
        within = "--json-rows KEY, keys or columns"
    warning = (
        f"{file.path} is one object among several files, and so is one example. --json-rows whole "
        f"confirms that, and {within} reads the rows within each file."
    )
    return whole._replace(warning=warning) if within else whole


def _first_line(document: Document) -> tuple[bytes, bytes, bytes]:
    """The first and the last character of the first line that is not blank, and the next one."""
    first, last, has_ended = b"", b"", False
    with document.open(0) as (read, _):
        for number in itertools.count():
            if not (text := read(1 << min(12 + number, 20))):
                break
            if not first and (text := text.lstrip()):
                refuse_stand_in(text, document.path)
                if (first := text[:1]) != b"{":
                    break
            if not has_ended:
                line, *later = re.split(rb"[\r\n]", text, maxsplit=1)
                last, has_ended, text = line.rstrip()[-1:] or last, bool(later), b"".join(later)
            if text.strip():
                return first, last, text.lstrip()[:1]
    return first, last, b""


def _are_lines(document: Document) -> bool:
    lines = bytes(document.text(0, 1 << 20)).split(b"\n")[1:3]
    return any(line.rstrip().endswith(b"}") and line.startswith(b"{") for line in lines)


def _look(document: Document, start: int) -> tuple[list[Member], bytes]:
    """An object's first members, and what follows the object if these are all."""
    with contextlib.closing(document.members(start)) as found:  # type: ignore[type-var]
        some = list(itertools.islice(found, _SAMPLE + 1))
    members = [x for x in some if isinstance(x, Member)]
    return members, some[-1] if isinstance(some[-1], bytes) else b""


def _given(
    document: Document, start: int, path: tuple[str, ...], members: list[Member], flag: str
) -> Shape:
    """Follows a value of --json-rows such as `data`, `result/rows` or `data/keys`."""
    by_key = {member.key: member for member in members}
    key = key_of(flag, by_key)
    if flag == "keys":
        return _keyed(start, path, [member.sample for member in members])
    # pandas' own key `columns` holds only names, so the word always means the orientation.
    if flag == "columns":
        return Shape("columns", start, path)
    if key is None or not by_key[key].head.startswith((b"[", b"{")):
        holders = [x.key for x in members if x.head.startswith((b"[", b"{"))]
        raise DataError(
            f"--json-rows names {flag!r}, but {document.path} has no list or object there.\n"
            f"{suggestion(flag, holders)}Give keys, columns or whole"
            + (f", or one of {listing(holders)}." if holders else ".")
        )
    member, rest, path = by_key[key], flag[len(key) + 1 :], (*path, key)
    if member.head.startswith(b"[") and not rest:
        return Shape("items", member.start, path, _names(document, by_key, member))
    inner = _look(document, member.start)[0] if member.head.startswith(b"{") else []
    if rest:
        return _given(document, member.start, path, inner, rest)
    found = _detect(document, member.start, path, inner)
    return found or _keyed(member.start, path, [each.sample for each in inner])


def _detect(
    document: Document, start: int, path: tuple[str, ...], members: list[Member]
) -> Shape | None:
    """None if the object looks like one row. Raises if it may hold rows in several ways."""
    values, by_key = [member.sample for member in members], {x.key: x for x in members}
    holders = [x.key for x, value in zip(members, values, strict=True) if _holds_rows(value)]
    if len(splits := [key for key in holders if _SPLIT.fullmatch(key)]) > 1:
        cure = f"Choose one, as in {_flag(*path, splits[0])}, and build each by itself."
        raise DataError(f"{document.path} holds the splits {listing(splits)}.\n{cure}")
    if (data := by_key.get("data")) and (names := _names(document, by_key, data)):
        index = by_key.get("index")
        is_plain = index is None or index.sample == list(range(len(index.sample or ())))
        known = {"columns", "index"} if is_plain else {"columns"}
        return _wrapped(document, path, members, data, known)._replace(names=names)
    kinds = set(map(type, values))
    if len(members) > 1 and kinds == {dict} and (found := _of_objects(document, path, members)):
        return _keyed(start, path, values) if found == "keys" else Shape("columns", start, path)
    ids = _are_ids(list(by_key))
    tables = [
        member
        for member, value in zip(members, values, strict=True)
        if type(value) is list and value and {type(x) for x in value[:1]} <= {dict}
    ]
    lengths = {member.length for member in members}
    if kinds == {list} and len(lengths) == 1 and min(lengths) > 1 and len(tables) < len(members):
        if ids:
            raise _either(document, path)
        warning = (
            f"{document.path} is read as {len(members):,} columns of {min(lengths):,} rows. "
            f"{_flag(*path, 'columns')} confirms that, and "
            f"{_flag(*path, 'keys')} makes a row of each key."
        )
        return Shape("columns", start, path, warning=warning)
    if ids and len(kinds - {type(None)}) <= 1:
        shape = _keyed(start, path, values)
        return shape._replace(
            warning=f"Each key of {document.path} gives a row, with the columns 'key' and 'value'. "
            f"{shape.flag} confirms that, and --json-rows whole makes one example of the file."
        )
    if len(tables) > 1:
        longest = max(tables, key=lambda member: member.length)
        raise DataError(
            f"{document.path} has several lists of objects: {listing([x.key for x in tables])}.\n"
            f"Name the one that holds the rows, as in {_flag(*path, longest.key)}. "
            "--json-rows whole makes one example of the file."
        )
    if tables and (tables[0].length > 1 or len(members) == 1):
        is_pandas = b'"fields"' in getattr(by_key.get("schema"), "head", b"")
        return _wrapped(document, path, members, tables[0], {"schema"} if is_pandas else set())
    # The rows may lie deeper, in an object that makes up most of the file.
    largest = max(members, key=lambda member: member.stop - member.start, default=None)
    if largest and largest.head.startswith(b"{") and len(path) < _DEEPEST:
        inner = _look(document, largest.start)[0]
        if deeper := _detect(document, largest.start, (*path, largest.key), inner):
            outer = _wrapped(document, path, members, largest, set())
            return deeper._replace(warning=f"{outer.warning} {deeper.warning}".strip())
    return None


def _holds_rows(value: Any) -> bool:
    return bool(value) and isinstance(value, list | dict)


def _wrapped(
    document: Document, path: tuple[str, ...], members: list[Member], rows: Member, known: set[str]
) -> Shape:
    shape = Shape("items", rows.start, (*path, rows.key))
    if not (others := [x.key for x in members if x is not rows and x.key not in known]):
        return shape
    return shape._replace(
        warning=f"The rows of {document.path} are taken from {rows.key!r}, and "
        f"{listing(others, 5)} {'are' if others[1:] else 'is'} left out. {shape.flag} confirms "
        "that, and --json-rows whole makes one example of the file."
    )


def _names(document: Document, by_key: dict[str, Member], rows: Member) -> tuple[str, ...]:
    """The columns of rows that are lists of values, as pandas writes with orient="split"."""
    names = by_key.get("columns")
    if not (names and names.head.startswith(b"[") and re.match(rb"\[\s*\[", rows.head)):
        return ()
    found = loads(bytes(document.text(names.start, min(names.stop, names.start + (1 << 24)))))
    if any(type(name) is dict for name in found):
        return ()
    return tuple("/".join(map(str, x)) if type(x) is list else str(x) for x in found)


def _keyed(start: int, path: tuple[str, ...], values: list[Any]) -> Shape:
    is_taken = any(type(value) is dict and "key" in value for value in values)
    return Shape("keys", start, path, key="_key" if is_taken else "key")


def _of_objects(document: Document, path: tuple[str, ...], members: list[Member]) -> str | None:
    """Whether each of these objects is a row ("keys") or a column, or None if they are unlike."""
    objects, outer = [member.sample for member in members], [member.key for member in members]
    inner = Counter(key for each in objects for key in each)
    shortest = min(map(len, objects))
    is_grid = len({x.length for x in members}) == 1 and shortest
    if not is_grid or len({tuple(each)[:shortest] for each in objects}) > 1:
        shares_keys = 2 * max(inner.values(), default=0) > len(objects)
        return "keys" if shares_keys or _are_ids(outer) else None
    # A column's values have one type, and a row's need not.
    rows = [[_type(value) for value in list(each.values())[:shortest]] for each in objects]
    mixed_within, mixed_across = (
        any(len({*line} - {None}) > 1 for line in lines)
        for lines in (rows, zip(*rows, strict=True))
    )
    if mixed_within != mixed_across:
        return "keys" if mixed_within else "columns"
    for test in (_are_ids, _are_numbered):
        if test(outer) != test(list(inner)):
            return "keys" if test(outer) else "columns"
    raise _either(document, path)


def _type(value: Any) -> type | None:
    return None if value is None else float if type(value) is int else type(value)


def _are_ids(keys: Sequence[str]) -> bool:
    return len(keys) > _SAMPLE or (len(keys) > 1 and all(map(_ID.fullmatch, keys)))


def _are_numbered(keys: Sequence[str]) -> bool:
    """As q1, q2 and q3 are. Columns are named so too, so only a good many of them tell."""
    return len(keys) > 4 and len({re.sub(r"\d+", "0", key) for key in keys}) == 1


def _either(document: Document, path: tuple[str, ...]) -> DataError:
    return DataError(
        f"{document.path} is one object, and does not show whether its keys name rows or columns."
        f"\nAdd {_flag(*path, 'keys')} for a row under each key, "
        f"{_flag(*path, 'columns')} for a column under each, or --json-rows whole for "
        "one example."
    )


def _flag(*parts: str) -> str:
    return "--json-rows " + shlex.quote("/".join(parts))
