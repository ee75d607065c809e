"""CollectExamples: a user's PCollection in, blocks of examples out."""

import dataclasses
import functools
import operator
from collections.abc import Callable

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from preshuffle.inputs.elements.collecting import BadElement, Collector
from preshuffle.options import FUNCTION
from preshuffle.options.source import Source
from preshuffle.reading import element_order
from preshuffle.reading.elements import ElementCounts, ElementReader
from preshuffle.reading.tokenizer_files import find_tokenizer
from preshuffle.records.block import Block
from preshuffle.transforms._runtime.arguments import Elements, TransformOfElements, sources_of
from preshuffle.transforms._runtime.beam_schema import declared_type
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.primitives import (
    Each,
    Gather,
    Once,
    Only,
    OwnElement,
    Receive,
    Send,
    transform,
)
from preshuffle.transforms._runtime.step import (
    DRIVER_OPTIONS,
    Handover,
    options_in,
    setup_of,
    used_in_reading,
)

_TAKEN = "max_bad_records", "max_record_size", "class_names", "columns", "types", "na_values"
_TOKENIZING = "tokenizer", "text_column", "eos"
_CONTINUING = "continue_from", "at_step", "without"


class CollectExamples(TransformOfElements):
    """Makes `Block`s of a PCollection of dicts, rows, Arrow tables, `tf.train.Example`s or bytes.

    A dict of PCollections is several sources, named by its keys. The result depends only on which
    elements there are: not on their order, their bundles or the runner.

    Args:
        options: What to build, without `input`.
        class_by: A feature's name, or a function from an element to a str, an int or bytes.
        order_by: Likewise for an element's key. The keys are the order that `no_shuffle` keeps.
        **keywords: More options.
    """

    refused = (
        *(x for x in options_in("input", "tables") if x not in _TAKEN + _TOKENIZING + _CONTINUING),
        *DRIVER_OPTIONS,
    )

    def expand(self, elements: Elements) -> beam.PCollection:
        sources, options = sources_of(elements), self.options
        pipeline = next(iter(sources.values())).pipeline
        setup = setup_of(options, context_of(pipeline).budget)
        named = dataclasses.replace(
            setup.options,
            input=tuple(Source(path="", name=name) for name in sources),
            class_by=(FUNCTION,) if self._class_by else options.class_by,
        )
        reader, each = ElementReader(dataclasses.replace(setup, options=named)), []
        for number, source in enumerate(sources.values()):
            rules = number, declared_type(source), self._class_by, self._order_by
            if not source.windowing.is_default():
                source |= f"Unwindow{number}" >> beam.WindowInto(GlobalWindows())
            collect = beam.ParDo(_Collect(functools.partial(reader.collector, *rules)))
            each.append(source | f"Collect{number}" >> collect.with_output_types(OwnElement))

        collected = each[0] if len(each) == 1 else each | beam.Flatten()
        findings = AsIter(collected | "Survey" >> Each(reader.survey))
        settle = functools.partial(reader.settle, tokenizer=find_tokenizer(options))
        settled = AsSingleton(pipeline | "Settle" >> Once(settle, findings))
        typed = collected | "Type" >> Each(reader.to_sort, settled)
        buckets = typed | Only(pa.RecordBatch) | "Sort" >> _ToBuckets()
        results, rejects = buckets | "Read" >> Receive(reader.read_bucket, settled), None
        if options.max_bad_records:
            set_aside = Gather(operator.attrgetter("source"), reader.set_aside, settled)
            bad = typed | Only(BadElement) | "SetAside" >> set_aside
            results = (results, bad) | "WithBad" >> beam.Flatten()
            rejects = results | "Rejects" >> Send()
        counts = AsIter(results | Only(ElementCounts))
        inputs = pipeline | "Account" >> Once(reader.account, counts, settled)

        used = used_in_reading(options, "CollectExamples")
        if not self._order_by:  # Then there is no input order to keep.
            used["no_shuffle"] = "CollectExamples"
        handover = Handover("CollectExamples", options, used, inputs, rejects)
        return handover.leave_on(results | Only(Block))


@transform
def _ToBuckets(rows: beam.PCollection) -> tuple[beam.PCollection, ...]:
    """Sends the rows to keys that rise with their `order`."""
    budget = context_of(rows.pipeline).budget
    samples = rows | "Sample" >> Each(element_order.sample, budget)
    cuts = AsSingleton(rows.pipeline | "Cut" >> Once(element_order.choose_cuts, AsIter(samples)))
    groups = rows | "Scatter" >> Send(element_order.to_groups, cuts, budget)
    forwarded = (groups,) | "Forward" >> Receive(element_order.to_buckets, cuts, budget) | Send()
    return forwarded, rows | "Direct" >> Send(element_order.to_few_buckets, cuts, budget)


class _Collect(beam.DoFn):
    # Without annotations, because Beam would act on them.

    def __init__(self, new_collector: Callable[[], Collector]) -> None:
        self._new_collector = new_collector

    def start_bundle(self) -> None:
        self._collector = self._new_collector()

    def process(self, element):  # type: ignore[no-untyped-def]
        return self._collector.add(element)

    def finish_bundle(self):  # type: ignore[no-untyped-def]
        return map(GlobalWindows.windowed_value, self._collector.take())
