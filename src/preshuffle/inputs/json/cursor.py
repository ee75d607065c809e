"""Steps through a JSON file that is too large for memory, and has `json` decode each value.

Python's decoder reads all that Python writes, such as NaN and integers of any size. Of the
streaming libraries, ijson refuses NaN, json-stream is many times slower, and RapidJSON cannot hand
over the items of an array before its end.
"""

import codecs
import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from preshuffle.errors import DataError
from preshuffle.formats.decoding import open_text
from preshuffle.formats.defects import RESTORE

_READ_SIZE = 1 << 18
_LONG_VALUE = 1 << 21
_NO_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_NESTING = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
# So near the end of the text that has been read, a number or a word like -Infinity may be partial.
_MARGIN = 16
_SPACE = re.compile(r"[ \t\r\n]+")
# These two pass the usual text between values in one step, which matters when rows are short.
_COMMA_BEFORE_ENTRY = re.compile(r",[ \t\r\n]*(?=[^ \t\r\n\]}])")
_PLAIN_KEY = re.compile(r'"([^"\\]*)":[ \t\r\n]*(?=[^ \t\r\n])')
_OBJECT_START = '{"\\ud800":'  # Its key is half of a surrogate pair, which no valid key equals.
_ENCODING_CURE = "If the file is not UTF-8, name its encoding with --encoding."
_decode = json.JSONDecoder(strict=False).raw_decode


class InvalidJSON(DataError):
    """The text cannot be read beyond some place."""


class TooLongValue(DataError):
    """A value has more bytes than the caller allows."""


class JsonCursor:
    """A position in JSON text. It holds little more of the text than the value at that position."""

    def __init__(self, read: Callable[[int], bytes], path: str, max_bytes: int = 1 << 62) -> None:
        """No value that is decoded as a whole may have more than `max_bytes`."""
        self.path, self._read, self._max_bytes = path, read, max_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._dropped = "", 0, 0
        self._line, self._counted = 1, 0  # The line of the character `_counted` of `_text`.
        self._one_by_one = 0  # The offset up to which `_skip_some` takes single values.

    @property
    def offset(self) -> int:
        """The number of characters before the position."""
        return self._dropped + self._at

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def skip_to(self, offset: int) -> None:
        while self.offset < offset and (self._at < len(self._text) or self._read_more()):
            self._at = min(offset - self._dropped, len(self._text))

    def peek(self) -> str:
        """Moves to the next character that is not white space, and gives it, or "" at the end."""
        while self._at < len(self._text) or self._read_more():
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            elif self._text:
                return self._text[self._at]
        return ""

    def value(self, max_bytes: int | None = None) -> Any:
        """Decodes the value at the position, and moves past it."""
        max_bytes = self._max_bytes if max_bytes is None else max_bytes
        while True:
            problem = ""
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                problem = error.msg.removesuffix(" at")
                end = len(self._text) if problem.startswith("Unterminated") else error.pos
            except ValueError:
                raise self._invalid("an integer has thousands of digits") from None
            length = end - self._at
            if 4 * length > max_bytes:  # A character takes at most four bytes.
                self._check_size(len(self._text[self._at : end].encode()), max_bytes)
            is_partial = end + _MARGIN >= len(self._text)
            if not (is_partial and self._read_more(max_bytes if problem else 0)):
                self._at += length
                if problem:
                    raise self._invalid(problem)
                return value

    def entries(self) -> Iterator[str]:
        """Stops at each value of the next list or object, which the caller must move past.

        It gives the value's key, or "" in a list. A comma may follow the last value.
        """
        closing = "]" if self._take("[{") == "[" else "}"
        has_more = self.peek() != closing
        while has_more:
            yield self._key() if closing == "}" else ""
            if comma := _COMMA_BEFORE_ENTRY.match(self._text, self._at):
                self._at = comma.end()
            elif self._take("," + closing) == closing:
                return
            else:
                has_more = self.peek() != closing
        self._take(closing)

    def sample(self, stop: int) -> tuple[Any, int]:
        """Moves past a value of any size. Gives its part before the offset `stop`, and its length.

        The length is the number of entries of a list or an object, and otherwise 0.
        """
        opening, room = self.peek(), max(stop - self.offset, 0)
        if opening not in ("[", "{"):
            return self.value()[:room] if opening == '"' else self.value(), 0
        with contextlib.suppress(ValueError):
            value, length = _decode(self._text[self._at : self._at + room])
            self._at += length
            return value, len(value)
        kept, skipped = [], 0
        for key in self.entries():
            if self.offset < stop:
                kept.append((key, self.sample(stop)[0]))
            else:
                skipped += self._skip_some(opening)
        return dict(kept) if opening == "{" else [value for _, value in kept], len(kept) + skipped

    def _skip(self) -> None:
        if not self._text.startswith(("[", "{"), self._at):
            self.value()
            return
        try:
            _, self._at = _decode(self._text, self._at)
        except ValueError:  # It goes on beyond the text that has been read.
            opening = self.peek()
            for _ in self.entries():
                self._skip_some(opening)

    def _skip_some(self, opening: str) -> int:
        """Moves past the next values of a list or an object, and gives their number.

        All up to the last comma that has been read are decoded in one call. That fails unless the
        comma parts two of them, and then they are taken one by one.
        """
        if self.offset >= self._one_by_one and (comma := self._text.rfind(",")) > self._at:
            start, closing = ("[", "]") if opening == "[" else (_OBJECT_START, "}")
            with contextlib.suppress(ValueError):
                values, end = _decode(start + self._text[self._at : comma] + closing)
                self._at += end - len(start) - len(closing)
                return len(values)
            self._one_by_one = self._dropped + comma
        self._skip()
        return 1

    def _key(self) -> str:
        if plain := _PLAIN_KEY.match(self._text, self._at):
            self._at = plain.end()
            return plain[1]
        if self.peek() != '"':
            raise self._invalid("Expecting a key in double quotes")
        key: str = self.value()
        self._take(":")
        self.peek()
        return key

    def _take(self, expected: str) -> str:
        character = self.peek()
        if not character or character not in expected:
            raise self._invalid("Expecting " + " or ".join(map(repr, expected)))
        self._at += 1
        return character

    def _read_more(self, max_bytes: int = 0) -> bool:
        """Drops the text before the position. Doubles the rest, so that retries stay cheap.

        `max_bytes` says that the rest is the start of a value, which may have that size.
        """
        self.line()
        rest = self._text[self._at :]
        if max_bytes and len(rest) > _LONG_VALUE:
            data = self._read_to_end(rest.encode(), max_bytes)
        else:
            data = self._read(max(_READ_SIZE, len(rest)))
        try:
            self._text = rest + self._utf8.decode(data, final=not data)
        except UnicodeDecodeError as error:
            line = self._line + rest.count("\n") + error.object.count(b"\n", 0, error.start)
            raise InvalidJSON(
                f"{self.path}, line {line:,}: it has bytes that are not valid in the file's "
                f"encoding.\nCorrect them. {_ENCODING_CURE}"
            ) from None
        self._dropped, self._at, self._counted = self.offset, 0, 0
        return bool(data)

    def _read_to_end(self, start: bytes, max_bytes: int) -> bytes:
        """Reads until a value's brackets and quotes are closed, and a little further.

        Decoded, a value that is going to be refused could take ten times the memory of its text.
        """
        pieces, size, depth, quotes, text = list[bytes](), 0, 0, 0, start
        while True:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            marks = np.frombuffer(text.translate(None, _NO_MARKS), np.uint8)
            if len(marks):
                counts = quotes + np.cumsum(marks == ord('"'))
                depths = depth + np.cumsum(_NESTING[marks] * (counts % 2 == 0))
                if ((depths <= 0) & (counts % 2 == 0)).any():
                    return b"".join([*pieces, self._read(_READ_SIZE)])
                depth, quotes = depths[-1], counts[-1]
            self._check_size(len(start) + size, max_bytes)
            if not (piece := self._read(_READ_SIZE)):
                return b"".join(pieces)
            pieces.append(piece)
            size += len(piece)
            text = b"\\" + piece if text.endswith(b"\\") else piece

    def _check_size(self, size: int, max_bytes: int) -> None:
        if size > max_bytes:
            raise TooLongValue(
                f"{self.path}, line {self.line():,}: the record is longer than {max_bytes:,} bytes."
                "\nIf it is real, raise --max-record-size."
            )

    def _invalid(self, problem: str) -> InvalidJSON:
        if not self.peek():
            return InvalidJSON(
                f"{self.path}: the JSON is cut off, or has a bracket or a quote that is not "
                f"closed.\n{RESTORE}"
            )
        return InvalidJSON(
            f"{self.path}, line {self.line():,}: it is not valid JSON ({problem} at character "
            f"{self.offset + 1:,} of the file).\nCorrect it. {_ENCODING_CURE}"
        )


@contextlib.contextmanager
def open_cursor(
    path: str, encoding: str | None, offset: int, max_bytes: int
) -> Iterator[JsonCursor]:
    with open_text(path, encoding) as text:
        cursor = JsonCursor(text.read, path, max_bytes)
        cursor.skip_to(offset)
        try:
            yield cursor
        except RecursionError:
            raise InvalidJSON(
                f"{path}, line {cursor.line():,}: it has too many levels of nesting.\n"
                "Flatten the record."
            ) from None
