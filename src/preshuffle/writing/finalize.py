"""Checks the written shards against the plan, and makes the tables and the manifest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from preshuffle.dataset import filenames
from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.manifest import (
    FORMAT_VERSION,
    EpochInfo,
    EpochTokens,
    FileInfo,
    HashSums,
    Manifest,
    SplitInfo,
)
from preshuffle.dataset.mixture import earlier_mixture
from preshuffle.dataset.open import open_dataset
from preshuffle.dataset.staging import Staging
from preshuffle.errors import DataError
from preshuffle.order.millionths import MILLION, add_lengths, as_length
from preshuffle.outputs import OutputFormat
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.plan import Plan
from preshuffle.writing import samples
from preshuffle.writing.losses import check_losses, join_losses
from preshuffle.writing.ranges import addressee
from preshuffle.writing.shards import WrittenShard
from preshuffle.writing.tallies import Tally


def finalize(
    plan: Plan,
    shards: Iterable[WrittenShard],
    tallies: Mapping[int, Tally],
    sampled: Sequence[samples.Sample],
    files: Sequence[pa.RecordBatch],
    staging: Staging,
    output: OutputFormat,
    stored_options: dict[str, Any],
) -> Manifest:
    output.check_splits(plan.epochs_by_split)
    by_epoch, shards = defaultdict(list), sorted(shards, key=lambda written: written.address)
    for written in shards:
        by_epoch[addressee(plan, written.address)[0].index].append(written)
    splits = defaultdict(list)
    for epoch in plan.epochs:
        splits[epoch.split].append(
            _reconcile(plan, epoch, by_epoch[epoch.index], tallies.get(epoch.index, Tally()))
        )
    check_losses(join_losses(written.losses for written in shards), plan.inputs)
    tables: dict[str, Iterable[pa.Table]] = {
        filenames.CLASSES: [pa.table({"name": plan.counted.names})],
        filenames.COUNTS: (counts_of(x, tallies.get(x.index)) for x in plan.epochs),
        filenames.INPUT_SAMPLE: [samples.collect(sampled, samples.INPUT_SCHEMA)],
        filenames.OUTPUT_SAMPLE: [samples.collect(sampled, samples.OUTPUT_SCHEMA)],
    }
    if files:  # A file that workers have shared is listed by each of them.
        listed = pa.Table.from_batches(files).group_by(files[0].column_names).aggregate([])
        tables[filenames.FILES] = [listed.sort_by("file_id").combine_chunks()]
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        options=msgspec.json.decode(msgspec.json.encode(stored_options)),
        inputs=msgspec.structs.replace(plan.inputs, warnings=[], largest_group=msgspec.UNSET),
        classes=len(plan.counted.names),
        splits={name: SplitInfo(epochs=epochs) for name, epochs in splits.items()},
        files=[_write_table(staging.dataset, name, parts) for name, parts in tables.items()],
        warnings=plan.warnings,
    )
    notes = output.merge_notes(written.notes for written in shards)
    return output.complete(manifest, notes, plan.counted.names, staging.dataset)


def with_past(
    manifest: Manifest, history: list[FileInfo], continue_from: str | None, staging: Staging
) -> Manifest:
    """Adds what a continuation stores of the run before it, so that it stands alone."""
    if not (continue_from and (continued := manifest.inputs.continued)):
        return manifest
    mixture = earlier_mixture(open_dataset(continue_from), continued.earlier[-1].steps)
    table = _write_table(staging.dataset, filenames.EARLIER_MIXTURE, [mixture])
    files = [*manifest.files, table, *sorted(history, key=lambda file: file.name)]
    return msgspec.structs.replace(manifest, files=files)


def counts_of(epoch: EpochPlan, tally: Tally | None = None) -> pa.Table:
    """The epoch's rows of the table of counts. Without a tally, its tokens are estimated."""
    classes, tokens = len(epoch.found), {}
    if epoch.options.sequences.measured:
        tokens = {"found_tokens": epoch.tokens, "tokens": (written := epoch.expected_tokens)}
        if tally:
            counted, whole, rest = tally.tokens
            written[counted] = whole + rest // MILLION
            some = np.flatnonzero(rest % MILLION)  # Only Python's integers divide exactly.
            written[counted[some]] = (whole[some].astype(object) * MILLION + rest[some]) / MILLION
    unseen = {} if epoch.unseen is None else {"unseen": epoch.unseen}
    if tokens and epoch.unseen_tokens is not None:
        own = epoch.unseen_tokens * (epoch.split == "train")
        tokens["unseen_tokens"] = pa.array(own, mask=np.full(classes, epoch.number > 0))
    return pa.table(
        {
            "split": pa.repeat(epoch.split, classes),
            "epoch": np.full(classes, epoch.number, np.int32),
            "class": np.arange(classes, dtype=np.int32),
            "found": epoch.found,
            "written": epoch.written,
            "repeated": epoch.repeated,
            "dropped": epoch.dropped,
            **unseen,
            **tokens,
        }
    )


def _reconcile(plan: Plan, epoch: EpochPlan, shards: list[WrittenShard], tally: Tally) -> EpochInfo:
    info = EpochInfo(
        steps=sum(written.shard.steps for written in shards),
        read=int(epoch.found.sum()),
        written=sum(written.shard.examples for written in shards),
        repeated=tally.repeated,
        dropped=tally.dropped,
        hashes=HashSums(
            read=f"{plan.counted.hashes[plan.counted.splits.index(epoch.split)]:016x}",
            dropped=f"{tally.dropped_hash:016x}",
            repeated=f"{tally.repeated_hash:016x}",
            sequence=f"{tally.sequence_hash:016x}" if epoch.options.no_shuffle else None,
        ),
        shards=[written.shard for written in shards],
    )
    if epoch.options.sequences.measured:
        tokens = EpochTokens(
            read=add_lengths(epoch.tokens),
            dropped=as_length(tally.dropped_tokens),
            repeated=as_length(tally.repeated_tokens),
            padded=epoch.padded_tokens,
        )
        info = msgspec.structs.replace(info, tokens=tokens)
    planned = epoch.batching.steps, epoch.written.sum(), epoch.repeated.sum(), epoch.dropped.sum()
    same_hash = sum(written.hash for written in shards) % (1 << 64) == info.hashes.written
    if (info.steps, info.written, info.repeated, info.dropped) != planned or not same_hash:
        raise DataError(
            f"The examples written for {epoch.split!r} are not the ones that were read.\n"
            "A step of your own between preshuffle's must pass on every element once. If there is "
            "none, and nothing touched the input or the temporary folder, please report a bug."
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
