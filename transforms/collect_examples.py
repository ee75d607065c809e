"""CollectExamples: a user's PCollection in, blocks of examples out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from preshuffle.block import Block, Parcel
from preshuffle.budget import Budget
from preshuffle.errors import UsageError
from preshuffle.inputs.elements import FUNCTION, sorting
from preshuffle.inputs.elements.labelling import Labelling, Receipt, account, label_bucket
from preshuffle.options import SOURCE, Options
from preshuffle.transforms.primitives import Each, Flow, Once, Only, Receive, Send, Transform
from preshuffle.transforms.site import site_of

Elements: TypeAlias = beam.PCollection | Mapping[str, beam.PCollection]


class CollectExamples(Transform):
    """Stands in for `ReadExamples`, for a PCollection of `tf.train.Example`s, bytes or dicts.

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

    def expand(self, elements: Elements) -> Flow:
        sources = _sources(elements)
        pipeline, options = next(iter(sources.values())).pipeline, self._options
        budget = site_of(pipeline).budget
        class_by = (FUNCTION,) if self._class_by else options.class_by or (SOURCE,)
        labelling = Labelling(options, list(sources), class_by)

        def collect(number: int, source: beam.PCollection) -> beam.PCollection:
            rules = sorting.Rules(number, self._class_by, self._order_by, options.max_record_size)
            if not source.windowing.is_default():
                source |= f"Unwindow{number}" >> beam.WindowInto(GlobalWindows())
            return source | f"Collect{number}" >> beam.ParDo(_Collect(rules, budget))

        def forward(
            _: int, parcels: Iterable[pa.RecordBatch], cuts: sorting.Cuts
        ) -> Iterator[Parcel]:
            return sorting.to_buckets(parcels, cuts, budget)

        def label(bucket: int, parcels: Iterable[pa.RecordBatch]) -> Iterator[Block | Receipt]:
            return label_bucket(bucket, sorting.in_order(parcels, budget), labelling)

        collected = [collect(*pair) for pair in enumerate(sources.values())]
        rows = collected[0] if len(collected) == 1 else collected | beam.Flatten()
        samples = rows | "Sample" >> Each(sorting.sample, budget)
        cuts = AsSingleton(pipeline | "Cut" >> Once(sorting.choose_cuts, AsIter(samples)))
        groups = rows | "Scatter" >> Send(sorting.to_groups, cuts)
        buckets = (groups,) | "Forward" >> Receive(forward, cuts) | Send()
        results = (buckets,) | "Sort" >> Receive(label)
        inputs = pipeline | "Account" >> Once(account, AsIter(results | Only(Receipt)), labelling)
        return Flow(results | Only(Block), inputs)


class _Collect(beam.DoFn):
    # Without annotations, because Beam would act on them.

    def __init__(self, rules: sorting.Rules, budget: Budget) -> None:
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
        if not source.is_bounded:
            raise UsageError(
                f"The PCollection {name!r} is unbounded, and a shuffle needs every example.\n"
                "Write the stream to files, and build from those."
            )
    return sources


def _check(options: Options, class_by: object, order_by: object) -> None:
    unset = Options(max_record_size=options.max_record_size)
    for name, spec in Options.specs().items():
        for_files = spec.group in ("input", "tables", "local runs") or name == "reuse"
        if for_files and getattr(options, name) != getattr(unset, name):
            raise UsageError(
                f"The option {name} has no meaning for a PCollection in a pipeline of your own.\n"
                "Leave it out."
            )
    for name, function in (("class_by", class_by), ("order_by", order_by)):
        if not (function is None or callable(function)):
            raise UsageError(
                f"{name} must be a function of an element here, and is {function!r}.\n"
                "Give a function. To take the class from a feature, use Options(class_by=...)."
            )
    if class_by and options.class_by:
        raise UsageError("class_by is given as a function and in the options.\nGive one of them.")
    if options.no_shuffle and not order_by:
        raise UsageError(
            "no_shuffle keeps the input order, and a PCollection has none.\n"
            "Give order_by, a function from an element to its key."
        )
