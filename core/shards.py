"""Writes sorted ranges as parts, and joins the parts of each shard. Both are safe to repeat."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from preshuffle import index, layout
from preshuffle.arrays import ints, unpack
from preshuffle.block import lengths, records_of
from preshuffle.budget import Budget
from preshuffle.checksum import create_summed
from preshuffle.commit import Staging
from preshuffle.epoch import Epoch
from preshuffle.formats import frames
from preshuffle.formats.survey import Survey, join_surveys, survey
from preshuffle.manifest import FileInfo, Shard
from preshuffle.order.hashing import total
from preshuffle.outputs.base import Progress
from preshuffle.outputs.formats import output_of
from preshuffle.plan import Plan
from preshuffle.ranges import address, addressee, in_order
from preshuffle.samples import Sample, sample_output
from preshuffle.storage import join, storage_of


@dataclass(frozen=True)
class Part:
    shard: int  # Its address.
    number: int
    file: FileInfo
    steps: int
    examples: int
    extent: int  # How far it advances the offsets in its shard.
    hash: int
    survey: Survey


@dataclass(frozen=True)
class WrittenShard:
    address: int
    shard: Shard
    hash: int
    survey: Survey


def write_range(
    key: int,
    parcels: Iterable[pa.RecordBatch],
    plan: Plan,
    staging: Staging,
    budget: Budget,
    progress: Progress,
) -> Iterator[Part | Sample]:
    epoch, number = addressee(plan, key)
    shard, output = epoch.shard_of(number), output_of(epoch.options)
    is_shard = _is_one_part(epoch, shard)
    target = (staging.dataset, _name(epoch, shard)) if is_shard else (staging.parts, str(key))
    slices, hash_, surveyed = [], 0, Survey()
    with create_summed(*target, direct=is_shard and budget.direct) as file:
        for rows in in_order(parcels, budget, mapped=plan.mapped):
            records = records_of(rows)
            progress(file.write(unpack(records)[0]))
            hash_ += total(frames.hashes(records, plan.salts[ints(rows["class_index"])]))
            if output.surveyed:
                surveyed.add(survey(records))
            facts = rows.select(["position", "class_index", "origin"])
            slices.append(facts.append_column("length", pa.array(lengths(rows))))
    facts = pa.Table.from_batches(slices)
    sizes = epoch.batching.batch_sizes(ints(facts["position"]))
    extents = output.extents(ints(facts["length"]))
    batches = index.describe(sizes, extents, ints(facts["class_index"]))
    with (
        storage_of(staging.parts).create(_batches_path(staging, key)) as sink,
        pa.ipc.new_stream(sink, index.SCHEMA) as writer,
    ):
        writer.write_table(batches)
    yield Part(
        address(epoch, shard),
        number,
        file.info(),
        len(sizes),
        len(facts),
        int(extents.sum()),
        hash_,
        surveyed,
    )
    yield from sample_output(epoch, int(epoch.range_steps[number]), sizes, facts)


def join_parts(
    key: int, found: Iterable[Part], plan: Plan, staging: Staging, progress: Progress
) -> WrittenShard:
    epoch, shard = addressee(plan, key)
    parts = sorted(found, key=lambda part: part.number)
    if _is_one_part(epoch, shard):
        file = parts[0].file
    else:
        paths = [join(staging.parts, part.file.name) for part in parts]
        file = output_of(epoch.options).join(paths, staging.dataset, _name(epoch, shard), progress)

    def batches() -> Iterator[tuple[int, pa.Table]]:
        offset = 0
        for part in parts:
            data = storage_of(staging.parts).read(
                _batches_path(staging, address(epoch, part.number))
            )
            yield offset, pa.ipc.open_stream(data).read_all()
            offset += part.extent

    name = layout.index_name(epoch.split, epoch.number, shard, epoch.shards)
    described = Shard(
        **msgspec.structs.asdict(file),
        steps=sum(part.steps for part in parts),
        examples=sum(part.examples for part in parts),
        index=index.write_index(staging.dataset, name, batches(), epoch.options.batch_size),
    )
    surveyed = join_surveys(part.survey for part in parts)
    return WrittenShard(key, described, sum(part.hash for part in parts), surveyed)


def _is_one_part(epoch: Epoch, shard: int) -> bool:
    return len(epoch.ranges_of(shard)) == 1 and output_of(epoch.options).part_is_shard


def _name(epoch: Epoch, shard: int) -> str:
    return output_of(epoch.options).shard_name(epoch.split, epoch.number, shard, epoch.shards)


def _batches_path(staging: Staging, key: int) -> str:
    return join(staging.parts, f"{key}.batches")
