"""CollectExamples: a user's PCollection in, blocks of examples out."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from preshuffle.errors import UsageError
from preshuffle.inputs.elements import sorting
from preshuffle.options import FUNCTION, SOURCE, Options
from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.reading.elements import ElementCounts, ElementReader, stats_in
from preshuffle.records.block import Block
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import (
    Each,
    Once,
    Only,
    Receive,
    Send,
    UnhintedTransform,
)
from preshuffle.transforms._runtime.step import (
    DRIVER_OPTIONS,
    Handover,
    checked,
    options_in,
    setup_of,
    used_in_reading,
)

Elements: TypeAlias = beam.PCollection | Mapping[str, beam.PCollection]


class CollectExamples(UnhintedTransform):
    """Makes `Block`s of a PCollection of `tf.train.Example`s, bytes or dicts.

    A dict of PCollections is several sources, named by its keys. The result depends only on which
    elements there are: not on their order, their bundles or the runner.

    Args:
        options: What to build, without `input`.
        class_by: Gives an element's class as a str, an int or bytes, instead of a feature.
        order_by: Gives an element's key. The keys are the input order, which `no_shuffle` keeps.
    """

    def __init__(
        self,
        options: Options,
        *,
        class_by: Callable[[Any], str | int | bytes] | None = None,
        order_by: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        _check(options, class_by, order_by)
        self._options, self._class_by, self._order_by = options, class_by, order_by

    def expand(self, elements: Elements) -> beam.PCollection:
        sources = _sources(elements)
        pipeline, options = next(iter(sources.values())).pipeline, self._options
        budget = context_of(pipeline).budget
        class_by = (FUNCTION,) if self._class_by else options.class_by or (SOURCE,)
        reader = ElementReader(setup_of(options, budget), [*sources], class_by)

        collected, rules = [], (self._class_by, self._order_by, options.max_record_size, budget)
        for number, source in enumerate(sources.values()):
            if not source.windowing.is_default():
                source |= f"Unwindow{number}" >> beam.WindowInto(GlobalWindows())
            collect = _Collect(functools.partial(sorting.Collector, number, *rules))
            collected.append(source | f"Collect{number}" >> beam.ParDo(collect))
        rows = collected[0] if len(collected) == 1 else collected | beam.Flatten()
        samples = rows | "Sample" >> Each(sorting.sample, budget)
        cuts = AsSingleton(pipeline | "Cut" >> Once(sorting.choose_cuts, AsIter(samples)))
        groups = rows | "Scatter" >> Send(sorting.to_groups, cuts)
        buckets = (groups,) | "Forward" >> Receive(sorting.to_buckets, cuts, budget) | Send()
        columns = None
        if reader.needs_columns:
            stats = AsIter(rows | "Survey" >> Each(stats_in))
            columns = AsSingleton(pipeline | "Settle" >> Once(reader.columns_of, stats))
        results = (buckets,) | "Sort" >> Receive(reader.read_bucket, columns)
        counts = AsIter(results | Only(ElementCounts))
        inputs = pipeline | "Account" >> Once(reader.account, counts, columns)
        used = used_in_reading(options, "CollectExamples")
        if not self._order_by:  # Then there is no input order to keep.
            used["no_shuffle"] = "CollectExamples"
        return Handover("CollectExamples", options, used, inputs).leave_on(results | Only(Block))


class _Collect(beam.DoFn):
    # Without annotations, because Beam would act on them.

    def __init__(self, new_collector: Callable[[], sorting.Collector]) -> None:
        self._new_collector = new_collector

    def start_bundle(self) -> None:
        self._collector = self._new_collector()

    def process(self, element):  # type: ignore[no-untyped-def]
        return self._collector.add(element)

    def finish_bundle(self):  # type: ignore[no-untyped-def]
        return map(GlobalWindows.windowed_value, self._collector.take())


def _sources(elements: Elements) -> dict[str, beam.PCollection]:
    sources = dict(elements) if isinstance(elements, Mapping) else {"examples": elements}
    for name, source in sources.items():
        if not (isinstance(name, str) and name and isinstance(source, beam.PCollection)):
            raise UsageError(
                "The examples are neither a PCollection nor a dict of them by name.\n"
                "Apply this to one of these, or read files with ReadExamples."
            )
        if source.element_type in (Block, NumberedBlock, Placement):
            raise UsageError(
                f"CollectExamples and BuildDataset expect examples, and {name!r} holds "
                f"{source.element_type.__name__}s.\nApply the remaining steps to it, one by one."
            )
        if not source.is_bounded:
            raise UsageError(
                f"The PCollection {name!r} is unbounded, and a shuffle needs every example.\n"
                "Write the stream to files, and build from those."
            )
    return sources


def _check(options: Options, class_by: object, order_by: object) -> None:
    for_files = set(options_in("input", "tables")) - {"max_record_size"}
    checked(options, "CollectExamples", [*sorted(for_files), *DRIVER_OPTIONS])
    for name, function in (("class_by", class_by), ("order_by", order_by)):
        if not (function is None or callable(function)):
            raise UsageError(
                f"{name} must be a function of an element here, and is {function!r}.\n"
                "Give a function. To take the class from a feature, use Options(class_by=...)."
            )
    if FUNCTION in (options.class_by or ()):
        raise UsageError(
            f"{FUNCTION} only says in a manifest that a function gave the classes.\n"
            "Give that function as the transform's own class_by."
        )
    if class_by and options.class_by:
        raise UsageError("class_by is given as a function and in the options.\nGive one of them.")
    if options.no_shuffle and not order_by:
        raise UsageError(
            "no_shuffle keeps the input order, and a PCollection has none.\n"
            "Give order_by, a function from an element to its key."
        )
