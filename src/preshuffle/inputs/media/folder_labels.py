"""Gives each file its label, from a table that describes it or else from its folder."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from preshuffle.formats.defects import Defect
from preshuffle.inputs.media.folders import FolderLevels, MediaFolder, folder_named
from preshuffle.inputs.media.metadata import LABEL, Metadata
from preshuffle.inputs.media.pairs import without_role
from preshuffle.sources.split_names import glob_within

UNLABELLED = -1  # As TFDS and Hugging Face mark the examples of a test set that has no labels.

Label: TypeAlias = str | int


class FolderLabels(NamedTuple):
    levels: FolderLevels
    metadata: Metadata | None
    root: str
    role_at: int | None  # The level of folders such as `images` and `masks`, which are no classes.
    has_no_class: bool = False  # Whether the source is held out, and its folder is no class.

    @property
    def from_tables(self) -> bool:
        return self.metadata is not None and self.metadata.labels is not None

    @property
    def are_classes(self) -> bool:
        """False where the only label is the name of the source's own folder."""
        return self.from_tables or self.has_no_class or self.levels.class_at is not None

    def folder_of(self, name: str) -> MediaFolder:
        return folder_named(without_role(name, self.role_at), self.root)

    def of(self, folder: MediaFolder, name: str, row: int | None) -> Label | None:
        """The label of the file of this name, which that row of the metadata describes."""
        metadata, split = self.metadata, self.levels.split_of(folder)
        if metadata and (metadata.has_own_label or metadata.labelling(name)):
            if metadata.labels is None:
                return None
            found: Label | None = None if row is None else metadata.labels[row].as_py()
        else:
            found = UNLABELLED if self.has_no_class else self.levels.class_of(folder)
        may_lack = split in self.levels.unlabelled or (
            self.from_tables and split not in (None, "train")
        )
        return UNLABELLED if found is None and may_lack else found

    def checked(
        self, folder: MediaFolder, name: str, row: int | None, is_needed: bool
    ) -> Label | None:
        """Raises a `Defect` for a file that lacks the label or the split that others have."""
        label = self.of(folder, name, row) if is_needed else None
        if (
            is_needed
            and label is None
            and self.metadata
            and (table := self.metadata.labelling(name))
        ):
            raise Defect(
                f"{table.file.path} gives the file no {LABEL}",
                "Give it one there, or remove the file.",
            )
        lacks_split = self.levels.split_at is not None and not self.levels.split_of(folder)
        if lacks_split or (is_needed and label is None):
            pattern = glob_within(folder.root, "*" + "/*" * self.levels.depth)
            raise Defect(
                "the file lies outside the folders that give the others their class or split",
                f"Move it into one, or select the others with a glob such as {pattern}.",
            )
        return label

    def by_split(
        self, folders: Collection[MediaFolder], passed_over: Collection[str]
    ) -> dict[str, set[Label]]:
        """The labels that occur in each split."""
        files: list[tuple[MediaFolder, str, int | None]]
        files = [(folder, "/".join([*folder.names, ""]), None) for folder in folders]
        if self.metadata and self.from_tables:
            names = self.metadata.files.to_pylist()
            files = [x for x in files if not self.metadata.labelling(x[1])]
            files += [(self.folder_of(name), name, row) for row, name in enumerate(names)]
            bare = (name for name in self.metadata.bare if name not in passed_over)
            files += [(self.folder_of(name), name, None) for name in bare]
        found = defaultdict[str, set[Label]](set)
        for file in files:
            if (label := self.of(*file)) is not None:
                found[self.levels.split_of(file[0]) or "train"].add(label)
        return found


def unlabelled_warnings(by_split: Mapping[str, set[Label]], given: str | None) -> Iterator[str]:
    for split in sorted(split for split, own in by_split.items() if UNLABELLED in own):
        some = "The files" if len(by_split[split]) == 1 else "Some files"
        yield (
            f"{some} of the split {given or split!r} have no class, so their {LABEL} is "
            f"{UNLABELLED}."
        )
