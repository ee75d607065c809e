"""Finds the function that `--map` names, in a form that can be sent to workers."""

import functools
import hashlib
import inspect
import os
import pkgutil
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preshuffle.errors import UsageError, suggestion
from preshuffle.storage import storage_of


@dataclass(frozen=True)
class MapFunction:
    name: str
    call: Callable[[Any], Any]
    fingerprint: str | None  # Of its source file. None if more than that may decide its results.


@dataclass(frozen=True)
class _InFile:
    """Travels as the text of its file, so that workers need no copy of that."""

    path: str
    source: bytes
    name: str

    def __call__(self, table: Any) -> Any:
        return getattr(_run_file(self.path, self.source), self.name)(table)


@functools.cache
def _run_file(path: str, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"preshuffle_map_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = path, module
    if os.path.isfile(path):  # Like a script, it may import the files beside it.
        sys.path.append(os.path.dirname(os.path.abspath(path)))
    exec(compile(source, path, "exec"), vars(module))
    return module


def find_function(given: str | Callable[[Any], Any]) -> MapFunction:
    if callable(given):
        return MapFunction(getattr(given, "__name__", repr(given)), given, _fingerprint(given))
    where, _, name = given.rpartition(":")
    try:
        source = storage_of(where).read(where) if where.endswith(".py") else None
        module = pkgutil.resolve_name(where) if source is None else _run_file(where, source)
    except (Exception, SystemExit) as error:
        cure = f"Give {where}.py:{name}." if os.path.exists(f"{where}.py") else "Correct that."
        raise UsageError(
            f"--map cannot load {where}: {type(error).__name__}: {error}.\n{cure} MODULE is the "
            "path of a .py file, or the name of a module that Python can import."
        ) from error
    if not callable(function := getattr(module, name, None)):
        raise UsageError(
            f"--map names {name!r}, but {where} has no such function.\n"
            f"{suggestion(name, vars(module))}Name one that takes a pyarrow.Table and gives one."
        )
    if source is None:
        return MapFunction(given, function, _fingerprint(function))
    return MapFunction(given, _InFile(where, source, name), hashlib.sha256(source).hexdigest())


def _fingerprint(function: Any) -> str | None:
    if not inspect.isfunction(function) or "<" in function.__qualname__:  # A lambda or a closure.
        return None
    try:
        paths = {each.__code__.co_filename for each in (function, inspect.unwrap(function))}
        return hashlib.sha256(b"".join(Path(x).read_bytes() for x in sorted(paths))).hexdigest()
    except (OSError, AttributeError):
        return None
