"""Reads the names that `--class-names` gives."""

import json
import re
from collections import Counter

from preshuffle.errors import UsageError, listing
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.records.given_names import CLASS_NAMES_FLAG
from preshuffle.sources.side_files import text_of
from preshuffle.storage import storage_of


def class_names_of(options: ReadOptions) -> tuple[str, ...]:
    """The names that --class-names lists, or that the file which it names has."""
    names, place = options.class_names or (), CLASS_NAMES_FLAG
    if len(names) == 1 and storage_of(names[0]).stat(names[0]):
        names, place = _names_in_file(names[0]), names[0]
    elif len(names) == 1 and re.search(r"/|\.(txt|json|csv|names)$", names[0]):
        raise UsageError(f"There is no file {names[0]} for {CLASS_NAMES_FLAG}.\nCheck the path.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{place} has {listing(twice, 5)} twice.\nGive each class its own name.")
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
    """--class-names applies to the one feature of --class-by, or else to `label`."""
    classes = [name for name in options.class_by or () if name != SOURCE]
    return classes[0] if len(classes) == 1 else "label"
