"""Lists a source in a store in sections, which workers share. `files_of` takes what they find."""

from collections.abc import Iterable, Iterator

from preshuffle.options.source import Source
from preshuffle.sources.files import WILDCARD, is_litter
from preshuffle.storage import FileStat, Section, join, storage_of
from preshuffle.storage.globs import Glob


class Listing:
    """A source's folder, or its glob. It finds nothing on a disk, nor for a single file."""

    def __init__(self, source: Source) -> None:
        self.source, self._storage = source, storage_of(source.path)
        self._path = path = self._storage.absolute(source.path)
        self._is_shared = not (self._storage.local or self._storage.stat(path))
        is_glob = self._is_shared and WILDCARD.search(path) and not self._storage.is_folder(path)
        self._glob = Glob(path) if is_glob else None

    def divide(self) -> Iterable[FileStat | Section]:
        """Some files, and the sections that hold the others. `select` has not seen them yet."""
        if self._glob:
            return self._storage.divide(self._glob.folder, self._glob.prefix)
        return self._storage.divide(self._path) if self._is_shared else ()

    def select(self, files: Iterable[FileStat]) -> Iterator[FileStat]:
        above = join(self._glob.folder if self._glob else self._path, "")
        for file in files:
            is_match = not self._glob or any(self._glob.matches(file.path))
            if is_match and not any(map(is_litter, file.path.removeprefix(above).split("/"))):
                yield file
