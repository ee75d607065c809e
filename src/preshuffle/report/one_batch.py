"""`inspect --step`: the examples of one batch, and where they came from."""

import base64
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from preshuffle.dataset.open import StoredDataset
from preshuffle.dataset.origins import Origin, PieceOrigin
from preshuffle.errors import UsageError
from preshuffle.kernel.example import features_of, values_of
from preshuffle.kernel.feature_stats import is_text
from preshuffle.reader import load
from preshuffle.reader.batch import Batch
from preshuffle.reader.epoch_order import EpochOrder
from preshuffle.records.rows.from_json import decode_lines
from preshuffle.records.schema import Schema
from preshuffle.report.words import count, printable, shorten, size

_FEATURES, _VALUES, _CHARACTERS, _PIECES = 24, 8, 120, 16


class StepView:
    """The batch that the reader gives at a step, also in an epoch past the stored ones."""

    def __init__(self, stored: StoredDataset, split: str, epoch: int, step: int) -> None:
        data = load(stored.root, split, schema={})
        if step >= (steps := data.steps(epoch)):
            raise UsageError(
                f"Epoch {epoch} of {split!r} has no step {step:,}: its last is {steps - 1:,}.\n"
                f"{_counted_on(stored, split, epoch, step)}"
            )
        order = EpochOrder(stored, split, epoch, reshuffle=True)
        ((_, place),) = order.locate([np.array([step])])
        batch, shard = next(data.batches(epoch, step)), order.stored.shards[place["shard"][0]]
        self.place = {"split": split, "epoch": epoch, "step": step, "shard": shard.name}
        self.classes = stored.class_names.take(order.classes_in(place)).to_pylist()
        self.origins: Sequence[Origin | list[PieceOrigin] | None] = (
            batch.origins if shard.origins else [None] * len(batch)
        )
        schema = stored.manifest.inputs.schema
        self.values = _VALUES_OF[order.output.payloads.name](batch, schema)

    def print_json(self) -> None:
        examples = [
            {"class": name, "origin": _for_json(origin), "values": _for_json(values)}
            for name, origin, values in zip(self.classes, self.origins, self.values, strict=True)
        ]
        print(json.dumps({"ok": True, **self.place, "examples": examples}, indent=2))

    def print(self) -> None:
        heading = "Step {step:,} of {split!r}, epoch {epoch}: {} in {shard}\n"
        print(heading.format(count(len(self.values), "example"), **self.place))
        width = len(str(len(self.values) - 1)) + 1
        for seat, (origin, values) in enumerate(zip(self.origins, self.values, strict=True)):
            source = f"  from {printable(str(origin))}" if isinstance(origin, Origin) else ""
            print(f"{seat:>{width}}  {shorten(self.classes[seat], 40)}{source}")
            print(f"{'':{width}}  {_brief(values, _FEATURES)[1:-1]}")
            if isinstance(origin, list):
                for number, piece in enumerate(origin[:_PIECES]):
                    print(f"{'':{width}}  piece {number} from {printable(str(piece))}")
                if len(origin) > _PIECES:
                    print(f"{'':{width}}  ... ({len(origin):,} pieces in all; --json gives each)")
        if not any(self.origins):
            print("\nA build with --origins would also give each example's file and row.")


def _counted_on(stored: StoredDataset, split: str, epoch: int, step: int) -> str:
    """Training logs usually count their steps on through the epochs."""
    lengths = [each.steps for each in stored.manifest.splits[split].epochs]
    rounds, step = divmod(step, sum(lengths))
    epoch += rounds * len(lengths)
    while step >= (length := lengths[epoch % len(lengths)]):
        epoch, step = epoch + 1, step - length
    return f"If you count on through the epochs, give --epoch {epoch} --step {step}."


def _of_records(batch: Batch, schema: Schema) -> list[dict[str, Any]]:
    single = {name for name, info in schema.items() if info.max_count <= 1}

    def parse(record: bytes) -> dict[str, Any]:
        found = {name: values_of(x) for name, x in sorted(features_of(record).items())}
        found = found or {"record": [record]}
        return {name: x[0] if len(x) == 1 and name in single else x for name, x in found.items()}

    return list(map(parse, batch.records))


def _of_rows(batch: Batch, _: Schema) -> list[dict[str, Any]]:
    def values(column: pa.ChunkedArray) -> list[Any]:
        try:
            return list(column.to_pylist())
        except (OverflowError, ValueError):  # Arrow has times that Python has not.
            return [x.to_string(skip_new_lines=True)[1:-1] for x in _singly(column)]

    table = batch.table
    rows = zip(*map(values, table.columns), strict=True)
    return [dict(zip(table.column_names, row, strict=True)) for row in rows]


def _singly(column: pa.ChunkedArray) -> list[pa.Array]:
    return [chunk[at : at + 1] for chunk in column.chunks for at in range(len(chunk))]


_VALUES_OF: dict[str, Callable[[Batch, Schema], Sequence[Any]]] = {  # By `PayloadKind`.
    "records": _of_records,
    "rows": _of_rows,
    "lines": lambda batch, _: decode_lines(batch.records),
}


def _for_json(value: Any) -> Any:
    match value:
        case dict():
            return {key: _for_json(inner) for key, inner in value.items()}
        case Origin() | PieceOrigin():
            return value._asdict()
        case list() | tuple():
            return list(map(_for_json, value))
        case bytes():
            return (
                value.decode() if is_text(value) else {"base64": base64.b64encode(value).decode()}
            )
        case float() if not math.isfinite(value):
            return str(value)
        case None | int() | float() | str():
            return value
    return str(value)


def _brief(value: Any, most: int = _VALUES) -> str:
    """A value in one short line, which cannot act on a terminal."""
    match value:
        case dict():
            shown = [f"{shorten(key, 40)}: {_brief(value[key])}" for key in list(value)[:most]]
            return "{" + _listed(shown, len(value)) + "}"
        case list() | tuple():
            return "[" + _listed(list(map(_brief, value[:most])), len(value)) + "]"
        case bytes():
            return _brief(value.decode()) if is_text(value) else f"(binary, {size(len(value))})"
        case str():
            return f'"{shorten(value, _CHARACTERS)}"'
        case float():
            return f"{value:.7g}"
    return json.dumps(value) if isinstance(value, bool | None) else printable(str(value))


def _listed(shown: list[str], length: int) -> str:
    return ", ".join(shown) + (f", ... ({length:,} in all)" if length > len(shown) else "")
