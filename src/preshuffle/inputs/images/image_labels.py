"""Gives each image its label, from a table that describes it or else from its folder."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from preshuffle.formats.defects import Defect
from preshuffle.inputs.images.folders import FolderLevels, ImageFolder, folder_named
from preshuffle.inputs.images.metadata import LABEL, ImageMetadata
from preshuffle.sources.split_names import glob_within

UNLABELLED = -1  # As TFDS and Hugging Face mark the examples of a test set that has no labels.

Label: TypeAlias = str | int


class ImageLabels(NamedTuple):
    levels: FolderLevels
    metadata: ImageMetadata | None
    has_no_class: bool = False  # Whether the source is held out, and its folder is no class.

    @property
    def from_tables(self) -> bool:
        return self.metadata is not None and self.metadata.labels is not None

    @property
    def are_classes(self) -> bool:
        """False where the only label is the name of the source's own folder."""
        return self.from_tables or self.has_no_class or self.levels.class_at is not None

    def of(self, folder: ImageFolder, name: str, row: int | None) -> Label | None:
        """The label of the image of this name, which that row of the metadata describes."""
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
        self, folder: ImageFolder, name: str, row: int | None, is_needed: bool
    ) -> Label | None:
        """Raises a `Defect` for an image that lacks the label or the split that others have."""
        label = self.of(folder, name, row) if is_needed else None
        if (
            is_needed
            and label is None
            and self.metadata
            and (table := self.metadata.labelling(name))
        ):
            raise Defect(
                f"{table.file.path} gives the image no {LABEL}",
                "Give it one there, or remove the image.",
            )
        lacks_split = self.levels.split_at is not None and not self.levels.split_of(folder)
        if lacks_split or (is_needed and label is None):
            pattern = glob_within(folder.root, "*" + "/*" * self.levels.depth)
            raise Defect(
                "the image lies outside the folders that give the others their class or split",
                f"Move it into one, or select the others with a glob such as {pattern}.",
            )
        return label

    def by_split(self, folders: Collection[ImageFolder]) -> dict[str, set[Label]]:
        """The labels that occur in each split."""
        images: list[tuple[ImageFolder, str, int | None]]
        images = [(folder, "/".join([*folder.names, ""]), None) for folder in folders]
        if self.metadata and self.from_tables:
            names = self.metadata.images.to_pylist()
            images = [x for x in images if not self.metadata.labelling(x[1])]
            images += [(folder_named(name, ""), name, row) for row, name in enumerate(names)]
            images += [(folder_named(name, ""), name, None) for name in self.metadata.bare]
        found = defaultdict[str, set[Label]](set)
        for image in images:
            if (label := self.of(*image)) is not None:
                found[self.levels.split_of(image[0]) or "train"].add(label)
        return found


def unlabelled_warnings(by_split: Mapping[str, set[Label]], given: str | None) -> Iterator[str]:
    for split in sorted(split for split, own in by_split.items() if UNLABELLED in own):
        some = "The images" if len(by_split[split]) == 1 else "Some images"
        yield (
            f"{some} of the split {given or split!r} have no class, so their {LABEL} is "
            f"{UNLABELLED}."
        )
