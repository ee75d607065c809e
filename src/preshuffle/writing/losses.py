"""Refuses a dataset whose mask or labels let no token bear loss, since it would train on nothing.

It looks at the payloads as they are written, so what was truncated or dropped does not count.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.decode import KINDS, NotAnExample, columns_of, list_payloads
from preshuffle.records.masks import LABELS, MASKS, NO_LOSS
from preshuffle.records.payloads import PayloadKind
from preshuffle.records.rows.from_json import decode_lines
from preshuffle.records.rows.types import is_list, items_of

_WITHOUT_LOSS = dict.fromkeys(MASKS, 0) | {LABELS: NO_LOSS}
_GLANCE = 16  # Nearly always the first few examples settle it, and the rest need no decoding.

Losses: TypeAlias = Mapping[str, bool]
"""For each column that has had values, whether any of them may bear loss.

A column that is not a list of numbers means something else, so it counts as one that may.
"""


class LossWatch:
    """Looks at payloads until each mask among the features has shown a token that bears loss."""

    def __init__(self, inputs: Inputs, kind: PayloadKind) -> None:
        self.losses: dict[str, bool] = {}
        stored = inputs.schema.keys() - inputs.unstored
        self._names = [name for name in _WITHOUT_LOSS if name in stored]
        self._bears_loss = _BEARS_LOSS[kind.name]

    def look_at(self, payloads: pa.Array) -> None:
        for name in self._names:
            for part in (payloads[:_GLANCE], payloads[_GLANCE:]):
                if self.losses.get(name) or not len(part):
                    break
                if (bears_loss := self._bears_loss(part, name)) is not None:
                    self.losses[name] = bears_loss


def join_losses(parts: Iterable[Losses]) -> Losses:
    joined: dict[str, bool] = {}
    for part in parts:
        for name, bears_loss in part.items():
            joined[name] = joined.get(name, False) or bears_loss
    return joined


def check_losses(losses: Losses, inputs: Inputs) -> None:
    for name, value in _WITHOUT_LOSS.items():
        if losses.get(name, True):
            continue
        cure = (
            "Give the chat template its {% generation %} markers, and tokenise again"
            if name == "assistant_masks"
            else "Correct the step that makes it"
        )
        if inputs.tokens and (inputs.tokens.cut or inputs.tokens.dropped):
            cure += "; or allow longer examples, if --too-long took away all such tokens"
        raise DataError(
            f"{name!r} is {value} everywhere in the dataset, so no token would bear loss.\n"
            f"{cure}. If training does not need it, leave it out with --columns or --map."
        )


# Each of these says whether a value of the column may bear loss, and gives None if it has none.


def _in_rows(rows: pa.StructArray, name: str) -> bool | None:
    column = pc.struct_field(rows, name)
    if not is_list(column.type):
        return True
    values = items_of(column)[0].drop_null().to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "biuf":
        return True
    return bool((values != _WITHOUT_LOSS[name]).any()) if len(values) else None


def _in_lines(lines: pa.Array, name: str) -> bool | None:
    """A key may have another type in each line, so the lines cannot be made a column."""
    has_values = False
    for example in decode_lines(lines.to_pylist()):
        if (values := example.get(name)) is None:
            continue
        if not isinstance(values, list):
            return True
        present = len(values) - values.count(None)
        if values.count(_WITHOUT_LOSS[name]) < present:
            return True
        has_values |= present > 0
    return False if has_values else None


def _in_records(frames: pa.Array, name: str) -> bool | None:
    records = np.array(list_payloads(*unpack(frames)), object)
    try:
        outline = columns_of(records.tolist(), [name])
    except NotAnExample:
        return True
    for kind in KINDS.values():
        column = columns_of(records[outline.kinds[0] == kind].tolist(), [name])
        if (column.values(0, kind) != _WITHOUT_LOSS[name]).any():
            return True
    # An Example cannot tell a number from a list of one.
    return False if (outline.counts > 1).any() else None


_BEARS_LOSS: dict[str, Callable[[pa.Array, str], bool | None]] = {
    "rows": _in_rows,
    "lines": _in_lines,
    "records": _in_records,
}
