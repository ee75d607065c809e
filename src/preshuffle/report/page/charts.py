"""Charts as SVG. They stretch to any width, so their text is HTML around them."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from preshuffle.kernel.arrays import Ints
from preshuffle.kernel.decode import Array
from preshuffle.report.page.markup import tag
from preshuffle.report.page.scatter import Positions
from preshuffle.report.palette import COLOURS, Palette

_COLUMNS, _POINTS = 64, 4000


def legend(palette: Palette) -> Element:
    entries = (tag("li", swatch(colour), label) for colour, label in enumerate(palette.labels()))
    return tag("ul", entries, class_="legend")


def swatch(colour: int) -> Element:
    return tag("i", class_="swatch", style=f"background:{COLOURS[colour]}")


def shares(sizes: Ints, palette: Palette) -> Element:
    """One bar, divided among the colours."""
    fractions = np.add.reduceat(sizes, palette.starts) / sizes.sum()
    parts = (
        tag(
            "span",
            f"{share:.0%}" if share >= 0.07 else "",
            style=f"flex:{share:.6f};background:{COLOURS[colour]}",
            title=f"{label}: {share:.2%}",
        )
        for colour, (label, share) in enumerate(zip(palette.labels(), fractions, strict=True))
        if share
    )
    return tag("div", parts, class_="shares")


def mixture(classes: Ints, palette: Palette) -> Element:
    """The shares of the colours in each stretch of a sequence of classes."""
    columns = min(_COLUMNS, len(classes))
    counts = np.zeros((len(palette), columns))
    np.add.at(
        counts, (palette.colours_of(classes), np.arange(len(classes)) * columns // len(classes)), 1
    )
    return stacked(counts / counts.sum(axis=0), palette)


def stacked(fractions: Array, palette: Palette) -> Element:
    """Columns that are divided among the colours. `fractions` has a row for each colour."""
    heights, columns = 100 * fractions, fractions.shape[1]
    tops = heights.cumsum(axis=0) - heights
    # Each box reaches the bottom and is painted over, so that rounding leaves no gaps.
    boxes = ((c, x, tops[c, x], 100 - tops[c, x]) for c, x in np.argwhere(heights > 0))
    return _boxes(boxes, 1, columns, 100, palette, "The classes in each stretch of the sequence")


def bars(heights: Array, description: str) -> Element:
    """A bar for each height from 0 to 1."""
    outline = "".join(f"M{x} 100h.85v{-100 * y:.4g}h-.85z" for x, y in enumerate(heights))
    return _svg([tag("path", d=outline, fill=COLOURS[0])], len(heights), 100, "boxes", description)


def mosaic(batches: Sequence[Ints], rows: int, palette: Palette) -> Element:
    """A column for each batch, and a cell for each of its first `rows` examples."""
    boxes = (
        (colour, step, seat, 1.0)
        for step, classes in enumerate(batches)
        for seat, colour in enumerate(palette.colours_of(classes[:rows]))
    )
    return _boxes(boxes, 0.8, len(batches), rows, palette, "The class of each example, by batch")


def scatter(points: Positions, palette: Palette) -> Element:
    some = np.linspace(0, len(points.before) - 1, min(len(points.before), _POINTS)).astype(np.int64)
    xs, ys = np.rint(1000 * points.before[some]), np.rint(1000 - 1000 * points.after[some])
    colours = palette.colours_of(points.classes[some])
    dots = (
        tag(
            "path",
            d="".join(f"M{x:.0f} {y:.0f}h.1" for x, y in zip(xs[own], ys[own], strict=True)),
            stroke=COLOURS[colour],
        )
        for colour in np.unique(colours)
        for own in [colours == colour]
    )
    style = "dots few" if len(some) < 500 else "dots"
    return _svg(dots, 1000, 1000, style, "Position in the output against position in the input")


def _boxes(
    boxes: Iterable[tuple[int, int, float, float]],
    box_width: float,
    width: int,
    height: int,
    palette: Palette,
    description: str,
) -> Element:
    """Draws boxes, given as (colour, left, top, height), with one path for each colour."""
    outlines = [list[str]() for _ in range(len(palette))]
    for colour, left, top, tall in boxes:
        outlines[colour].append(f"M{left} {top:.4g}h{box_width}v{tall:.4g}h-{box_width}z")
    paths = (
        tag("path", tag("title", label), d="".join(outline), fill=colour)
        for outline, label, colour in zip(outlines, palette.labels(), COLOURS, strict=False)
        if outline
    )
    return _svg(paths, width, height, "boxes", description)


def _svg(paths: Iterable[Element], width: int, height: int, style: str, label: str) -> Element:
    return tag(
        "svg",
        paths,
        viewBox=f"0 0 {width} {height}",
        preserveAspectRatio="none",
        class_=style,
        role="img",
        aria_label=label,
    )
