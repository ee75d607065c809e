"""Checks records against a schema, and turns them into arrays."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, UsageError
from preshuffle.kernel.arrays import Ints, bounds_of
from preshuffle.kernel.decode import KINDS, Array, FeatureColumns, NotAnExample, columns_of
from preshuffle.kernel.example import features_of, values_of
from preshuffle.reader.features import (
    ANY_LENGTH,
    DTYPES,
    OBJECT,
    Feature,
    counts_allowed,
    features_in,
)
from preshuffle.reader.padding import Padding, PadValues
from preshuffle.records.schema import FeatureInfo, Schema

UNPARSED = "Use batch.records, or parse=False, to get the records as they are."


class ExampleParser:
    """Parses serialized Examples into an array for each feature of a schema.

    Its `objects` are left to `Contents`, which has what an Example cannot hold.

    `cure` is the advice in the error for a record that contradicts the schema. If the schema is
    `sampled`, a feature that it does not list counts as a contradiction. A `refusal` is the error
    for every record. `scanned` takes the place of the manifest's description of the input.
    """

    def __init__(
        self,
        schema: Mapping[str, Feature],
        cure: str,
        padding: Padding | None = None,
        *,
        sampled: bool = False,
        refusal: str = "",
        scanned: Inputs | None = None,
    ) -> None:
        self.objects = [name for name, feature in schema.items() if feature.dtype == OBJECT]
        self.arrays = {name: x for name, x in schema.items() if x.dtype != OBJECT}
        if padding:  # Then every feature is a list, even if all rows happen to have one length.
            self.arrays = {name: Feature(x.dtype, ANY_LENGTH) for name, x in self.arrays.items()}
        self.schema, self.padding = {**schema, **self.arrays}, padding
        self.cure, self.sampled, self.scanned, self._refusal = cure, sampled, scanned, refusal
        self._names = list(self.arrays)
        rules = [(KINDS[x.dtype], *counts_allowed(x)) for x in self.arrays.values()]
        self._kinds, self._fewest, self._most = (
            np.array(rules, np.int64).reshape(-1, 3, 1).swapaxes(0, 1)
        )

    def padding_with(self, pad: PadValues | None) -> "ExampleParser":
        """The same parser, with these values as the padding of packed features."""
        if not pad:
            return self
        if self.padding is None:
            raise UsageError(
                "pad is for packed rows, and this dataset was built without --pack.\nLeave pad out."
            )
        parser = copy.copy(self)
        parser.padding = self.padding.with_values(pad, self.schema)
        return parser

    def described(self, inputs: Inputs) -> Schema:
        """The features that are arrays, as a manifest would describe them."""
        kinds, usual = {dtype: kind for kind, dtype in DTYPES.items()}, features_in(inputs)
        return {
            name: inputs.schema[name]
            if usual.get(name) == feature
            else FeatureInfo(kinds[feature.dtype], *counts_allowed(feature))
            for name, feature in self.arrays.items()
        }

    def parse(self, records: Sequence[bytes], where: Callable[[int], str]) -> dict[str, Array]:
        columns = self.check(records, where)
        lists = {
            name: (columns.values(i, KINDS[feature.dtype]), columns.counts[i])
            for i, (name, feature) in enumerate(self.arrays.items())
        }
        arrays = {name: _shaped(feature, *lists[name]) for name, feature in self.arrays.items()}
        return arrays | self.padding.arrays(lists) if self.padding else arrays

    def check(self, records: Sequence[bytes], where: Callable[[int], str]) -> FeatureColumns:
        """Raises DataError for the first record that does not fit. `where` names a record."""
        if self._refusal:
            raise DataError(self._refusal)
        try:
            columns = columns_of(records, self._names)
        except NotAnExample as error:
            raise DataError(f"{where(error.row)} is no tf.train.Example.\n{UNPARSED}") from None
        counts = columns.counts
        wrong = (columns.kinds != self._kinds) & (counts > 0)
        wrong |= (counts < self._fewest) | (counts > self._most)
        if wrong.any():
            row, number = np.argwhere(wrong.T)[0].tolist()
            name, count = self._names[number], counts[number, row]
            kind = "".join(f"{k} " for k in KINDS if KINDS[k] == columns.kinds[number, row])
            raise DataError(
                f"{where(row)} has {count or 'no'} {kind}value{'s' * int(count > 1)} of {name!r}, "
                f"where the schema has {self.schema[name]}.\n{self.cure}"
            )
        for row in np.flatnonzero(columns.unlisted).tolist() if self.sampled else ():
            features = features_of(records[row])
            if names := [x for x in features.keys() - self.schema.keys() if values_of(features[x])]:
                raise DataError(
                    f"{where(row)} has a feature {min(names)!r}, which the schema lacks.\n"
                    f"{self.cure}"
                )
        if not self.schema:
            raise DataError(f"{where(0)} has no features that can be parsed.\n{UNPARSED}")
        return columns


def _shaped(feature: Feature, values: Array, counts: Ints) -> Array:
    if feature.shape == ANY_LENGTH:
        rows = (values[a:b] for a, b in itertools.pairwise(bounds_of(counts).tolist()))
        return np.fromiter(rows, object, len(counts))
    if feature.default is not None and len(values) < len(counts):
        filled = np.empty(len(counts), values.dtype)
        filled.fill(feature.default)
        filled[counts > 0] = values
        return filled
    return values.reshape(len(counts), *(size or 0 for size in feature.shape))
