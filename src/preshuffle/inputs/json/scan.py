"""Finds the items and members of JSON text by its brackets and commas, without parsing them."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from preshuffle.errors import DataError
from preshuffle.formats.defects import RESTORE
from preshuffle.kernel.arrays import Bytes, Ints
from preshuffle.kernel.text import Widths
from preshuffle.tables.convert import shown

_STEP, _HEAD = 1 << 18, 1 << 14
_DEPTHS = np.zeros(256, np.int8)
_DEPTHS[list(b"[{")], _DEPTHS[list(b"]}")] = 1, -1
_IS_MARK = np.isin(np.arange(256), list(b'"[]{},'))
_KEY = re.compile(rb'\s*("(?:[^"\\]|\\.)*+")\s*:\s*')


class CutOff(DataError):
    @classmethod
    def of(cls, path: str) -> "CutOff":
        return cls(
            f"{path}: the JSON is cut off, or has a bracket or a quote that is not closed.\n"
            + RESTORE
        )


def _marks(text: bytes, in_quotes: bool = False) -> tuple[Ints, Ints, bool]:
    """The places of the brackets and commas outside quotes, and what each adds to the depth.

    Also says whether the text ends within quotes.
    """
    plain = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    places = np.flatnonzero(_IS_MARK[plain])
    is_quote = plain[places] == ord('"')
    inside = np.logical_xor.accumulate(is_quote) != in_quotes
    places, in_quotes = places[~(inside | is_quote)], inside[-1] if len(inside) else in_quotes
    return places, _DEPTHS[plain[places]].astype(np.int64), bool(in_quotes)


class ItemSplitter:
    """Splits an array or an object into its items, each with the comma or bracket that follows.

    The items are not parsed here, so one that is not valid JSON is only a bad record.
    """

    def __init__(self, path: str, *, is_nested: bool) -> None:
        self._path, self._is_nested = path, is_nested
        self._is_open = self.is_closed = False

    def __call__(self, data: Bytes, limit: int, *, final: bool) -> tuple[Ints, Widths]:
        text = data.tobytes()
        if not self._is_open or self.is_closed:
            return self._outside(text, final)
        places, steps, _ = _marks(text)
        depths = np.cumsum(steps)
        closing = np.flatnonzero(depths < 0)[:1]
        is_comma = (depths == 0) & (steps == 0)
        is_comma[closing[0] if len(closing) else len(places) :] = False
        ends = np.append(places[is_comma], places[closing])[:limit] + 1
        widths = np.ones(len(ends), np.int32)
        if len(closing) and ends[-1] == places[closing[0]] + 1:
            self.is_closed = True
            widths[-1] = bool(text[ends[-2] if len(ends) > 1 else 0 : ends[-1] - 1].strip())
        if final and not len(ends):
            raise CutOff.of(self._path)
        return ends, widths

    def _outside(self, text: bytes, final: bool) -> tuple[Ints, Widths]:
        rest = b"" if self.is_closed and self._is_nested else text.lstrip()
        if rest and self.is_closed:
            raise DataError(
                f"{self._path}: {shown(rest)} follows the end of the JSON.\n"
                "Write one array of objects, or one object on each line."
            )
        self._is_open |= bool(rest)
        # A last CR is left for the next call, so that it and a following LF count as one line end.
        end = len(text) - len(rest) + 1 if rest else len(text) - (text[-1] == 13 and not final)
        return np.array([end] if end else [], np.int64), np.zeros(bool(end) + 0, np.int32)


def split_values(data: Bytes, limit: int, *, final: bool) -> tuple[Ints, Widths]:
    """Splits objects that follow each other and may take several lines, as jq writes them."""
    places, steps, _ = _marks(text := data.tobytes())
    ends = places[(np.cumsum(steps) == 0) & (steps < 0)][:limit] + 1
    if final and not len(ends):
        return np.array([len(text)]), np.array([bool(text.strip())], np.int32)
    return ends, np.ones(len(ends), np.int32)


class Member(NamedTuple):
    """A key of an object, and where its value lies."""

    key: str
    start: int
    stop: int
    length: int  # The number of items, if the value is a list or an object that has any.
    head: bytes  # The start of the value.

    @property
    def sample(self) -> Any:
        """The value, without all that lies beyond its head."""
        text = self.head
        if len(text) == self.stop - self.start:
            return loads(text)
        places, steps, _ = _marks(text)
        if not len(commas := np.flatnonzero(steps == 0)):
            key = text.startswith(b"{") and _KEY.match(text, 1)
            return loads(b"{%b: null}" % key[1] if key else text)
        closers = bytearray()
        for place, step in zip(places[: commas[-1]].tolist(), steps.tolist(), strict=False):
            if step > 0:
                closers.append(text[place] + 2)  # In ASCII, a bracket's mate is two further on.
            elif step < 0:
                del closers[-1:]
        return loads(text[: places[commas[-1]]] + closers[::-1])


def loads(text: bytes) -> Any:
    """A forgiving look at a value. What is wrong with it is reported when its rows are read."""
    try:
        return json.loads(text.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        first: object = {} if text[1:].lstrip().startswith(b"{") else None
        return {b"{": {}, b"[": [first], b'"': ""}.get(text[:1])


def members_of(read: Callable[[int], bytes], start: int, path: str) -> Iterator[Member | bytes]:
    """The members of the object that `read` gives from the offset `start`, in constant memory.

    Last comes the start of whatever follows the object.
    """
    depth, in_quotes, at = 0, False, start
    head, length, first = b"", 1, -1  # Of the member that is open.
    while text := read(_STEP):
        while text.endswith(b"\\") and (more := read(16)):
            text += more
        places, steps, in_quotes = _marks(text, in_quotes)
        depths = depth + np.cumsum(steps)
        commas = places[(steps == 0) & (depths == 2)]
        is_edge = (depths == 0) | ((depths == 1) & (steps >= 0))
        since = 0
        for place, step in zip(places[is_edge].tolist(), steps[is_edge].tolist(), strict=True):
            head += text[since : min(place, since + _HEAD - len(head))]
            length += int(np.diff(commas.searchsorted([since, place]))[0])
            if first >= 0 and (key := _KEY.match(head)):
                name, value = loads(key[1]) or "", head[key.end() :]
                yield Member(name, first + key.end(), at + place, length, value)
            elif head.strip():
                raise CutOff.of(path)
            head, length, since, first = b"", 1, place + 1, at + place + 1
            if step < 0:
                rest = text[since:].lstrip()
                while not rest and (more := read(_STEP)):
                    rest = more.lstrip()
                yield rest[:_HEAD]
                return
        head += text[since : since + _HEAD - len(head)]
        length += len(commas) - int(commas.searchsorted(since))
        depth, at = int(depths[-1]) if len(depths) else depth, at + len(text)
    raise CutOff.of(path)
