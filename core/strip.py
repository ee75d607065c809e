"""The order of the classes, before and after, as two coloured strips."""

import numpy as np
from rich.text import Text

from preshuffle import layout
from preshuffle.arrays import ints
from preshuffle.report import console
from preshuffle.stored import Stored
from preshuffle.terminal import printable

# Each mark is a letter as well as a colour, so that a strip can be read in a log.
_COLOURS = ("green3", "dark_orange", "dodger_blue1", "orchid", "gold1", "cyan3", "red1", "grey74")
_OTHER = Text(".", "grey50")


def print_strips(stored: Stored, split: str, width: int = 64) -> None:
    """Each cell shows the class of an example at that point of the input or the first epoch."""
    found = ints(stored.counts(split, 0)["found"])
    largest = np.sort(np.argsort(-found, kind="stable")[: len(_COLOURS)])
    names = {int(index): printable(stored.class_names[int(index)].as_py()) for index in largest}
    initials = [name[:1] for name in names.values()]
    distinct = len(set(initials)) == len(initials) and all(
        i.isascii() and i.isalnum() for i in initials
    )
    letters = initials if distinct else list("abcdefgh")
    marks = {
        i: Text(letter, f"black on {colour}")
        for i, letter, colour in zip(names, letters, _COLOURS, strict=False)
    }
    out = console()
    for title, table in (("before", layout.INPUT_SAMPLE), ("after", layout.OUTPUT_SAMPLE)):
        classes = ints(stored.table(table, [("split", "=", split)])["class"])
        cells = min(width, len(classes))
        shown = classes[np.arange(cells) * len(classes) // cells].tolist()
        out.print(Text.assemble(f" {title:<8}", *(marks.get(index, _OTHER) for index in shown)))
    legend = [Text.assemble(mark, f" {names[index][:24]}") for index, mark in marks.items()]
    others = [Text.assemble(_OTHER, " others")] if len(found) > len(marks) else []
    out.print(Text(" " * 9) + Text("  ").join(legend + others))
