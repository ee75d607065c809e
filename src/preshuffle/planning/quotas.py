"""How many examples of each class each epoch takes."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import DataError, UsageError, listing, suggestion
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.options import OrderOptions
from preshuffle.order.batching import batching_named
from preshuffle.order.batching.base import list_classes, units_in
from preshuffle.order.rounding import Rounder, ceil_div, mul_div
from preshuffle.order.weights import tempered, whole_numbers
from preshuffle.planning.unlabelled import check_doubtful, left_out
from preshuffle.records.labels import TEXT
from preshuffle.records.schema import value_names

_LONGEST_EPOCH = 1 << 44


def by_name(options: OrderOptions, inputs: Inputs) -> OrderOptions:
    """Where the class is a label with names, weights and patterns may give its numbers instead."""
    names = value_names(inputs.schema).get("/".join(inputs.class_by), ())
    numbers = {str(number): name for number, name in enumerate(names)}
    if "-1" not in names:
        numbers["-1"] = "-1"  # No label.

    def named(given: Any) -> Any:
        keys = set(given) if isinstance(given, dict | tuple) else set()
        if keys <= set(names) or not keys <= numbers.keys():
            return given
        own = [numbers[key] for key in given]
        return dict(zip(own, given.values(), strict=True)) if type(given) is dict else tuple(own)

    stages = options.stage and tuple(x._replace(weights=named(x.weights)) for x in options.stage)
    return replace(
        options, weights=named(options.weights), order=named(options.order), stage=stages
    )


def class_weights(options: OrderOptions, names: pa.Array, sizes: Ints) -> Ints:
    """Whole numbers in proportion to each class's share."""
    if options.temperature is not None:
        return tempered(sizes, options.temperature)
    if options.weights is None:
        return sizes
    if isinstance(options.weights, str):
        return (sizes > 0).astype(np.int64)
    where = "--stage" if options.stage else "--weights"
    named = _indices(list(options.weights), names, where)
    _require_named(named, sizes, names, where, "Give every class a weight; 0 leaves it out.")
    weights = np.zeros_like(sizes)
    weights[named] = whole_numbers(options.weights.values())
    if (absent := (weights > 0) & (sizes == 0)).any():
        raise UsageError(
            f"{where} asks for {list_classes(names, absent)}, of which 'train' has no examples.\n"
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
    whole: OrderOptions, names: pa.Array, found: Ints, unseen: Ints | None, inputs: Inputs, key: int
) -> Iterator[tuple[Ints, Ints, Ints | None]]:
    """For each epoch: the examples drawn from each ring, the streams' lengths, and the cycle."""
    batching, rounder = batching_named(whole.batching), Rounder(len(found), key)
    unit, remainder = batching.unit(whole), whole.remainder
    for epoch in range(whole.epochs):
        if epoch == 0 or whole.stage:
            options = whole.in_epoch(epoch)
            sizes = _in_mixture(options, names, found, inputs)
            weights = class_weights(options, names, sizes)
            cycle = class_cycle(options, names, weights)
            batching.check(options, names, weights)
        supply = sizes if epoch or unseen is None else first_supply(options, names, sizes, unseen)
        if options.natural:
            lengths = _natural_lengths(options, supply, rounder, unseen is not None)
            drawn = supply if np.all(lengths >= supply) else np.minimum(supply, lengths)
            yield drawn, lengths, cycle
            continue
        if options.steps:
            units = options.steps[epoch % len(options.steps)] * (options.batch_size // unit)
        else:
            units = _units_until_stop(options, names, supply, weights)
        lengths = batching.share(options, units, weights, rounder) * unit
        # Examples that only complete a class's last unit count as fill, so `keep` leaves them out.
        ends = supply if remainder == "keep" else sizes
        drawn = np.where((ends < lengths) & (lengths < ends + unit), ends, lengths)
        yield drawn, (drawn if remainder == "keep" else lengths), cycle


def first_supply(options: OrderOptions, names: pa.Array, sizes: Ints, unseen: Ints) -> Ints:
    """What the first epoch of a continuation uses up: the unseen examples, if they make a step."""
    supply = np.minimum(unseen, sizes)
    if options.steps or not supply.any():
        return sizes
    if options.weighted:
        with contextlib.suppress(DataError):
            if _units_until_stop(options, names, supply, class_weights(options, names, sizes)):
                return supply
        return sizes
    if options.remainder == "fill":
        return _enough_to_fill(options, sizes, supply)
    makes_a_step = _natural_lengths(options, supply, Rounder(len(sizes), 0), True).any()
    return supply if makes_a_step else sizes


def _enough_to_fill(options: OrderOptions, sizes: Ints, unseen: Ints) -> Ints:
    """Adds seen examples where no repeats of the unseen ones could fill a batch."""
    supply, unit = unseen.copy(), batching_named(options.batching).unit(options)
    if (lacking := (options.classes_per_batch or 1) - np.count_nonzero(unseen)) > 0:
        largest = np.argsort(-sizes * (unseen == 0), kind="stable")[:lacking]
        supply[largest] = sizes[largest].clip(max=unseen.max())
    if not options.sequences.unique_by:
        return supply
    # It takes two batches to keep equal values apart.
    if unit == 1 and supply.sum() < min(options.batch_size, sizes.sum()):
        lacking = min(2 * options.batch_size, sizes.sum()) - supply.sum()
        return supply + Rounder(len(sizes), 0).share(int(lacking), sizes - supply)
    return np.where((supply > 0) & (supply < unit), sizes.clip(max=2 * unit), supply)


def _natural_lengths(options: OrderOptions, sizes: Ints, rounder: Rounder, continued: bool) -> Ints:
    if continued and options.batching == "mixed" and options.remainder == "drop":
        # If the batching cut off the end, the rings could not tell what comes first next time.
        return rounder.share(int(sizes.sum()) // options.batch_size * options.batch_size, sizes)
    return batching_named(options.batching).natural_lengths(options, sizes, rounder)


def _in_mixture(options: OrderOptions, names: pa.Array, found: Ints, inputs: Inputs) -> Ints:
    """The sizes of the classes, without the examples that have no label if they get no share."""
    check_doubtful(options, names, found, inputs)
    if not (absent := left_out(options, names, inputs)).any():
        return found
    if not found[~absent].any():
        raise DataError(
            "No example of 'train' has a label, so there are no classes to mix.\n"
            "Name another feature in --class-by, or shuffle without weights, --order and pk."
        )
    return np.where(absent, 0, found)


def _units_until_stop(options: OrderOptions, names: pa.Array, sizes: Ints, weights: Ints) -> int:
    """The length of the epoch in units, at which the first or the last class is used up."""
    batching, remainder = batching_named(options.batching), options.remainder
    unit, multiple = batching.unit(options), batching.epoch_multiple(options)
    first = options.stop == "first-exhausted"
    used, whole = np.flatnonzero(weights), int(weights.sum())
    supply = units_in(sizes[used], unit, "drop" if first and remainder == "fill" else remainder)
    rough = supply / weights[used] * whole  # For each class, the epoch that just uses it up.
    limit = rough.min() if first else rough.max()
    if limit > _LONGEST_EPOCH:
        raise UsageError(
            f"These weights make an epoch of about {limit * unit:.1e} examples.\n"
            "Bring them closer together, or set the length with --steps."
        )
    near = np.flatnonzero(np.abs(rough - limit) <= 1)
    exact, rests = mul_div(supply[near], whole, weights[used[near]])
    units = int(exact.min() if first else (exact + (rests > 0)).max())
    down = first or remainder == "drop"
    units = (units // multiple if down else ceil_div(units, multiple)) * multiple
    if first and not units:
        smallest = names[int(used[rough.argmin()])].as_py()
        raise DataError(
            f"The class {smallest!r} runs out before the first batch is full.\n"
            "Give it weight 0, lower --batch-size, or use --stop all-exhausted."
        )
    return units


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
        raise UsageError(f"{where} leaves out {list_classes(names, missing)}.\n{cure}")
