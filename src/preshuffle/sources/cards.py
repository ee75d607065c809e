"""Reads what a Hugging Face repository says of its data, in its card and its infos."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from preshuffle.errors import DataError, listing
from preshuffle.options import values
from preshuffle.records.given_names import GivenNames
from preshuffle.records.rows import hugging_face
from preshuffle.sources.files import File
from preshuffle.sources.side_files import base_name, text_of
from preshuffle.sources.split_names import KEEP_APART, words_in

_INFOS = "dataset_info.json", "dataset_infos.json"
_HEADER = re.compile(r"\s*---[ \t]*[\r\n](.*?)(?<=[\r\n])---", re.DOTALL)
_MOST_FILES = 64


@dataclass
class Card:
    """All that the side files of one source say."""

    names: list[GivenNames] = field(default_factory=list)
    # For each configuration, the patterns of its files, each with its split.
    configs: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def splits_of(self, files: Sequence[File]) -> list[str | None] | None:
        """Each file's split, or None for one that is not listed; None unless two splits occur."""
        found: list[str | None] = [None] * len(files)
        for pattern, split in (pair for own in self.configs.values() for pair in own):
            fits = re.compile(pattern).match
            pairs = zip(found, files, strict=True)
            found = [old or (split if fits(file.name) else None) for old, file in pairs]
        return found if len(set(found) - {None}) > 1 else None

    def config_warnings(self, files: Sequence[File]) -> Iterator[str]:
        """Configurations are often versions of the same examples."""
        present = [
            name
            for name, pairs in self.configs.items()
            if any(re.match(pattern, file.name) for pattern, _ in pairs for file in files)
        ]
        if len(present) > 1:
            # The card does not come along with a folder, so the names must show the splits.
            pairs = zip(self.splits_of(files) or (), files, strict=False)
            by_name = all(x in (None, "train") or words_in(file.name) for x, file in pairs)
            yield (
                f"The configurations {listing(present, 4)} of the dataset card are read together. "
                f"To read one, {'give its folder as --input' if by_name else KEEP_APART}."
            )


def read_card(files: Sequence[File]) -> Card:
    """A label whose names differ between the configurations gets none."""
    card, found = Card(), defaultdict[str, dict[tuple[str, ...], str]](dict)
    sides = [x for x in files if x.name == "README.md" or base_name(x) in _INFOS]
    for file in sides[:_MOST_FILES]:
        try:
            text = text_of(file.path)
            labels = _read_header(text, card) if file.name == "README.md" else _read_infos(text)
            for feature, names in list(labels):
                found[feature].setdefault(names, file.path)
        except (DataError, yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as e:
            card.warnings.append(
                f"{file.path} is passed over, with any label names and splits that it gives, "
                f"because it cannot be read: {str(e).splitlines()[0].rstrip('.')}."
            )
    for feature, lists in found.items():
        card.names += [GivenNames(feature, *pair) for pair in lists.items() if len(lists) == 1]
    return card


def _read_infos(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    content = json.loads(text)
    for info in [content] if "features" in content else content.values():
        if isinstance(info, dict):
            yield from hugging_face.labels_in(info.get("features"))


def _read_header(text: str, card: Card) -> Iterator[tuple[str, tuple[str, ...]]]:
    # This loader makes only text, so that a label called `no` or `010` stays as it is.
    header = (found := _HEADER.match(text)) and yaml.load(found[1], yaml.BaseLoader)
    if not isinstance(header, dict):
        return
    card.configs = {
        config.get("config_name", "default"): list(_patterns(config))
        for config in _each(header.get("configs"))
        if isinstance(config, dict)
    }
    for info in _each(header.get("dataset_info")):
        yield from _labels(info.get("features"), "")


def _patterns(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from fsspec.utils import glob_translate

    for entry in _each(config.get("data_files")):
        split, paths = (
            (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        )
        split = re.sub(r"\W", "_", split, flags=re.ASCII)
        split = values.split_name(split if split[:1].isalpha() else f"split_{split}")
        for path in _each(paths):
            pattern = posixpath.normpath(posixpath.join(config.get("data_dir", ""), path))
            yield glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", pattern)), split


def _labels(features: Any, path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for feature in (x for x in _each(features) if isinstance(x, dict)):
        own = posixpath.join(path, feature["name"]) if "name" in feature else path
        if names := feature.get("class_label", {}).get("names"):
            by_number = isinstance(names, dict)
            yield own, tuple([names[str(n)] for n in range(len(names))] if by_number else names)
        for key in ("dtype", "sequence", "list", "large_list", "struct"):
            yield from _labels(feature.get(key), own)


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
