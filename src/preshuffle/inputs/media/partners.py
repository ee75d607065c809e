"""The files of a folder that are further columns of an example, and no examples themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.formats.defects import Defect
from preshuffle.inputs.media.pairs import Pairs
from preshuffle.records.labels import TEXT
from preshuffle.storage import FileStat, join, storage_of
from preshuffle.tables.linked_files import Find


@dataclass(frozen=True)
class Partners:
    """Names are as a user would type them. Arrow holds them, since every worker gets them all."""

    root: str = ""
    names: pa.Array = field(default_factory=lambda: pa.array([], TEXT))
    untyped: Mapping[str, str] = field(default_factory=dict)  # Where a file's own name differs.
    # The rest is for pairs that no table lists.
    strays: frozenset[str] = frozenset()  # Such as a mask without its image.
    columns: Mapping[str, tuple[pa.Array, pa.Array]] = field(default_factory=dict)  # Whose; which.

    @classmethod
    def of_pairs(cls, pairs: Pairs, root: str, untyped: Mapping[str, str]) -> Self:
        columns = {
            column: (pa.array(files.keys(), TEXT), pa.array(files.values(), TEXT))
            for column, files in pairs.files.items()
        }
        return cls(root, pa.array(pairs.others, TEXT), untyped, frozenset(pairs.strays), columns)

    def among(self, names: pa.Array) -> set[str]:
        return set(self.names.filter(pc.is_in(self.names, names.cast(TEXT))).to_pylist())

    def columns_of(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """The names of the partners of these files."""
        wanted = pa.array(names, TEXT)
        return {
            column: files.take(pc.index_in(wanted, owners))
            for column, (owners, files) in self.columns.items()
        }

    def finder(self, names: pa.Array) -> Find:
        """Finds these names. It knows only the source's files, so no path leads elsewhere."""
        present = self.among(names)

        def find(name: str) -> FileStat:
            path = join(self.root, self.untyped.get(name, name))
            if name not in present or not (found := storage_of(path).stat(path)):
                raise Defect("the input has no such file", "Restore it, or remove its row.")
            return found

        return find
