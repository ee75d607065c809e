"""Lays out small datasets as people download them, and reads them without Beam."""

import json
import re
import shlex
from collections import Counter, defaultdict
from typing import NamedTuple

import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.kernel import frames
from tests.quick_read import CRAMPED, Result, blocks_in, save
from tests.rows import write_json, write_parquet
from tests.support import example, write_records
from tests.tfds_support import picture

PNG = picture()


class Found(NamedTuple):
    rows: dict[str, list[dict]]  # By split, in input order.
    classes: dict[str, Counter]
    inputs: Inputs

    @property
    def warnings(self):
        return "\n".join(self.inputs.warnings)

    @property
    def names(self):
        return list(self.inputs.schema["label"].names)

    def column(self, name):
        return {split: [row.get(name) for row in rows] for split, rows in self.rows.items()}


def found_in(input, **given):
    blocks, inputs = blocks_in(CRAMPED, input, **given)
    rows, classes = defaultdict(list), defaultdict(Counter)
    for block in blocks:
        columns = (block[name].to_pylist() for name in ("split", "class"))
        for split, name, row in zip(*columns, _rows(block["payload"], given), strict=True):
            rows[split].append(row)
            classes[split][name] += 1
    return Found(dict(rows), dict(classes), inputs)


def _rows(payloads, given):
    if given.get("format") == "parquet":
        return payloads.to_pylist()
    if given.get("format") == "jsonl":
        return [json.loads(line) for line in payloads.to_pylist()]
    return Result(frames.payloads(payloads).to_pylist(), None).rows


def write_table(path, rows, label_names=None):
    """Writes rows in the format that the name shows."""
    if ".parquet" in path.name:
        features = {"label": {"names": label_names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        return write_parquet(path, pa.Table.from_pylist(rows, metadata=label_names and metadata))
    if ".jsonl" in path.name:
        return write_json(path, rows)
    if ".tfrecord" in path.name:
        return write_records(path, [example(**row) for row in rows])
    lines = [rows[0], *(row.values() for row in rows)]
    return save(path, "".join(",".join(map(str, line)) + "\n" for line in lines))


def lay_out(folder, *names):
    """A table of one row, whose `id` is its place in `names`, or an image, under each name."""
    for number, name in enumerate(names):
        if name.lower().endswith((".png", ".jpg", ".jpeg")):
            save(folder / name, PNG)
        else:
            write_table(folder / name, [{"id": number, "label": number % 2}])
    return folder


def advised(text, flag):
    """The value that a message gives a flag, as a shell would pass it on."""
    (found,) = re.findall(rf"{flag} ('[^']*'|\S+?)(?=\.?(?:\s|$))", str(text))[:1]
    return shlex.split(found)[0]
