"""Writes the file of the bad records that reading has set aside."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
from msgspec.structs import replace

from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.filenames import REJECTS
from preshuffle.dataset.manifest import Manifest, SplitInfo
from preshuffle.dataset.staging import Staging
from preshuffle.storage import join, storage_of


def write_rejects(key: int, parcels: Iterable[pa.RecordBatch], staging: Staging) -> None:
    """Stages one part of the file. The keys rise in input order."""
    (parcel,) = parcels
    path = join(_folder(staging), f"{key:016x}.jsonl")
    storage_of(path).write(path, parcel["lines"][0].as_py())


def with_rejects(manifest: Manifest, staging: Staging) -> Manifest:
    """Joins the parts, and adds the file and the counts of each split to the manifest."""
    if not manifest.inputs.rejected:
        return manifest
    storage, folder = storage_of(staging.output), _folder(staging)
    with create_summed(staging.dataset, REJECTS) as file:
        for name in sorted(storage.children(folder)):
            if name.endswith(".jsonl"):
                file.write(storage.read(join(folder, name)))
    counts = sum((Counter(source.rejected) for source in manifest.inputs.sources), Counter[str]())
    splits = {
        name: SplitInfo(epochs=[replace(epoch, rejected=counts[name]) for epoch in split.epochs])
        for name, split in manifest.splits.items()
    }
    return replace(manifest, splits=splits, files=[*manifest.files, file.info()])


def _folder(staging: Staging) -> str:
    return join(staging.folder, "rejects")
