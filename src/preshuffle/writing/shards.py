"""Writes sorted ranges as parts, and joins the parts of each shard. Both are safe to repeat."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.dataset import filenames, index, origins
from preshuffle.dataset.checksum import create_summed, measure
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.staging import Staging
from preshuffle.kernel.arrays import ints
from preshuffle.kernel.hashing import ordered_total, total
from preshuffle.options.memory import Budget
from preshuffle.outputs import OutputFormat
from preshuffle.outputs.base import Progress, ShardFacts
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.records.heavy_work import alone_if
from preshuffle.storage import join, storage_of
from preshuffle.storage.direct_io import PIECE
from preshuffle.writing.losses import Losses, LossWatch, join_losses
from preshuffle.writing.ranges import SortedRange, address, addressee
from preshuffle.writing.samples import Sample, sample_output


@dataclass(frozen=True)
class WrittenShard:
    address: int
    shard: Shard
    hash: int
    notes: Any  # What the output format has noted of the payloads.
    losses: Losses


@dataclass(frozen=True)
class Part:
    shard: int  # Its address.
    number: int
    file: FileInfo
    steps: int
    examples: int
    extent: int  # How far it advances the offsets in its shard.
    largest: int  # How far its largest batch does.
    hash: int
    order: int
    notes: Any
    losses: Losses
    whole: WrittenShard | None = None  # Given if the part is its shard, with nothing left to do.


_Tables: TypeAlias = Callable[[Part, str], pa.Table]  # Gives a part's "batches" or "origins".


@dataclass(frozen=True)
class ShardWriter:
    output: OutputFormat
    staging: Staging
    budget: Budget
    with_origins: bool = False

    def write_range(
        self, key: int, parcels: Iterable[pa.RecordBatch], plan: Plan, progress: Progress
    ) -> Iterator[Part | Sample]:
        epoch, number = addressee(plan, key)
        shard, staging = epoch.shard_of(number), self.staging
        in_order = SortedRange(parcels, self.budget, mapped=plan.mapped)
        facts, watch = in_order.facts, LossWatch(plan.inputs, self.output.payloads)
        classes, payload_sizes = ints(facts["class_index"]), ints(facts["size"])
        sizes = epoch.batching.batch_sizes(ints(facts["position"]))
        extents, hashes = self.output.extents(payload_sizes), np.empty(len(facts), np.uint64)
        tables = {"batches": index.describe(sizes, extents, classes)}
        if self.with_origins:
            tables["origins"] = pa.table(origins.columns_in(facts))
        batches, extent = (ints(tables["batches"]["offset"]), sizes), int(extents.sum())
        largest = int(np.diff(batches[0], append=extent).max())

        def payloads() -> Iterator[pa.Array]:
            for piece, found in in_order.payloads(self.output.piece_starts(*batches)):
                watch.look_at(found)
                self.output.check_payloads(found, plan.inputs)
                hashes[piece] = self.output.payloads.hashes(found, plan.salts.take(classes[piece]))
                yield found
                del found  # Its memory serves the next piece.
                progress(int(payload_sizes[piece].sum()))

        is_shard = len(epoch.ranges_of(shard)) == 1 and self.output.part_is_shard
        direct = is_shard and self.budget.direct and epoch.payload_bytes > PIECE * epoch.shards
        whole_facts = ShardFacts(
            staging.dataset, self._name(plan, epoch, shard), plan.inputs, [batches]
        )
        target = (whole_facts.folder, whole_facts.name) if is_shard else (staging.parts, str(key))
        with self._turn(largest * is_shard), create_summed(*target, direct=direct) as file:
            if is_shard:
                notes = self.output.write_shard(payloads(), whole_facts, file)
            else:
                notes = self.output.write_part(payloads(), file)
        part = Part(
            address(epoch, shard),
            number,
            file.info(),
            len(sizes),
            len(facts),
            extent,
            largest,
            total(hashes),
            ordered_total(hashes),
            notes,
            watch.losses,
        )
        if is_shard:
            whole = self._described([part], part.file, plan, lambda _, kind: tables[kind])
            yield replace(part, notes=None, whole=whole)
        else:
            for kind, table in tables.items():
                self._keep(part, kind, table)
            yield part
        yield from sample_output(epoch, int(epoch.range_steps[number]), sizes, facts)

    def join_parts(
        self, key: int, found: Iterable[Part], plan: Plan, progress: Progress
    ) -> WrittenShard:
        parts, staging = sorted(found, key=lambda part: part.number), self.staging
        if parts[0].whole:
            return parts[0].whole
        paths = [join(staging.parts, part.file.name) for part in parts]
        listed = (
            (at + ints(x["offset"]), ints(x["examples"])) for at, x in _batches(parts, self._kept)
        )
        name = self._name(plan, *addressee(plan, key))
        facts = ShardFacts(staging.dataset, name, plan.inputs, listed)
        with self._turn(max(part.largest for part in parts)):
            file = self.output.join(paths, facts, progress)
        return self._described(parts, file, plan, self._kept)

    def _turn(self, batch_bytes: int) -> contextlib.AbstractContextManager[Any]:
        """Local workers take turns with batches that exceed their shares of the memory."""
        return alone_if(self.output.holds_batches and self.budget.exceeds_share(batch_bytes))

    def _described(
        self, parts: list[Part], file: FileInfo, plan: Plan, table_of: _Tables
    ) -> WrittenShard:
        """Writes the tables that go with a shard's file."""
        (epoch, shard), folder = addressee(plan, key := parts[0].shard), self.staging.dataset
        batches = _batches(parts, table_of)
        name = filenames.index_name(epoch.split, epoch.number, shard, epoch.shards)
        firsts = itertools.accumulate((part.examples for part in parts), initial=0)
        order = sum(x.order + 2 * first * x.hash for x, first in zip(parts, firsts, strict=False))
        described = Shard(
            **msgspec.structs.asdict(file),
            steps=sum(part.steps for part in parts),
            examples=sum(part.examples for part in parts),
            index=index.write_index(folder, name, batches, epoch.options.batch_size),
            order=f"{order % (1 << 64):016x}" if plan.inputs.row_schema else msgspec.UNSET,
        )
        if suffixes := self.output.side_suffixes:
            beside = [measure(folder, file.name + suffix) for suffix in suffixes]
            described = msgspec.structs.replace(described, side_files=beside)
        if self.with_origins:
            is_packed = bool(epoch.options.sequences.pack)
            name = filenames.origins_name(epoch.split, epoch.number, shard, epoch.shards)
            rows = (table_of(part, "origins") for part in parts)
            table = origins.write_origins(folder, name, rows, is_packed=is_packed)
            described = msgspec.structs.replace(described, origins=table)
        notes = self.output.merge_notes(part.notes for part in parts)
        losses = join_losses(part.losses for part in parts)
        return WrittenShard(key, described, sum(part.hash for part in parts), notes, losses)

    def _name(self, plan: Plan, epoch: EpochPlan, shard: int) -> str:
        name = self.output.shard_name(epoch.split, epoch.number, shard, epoch.shards)
        return self.output.shard_folder(plan.inputs) + name

    def _keep(self, part: Part, kind: str, table: pa.Table) -> None:
        """Stores a table about a part, until the parts are joined."""
        path = join(self.staging.parts, f"{part.file.name}.{kind}")
        with storage_of(path).create(path) as sink, pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)

    def _kept(self, part: Part, kind: str) -> pa.Table:
        path = join(self.staging.parts, f"{part.file.name}.{kind}")
        return pa.ipc.open_stream(storage_of(path).read(path)).read_all()


def _batches(parts: list[Part], table_of: _Tables) -> Iterator[tuple[int, pa.Table]]:
    """Each part's offset in the shard, and its rows of the index."""
    offsets = itertools.accumulate((part.extent for part in parts), initial=0)
    return zip(offsets, (table_of(part, "batches") for part in parts), strict=False)
