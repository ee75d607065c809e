"""What every step of the reading is given."""

import os
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from preshuffle.dataset.demands import Demands
from preshuffle.inputs.base import InputFormat, ReadMode
from preshuffle.inputs.registry import INPUT_FORMATS, input_of
from preshuffle.options import SOURCE, ReadOptions
from preshuffle.options.memory import Budget
from preshuffle.records.payloads import PayloadKind, RowPayloads
from preshuffle.tables.column_flags import ColumnFlags


class _RowsToPack(RowPayloads):
    def check_column(self, field: pa.Field) -> None:
        """Packing drops the other columns, and checks its own."""


class PackingDemands(Demands):
    """What packing asks of the reading, in the place of the output."""

    payloads = _RowsToPack()

    def __init__(self, output: Demands) -> None:
        self.one_image_mode, self.narrow_ids = output.one_image_mode, output.narrow_ids
        self._stored = output.payloads

    @property
    def stored_payloads(self) -> PayloadKind:
        return self._stored


@dataclass(frozen=True)
class ReadSetup:
    options: ReadOptions
    budget: Budget
    output: Demands
    is_mapped: bool = False  # Whether the rows go through the function of --map.

    @cached_property
    def flags(self) -> ColumnFlags:
        return ColumnFlags(self.options)

    @property
    def class_labels(self) -> tuple[str, ...]:
        """The columns that become a ClassLabel, if they hold text."""
        classes = self.options.class_by if self.output.typed_features else None
        return tuple(x for x in classes or () if x != SOURCE and not self.flags.given_type(x))

    @property
    def changes_rows(self) -> bool:
        return self.is_mapped or bool(self.options.tokenizer)

    def may_keep(self, type_: str) -> bool:
        """Whether --types may name a column of --map so: to keep its text, or to accept float32."""
        return self.is_mapped and type_ in ("text", "float")

    def copies(self, format_: str) -> bool:
        """Whether this format's records or lines pass through untouched, and never become rows."""
        stored_as = INPUT_FORMATS[format_].stored_as
        is_changed = self.changes_rows or (stored_as == "lines" and self.flags.change_values)
        return stored_as == self.output.payloads.name and not is_changed

    def input_format(self, format_: str, chunk_key: int | None = None) -> InputFormat:
        scratch = None
        if self.budget.scratch and chunk_key is not None:
            scratch = os.path.join(self.budget.scratch, f"parsed-{chunk_key}")
        listed = () if self.is_mapped else self.class_labels
        mode = ReadMode(self.copies(format_), self.output.one_image_mode, listed, scratch)
        return input_of(format_, self.options, self.budget, mode)
