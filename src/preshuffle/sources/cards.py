"""Reads what a Hugging Face repository says of its data, in its card and its infos."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from preshuffle.errors import DataError, UsageError, listing, source_flag, suggestion
from preshuffle.options import values
from preshuffle.options.source import Source
from preshuffle.records.given_names import GivenNames
from preshuffle.records.rows import hugging_face
from preshuffle.sources.files import File, is_folder
from preshuffle.sources.side_files import base_name, is_document, text_of
from preshuffle.storage import storage_of

_INFOS = "dataset_info.json", "dataset_infos.json"
_HEADER = re.compile(r"\s*---[ \t]*[\r\n](.*?)(?<=[\r\n])---", re.DOTALL)
_MOST_FILES = 64
_WITHOUT_CARD = "give the files with a glob that leaves it out, such as 'DIR/**/*.parquet'"


class _Pattern(NamedTuple):
    glob: str
    split: str | None

    def select(self, files: Sequence[File]) -> list[File]:
        from fsspec.utils import glob_translate

        fits = re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", self.glob))).match
        return [file for file in files if fits(file.name) and not is_document(file)]


@dataclass
class Card:
    """All that the side files of one source say. A *subset* is a configuration of `datasets`."""

    path: str = ""
    subsets: dict[str, list[_Pattern]] = field(default_factory=dict)
    default: str = "default"
    # The names of labels, each with the subset for which they are given, if any.
    names: list[tuple[str | None, GivenNames]] = field(default_factory=list)

    def subset_for(self, source: Source, files: Sequence[File]) -> str | None:
        """Subsets are often versions of the same examples, so only one is ever read."""
        present = [
            name
            for name, patterns in self.subsets.items()
            if any(pattern.select(files) for pattern in patterns)
        ]
        if source.subset and source.subset not in present:
            others = f"It has those of {listing(present)}." if present else "Leave out --subset."
            raise UsageError(
                f"{source.path} has no files that a dataset card gives the subset "
                f"{source.subset!r}.\n{suggestion(source.subset, present)}{others}"
            )
        if source.subset or self.default in present:
            return source.subset or self.default
        if len(present) > 1:
            raise UsageError(
                f"The dataset card {self.path} has the subsets {listing(present)}, and no default."
                f"\nChoose one, as with {source_flag('subset', source.path, present[0])}."
            )
        if self.subsets and not present and is_folder(source):
            raise DataError(
                f"None of the files that the dataset card {self.path} names is there.\n"
                f"Copy them, or {_WITHOUT_CARD}."
            )
        return present[0] if present else None

    def files_of(self, subset: str, source: Source, files: Sequence[File]) -> list[File]:
        """The files that the card names, each with any split that it gives."""
        selected = {pattern: pattern.select(files) for pattern in self.subsets[subset]}
        splits: dict[str, str | None] = {}
        for pattern, matches in selected.items():
            # A split that is absent as a whole was just not downloaded.
            is_begun = any(x.split == pattern.split and found for x, found in selected.items())
            if not matches and is_begun and is_folder(source):
                raise DataError(
                    f"The dataset card {self.path} names {pattern.glob!r}, which is missing.\n"
                    f"Copy it, choose any other --subset, or {_WITHOUT_CARD}."
                )
            for file in matches:
                earlier = splits.setdefault(file.name, pattern.split)
                if earlier != pattern.split and not base_name(file).startswith("metadata."):
                    raise DataError(
                        f"The dataset card {self.path} has {file.name!r} in both {earlier!r} and "
                        f"{pattern.split!r}.\nCorrect the card, or {_WITHOUT_CARD}."
                    )
        return [file._replace(split=splits[file.name]) for file in files if file.name in splits]

    def label_names(self, subset: str | None) -> tuple[GivenNames, ...]:
        """Where no subset is known, a label whose names differ between the subsets gets none."""
        own = [given for name, given in self.names if not subset or name in (subset, None)]
        lists = defaultdict[str, dict[tuple[str, ...], GivenNames]](dict)
        for given in own:
            lists[given.feature].setdefault(given.names, given)
        return tuple(
            given for found in lists.values() for given in found.values() if len(found) == 1
        )


def read_card(files: Sequence[File]) -> Card:
    card = Card()
    sides = [x for x in files if x.name == "README.md" or base_name(x) in _INFOS]
    for file in sides[:_MOST_FILES]:
        try:
            if file.name == "README.md":
                _read_header(file.path, card)
            else:
                _read_infos(file.path, card)
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{file.path} describes the dataset, and cannot be read: "
                f"{str(error).splitlines()[0].rstrip('.')}.\nCorrect it, or {_WITHOUT_CARD}."
            ) from None
    return card


def _read_infos(path: str, card: Card) -> None:
    content = json.loads(text_of(path))
    infos = {None: content} if "features" in content else content
    for subset, info in infos.items():
        if isinstance(info, dict):
            labels = hugging_face.labels_in(info.get("features"))
            card.names += [(subset, GivenNames(*label, path)) for label in labels]


def _read_header(path: str, card: Card) -> None:
    data = storage_of(path).read(path)
    if not re.search(rb"[\r\n](configs|dataset_info):", data):  # Then it is an ordinary README.
        return
    # This loader makes only text, so that a label called `no` or `010` stays as it is.
    found = _HEADER.match(data.decode("utf-8-sig"))
    header = yaml.load(found[1], yaml.BaseLoader) if found else {}
    card.path = path
    for config in (x for x in _each(header.get("configs")) if isinstance(x, dict)):
        name = config.get("config_name", "default")
        card.subsets[name] = list(_patterns(config))
        if config.get("default", "").lower() in ("true", "yes"):
            card.default = name
    for info in _each(header.get("dataset_info")):
        labels = _labels(info.get("features"), "")
        card.names += [(info.get("config_name"), GivenNames(*label, path)) for label in labels]


def _patterns(config: dict[str, Any]) -> Iterator[_Pattern]:
    for entry in _each(config.get("data_files")) or ["**"]:
        split, paths = None, entry
        if isinstance(entry, dict):
            split, paths = re.sub(r"\W", "_", entry["split"], flags=re.ASCII), entry["path"]
            split = values.split_name(split if split[:1].isalpha() else f"split_{split}")
        for path in _each(paths):
            path = posixpath.join(config.get("data_dir", ""), path)
            yield _Pattern(posixpath.normpath(path), split)


def _labels(features: Any, path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for feature in (x for x in _each(features) if isinstance(x, dict)):
        own = posixpath.join(path, feature["name"]) if "name" in feature else path
        if names := feature.get("class_label", {}).get("names"):
            by_number = isinstance(names, dict)
            yield own, tuple([names[str(n)] for n in range(len(names))] if by_number else names)
        for key in ("dtype", "sequence", "list", "large_list", "struct"):
            yield from _labels(feature.get(key), own)


def _each(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value and value not in ("null", "~") else []
