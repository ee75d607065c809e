"""Reads the files that a table's paths name, and no others."""

import errno
import hashlib
import os
import posixpath
import shlex
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.formats.defects import Defect, too_large
from preshuffle.kernel.arrays import slices_within
from preshuffle.options import ReadOptions
from preshuffle.records.input_block import InputBlock
from preshuffle.records.rows.hugging_face import FILE
from preshuffle.records.rows.types import with_fields
from preshuffle.storage import FileStat, join, storage_of

Find: TypeAlias = Callable[[str], FileStat]
"""From a cell to its file. It raises a `Defect` if there is none that may be read."""

TABLE_OF_PATHS = 8 << 10
"""So many bytes of such a table are worth a worker, as they stand for about a hundred files."""

_RowFiles: TypeAlias = list[FileStat | None]
_LOOKED_UP = 1024  # Rows at a time.


class TableFolder:
    """Where the paths of one table start, and the folders that they may not leave."""

    def __init__(self, table: str, options: ReadOptions) -> None:
        given, own = options.tables, table.rpartition("/")[0] or "/"
        self._start = _absolute(given.paths_from) if given.paths_from else own
        self._allowed = [own, self._start, *map(_absolute, given.paths_within or ())]
        self._real = [os.path.realpath(x) for x in self._allowed if storage_of(x).local]

    def find(self, cell: str) -> FileStat:
        """Raises a `Defect`. It asks no disk and no store about a path that leads outside."""
        text = cell.strip().replace("\\", "/").removeprefix("file://")
        # macOS takes both spellings of an accent for one name, so its tables may have either.
        spellings = text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)
        paths = [self._path_of(spelling) for spelling in dict.fromkeys(spellings)]
        inside = [path for path in paths if "\0" not in path and _lies_in(path, self._allowed)]
        if not inside:
            raise self._outside(paths[0])
        for path in inside:
            if storage_of(path).local and not _lies_in(real := os.path.realpath(path), self._real):
                raise self._outside(real)
            if found := _stat(path):
                return found
        raise Defect(
            f"there is no such file in {self._start}",
            "Restore it, or remove the row. If the paths start at another folder, name that "
            "with --paths-from.",
        )

    def _path_of(self, text: str) -> str:
        return _normal(text if text.startswith("/") or "://" in text else join(self._start, text))

    def _outside(self, path: str) -> Defect:
        folder = shlex.quote(path.rpartition("/")[0] or "/")
        return Defect(
            "the path leads outside the table's folder",
            f"If you trust the table, add --paths-within {folder}, or a folder above that.",
        )


def _absolute(folder: str) -> str:
    return storage_of(folder).absolute(folder)


def _normal(path: str) -> str:
    scheme, separator, rest = path.rpartition("://")
    return scheme + separator + posixpath.normpath(rest)


def _lies_in(path: str, folders: Sequence[str]) -> bool:
    return join(path, "").startswith(tuple(join(folder, "") for folder in folders))


def _stat(path: str) -> FileStat | None:
    try:
        return storage_of(path).stat(path)
    except DataError as error:  # A pipe or a device.
        raise Defect("it is not a plain file") from error
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return None
        raise


class LinkedFiles:
    """Fills in the bytes of `FILE` columns that have only a path."""

    def __init__(self, columns: Sequence[str], find: Find, where: str, max_size: int) -> None:
        """`where` is any path in the storage that most of the files lie in."""
        self._columns, self._find, self._max_size = columns, find, max_size
        self._each = storage_of(where).each

    def loaded(self, block: InputBlock, nbytes: int) -> Iterator[InputBlock]:
        """Parts of the block with about so many bytes. A row is bad if it lacks its file."""
        for part, files in self.found(block):
            sizes = np.array([sum(x.size for x in row if x) for row in files], np.int64)
            for rows in list(slices_within(sizes, nbytes)) or [slice(0, 0)]:
                filled = self._filled(part.part(rows.start, rows.stop), files[rows])
                yield replace(filled, linked_stamp=stamp_of_files(files[rows]))

    def found(self, block: InputBlock) -> Iterator[tuple[InputBlock, list[_RowFiles]]]:
        """Parts of the block, each with the files of its good rows."""
        for start in range(0, max(len(block), 1), _LOOKED_UP):
            part = block.part(start, min(start + _LOOKED_UP, len(block)))
            paths = (_paths_in(part.examples.field(x)) for x in self._columns) if len(part) else ()
            results = self._each(self._files_of, zip(*paths, strict=True))
            defects = {n: x for n, x in enumerate(results) if isinstance(x, Defect)}
            yield part.rejecting(defects), [x for x in results if not isinstance(x, Defect)]

    def _files_of(self, paths: Sequence[str | None]) -> _RowFiles | Defect:
        files = list[FileStat | None]()
        for path in paths:
            try:
                files.append(file := self._find(path) if path else None)
                if file and file.size > self._max_size:
                    raise too_large(file.size, self._max_size)
            except Defect as defect:
                return defect.within(path or "")
        return files

    def _filled(self, block: InputBlock, files: Sequence[_RowFiles]) -> InputBlock:
        if not (paths := list(dict.fromkeys(x.path for row in files for x in row if x))):
            return block
        read = self._each(lambda path: storage_of(path).read(path), paths)
        contents, columns = dict(zip(paths, read, strict=True)), {}
        for name, own in zip(self._columns, zip(*files, strict=True), strict=True):
            cells = block.examples.field(name).to_pylist()
            for cell, file in zip(cells, own, strict=True):
                if file:
                    cell["bytes"] = contents[file.path]
            columns[name] = pa.array(cells, FILE)
        return replace(block, examples=with_fields(block.examples, columns))


def _paths_in(column: pa.StructArray) -> list[str | None]:
    """Those of the files whose bytes are not there yet."""
    data, paths = column.flatten()
    return pc.if_else(data.is_null(), paths, None).to_pylist()  # type: ignore[no-any-return]


def stamp_of_files(files: Sequence[_RowFiles]) -> int:
    """A sum, so that it is the same however the rows were shared out."""
    digests = (hashlib.sha256(ascii(x).encode()).digest() for row in files for x in row if x)
    return sum(int.from_bytes(digest[:16]) for digest in digests)
