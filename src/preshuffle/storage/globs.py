"""Matches a glob against the listing of a store."""

import re
from collections.abc import Iterator

from preshuffle.storage.base import join


class Glob:
    """All that matches lies under `folder`, with a name there that starts with `prefix`."""

    def __init__(self, pattern: str) -> None:
        from fsspec.utils import glob_translate  # A build on a local disk need not wait for it.

        literal = re.split(r"[*?\[]", pattern)[0]
        has_key = "/" in literal.partition("://")[2]
        folder, _, prefix = (literal if has_key else join(literal, "")).rpartition("/")
        self.folder: str = folder
        self.prefix: str = prefix
        wanted = "/" + re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", pattern[len(self.folder) + 1 :])
        self._fits = re.compile(glob_translate(wanted.rstrip("/"))).match
        self._dots = wanted.count("/.")

    def matches(self, path: str) -> Iterator[str]:
        """Those that match, of a file under the folder and the folders that lead to it."""
        name = path.removeprefix(self.folder)
        while name:
            # As on a disk, a wildcard does not match the dot of a hidden name.
            if self._fits(name) and name.count("/.") <= self._dots:
                yield self.folder + name
            name = name.rpartition("/")[0]
