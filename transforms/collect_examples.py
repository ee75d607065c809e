"""CollectExamples: a user's PCollection in, blocks of examples out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from preshuffle.errors import UsageError
from preshuffle.inputs.elements import sorting
from preshuffle.inputs.elements.labelling import (
    ElementCounts,
    Labelling,
    account,
    columns_of,
    label_bucket,
    stats_in,
)
from preshuffle.options import FUNCTION, SOURCE, Options, OutputOptions, SplitOptions
from preshuffle.options.memory import Budget
from preshuffle.outputs import output_of
from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.records.block import Block, Parcel
from preshuffle.records.schema import Schema
from preshuffle.transforms._runtime.beam_internals import UnhintedTransform
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import Each, Once, Only, Receive, Send
from preshuffle.transforms._runtime.step import (
    DRIVER_OPTIONS,
    Handover,
    checked,
    options_in,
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
        output = output_of(OutputOptions.of(options))
        labelling = Labelling(SplitOptions.of(options), list(sources), class_by, output)

        def collect(number: int, source: beam.PCollection) -> beam.PCollection:
            rules = sorting.RowRules(
                number, self._class_by, self._order_by, options.max_record_size
            )
            if not source.windowing.is_default():
                source |= f"Unwindow{number}" >> beam.WindowInto(GlobalWindows())
            return source | f"Collect{number}" >> beam.ParDo(_Collect(rules, budget))

        def forward(
            _: int, parcels: Iterable[pa.RecordBatch], cuts: sorting.Cuts
        ) -> Iterator[Parcel]:
            return sorting.to_buckets(parcels, cuts, budget)

        def label(
            bucket: int, parcels: Iterable[pa.RecordBatch], columns: Schema | None
        ) -> Iterator[Block | ElementCounts]:
            return label_bucket(bucket, sorting.in_order(parcels, budget), labelling, columns)

        collected = [collect(*pair) for pair in enumerate(sources.values())]
        rows = collected[0] if len(collected) == 1 else collected | beam.Flatten()
        samples = rows | "Sample" >> Each(sorting.sample, budget)
        cuts = AsSingleton(pipeline | "Cut" >> Once(sorting.choose_cuts, AsIter(samples)))
        groups = rows | "Scatter" >> Send(sorting.to_groups, cuts)
        buckets = (groups,) | "Forward" >> Receive(forward, cuts) | Send()
        columns = None
        if not output.wants_records:  # A column's type depends on all the elements.
            stats = AsIter(rows | "Survey" >> Each(stats_in))
            columns = AsSingleton(pipeline | "Settle" >> Once(columns_of, stats, labelling))
        results = (buckets,) | "Sort" >> Receive(label, columns)
        inputs = pipeline | "Account" >> Once(
            account, AsIter(results | Only(ElementCounts)), labelling, columns
        )
        used = used_in_reading(options, "CollectExamples")
        if not self._order_by:  # Then there is no input order to keep.
            used["no_shuffle"] = "CollectExamples"
        return Handover("CollectExamples", options, used, inputs).leave_on(results | Only(Block))


class _Collect(beam.DoFn):
    # Without annotations, because Beam would act on them.

    def __init__(self, rules: sorting.RowRules, budget: Budget) -> None:
        self._rules, self._budget = rules, budget

    def start_bundle(self) -> None:
        self._collector = sorting.Collector(self._rules, self._budget)

    def process(self, element):  # type: ignore[no-untyped-def]
        self._collector.add(element)
        return self._collector.take() if self._collector.is_full() else []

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
