"""Runs a build on this machine as far as its plan: it reads every example, and moves none."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from preshuffle.options import Options, OutputOptions
from preshuffle.options.memory import Budget
from preshuffle.outputs import OutputFormat, output_of
from preshuffle.pipelines.runners.disk_space import (
    Space,
    folder_size,
    shortages,
    space_for,
    stored_bytes,
)
from preshuffle.pipelines.runners.local_run import local_budget, threaded_pipeline
from preshuffle.planning.plan import Plan
from preshuffle.planning.repeats import first_repeats
from preshuffle.records.block import Block, sizes_of, with_columns, without
from preshuffle.records.pointers import POINTERS
from preshuffle.report.continuation import continued_facts, duplicate_facts, seen_counts
from preshuffle.report.summary import class_columns, class_facts, split_files, totals_of
from preshuffle.report.tokens import token_facts
from preshuffle.transforms import MapExamples, PartitionByClass, ReadExamples
from preshuffle.transforms._runtime.context import RunContext
from preshuffle.transforms._runtime.monitor import LocalMonitor
from preshuffle.transforms._runtime.step import for_steps
from preshuffle.transforms._runtime.transport import SpillTransport
from preshuffle.writing.finalize import counts_of


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    output: OutputFormat
    space: Space
    shortages: list[str]  # Why a local build would be refused for lack of space.

    def summary(self) -> dict[str, Any]:
        """The keys of a build's summary, where a plan knows them."""
        plan, splits = self.plan, defaultdict[str, Counter[str]](Counter)
        for epoch in plan.epochs:
            splits[epoch.split].update(
                steps=int(epoch.batching.steps),
                read=0 if epoch.number else int(epoch.found.sum()),
                written=int(epoch.written.sum()),
                repeated=int(epoch.repeated.sum()),
                dropped=int(epoch.dropped.sum()),
                epochs=1,
                shards=epoch.shards,
                bytes=stored_bytes(plan, epoch, self.output),
            )
        continued, train = {}, [epoch for epoch in plan.epochs if epoch.split == "train"]
        if plan.inputs.continued and train:
            continued = continued_facts(
                plan.inputs.first_step, counts_of(train[0]), counts_of(train[-1])
            )
        return {
            "ok": True,
            **class_facts(plan.counted.names, plan.counted.sizes, plan.inputs),
            **totals_of(splits),
            "rejected": plan.inputs.rejected,
            "splits": splits,
            **token_facts(
                plan.inputs,
                [x.unpadded_tokens for x in plan.epochs],
                [x.padded_tokens for x in plan.epochs],
            ),
            **split_files(plan.inputs),
            **duplicate_facts(plan.inputs),
            **continued,
            "temp_bytes": self.space.temp,
            "peak_bytes": self.space.together,
            "warnings": [*plan.warnings, *(text.replace("\n", " ") for text in self.shortages)],
        }

    def class_counts(self) -> dict[str, dict[str, dict[str, int]]]:
        """The counts of each class in the first epoch of each split."""
        names, counts = self.plan.counted.names.to_pylist(), {}
        for epoch in self.plan.epochs:
            if epoch.number == 0:
                table = counts_of(epoch)
                rows = table.select(class_columns(table)).to_pylist()
                if self.plan.inputs.continued and epoch.split == "train":
                    steps = first_repeats(self.plan.epochs).tolist()
                    seen = seen_counts(table).to_pylist()
                    for row, own, step in zip(rows, seen, steps, strict=True):
                        row.update(own, repeats_from=step if step >= 0 else None)
                counts[epoch.split] = dict(zip(names, rows, strict=True))
        return counts


class _Planned(Exception):
    """Ends the pipeline as soon as there is a plan."""

    def __init__(self, plan: Plan, waiting: int) -> None:
        self.plan, self.waiting = plan, waiting


@dataclass(frozen=True)
class _MeasuringTransport(SpillTransport):
    """Keeps only the payloads' sizes. Where a build would spill them, it notes how many bytes."""

    keeps_payloads: bool = False  # The plan of packed rows is known only once they are packed.

    def park(self, block: Block) -> Block:
        if self.keeps_payloads:
            return super().park(block)
        examples = block.examples
        sizes = sizes_of(examples)
        if "payload" in examples.column_names and "file" not in examples.column_names:
            with open(os.path.join(self.folder, f"weight-{block.key}"), "w") as note:
                note.write(str(sizes.sum()))
        return Block(block.key, with_columns(without(examples, "payload", *POINTERS), size=sizes))

    def waiting(self) -> int:
        """The bytes that a build would have in its temporary folder by now."""
        total = folder_size(self.folder)
        for name in os.listdir(self.folder):
            if name.startswith("weight-"):
                with open(os.path.join(self.folder, name)) as note:
                    total += int(note.read())
        return total


def dry_run(
    options: Options,
    beam_flags: Sequence[str] = (),
    *,
    budget: Budget | None = None,
    monitor: LocalMonitor | None = None,
) -> DryRun:
    budget = budget or local_budget(options)
    monitor = monitor or LocalMonitor()
    parent = options.temp_dir and os.path.expanduser(options.temp_dir)
    if parent:
        os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="preshuffle-plan-", dir=parent) as temp:
        transport = _MeasuringTransport(temp, keeps_payloads=bool(options.pack))

        def stop(plan: Plan) -> None:
            raise _Planned(plan, transport.waiting())

        monitor.on_plan.append(stop)
        context = RunContext(budget, transport, monitor, is_local=True)
        try:
            with threaded_pipeline(context, monitor, beam_flags) as pipeline:
                own = for_steps(options)
                pipeline | ReadExamples(own) | MapExamples(own) | PartitionByClass(own)
        except _Planned as planned:
            output = output_of(OutputOptions.of(options))
            in_memory = budget.held_bytes if output.payloads.name == "rows" else 0
            space = space_for(planned.plan, output, budget, max(planned.waiting - in_memory, 0))
            return DryRun(planned.plan, output, space, _shortages(space, options))
    raise AssertionError("The pipeline ended without a plan.")


def _shortages(space: Space, options: Options) -> list[str]:
    if options.output is None:
        return []
    beside = tempfile.gettempdir() if "://" in options.output else options.output
    return list(shortages(space, options.output, options.temp_dir or beside))
