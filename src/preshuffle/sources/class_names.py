"""Reads the names that `--class-names` gives."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from preshuffle.dataset.open import open_dataset
from preshuffle.errors import UsageError, listing
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.records.given_names import CLASS_NAMES_FLAG, GivenNames
from preshuffle.records.schema import value_names
from preshuffle.sources.side_files import text_of
from preshuffle.storage import storage_of


def folder_in(class_names: Sequence[str] | None) -> str | None:
    """The DIR of `--class-names DIR`, or None for a list or a file."""
    path = class_names[0] if class_names and len(class_names) == 1 else None
    return path if path and storage_of(path).is_folder(path) else None


def earlier_labels(options: ReadOptions) -> dict[str, GivenNames]:
    """The labels that keep their numbers: those of --continue-from, and of --class-names DIR."""
    labels: dict[str, GivenNames] = {}
    old, folder = options.continue_from, folder_in(options.class_names)
    for path, place in ((old, str(old)), (folder, CLASS_NAMES_FLAG)):
        schema = open_dataset(path).manifest.inputs.schema if path else {}
        for feature, names in value_names(schema).items():
            before = labels.get(feature, given := GivenNames(feature, names, place))
            before.check_same(given, is_table=False)
            labels[feature] = max(before, given, key=lambda x: len(x.names))
    return labels


def class_names_of(options: ReadOptions) -> tuple[str, ...]:
    """The names of the `named_feature` in the list, the file or an earlier dataset."""
    earlier = earlier_labels(options).get(named_feature(options))
    if not options.class_names or folder_in(options.class_names):
        return earlier.names if earlier else ()
    names, place = options.class_names, CLASS_NAMES_FLAG
    if len(names) == 1 and storage_of(names[0]).stat(names[0]):
        names, place = _names_in_file(names[0]), names[0]
    elif len(names) == 1 and re.search(r"/|\.(txt|json|csv|names)$", names[0]):
        raise UsageError(f"There is no file or dataset {names[0]} for {place}.\nCheck the path.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{place} has {listing(twice, 5)} twice.\nGive each class its own name.")
    if earlier:
        earlier.check_same(GivenNames(earlier.feature, names, CLASS_NAMES_FLAG), is_table=False)
    return names


def _names_in_file(path: str) -> tuple[str, ...]:
    try:
        text = text_of(path).strip()
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8.\nSave it again in that encoding.") from None
    cure = "Write a name on each line, or a JSON list of names."
    if text.startswith(("[", "{")):
        try:
            names = json.loads(text)
        except ValueError:
            names = None
        if not isinstance(names, list) or not all(isinstance(x, str | int) for x in names):
            raise UsageError(f"{path} is not a JSON list of names.\n{cure}")
        return tuple(map(str, names))
    lines = re.split(r"\r\n?|\n", text)
    names = [name.strip() for name in (lines if len(lines) > 1 else text.split(","))]
    if "" in names:
        raise UsageError(
            f"{path} has no name for the class {names.index('')}, as its line is empty.\n{cure}"
        )
    return tuple(names)


def named_feature(options: ReadOptions) -> str:
    """A list of names applies to the one feature of --class-by, or else to `label`."""
    classes = [name for name in options.class_by or () if name != SOURCE]
    return classes[0] if len(classes) == 1 else "label"
