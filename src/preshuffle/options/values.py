"""Parsers for option values. Each takes a flag's text, or the same thing as Python or YAML data.

Each also accepts its own result. For a bad value it raises a ValueError that says what it expected.
"""

import codecs
import datetime
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from preshuffle.errors import listing, suggestion

MEDIA_TYPES = "image", "mask", "audio"
"""In `types`, these say that a column holds the paths of files."""

_LONGEST_NAME = 218  # Of a split. The name of an index adds 37 characters, and may have 255.
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_TYPE_NAMES = {"int64": "int", "float32": "float", "string": "text", "str": "text"}
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}


def whole(minimum: int, maximum: int = 1 << 40) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = int(str(value)) if re.fullmatch(r"\s*[+-]?\d[\d_]*\s*", str(value)) else None
        if number is None or number < minimum:
            raise ValueError(f"Give a whole number, {minimum} or more.")
        if number > maximum:
            raise ValueError(f"Give at most {maximum:,}.")
        return number

    return parse


def number(value: Any) -> float:
    written = str(value).strip()
    beyond = ValueError(f"{value!r} is too large or too small; write one from 1e-300 to 1e300.")
    if re.search(r"[\d.][eE][+-]?[0_]*+[\d_]{4}", written):  # Fraction would write out the zeros.
        raise beyond
    try:
        parsed = float(exact := Fraction(written))
    except OverflowError:
        raise beyond from None
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{value!r} is not a number; write one such as 3, 0.25 or 1/3.") from None
    if exact and not parsed:
        raise beyond
    return parsed


def positive(value: Any) -> float:
    if (parsed := number(value)) <= 0:
        raise ValueError("Give a number above 0.")
    return parsed


def amount(value: Any) -> float:
    """A number above 0, which is an int if it is whole."""
    if (parsed := positive(value)) > 1 << 40:
        raise ValueError(f"Give at most {1 << 40:,}.")
    return int(parsed) if parsed.is_integer() else parsed


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("Give true or false.")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    parsed = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(parsed, str) or not parsed:
        raise ValueError("Give one piece of text that is not empty.")
    return parsed


def texts(value: Any) -> tuple[str, ...]:
    return tuple(map(text, _list(value)))


def token(value: Any) -> str:
    """A token's name, or its id."""
    return str(value) if type(value) is int else text(value)


def function(value: Any) -> str | Callable[[Any], Any]:
    if not callable(value) and not re.fullmatch(r"(?s).+:[^:/\\]+", text(value)):
        raise ValueError("Give MODULE:FUNCTION, such as clean.py:drop_short.")
    return value if callable(value) else text(value)


def size(value: Any) -> int:
    """Bytes. "2GB" counts in powers of 1000, while "2GiB" and "2G" count in powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(i?)(b?)", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ValueError("Give a size such as 512MiB or 2GB.")
    base = 1000 if match[4] and not match[3] else 1024
    return int(Fraction(match[1]) * base ** _UNITS[match[2]])


class Choice(NamedTuple):
    choices: Collection[str]

    def __call__(self, value: Any) -> str:
        if (word := str(value)) not in self.choices:
            hint = suggestion(word, self.choices)
            raise ValueError(f"{hint}The choices are {listing(self.choices)}.")
        return word


def names(value: Any) -> tuple[str, ...]:
    items = [item.strip() for item in value.split(",")] if isinstance(value, str) else _list(value)
    if not items or not all(isinstance(item, str | int) and item != "" for item in items):
        raise ValueError("Give one or more names, separated by commas.")
    return tuple(map(str, items))


def name_lists(value: Any) -> tuple[str, ...]:
    """The names in "a,b", or in a list of such texts."""
    return tuple(name for group in _list(value) for name in names(group))


def day(value: Any) -> str:
    try:
        return datetime.date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise ValueError("Give a date, as in 2026-03-01.") from None


def steps(value: Any) -> tuple[int, ...]:
    return tuple(map(whole(1), names(value)))


def dimensions(value: Any) -> tuple[int, int]:
    sides = re.split("[xX,]", value) if isinstance(value, str) else _list(value)
    if len(sides) not in (1, 2) or not all(str(side).strip().isdecimal() for side in sides):
        raise ValueError("Give a width and a height, as in 224x224.")
    side = whole(1, 16_384)
    return side(sides[0]), side(sides[-1])


def order(value: Any) -> str | tuple[str, ...]:
    """The name of an order, or the classes of a pattern."""
    if not isinstance(value, str):
        classes = _list(value)  # A class may be named by the empty text.
        names(["''" if item == "" else item for item in classes])
        return tuple(map(str, classes))
    if value.startswith("pattern:"):
        return names(value.removeprefix("pattern:"))
    return Choice(["random", "even", "round-robin", "pattern:a,a,b"])(value)


def weight(value: Any) -> float:
    if (parsed := number(value)) < 0:
        raise ValueError(f"{value} is negative. Use 0 to leave a class out.")
    return parsed


def weights(value: Any) -> str | dict[str, float]:
    if value == "uniform":
        return "uniform"
    parsed = {name: weight(share) for name, share in _pairs(value, "a=3,b=1, or uniform").items()}
    if not any(parsed.values()):
        raise ValueError("Give at least one class a weight above 0.")
    return parsed


def split_name(value: Any) -> str:
    name = str(value)
    # A pattern for the shards of such a split, like "ma*", would also match manifest.json.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or "manifest".startswith(name):
        raise ValueError(
            f"{name!r} cannot name a split. Use a letter, then letters, digits and underscores, "
            "and nothing that 'manifest' starts with."
        )
    if len(name) > _LONGEST_NAME:
        raise ValueError(
            f"The split name {name!r} has {len(name)} characters, too many for the names of its "
            f"files. Use at most {_LONGEST_NAME}."
        )
    return name


def dataset_name(value: Any) -> str:
    """A name that TFDS keeps as it is. It would rewrite or refuse any other."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", str(value)):
        raise ValueError("Use lower-case letters, digits and underscores, and start with a letter.")
    return str(value)


def dataset_version(value: Any) -> str:
    if not re.fullmatch(r"\.".join(["(0|[1-9][0-9]*)"] * 3), str(value)):
        raise ValueError("Give three whole numbers without leading zeros, such as 2.1.0.")
    return str(value)


def shares(value: Any) -> dict[str, float]:
    parsed = {split_name(k): number(v) for k, v in _pairs(value, "train=0.8,test=0.2").items()}
    if min(parsed.values()) < 0:
        raise ValueError("A share cannot be negative.")
    if not math.isclose(sum(parsed.values()), 1, abs_tol=1e-9):
        raise ValueError(f"The shares sum to {sum(parsed.values()):.10g}; make them sum to 1.")
    return parsed


def remainders(value: Any) -> dict[str, str]:
    """What each split does with an incomplete batch. A word without SPLIT= is for `train`."""
    if not isinstance(value, Mapping):
        value = {split or "train": word for split, _, word in _assignments(value)}
    return {split_name(k): Choice(["fill", "drop", "keep"])(v) for k, v in value.items()}


def by_source(parse: Callable[[Any], str]) -> Callable[[Any], dict[str, str]]:
    """A value for each source. One without SOURCE= is for them all, under the name ""."""

    def parse_each(value: Any) -> dict[str, str]:
        if not isinstance(value, Mapping):
            items = (text(item).rpartition("=") for item in _list(value))
            value = {source: word for source, _, word in items}
        return {str(source): parse(word) for source, word in value.items()}

    return parse_each


def types(value: Any) -> dict[str, str]:
    """The types that columns are given. Common synonyms, such as int64, are accepted too."""
    if not isinstance(value, Mapping):
        items = _assignments(value)
        if not all(name for name, _, _ in items):
            raise ValueError("Write it like zip=text,price=float.")
        value = {name.strip(): word.strip() for name, _, word in items}
    parse = Choice(["int", "float", "text", "bytes", "json", "skip", *MEDIA_TYPES])
    return {str(name): parse(_TYPE_NAMES.get(str(word), word)) for name, word in value.items()}


def words(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else _list(value)
    return tuple(word for item in items if (word := str(item).strip()))


def delimiter(value: Any) -> str:
    parsed = _DELIMITERS.get(str(value), str(value))
    if not re.fullmatch(r"[\x01-\x7f]", parsed) or parsed.isalnum() or parsed in "\"'\r\n":
        raise ValueError("Give one ASCII symbol, or comma, semicolon, tab, bar or space.")
    return parsed


def header(value: Any) -> int | str:
    if str(value).lower() == "none":
        return "none"
    if not str(value).isdecimal() or not int(value):
        raise ValueError("Give the number of a line, counting from 1, or none.")
    return int(value)


def decimal(value: Any) -> str:
    return Choice(["point", "comma"])({".": "point", ",": "comma"}.get(str(value), value))


def encoding(value: Any) -> str:
    try:
        b"a".decode(str(value), errors="ignore")
    except (LookupError, ValueError):
        raise ValueError("Give an encoding such as utf-8, cp1252 or shift-jis.") from None
    return codecs.lookup(str(value)).name


def _list(value: Any) -> list[Any]:
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if several else [value]


def _assignments(value: Any) -> list[tuple[str, str, str]]:
    """Splits each item of "a=x,b=y", or of a list of such texts, at its last equals sign."""
    return [item.rpartition("=") for item in name_lists(value)]


def _pairs(value: Any, example: str) -> dict[str, Any]:
    """Reads "a=3,b=1", or a mapping."""
    if isinstance(value, Mapping):
        pairs = [(str(name), share) for name, share in value.items()]
    else:
        # A name runs up to the next "=number,", so it may hold commas and equals signs itself.
        pair = re.compile(r"\s*(.+?)\s*=\s*([-+\d./eE]+)\s*(?:,|$)")
        pairs = [] if pair.sub("", str(value)) else pair.findall(str(value))
    if not pairs:
        raise ValueError(f"Write it like {example}.")
    parsed: dict[str, Any] = {}
    for name, share in pairs:
        if name in parsed:
            raise ValueError(f"{name!r} is named twice; name it once.")
        parsed[name] = share
    return parsed
