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
    path = _path(staging, key)
    storage_of(path).write(path, parcel["lines"][0].as_py())


def with_rejects(manifest: Manifest, keys: Iterable[int], staging: Staging) -> Manifest:
    """Joins the parts, and adds the file and the counts of each split to the manifest."""
    if not manifest.inputs.rejected:
        return manifest
    with create_summed(staging.dataset, REJECTS) as file:
        for key in sorted(set(keys)):
            file.write(storage_of(staging.output).read(_path(staging, key)))
    counts = sum((Counter(source.rejected) for source in manifest.inputs.sources), Counter[str]())
    splits = {
        name: SplitInfo(epochs=[replace(epoch, rejected=counts[name]) for epoch in split.epochs])
        for name, split in manifest.splits.items()
    }
    return replace(manifest, splits=splits, files=[*manifest.files, file.info()])


def _path(staging: Staging, key: int) -> str:
    return join(staging.parts, f"{key}.rejects")
