"""Reads every byte of a dataset, and checks it against the manifest and the guarantees."""

import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.checksum import measure
from preshuffle.dataset.filenames import MANIFEST
from preshuffle.dataset.index import read_index
from preshuffle.dataset.manifest import EpochInfo, FileInfo, Manifest, Shard
from preshuffle.dataset.open import StoredDataset, open_dataset
from preshuffle.errors import DataError, UsageError
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Hashes, Ints, ints, ranks_in_groups, starts_of
from preshuffle.kernel.hashing import hash_texts, keyed, ordered_total, total
from preshuffle.options import CONTENT, FUNCTION, SOURCE, ReadOptions
from preshuffle.outputs import OutputFormat, output_of
from preshuffle.planning.quotas import by_name
from preshuffle.planning.unlabelled import left_out
from preshuffle.records import schema
from preshuffle.records.labels import Unlabelled, labels_of, part_of, splits_of
from preshuffle.verify.order_checks import CheckFailed, OrderChecks, split_faults
from preshuffle.verify.run_checks import RunChecks
from preshuffle.verify.sequence_checks import SequenceChecks, are_equal_lengths


@dataclass(frozen=True)
class VerifyResult:
    """The dataset that was checked, and a line for each fault. A sound one has none."""

    manifest: Manifest
    faults: list[str]


def verify(output: str) -> VerifyResult:
    """Checks the dataset in a folder. If a build replaces it meanwhile, checks the new one."""
    while True:
        version = _version(output)
        stored = open_dataset(output)
        output_format = output_of(stored.output_options)
        try:
            faults = list(_faults(stored, output_format))
        except DataError as error:
            faults = [_first_line(error)]
        except FileNotFoundError as error:
            faults = [f"{error.filename} vanished"]
        if not faults or version == _version(output):
            return VerifyResult(stored.manifest, faults)


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0].rstrip(".")


def _version(output: str) -> object:
    """A value that changes whenever a build replaces the dataset."""
    stored = open_dataset(output)
    return stored.folder, stored.storage.stat(stored.path(MANIFEST))


def _faults(stored: StoredDataset, output: OutputFormat) -> Iterator[str]:
    manifest = stored.manifest
    files = manifest.all_files()
    faults = stored.storage.each(functools.partial(_file_fault, stored), files)
    damaged = {file.name: fault for file, fault in zip(files, faults, strict=True) if fault}
    yield from damaged.values()
    for name in output.strays(manifest, stored.folder):
        yield f"{name} is not in the manifest, but a glob would take it for a shard"
    if any(file.name in damaged for file in manifest.files):
        return
    is_sound = not damaged
    for split, number, epoch in manifest.epochs():
        # A damaged shard is still read, for the sake of a message that says where and how.
        if all(
            shard.index.name not in damaged and stored.storage.stat(stored.path(file.name))
            for shard in epoch.shards
            for file in shard.files
        ):
            try:
                _EpochCheck(stored, split, number, epoch).run()
            except (CheckFailed, DataError, UsageError) as error:
                is_sound = False
                yield f"{split}, epoch {number}: {_first_line(error)}"
    if is_sound and manifest.inputs.continued and "train" in manifest.splits:
        try:
            with tempfile.TemporaryDirectory(prefix="preshuffle-verify-") as folder:
                RunChecks(stored, folder).run()
        except CheckFailed as error:
            yield f"it does not continue its run: {error}"
    options = stored.split_options
    is_exact = not options.split_by and not stored.options.pack  # Rows hide their examples.
    is_exact &= not (manifest.inputs.shares_pictures or manifest.inputs.continued)
    if options.split and is_exact and _given_splits(stored).isdisjoint(options.split):
        found = {split: ints(stored.counts(split, 0)["found"]) for split in manifest.splits}
        yield from split_faults(options.split, found, stored.class_names)
    read = sum(split.epochs[0].read for split in manifest.splits.values())
    if read != (given := manifest.inputs.examples):
        yield f"the splits account for {read:,} examples, but the sources held {given:,}"
    if tokens := manifest.inputs.tokens:
        firsts = [split.epochs[0].tokens for split in manifest.splits.values()]
        held, kept = sum(x.read for x in firsts if x), tokens.read - tokens.cut - tokens.dropped
        kept -= manifest.inputs.duplicates.tokens if manifest.inputs.duplicates else 0
        if not are_equal_lengths(held, kept, tokens.read):
            yield f"the splits account for {held:,} tokens, but {kept:,} were kept of the sources"


def _file_fault(stored: StoredDataset, file: FileInfo) -> str | None:
    if not stored.storage.stat(stored.path(file.name)):
        return f"{file.name} is missing"
    actual = measure(stored.folder, file.name)
    if actual.size != file.size:
        return f"{file.name} has {actual.size:,} bytes, and should have {file.size:,}"
    return None if actual.crc32c == file.crc32c else f"{file.name} does not match its checksum"


def _given_splits(stored: StoredDataset) -> set[str]:
    """The splits that the input itself filled, to which --split does not apply."""
    sources = stored.manifest.inputs.sources
    return {split for source in sources for split in source.examples if split != "train"}


class _EpochCheck:
    """Reads an epoch's records, and compares them with the classes and offsets in the indexes."""

    def __init__(self, stored: StoredDataset, split: str, number: int, epoch: EpochInfo) -> None:
        self._stored, self._split, self._epoch = stored, split, epoch
        self._names, self._counts = stored.class_names, stored.counts(split, number)
        if len(self._counts) != len(self._names):
            raise CheckFailed("the table of counts does not list its classes")
        self._options = by_name(stored.order_of(split), stored.manifest.inputs).in_epoch(number)
        self._output = output_of(stored.output_options)
        absent = left_out(self._options, self._names, stored.manifest.inputs)
        self._order_checks = OrderChecks(
            self._options, number, epoch.steps, self._names, self._counts, self._turns(), absent
        )
        self._sequence_checks = SequenceChecks(
            self._options.sequences,
            stored.manifest.inputs,
            self._counts,
            are_lines=self._output.payloads.name == "lines",
        )
        self._salts = hash_texts(self._names)
        self._value_names = schema.value_names(stored.manifest.inputs.schema)
        self._seen = np.zeros(len(self._names), np.int64)
        self._hash = self._sequence = 0

    def run(self) -> None:
        epoch, hashes = self._epoch, self._epoch.hashes
        for shard in epoch.shards:
            self._check_shard(shard)
        self._order_checks.finish()
        self._sequence_checks.finish(epoch)
        steps = [shard.steps for shard in epoch.shards]
        if sum(steps) != epoch.steps or not min(steps) or max(steps) - min(steps) > 1:
            raise CheckFailed(f"the shards do not share the {epoch.steps:,} steps evenly")
        surplus = self._seen - ints(self._counts["found"])
        # Under --unique-by, a repeat may take the seat of an example. A continuation fills its last
        # batch with repeats, while it leaves out seen examples.
        displaced = 0
        if self._options.sequences.unique_by or self._stored.manifest.inputs.continued:
            displaced = (ints(self._counts["dropped"]) + surplus.clip(max=0)).clip(min=0).sum()
        counted = {
            "read": (self._seen - surplus).sum(),
            "written": self._seen.sum(),
            "repeated": np.maximum(surplus, 0).sum() + displaced,
            "dropped": np.maximum(-surplus, 0).sum() + displaced,
        }
        for word, count in counted.items():
            if count != getattr(epoch, word):
                raise CheckFailed(
                    f"{count:,} examples are {word}, but the manifest says {getattr(epoch, word):,}"
                )
        unexplained = (not epoch.dropped and int(hashes.dropped, 16)) or (
            not epoch.repeated and int(hashes.repeated, 16)
        )
        if unexplained or self._hash % (1 << 64) != hashes.written:
            raise CheckFailed(
                "some examples are lost, altered or in another class: the hashes differ"
            )
        if self._options.no_shuffle and f"{self._sequence % (1 << 64):016x}" != hashes.sequence:
            raise CheckFailed("the examples of some class are not in their input order")

    def _turns(self) -> Ints | None:
        """The batches of each class, where their sizes do not tell and the order depends on it."""
        if not self._options.sequences.batch_tokens or self._options.order == "random":
            return None
        runs = (x for s in self._epoch.shards for x in read_index(self._stored.read(s.index)))
        size = len(self._names)
        return np.bincount(np.concatenate([x.listed for x in runs]).clip(0, size - 1), None, size)

    def _check_shard(self, shard: Shard) -> None:
        path, claims = self._stored.path(shard.name), self._claims(shard)
        pending, count, order = np.empty((2, 0), np.int64), 0, 0
        inputs = self._stored.manifest.inputs
        for records, actual in self._output.read(path, shard.name, inputs, Limits()):
            while pending.shape[1] < len(records):
                if (more := next(claims, None)) is None:
                    raise CheckFailed(f"{shard.name} has more records than its index")
                pending = np.hstack([pending, more])
            (classes, offsets), pending = pending[:, : len(records)], pending[:, len(records) :]
            if np.any((offsets >= 0) & (offsets != actual)):
                raise CheckFailed(f"the batches of {shard.name} do not start where its index says")
            hashes = self._check_records(records, classes, f"{shard.name}, record", count + 1)
            self._sequence_checks.check(records, classes, offsets >= 0)
            order += ordered_total(hashes, count) if shard.order else 0
            count += len(records)
        if pending.size or next(claims, None) is not None or count != shard.examples:
            raise CheckFailed(
                f"{shard.name} has {count:,} records, unlike its index or the manifest"
            )
        if shard.order and f"{order % (1 << 64):016x}" != shard.order:
            raise CheckFailed(f"rows of {shard.name} are altered or moved: the hashes differ")

    def _claims(self, shard: Shard) -> Iterator[Ints]:
        """What the index says of each record: its class, and its offset if it starts a batch."""
        steps = 0
        for batches in read_index(self._stored.read(shard.index)):
            classes, known = batches.classes(), len(self._names)
            if len(classes) != batches.sizes.sum() or np.any((classes < 0) | (classes >= known)):
                raise CheckFailed(f"{shard.index.name} is not a sound index")
            self._order_checks.check(batches.sizes, classes)
            offsets = np.full_like(classes, -1)
            offsets[starts_of(batches.sizes)] = batches.offsets
            steps += len(batches.sizes)
            yield np.stack([classes, offsets])
        if steps != shard.steps:
            raise CheckFailed(
                f"{shard.name} has {steps:,} batches, but the manifest says {shard.steps:,}"
            )

    def _check_records(self, payloads: pa.Array, classes: Ints, where: str, first: int) -> Hashes:
        inputs = self._stored.manifest.inputs
        names = ReadOptions.of(self._stored.options).key_columns(inputs.class_by)
        records = self._output.payloads.with_keys(payloads, names, inputs.rows.row_type)
        try:
            if (wrong := self._misplaced(records, classes)) is not None:
                raise CheckFailed(f"{where} {first + wrong[0]:,}: {wrong[1]}")
        except Unlabelled as error:
            raise CheckFailed(f"{where} {first + error.rows[0]:,}: {error}") from None
        hashes = self._output.payloads.hashes(payloads, self._salts[classes])
        self._hash += total(hashes)
        if self._options.no_shuffle:
            places = self._seen[classes] + ranks_in_groups(classes, len(self._names))
            self._sequence += total(keyed(hashes, places))
        np.add.at(self._seen, classes, 1)
        return hashes

    def _misplaced(self, records: pa.Array, classes: Ints) -> tuple[int, str] | None:
        """The first record whose own features put it in another class or split."""
        options, class_by = self._stored.split_options, self._stored.manifest.inputs.class_by
        if self._options.sequences.pack:  # Its features are lists. The hashes check its class.
            return None
        claimed = self._names.take(classes)
        # A record does not show its source. The hashes are salted by class, so their sum checks it.
        source = ""
        if SOURCE in class_by:
            sources = claimed if len(class_by) == 1 else part_of(claimed, class_by.index(SOURCE))
            source = sources.dictionary_encode()
        if FUNCTION not in class_by:  # A record does not show the class that a function gave it.
            actual = labels_of(records, class_by, source, self._value_names).dictionary_decode()
            if (row := pc.index(pc.equal(actual, claimed), False).as_py()) >= 0:
                found, wanted = actual[row].as_py(), claimed[row].as_py()
                return row, f"it is of class {found!r}, in a place for {wanted!r}"
        shares, split_by = options.split, options.split_by
        if not shares or not split_by or self._split in _given_splits(self._stored):
            return None
        # The hash of @content was taken before the values were converted for the output.
        if CONTENT in split_by or (SOURCE in split_by and SOURCE not in class_by):
            return None
        if ReadOptions.of(self._stored.options).splits_by_text:  # Only its ids are stored.
            return None
        # A value keeps the split that it had, even one that the input or another source gave it.
        may_be_kept = self._split != "train" or SOURCE in split_by
        if may_be_kept and self._stored.manifest.inputs.continued:
            return None
        chosen = splits_of(records, options, source, self._value_names)
        splits = np.array(chosen.dictionary.to_pylist())[np.asarray(chosen.indices)]
        for row in np.flatnonzero(splits != self._split)[:1].tolist():
            return row, f"its group belongs in {str(splits[row])!r}"
        return None
