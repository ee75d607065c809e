"""The parts of the page, from top to bottom."""

import itertools
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np

from preshuffle.kernel.arrays import ints
from preshuffle.options import Options, flag
from preshuffle.options.stages import Stage
from preshuffle.reader import load
from preshuffle.reader.batch import examples_in
from preshuffle.report import summary as report
from preshuffle.report.continuation import renamed
from preshuffle.report.lengths import run_mixture, sample_lengths, stage_mixture
from preshuffle.report.order_strip import composition
from preshuffle.report.page import charts
from preshuffle.report.page import gallery as examples
from preshuffle.report.page.markup import Content, table, tag
from preshuffle.report.page.scatter import BUFFER, Positions, buffered_positions, stored_positions
from preshuffle.report.preview import Preview
from preshuffle.report.tokens import unit_of
from preshuffle.report.words import count, figure, printable, shorten, size

_CLASS_ROWS = 30
_MOSAIC_STEPS, _MOSAIC_SEATS = 96, 32
_SAMPLE_STEPS, _SAMPLE_SEATS, _SAMPLE_BYTES = 3, 12, 512 << 20


def header(view: Preview, output: str) -> Element:
    manifest, epoch = view.stored.manifest, view.epoch
    mode, budget = view.options.batching, view.options.sequences.batch_tokens
    counted = (
        count(epoch.written, "example"),
        count(report.stored_class_facts(view.stored)["classes"], "class", "classes"),
        count(epoch.steps, f"{mode} batch", f"{mode} batches"),
    )
    figures = [
        *(words.split(" ", 1) for words in counted),
        (
            figure(budget or view.batch_size),
            f"{unit_of(manifest.inputs)} a batch" if budget else "batch size",
        ),
        (size(sum(shard.size for shard in epoch.shards)), count(len(epoch.shards), "shard")),
    ]
    return tag(
        "header",
        tag("h1", printable(output), tag("small", f"{view.split}, epoch {view.number}")),
        tag("ul", (tag("li", tag("b", big), what) for big, what in figures), class_="figures"),
        (tag("p", printable(warning), class_="warning") for warning in manifest.warnings),
    )


def run(view: Preview) -> list[Element]:
    """A continuation's steps, after those that the run took before it."""
    inputs = view.stored.manifest.inputs
    if not inputs.continued or view.split != "train":
        return []
    last = inputs.first_step + view.stored.manifest.splits["train"].steps
    mixture, palette = run_mixture(view.stored, last, 512)
    marks = (
        tag("i", class_="switch", style=f"left:{step / last:.3%}", title=f"step {step:,}")
        for step in itertools.accumulate(dataset.steps for dataset in inputs.earlier)
    )
    chart = _figure(
        "Classes",
        f"this dataset begins at the {'last ' * (len(inputs.earlier) > 1)}mark, "
        f"at step {inputs.first_step:,}",
        tag("div", charts.stacked(mixture, palette), marks, class_="run"),
        _axis("0", "step of the run", f"{last:,}"),
    )
    return [tag("section", tag("h2", "The whole run"), charts.legend(palette), chart)]


def order(view: Preview) -> Element:
    palette, epoch = view.palette, view.epoch
    before, after = ints(view.before["class"]), view.sampled_classes()
    batches, seats = view.first_batches(_MOSAIC_STEPS), min(view.batch_size, _MOSAIC_SEATS)
    cut = f", the first {seats} examples of each" if seats < view.batch_size else ""
    return tag(
        "section",
        tag("h2", "Class by step"),
        charts.legend(palette),
        _pair(
            _figure(
                "Input",
                _sampled(len(before), epoch.read),
                charts.mixture(before, palette),
                _axis("0", "example", f"{epoch.read:,}"),
            ),
            _figure(
                "Output",
                _sampled(len(after), epoch.written),
                charts.mixture(after, palette),
                _axis("0", "step", f"{epoch.steps:,}"),
            ),
        ),
        _figure(
            "Close up",
            f"a column for each batch{cut}",
            tag("div", charts.mosaic(batches, seats, palette), class_="thin" * (seats < 4)),
            _axis("0", "step", f"{len(batches):,}"),
        ),
    )


def stages(view: Preview) -> list[Element]:
    if (mixture := stage_mixture(view, 256)) is None:
        return []
    epochs = view.stored.manifest.splits[view.split].epochs
    axis = _axis("0", "step", f"{sum(epoch.steps for epoch in epochs):,}")
    chart = _figure(
        "Classes", count(len(epochs), "stage"), charts.stacked(mixture, view.palette), axis
    )
    return [tag("section", tag("h2", "The schedule"), charts.legend(view.palette), chart)]


def lengths(view: Preview) -> list[Element]:
    if (sample := sample_lengths(view)) is None:
        return []
    fills = sample.fills[:_MOSAIC_STEPS]
    shortest, median, longest = sample.spread()
    figures = _pair(
        _figure(
            "Lengths of the pieces" if view.options.sequences.pack else "Lengths",
            f"median {median}, in the first {count(len(sample.fills), 'step')}",
            charts.bars(sample.histogram(48), "How many have each length"),
            _axis(shortest, "length, on a log scale", longest),
        ),
        _figure(
            "Fill",
            f"from {fills.min():.2%} to {fills.max():.2%} of a batch is not padding",
            charts.bars(fills, "The fill of each batch"),
            _axis("0", "step", f"{len(fills):,}"),
        ),
    )
    return [tag("section", tag("h2", "Lengths and fill"), figures)]


def positions(view: Preview) -> Element:
    def plot(title: str, points: Positions) -> Element:
        r = points.correlation
        return _figure(
            title,
            "" if r is None else f"correlation {round(r, 2) + 0.0:.2f}",
            tag("div", tag("span", "output position"), charts.scatter(points, view.palette)),
            _axis("first", "input position", "last"),
            style="plot",
        )

    buffered = buffered_positions(ints(view.before["class"]), view.epoch.read)
    return tag(
        "section",
        tag("h2", "Where the examples went"),
        _pair(
            plot(f"A shuffle buffer of {BUFFER:,}, simulated", buffered),
            plot(
                "This dataset, in epoch 0" if view.number else "This dataset",
                stored_positions(view),
            ),
        ),
    )


def classes(view: Preview) -> Element:
    palette, epoch = view.palette, view.epoch

    def cells(row: report.ClassRow) -> list[Content]:
        numbers = np.array([] if row.number is None else [row.number], np.int64)
        found, written = row.counts[:2]
        return [
            [*map(charts.swatch, palette.colours_of(numbers).tolist()), row.name],
            f"{found / epoch.read:.2%}",
            f"{written / epoch.written:.2%}",
            *(f"{number:,}" for number in row.counts),
        ]

    rows = report.class_rows(palette.names, view.counts, _CLASS_ROWS)
    headings = renamed(["class", "before", "after", *report.CLASS_COUNTS], view.counts)
    return tag(
        "section",
        tag("h2", "Class shares"),
        _figure("Before", "", charts.shares(ints(view.counts["found"]), palette)),
        _figure("After", "", charts.shares(ints(view.counts["written"]), palette)),
        table(headings, map(cells, rows)),
    )


def batches(view: Preview) -> Element:
    shards = view.epoch.shards
    if sum(shard.size for shard in shards) / view.epoch.steps > _SAMPLE_BYTES:
        content: Content = tag("p", "The batches are too large to be loaded for this page.")
    elif view.batch_size == 1:
        shown = [example for _, some in _first_batches(view, _SAMPLE_SEATS) for example in some]
        content = _figure(f"Steps 0 to {len(shown) - 1}", "", examples.present(shown))
    else:
        content = [
            _figure(f"Step {step}", note, examples.present(shown))
            for step, (note, shown) in enumerate(_first_batches(view, _SAMPLE_STEPS))
        ]
    return tag("section", tag("h2", "First batches"), content)


def build(view: Preview, output: str) -> Element:
    stored, manifest = view.stored, view.stored.manifest
    splits = report.split_rows(report.summary(stored, output)["splits"])
    sources = (
        [shorten(x.name, 60), printable(x.path), x.format, f"{x.files:,}", size(x.bytes)]
        for x in manifest.inputs.sources[:_CLASS_ROWS]
    )
    hidden = len(manifest.inputs.sources) - _CLASS_ROWS
    defaults = Options().stored()
    chosen = [
        f"{flag(name)} {shorten(_spell(name, each), 200)}".removesuffix(" True")
        for name, value in stored.options.stored().items()
        if value != defaults.get(name) or name == "seed"
        for each in (value if name == "stage" else [value])
    ]
    lines = map(printable, report.reading_lines(stored, output, view.split))
    return tag(
        "section",
        tag("h2", "The build"),
        table(renamed(report.SPLIT_HEADINGS, view.counts), splits),
        table(["source", "path", "format", "files", "size"], sources),
        [tag("p", f"And {count(hidden, 'more source')}.")] if hidden > 0 else [],
        _figure("Options", "", tag("pre", " ".join(chosen))),
        _figure("Read it with", "", tag("pre", "\n".join(lines))),
    )


def _first_batches(view: Preview, steps: int) -> Iterator[tuple[str, list[examples.ExampleView]]]:
    palette, schema = view.palette, view.stored.manifest.inputs.schema
    planned = view.first_batches(steps)
    loaded = itertools.islice(
        load(view.stored.folder, view.split, schema={}).batches(view.number), len(planned)
    )
    for numbers, batch in zip(planned, loaded, strict=True):
        some = numbers[:_SAMPLE_SEATS]
        shown = [
            examples.view_of(record, palette.name(number, 40), colour, schema)
            for record, number, colour in zip(
                examples_in(batch), some.tolist(), palette.colours_of(some).tolist(), strict=False
            )
        ]
        cut = f"; the first {len(some)} are shown" if len(some) < len(numbers) else ""
        yield composition(numbers, palette) + cut, shown


def _spell(name: str, value: object) -> str:
    """A value as its flag takes it."""
    if isinstance(value, Stage):
        return f"{value.steps}:{_spell('weights', value.weights)}"
    if isinstance(value, dict):
        return ",".join(f"{key}={each}" for key, each in value.items())
    if not isinstance(value, tuple):
        return str(value)
    return "pattern:" * (name == "order") + ("x" if name == "resize" else ",").join(map(str, value))


def _sampled(sample: int, whole: int) -> str:
    return f"from a sample of {sample:,}" if sample < whole else ""


def _pair(*figures: Element) -> Element:
    return tag("div", figures, class_="pair")


def _figure(title: str, note: str, *content: Content, style: str = "") -> Element:
    return tag("figure", tag("figcaption", tag("b", title), note), content, class_=style)


def _axis(*labels: str) -> Element:
    return tag("div", (tag("span", label) for label in labels), class_="axis")
