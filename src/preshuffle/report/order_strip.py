"""The order of the classes in a terminal: coloured strips of before and after, and some batches."""

import string

import numpy as np
from rich.columns import Columns
from rich.padding import Padding
from rich.text import Text

from preshuffle.kernel.arrays import Ints, ints
from preshuffle.report.lengths import sample_lengths, stage_mixture
from preshuffle.report.palette import COLOURS, Palette
from preshuffle.report.preview import Preview
from preshuffle.report.summary import console

_MARGIN = 9
_GOLDEN = 0.6180339887
_BARS, _PLAIN_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*%#"


def print_strips(view: Preview, width: int | None = None) -> None:
    """Each cell shows the class of an example at that point of the input or the first epoch."""
    out, marks = console(), _marks(view.palette)
    width = width or min(max(out.width - _MARGIN - 1, 20), 100)
    for title, sample in (("before", view.before), ("after", view.after)):
        colours = view.palette.colours_of(ints(sample["class"]))
        cells = min(width, len(colours))
        shown = colours[np.arange(cells) * len(colours) // cells].tolist()
        out.print(Text.assemble(f" {title}".ljust(_MARGIN), *(marks[colour] for colour in shown)))
    if (mixture := stage_mixture(view, width)) is not None:
        # Draws that are spread evenly give each stretch its shares.
        shown = (mixture.cumsum(axis=0)[:-1] <= (np.arange(width) * _GOLDEN + 0.5) % 1).sum(axis=0)
        out.print(Text.assemble(" stages".ljust(_MARGIN), *(marks[colour] for colour in shown)))
    labelled = zip(marks, view.palette.labels(), strict=True)
    legend = Columns((Text.assemble(mark, f" {label}") for mark, label in labelled), (0, 2))
    out.print(Padding.indent(legend, _MARGIN), width=_MARGIN + width, soft_wrap=False)


def print_lengths(view: Preview, width: int = 40) -> None:
    """How many examples have each length, and the fill of each of the first batches."""
    if (sample := sample_lengths(view)) is None:
        return
    fills, out = sample.fills[:width], console()
    bars = _BARS if out.encoding.startswith("utf") else _PLAIN_BARS
    shortest, median, longest = sample.spread()
    spread = f"{shortest} to {longest} on a log scale, median {median}"
    for title, heights, note in (
        ("lengths", sample.histogram(width), spread),
        ("fill", fills, f"{fills.min():.2%} to {fills.max():.2%} in the first steps"),
    ):
        line = "".join(bars[level] for level in np.ceil(8 * heights.round(6)).astype(int))
        out.print(f" {title}".ljust(_MARGIN) + f"{line.ljust(width)}  {note}")
    out.print()


def print_batches(view: Preview, steps: int = 5, seats: int = 32) -> None:
    """The first batches, with a cell for each example."""
    out, marks = console(), _marks(view.palette)
    for step, classes in enumerate(view.first_batches(steps)):
        cells = [marks[colour] for colour in view.palette.colours_of(classes[:seats]).tolist()]
        padding = " " * (min(view.batch_size, seats) - len(cells))
        end = "... " if len(classes) > seats else padding + "  "
        title = f" step {step}".ljust(_MARGIN)
        out.print(Text.assemble(title, *cells, end, composition(classes, view.palette)))


def composition(classes: Ints, palette: Palette, limit: int = 3) -> str:
    """The commonest classes of a batch, in words."""
    found, counts = np.unique(classes, return_counts=True)
    if len(classes) == len(found) > limit:
        return f"{len(found):,} classes, one example each"
    commonest = np.argsort(-counts, kind="stable")[:limit]
    words = [f"{palette.name(int(found[at]))} ({counts[at]:,})" for at in commonest]
    return ", ".join(words) + (f" and {len(found) - limit:,} more" if len(found) > limit else "")


def _marks(palette: Palette) -> list[Text]:
    """Each mark is a letter as well as a colour, so that a strip can be read in a log."""
    initials = [label[:1] for label in palette.labels()]
    usable = len(set(initials)) == len(palette.names) and all(
        initial.isascii() and initial.isalnum() for initial in initials
    )
    letters = initials if usable else list(string.ascii_lowercase[: len(palette)])
    return [Text(x, f"black on {colour}") for x, colour in zip(letters, COLOURS, strict=False)]
