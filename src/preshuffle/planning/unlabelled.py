"""Finds the numbers that mean "no label". Their examples are counted, but they are no class."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, types_flag
from preshuffle.kernel.arrays import Bools, Ints, ints
from preshuffle.options import OrderOptions
from preshuffle.records.given_names import class_names_flag
from preshuffle.records.labels import NO_LABEL, TEXT, part_of


def unlabelled(names: pa.Array, inputs: Inputs) -> Bools:
    """Which of these names of classes stand for examples without a label."""
    found = np.zeros(len(names), bool)
    for _, values in _values_of("no label", names, inputs):
        found |= np.asarray(pc.match_substring_regex(values, r"^-\d+$"))
    for _, values in _values_of("names", names, inputs):
        found |= np.asarray(pc.equal(values, NO_LABEL))
    return found


def left_out(options: OrderOptions, names: pa.Array, inputs: Inputs) -> Bools:
    """What gets no share of an epoch's mixture, unless its weights or its pattern ask for it."""
    takes_turns = options.order not in ("random", "even")
    if not (options.weighted or takes_turns or options.classes_per_batch):
        return np.zeros(len(names), bool)
    asked = [x for given in (options.weights, options.order) for x in _names_in(given)]
    is_asked: Bools = np.asarray(pc.is_in(names, pa.array(asked, TEXT)))
    return unlabelled(names, inputs) & ~is_asked


def check_doubtful(options: OrderOptions, names: pa.Array, sizes: Ints, inputs: Inputs) -> None:
    """Refuses to make a class of a lone negative number, such as -1 beside 0 to 9.

    -1 and 1, or -1, 0 and 1, are ordinary classes.
    """
    evens_out = options.weights == "uniform" or options.temperature not in (None, 1)
    if not (evens_out or (options.classes_per_batch and not options.weights)):
        return
    for feature, values in _values_of("unknown", names.filter(sizes > 0), inputs):
        if pc.match_substring_regex(values, r"^-?\d{1,18}$").false_count:  # Such as fractions.
            continue
        numbers = np.unique(ints(values.cast(pa.int64())))
        lowest, highest = int(numbers[0]), int(numbers[-1])
        if (numbers < 0).sum() == 1 and highest > 0 and highest != -lowest:
            naming = class_names_flag(range(highest + 1))
            if inputs.schema[feature].kind == "float":
                naming += f" {types_flag('int', feature)}"
            raise DataError(
                f"{feature!r} has {lowest} beside {numbers[1]} to {highest}. That may mean "
                '"no label", but it would get the share of a class.\n'
                f"If it means that, name the labels from 0 on: {naming}. "
                f"If it is a class, add {types_flag('int', feature)}. "
                "Or list every weight in --weights, where 0 leaves a class out."
            )


def _names_in(given: object) -> list[str]:
    return list(given) if isinstance(given, dict | tuple) else []


def _values_of(meaning: str, names: pa.Array, inputs: Inputs) -> Iterator[tuple[str, pa.Array]]:
    """Each feature whose negative numbers have this meaning, with its value in each class."""
    for index, feature in enumerate(inputs.class_by):
        if (inputs.negatives or {}).get(feature) == meaning:
            yield feature, names if len(inputs.class_by) == 1 else part_of(names, index)
