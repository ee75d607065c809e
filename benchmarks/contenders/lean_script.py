"""Order everything in memory with protobuf, google-crc32c and NumPy; never import TensorFlow."""

import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google_crc32c import value as crc32c

from benchmarks.contenders.numpy_order import pure_batches

BUFFER_BYTES = 1 << 18

# As much of tf.train.Example as a label needs; the parser skips over the rest.
SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Feature" field { name: "int64_list" number: 3 type_name: "Int64List" } }
message_type {
  name: "Int64List" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
"""


def example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def check(crcs: list[int], stored: bytes) -> None:
    found = np.array(crcs, np.uint32)
    if (((found >> 15) | (found << 17)) + np.uint32(0xA282EAD8)).tobytes() != stored:
        raise ValueError("a checksum does not match")


def read(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yield each record with and without its frame, which is kept to spare a second checksum."""
    lengths: dict[bytes, int] = {}  # Headers recur, so each distinct one is checked only once.
    crcs, footers = [], bytearray()
    with path.open("rb", BUFFER_BYTES) as file:
        take = file.read
        while header := take(12):
            length = lengths.get(header)
            if length is None:
                check([crc32c(header[:8])], header[8:])
                length = lengths[header] = struct.unpack_from("<Q", header)[0]
            record, footer = take(length), take(4)
            crcs.append(crc32c(record))
            footers += footer
            yield b"".join((header, record, footer)), record
    check(crcs, bytes(footers))


def main(source: Path, output: Path, batch_size: int) -> None:
    parse = example_class().FromString
    frames, labels = [], []
    for path in sorted(source.glob("*.tfrecord")):
        for frame, record in read(path):
            frames.append(frame)
            labels.append(parse(record).features.feature["label"].int64_list.value[0])

    order = pure_batches(np.array(labels), batch_size).ravel()
    output.mkdir()
    with (output / "train.tfrecord").open("wb", BUFFER_BYTES) as file:
        file.writelines(np.array(frames, object)[order])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
