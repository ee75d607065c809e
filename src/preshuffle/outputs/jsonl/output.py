"""Shards that are JSON Lines: plain, gzip or zstd."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs, Manifest
from preshuffle.formats.compression import Decompressed
from preshuffle.formats.defects import Defect
from preshuffle.formats.limits import Limits
from preshuffle.kernel.arrays import Bytes, Ints, binary
from preshuffle.kernel.json_syntax import are_objects
from preshuffle.kernel.text import RowSyntax
from preshuffle.outputs.dataset_card import with_card
from preshuffle.outputs.streams.fetchers import Framing
from preshuffle.outputs.streams.output import StreamOutput
from preshuffle.records.payloads import LinePayloads
from preshuffle.storage import storage_of


def _scan(data: Bytes, count: int) -> tuple[Ints, bool]:
    """The lines up to the first one that is cut off or is no object."""
    offsets = np.append(0, RowSyntax()(data, count, final=False)[0])
    unsound = np.flatnonzero(~are_objects(binary(data, offsets)))
    return offsets[: unsound[0] + 1] if len(unsound) else offsets, False


def _lines(data: Bytes, offsets: Ints) -> list[bytes]:
    return list(pc.binary_slice(binary(data, offsets), 0, -1).to_pylist())


class JSONLinesOutput(StreamOutput):
    payloads = LinePayloads()
    suffix = ".jsonl"
    delimiting = Framing(_scan, _lines, has_checksums=False)

    def complete(self, manifest: Manifest, notes: Any, classes: pa.Array, folder: str) -> Manifest:
        return with_card(manifest, folder)

    def read(
        self, path: str, name: str, inputs: Inputs, limits: Limits
    ) -> Iterator[tuple[pa.Array, Ints]]:
        rest, offset, count = b"", 0, 0
        with storage_of(path).open(path) as file:
            stream = file if self.is_plain else Decompressed(file, self.options.compression)
            try:
                while more := stream.read(max(limits.block_bytes, len(rest))):
                    data = np.frombuffer(rest := rest + more, np.uint8)
                    offsets, _ = _scan(data, len(data) // 3)
                    if len(offsets) > 1:
                        yield binary(data, offsets), offset + offsets[:-1]
                    rest, offset = rest[offsets[-1] :], offset + int(offsets[-1])
                    count += len(offsets) - 1
                    if b"\n" in rest:
                        break
            except Defect as defect:
                raise defect.error(name) from None
        if rest:
            raise Defect("it is cut off, or is no JSON object").error(f"{name}, line {count + 1:,}")
