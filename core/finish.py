"""Holds the written shards against the plan, and writes the tables and the manifest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle import layout, samples
from preshuffle.checksum import create_summed
from preshuffle.commit import Staging
from preshuffle.epoch import Epoch
from preshuffle.errors import DataError
from preshuffle.formats.survey import Survey
from preshuffle.ledger import Ledger
from preshuffle.manifest import EpochInfo, FileInfo, HashSums, Manifest, SplitInfo
from preshuffle.outputs.formats import output_of
from preshuffle.plan import Plan
from preshuffle.ranges import addressee
from preshuffle.shards import WrittenShard


def finish(
    plan: Plan,
    shards: Iterable[WrittenShard],
    ledgers: Mapping[int, Ledger],
    sampled: Sequence[samples.Sample],
    staging: Staging,
) -> Manifest:
    by_epoch, survey = defaultdict(list), Survey()
    for written in sorted(shards, key=lambda written: written.address):
        by_epoch[addressee(plan, written.address)[0].index].append(written)
        survey.add(written.survey)
    splits = defaultdict(list)
    for epoch in plan.epochs:
        splits[epoch.split].append(
            _reconcile(plan, epoch, by_epoch[epoch.index], ledgers[epoch.index])
        )
    tables: dict[str, Iterable[pa.Table]] = {
        layout.CLASSES: [pa.table({"name": plan.census.names})],
        layout.COUNTS: map(counts_of, plan.epochs),
        layout.INPUT_SAMPLE: [samples.collect(sampled, samples.INPUT_SCHEMA)],
        layout.OUTPUT_SAMPLE: [samples.collect(sampled, samples.OUTPUT_SCHEMA)],
    }
    manifest = Manifest(
        options=msgspec.json.decode(msgspec.json.encode(plan.options.stored())),
        inputs=msgspec.structs.replace(plan.inputs, warnings=[]),
        classes=len(plan.census.names),
        splits={name: SplitInfo(epochs=epochs) for name, epochs in splits.items()},
        files=[_write_table(staging.dataset, name, parts) for name, parts in tables.items()],
        warnings=plan.warnings,
    )
    return output_of(plan.options).complete(manifest, survey, plan.census.names, staging.dataset)


def counts_of(epoch: Epoch) -> pa.Table:
    """The epoch's rows of the table of counts, one for each class."""
    classes = len(epoch.found)
    return pa.table(
        {
            "split": pa.repeat(epoch.split, classes),
            "epoch": np.full(classes, epoch.number, np.int32),
            "class": np.arange(classes, dtype=np.int32),
            "found": epoch.found,
            "written": epoch.written,
            "repeated": epoch.repeated,
            "dropped": epoch.dropped,
        }
    )


def _reconcile(plan: Plan, epoch: Epoch, shards: list[WrittenShard], ledger: Ledger) -> EpochInfo:
    info = EpochInfo(
        steps=sum(written.shard.steps for written in shards),
        read=int(epoch.found.sum()),
        written=sum(written.shard.examples for written in shards),
        repeated=ledger.repeated,
        dropped=ledger.dropped,
        hashes=HashSums(
            read=f"{plan.census.hashes[plan.census.splits.index(epoch.split)]:016x}",
            dropped=f"{ledger.dropped_hash:016x}",
            repeated=f"{ledger.repeated_hash:016x}",
            sequence=f"{ledger.sequence_hash:016x}" if epoch.options.no_shuffle else None,
        ),
        shards=[written.shard for written in shards],
    )
    planned = epoch.batching.steps, epoch.written.sum(), epoch.repeated.sum(), epoch.dropped.sum()
    same_hash = sum(written.hash for written in shards) % (1 << 64) == info.hashes.written
    if (info.steps, info.written, info.repeated, info.dropped) != planned or not same_hash:
        raise DataError(
            f"The examples written for {epoch.split!r} are not the ones that were read.\n"
            "If nothing touched the input or the temporary folder, please report this as a bug."
        )
    return info


def _write_table(folder: str, name: str, parts: Iterable[pa.Table]) -> FileInfo:
    rest = iter(parts)
    first = next(rest)
    with (
        create_summed(folder, name) as file,
        pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
    ):
        writer.write_table(first)
        for part in rest:
            writer.write_table(part)
    return file.info()
