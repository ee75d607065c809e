"""PlanBatches: any elements in, their batches out."""

import logging
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from preshuffle.inputs.elements.collecting import Function
from preshuffle.inputs.elements.wrapping import CLASS, KEY, Wrapper, unwrapped
from preshuffle.options import ReadOptions
from preshuffle.planning.plan import Plan
from preshuffle.records.block import PlannedBatch
from preshuffle.transforms._runtime.arguments import Elements, TransformOfElements, sources_of
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.move import Move
from preshuffle.transforms._runtime.primitives import Each, Receive
from preshuffle.transforms._runtime.step import handover_to, options_in
from preshuffle.transforms.collect_examples import CollectExamples
from preshuffle.transforms.order_batches import OrderBatches
from preshuffle.transforms.pack_batches import PackBatches
from preshuffle.transforms.partition_by_class import PartitionByClass
from preshuffle.transforms.shuffle_examples import ShuffleExamples
from preshuffle.writing import ranges

_FOR_FILES = *options_in("input", "tables", "output", "local runs"), "pack", "pack_length"


class PlanBatches(TransformOfElements):
    """Shuffles, partitions, packs and orders any elements, and gives them as `PlannedBatch`es.

    It takes a PCollection, or a dict of them as named sources, and writes no file. The batches
    depend only on which elements there are: not on their order, their bundles or the runner.

    Args:
        options: Those for batches, order, mixing and splits.
        class_by: A feature's name, or a function from an element to a str, an int or bytes.
        order_by: Likewise for an element's key. With distinct keys, the batches are those that
            `BuildDataset` would store.
        **keywords: More options.
    """

    refused = tuple(name for name in _FOR_FILES if name != "max_record_size")
    why_refused = (
        "for PlanBatches, which has no files and changes no element.\n"
        "Leave it out, or use BuildDataset."
    )

    def expand(self, elements: Elements) -> beam.PCollection:
        rows, coders, reading = {}, [], ReadOptions.of(self.options)
        for number, (name, source) in enumerate(sources_of(elements).items()):
            coders.append(coder := beam.coders.registry.get_coder(source.element_type))
            wrap = Wrapper(number, coder, self._class_by, self._order_by, reading).row_of
            rows[name] = source | f"Wrap{number}" >> _untyped_map(wrap)
        collect = CollectExamples(
            self.options,
            class_by=self._class_by and operator.itemgetter(CLASS),
            order_by=operator.itemgetter(KEY),
            format="parquet",  # Its payloads are rows.
            types={CLASS: "skip", KEY: "skip"},
        )
        placements = (
            rows
            | collect
            | PartitionByClass(collect.options)
            | ShuffleExamples()
            | PackBatches()
            | OrderBatches()
        )
        plan = handover_to("PlanBatches", placements, "OrderBatches").facts
        plan | "Warn" >> Each(_log_warnings)
        budget = context_of(plan.pipeline).budget

        def batches(
            key: int, parcels: Iterable[pa.RecordBatch], plan: Plan, coders: Sequence[Any]
        ) -> Iterator[PlannedBatch]:
            epoch, decoders = ranges.addressee(plan, key)[0], [coder.decode for coder in coders]
            is_pure = epoch.options.batching == "pure"
            for step, class_index, payloads in ranges.batches_in(key, parcels, plan, budget):
                name = plan.counted.names[class_index].as_py() if is_pure else None
                members = unwrapped(payloads, decoders)
                yield PlannedBatch(epoch.split, epoch.number, step, name, members)

        sent = placements | "MoveToRanges" >> Move(ranges.set_out)
        return sent | "Batch" >> Receive(batches, AsSingleton(plan), coders, gives=PlannedBatch)


def _untyped_map(function: Function) -> beam.PTransform:
    """Beam would act on the function's annotations."""
    return beam.Map(lambda element: function(element)).with_output_types(Any)


def _log_warnings(plan: Plan) -> Iterable[None]:
    for warning in plan.warnings:
        logging.getLogger("preshuffle").warning(warning)
    return ()
