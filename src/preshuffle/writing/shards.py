"""Writes sorted ranges as parts, and joins the parts of each shard. Both are safe to repeat."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from preshuffle.dataset import filenames, index, origins
from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.manifest import FileInfo, Shard
from preshuffle.dataset.staging import Staging
from preshuffle.kernel.arrays import Ints, ints, starts_of
from preshuffle.kernel.hashing import ordered_total, total
from preshuffle.options.memory import Budget
from preshuffle.outputs import OutputFormat
from preshuffle.outputs.base import Progress, ShardFacts
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.records.block import sizes_of
from preshuffle.records.pointers import payloads_of
from preshuffle.storage import join, storage_of
from preshuffle.writing.ranges import SortedRange, address, addressee
from preshuffle.writing.samples import Sample, sample_output

_FACTS = ("position", "class_index", "origin", *origins.SCHEMA.names)


@dataclass(frozen=True)
class Part:
    shard: int  # Its address.
    number: int
    file: FileInfo
    steps: int
    examples: int
    extent: int  # How far it advances the offsets in its shard.
    hash: int
    order: int
    notes: Any  # What the output format has noted of the payloads.


@dataclass(frozen=True)
class WrittenShard:
    address: int
    shard: Shard
    hash: int
    notes: Any  # What the output format has noted of the payloads.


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
        shard, staging, slices, hashes = epoch.shard_of(number), self.staging, [], []
        in_order = SortedRange(parcels, self.budget, mapped=plan.mapped)

        def batches() -> Iterator[tuple[Ints, Ints]]:
            positions, sizes = in_order.outline()
            counts = epoch.batching.batch_sizes(positions)
            yield starts_of(self.output.extents(sizes))[starts_of(counts)], counts

        def payloads() -> Iterator[pa.Array]:
            for rows in in_order:
                yield (found := payloads_of(rows))
                salts, sizes = plan.salts[ints(rows["class_index"])], sizes_of(rows)
                hashes.append(self.output.payloads.hashes(found, salts))
                facts = rows.select([name for name in _FACTS if name in rows.column_names])
                slices.append(facts.append_column("size", pa.array(sizes)))
                progress(int(sizes.sum()))

        is_shard = self._is_one_part(epoch, shard)
        target = (
            (staging.dataset, self._name(epoch, shard)) if is_shard else (staging.parts, str(key))
        )
        with create_summed(*target, direct=is_shard and self.budget.direct) as file:
            if is_shard:
                notes = self.output.write_shard(
                    payloads(), ShardFacts(plan.inputs, batches()), file
                )
            else:
                notes = self.output.write_part(payloads(), file)
        facts = pa.Table.from_batches(slices)
        sizes = epoch.batching.batch_sizes(ints(facts["position"]))
        extents = self.output.extents(ints(facts["size"]))
        self._keep(f"{key}.batches", index.describe(sizes, extents, ints(facts["class_index"])))
        if self.with_origins:
            self._keep(f"{key}.origins", facts.select(origins.SCHEMA.names))
        yield Part(
            address(epoch, shard),
            number,
            file.info(),
            len(sizes),
            len(facts),
            int(extents.sum()),
            total(joined := np.concatenate(hashes)),
            ordered_total(joined),
            notes,
        )
        yield from sample_output(epoch, int(epoch.range_steps[number]), sizes, facts)

    def join_parts(
        self, key: int, found: Iterable[Part], plan: Plan, progress: Progress
    ) -> WrittenShard:
        (epoch, shard), staging = addressee(plan, key), self.staging
        parts = sorted(found, key=lambda part: part.number)

        def batches() -> Iterator[tuple[int, pa.Table]]:
            offset = 0
            for part in parts:
                yield offset, self._kept(f"{address(epoch, part.number)}.batches")
                offset += part.extent

        if self._is_one_part(epoch, shard):
            file = parts[0].file
        else:
            paths = [join(staging.parts, part.file.name) for part in parts]
            listed = ((at + ints(x["offset"]), ints(x["examples"])) for at, x in batches())
            facts, name = ShardFacts(plan.inputs, listed), self._name(epoch, shard)
            file = self.output.join(paths, facts, staging.dataset, name, progress)
        name = filenames.index_name(epoch.split, epoch.number, shard, epoch.shards)
        firsts = itertools.accumulate((part.examples for part in parts), initial=0)
        order = sum(x.order + 2 * first * x.hash for x, first in zip(parts, firsts, strict=False))
        described = Shard(
            **msgspec.structs.asdict(file),
            steps=sum(part.steps for part in parts),
            examples=sum(part.examples for part in parts),
            index=index.write_index(staging.dataset, name, batches(), epoch.options.batch_size),
            order=f"{order % (1 << 64):016x}" if plan.inputs.row_schema else msgspec.UNSET,
        )
        if self.with_origins:
            name = filenames.origins_name(epoch.split, epoch.number, shard, epoch.shards)
            kept = (self._kept(f"{address(epoch, part.number)}.origins") for part in parts)
            table = origins.write_origins(staging.dataset, name, kept)
            described = msgspec.structs.replace(described, origins=table)
        notes = self.output.merge_notes(part.notes for part in parts)
        return WrittenShard(key, described, sum(part.hash for part in parts), notes)

    def _is_one_part(self, epoch: EpochPlan, shard: int) -> bool:
        return len(epoch.ranges_of(shard)) == 1 and self.output.part_is_shard

    def _name(self, epoch: EpochPlan, shard: int) -> str:
        return self.output.shard_name(epoch.split, epoch.number, shard, epoch.shards)

    def _keep(self, name: str, table: pa.Table) -> None:
        """Stores a table about a part, until the parts are joined."""
        with (
            storage_of(self.staging.parts).create(join(self.staging.parts, name)) as sink,
            pa.ipc.new_stream(sink, table.schema) as writer,
        ):
            writer.write_table(table)

    def _kept(self, name: str) -> pa.Table:
        path = join(self.staging.parts, name)
        return pa.ipc.open_stream(storage_of(path).read(path)).read_all()
