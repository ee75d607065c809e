"""How many examples of each class each epoch takes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching import batching_named
from preshuffle.order.batching.base import units_in
from preshuffle.order.rounding import Rounder, ceil_div, mul_div
from preshuffle.order.weights import tempered, whole_numbers
from preshuffle.records.labels import TEXT

_LONGEST_EPOCH = 1 << 44


class Quota(NamedTuple):
    """For each class: the examples drawn from its ring, and the places once fill is added."""

    drawn: Ints
    slots: Ints


def class_weights(options: OrderOptions, names: pa.Array, sizes: Ints) -> Ints:
    """Whole numbers in proportion to each class's share."""
    if options.temperature is not None:
        return tempered(sizes, options.temperature)
    if options.weights is None:
        return sizes
    if isinstance(options.weights, str):
        return (sizes > 0).astype(np.int64)
    named = _indices(list(options.weights), names, "--weights")
    _require_named(named, sizes, names, "--weights", "Give every class a weight; 0 leaves it out.")
    weights = np.zeros_like(sizes)
    weights[named] = whole_numbers(options.weights.values())
    if (absent := (weights > 0) & (sizes == 0)).any():
        raise UsageError(
            f"--weights asks for {_list(names, absent)}, of which 'train' has no examples.\n"
            "Give such a class weight 0, or change the splits."
        )
    return weights


def class_cycle(options: OrderOptions, names: pa.Array, weights: Ints) -> Ints | None:
    """The classes in the order that `round-robin` or a pattern visits them."""
    if isinstance(options.order, str):
        return np.arange(len(names)) if options.order == "round-robin" else None
    cycle = _indices(options.order, names, "The pattern")
    _require_named(cycle, weights, names, "The pattern", "Name every class, or give it weight 0.")
    return cycle


def quotas(
    options: OrderOptions, names: pa.Array, sizes: Ints, weights: Ints, key: int
) -> Iterator[Quota]:
    """The quota of each epoch of one split."""
    batching, rounder = batching_named(options.batching), Rounder(len(sizes), key)
    unit, remainder = batching.unit(options), options.remainder
    if options.batching == "pk":
        _check_pk(options, names, weights)
    for epoch in range(options.epochs):
        if not (options.weighted or options.steps):
            slots = batching.natural_slots(options, sizes, rounder)
            yield Quota(sizes if np.all(slots >= sizes) else np.minimum(sizes, slots), slots)
            continue
        if options.steps:
            units = options.steps[epoch % len(options.steps)] * (options.batch_size // unit)
        else:
            units = _units_until_stop(options, names, sizes, weights, unit)
        slots = batching.share(options, units, weights, rounder) * unit
        # What only completes a class's last unit is a remainder, and not a repeat by weight.
        drawn = np.where((sizes < slots) & (slots < sizes + unit), sizes, slots)
        yield Quota(drawn, drawn if remainder == "keep" else slots)


def _units_until_stop(
    options: OrderOptions, names: pa.Array, sizes: Ints, weights: Ints, unit: int
) -> int:
    remainder, per_batch = options.remainder, options.batch_size // unit
    first = options.stop == "first-exhausted"
    used, whole = np.flatnonzero(weights), int(weights.sum())
    supply = units_in(sizes[used], unit, "drop" if first and remainder == "fill" else remainder)
    rough = supply / weights[used] * whole  # The length of an epoch that just uses up each class.
    limit = rough.min() if first else rough.max()
    if limit > _LONGEST_EPOCH:
        raise UsageError(
            f"These weights make an epoch of about {limit * unit:.1e} examples.\n"
            "Bring them closer together, or set the length with --steps."
        )
    near = np.flatnonzero(np.abs(rough - limit) <= 1)
    lengths, rests = mul_div(supply[near], whole, weights[used[near]])
    units = int(lengths.min() if first else (lengths + (rests > 0)).max())
    if not (remainder == "keep" and options.batching == "mixed"):
        down = first or remainder == "drop"
        units = (units // per_batch if down else ceil_div(units, per_batch)) * per_batch
    if first and not units:
        smallest = names[int(used[rough.argmin()])].as_py()
        raise DataError(
            f"The class {smallest!r} runs out before the first batch is full.\n"
            "Give it weight 0, lower --batch-size, or use --stop all-exhausted."
        )
    return units


def _check_pk(options: OrderOptions, names: pa.Array, weights: Ints) -> None:
    p, classes = options.classes_per_batch or 1, np.count_nonzero(weights)
    if classes < p:
        raise UsageError(
            f"--classes-per-batch is {p}, but there are only {classes} classes to train on: "
            f"{_list(names, weights > 0)}.\nLower it, or check --class-by."
        )
    heaviest = int(weights.argmax())
    if options.weighted and int(weights[heaviest]) * p > int(weights.sum()):
        raise UsageError(
            f"The class {names[heaviest].as_py()!r} gets {weights[heaviest] / weights.sum():.1%} "
            f"of the examples, but with {p} classes in each batch none can have over 1/{p}.\n"
            "Even out the weights, or lower --classes-per-batch."
        )


def _indices(given: Sequence[str], names: pa.Array, where: str) -> Ints:
    found = pc.index_in(pa.array(given, TEXT), names)
    if found.null_count:
        name, known = given[found.to_pylist().index(None)], names.to_pylist()
        raise UsageError(
            f"{where} names {name!r}, which is not a class.\n"
            f"{suggestion(name, known)}The classes are {listing(known)}."
        )
    return ints(found)


def _require_named(named: Ints, amounts: Ints, names: pa.Array, where: str, cure: str) -> None:
    missing = amounts > 0
    missing[named] = False
    if missing.any():
        raise UsageError(f"{where} leaves out {_list(names, missing)}.\n{cure}")


def _list(names: pa.Array, chosen: object) -> str:
    return listing(names.filter(chosen).to_pylist())
