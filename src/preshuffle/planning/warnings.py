"""Warnings about a plan: what is allowed, but may not be what the user meant."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import listing
from preshuffle.kernel.arrays import Ints
from preshuffle.options import PlanOptions, SplitOptions
from preshuffle.order.batching import batching_named, misaligned
from preshuffle.order.batching.base import list_classes
from preshuffle.planning.class_counts import ClassCounts
from preshuffle.planning.epoch import EpochPlan
from preshuffle.planning.epochs import Epochs
from preshuffle.planning.outcomes import Outcome, describe_values, frequent_in
from preshuffle.planning.quotas import first_supply
from preshuffle.planning.repeats import first_repeats
from preshuffle.planning.unlabelled import left_out

_MANY_REPEATS = 10
_FAR_FROM_WEIGHT = 0.005
_FAR_FROM_SHARE = 1 / 3  # Of the share that was asked for.


class _Outline(NamedTuple):
    number: int  # Among the epochs of all the splits.
    steps: int
    examples: int
    shards: int
    displaced: int

    @classmethod
    def of(cls, epoch: EpochPlan) -> Self:
        written, displaced = int(epoch.written.sum()), int(np.sum(epoch.batching.displaced))
        return cls(epoch.index, epoch.batching.steps, written, epoch.shards, displaced)


def warnings_about(
    options: PlanOptions,
    counted: ClassCounts,
    inputs: Inputs,
    epochs: Epochs,
    outcomes: Mapping[int, list[Outcome]],
) -> Iterator[str]:
    yield from _about_shares(options.splits, counted, inputs)
    if options.splits.split_from and "train" not in counted.splits and not options.splits.split:
        yield (
            f"--split-from {options.splits.split_from} names no split 'train', so all of "
            f"{listing(counted.splits)} are held out: they have one epoch and no weights. "
            "Rename one with --map."
        )
    for split, share in (options.splits.split or {}).items():
        if split not in counted.splits:
            yield f"The split {split!r} (share {share:g}) got no examples, and is left out."
    brought = {x for source in inputs.sources for x, count in source.examples.items() if count}
    for split in sorted(brought.difference(counted.splits, options.splits.split or ())):
        if split != "train" or not options.splits.split:
            yield f"The split {split!r} is left out, since other splits have all its values."
    for split, group in itertools.groupby(epochs, lambda epoch: epoch.split):
        own, written = [], np.zeros(len(counted.names), np.int64)
        for epoch in group:  # One at a time, since they may not fit in memory together.
            own.append(_Outline.of(epoch))
            written += epoch.written
        longest = epochs[max(own, key=lambda each: each.steps).number]
        goes_on = split == "train" and counted.unseen is not None
        found = (
            *(_about_classes(epochs[own[0].number], counted.names, inputs) if goes_on else ()),
            *_about_classes(longest, counted.names, inputs),
            *(
                _about_repeats(epochs, own[0].number, written, counted.names)
                if goes_on
                else _about_stages(longest, written, counted.names)
            ),
            *_about_tokens(longest, counted.names),
            *_about_duplicates(own, outcomes),
            *_about_shards(longest, own, options.shards),
        )
        yield from (f"In {split!r}, {warning}" for warning in dict.fromkeys(found))


def _about_shares(options: SplitOptions, counted: ClassCounts, inputs: Inputs) -> Iterator[str]:
    """Whole groups or pictures go to a split, so a few large ones upset the shares."""
    if not (options.split and (options.split_by or inputs.shares_pictures)):
        return
    sizes = Counter(dict(zip(counted.splits, counted.sizes.sum(axis=1).tolist(), strict=True)))
    brought = sum((Counter(source.examples) for source in inputs.sources), Counter[str]())
    brought -= Counter(inputs.duplicates.examples if inputs.duplicates else {})
    del brought["train"]
    sizes -= brought  # --split does not divide what the input has held out itself.
    total = sum(sizes[split] for split in options.split)
    got = {split: sizes[split] / max(total, 1) for split in options.split}
    gaps = (abs(got[x] - share) / min(share, 1 - share or 1) for x, share in options.split.items())
    if total and max(gaps) > _FAR_FROM_SHARE:
        shares = ", ".join(f"{x} {got[x]:.1%} ({options.split[x]:.1%} asked)" for x in got)
        if not options.split_by:
            yield (
                f"--split gives {shares}, because the examples that share a picture stay together. "
                "Try another --seed, or name the groups yourself with --split-by."
            )
            return
        name, share = inputs.largest_group or ("", 0)
        cause = f"The group {name[:80]!r} alone has about {share:.0%} of the examples. "
        yield (
            f"--split-by {','.join(options.split_by)} gives {shares}. "
            f"{cause if share >= 0.02 else 'There are too few groups for closer shares. '}"
            "Try another --seed, or choose each example's split yourself with --split-from."
        )


def _about_classes(epoch: EpochPlan, names: pa.Array, inputs: Inputs) -> Iterator[str]:
    options, written = epoch.options, epoch.written
    found = np.where(left_out(options, names, inputs), 0, epoch.found)
    unit, kind = batching_named(options.batching).unit(options), ""
    if epoch.unseen is not None and epoch.number == 0 and options.natural:
        whole, found = found, first_supply(options, names, found, epoch.unseen)
        kind = "" if np.array_equal(found, whole) else " unseen"
    if (small := (found < unit) & (written > found)).any():
        yield (
            f"examples repeat within a batch in classes of fewer than {unit}{kind}: "
            f"{list_classes(names, small, 5)}. --remainder drop leaves such classes out, "
            "and keep gives them short batches."
        )
    elif found.sum() < min(options.batch_size, written.sum()):
        yield f"there are only {found.sum():,}{kind} examples, so they repeat within a batch."
    if (often := (written > _MANY_REPEATS * found) & ~(small & (written <= unit))).any():
        most = int(np.ceil((written[often] / found[often]).max()))
        yield f"examples of {list_classes(names, often, 5)} repeat up to {most:,} times an epoch."
    if options.natural and (lost := (found > 0) & (written == 0)).any():
        which = "the first epoch's unseen examples" if kind else "all"
        yield f"--remainder drop leaves out {which} of {list_classes(names, lost, 5)}."
    yield from epoch.batching.warnings(options, names, found)


def _about_stages(epoch: EpochPlan, written: Ints, names: pa.Array) -> Iterator[str]:
    """`written` counts all the epochs."""
    if epoch.options.stage and (again := written > epoch.found).any():
        most = (written[again] / epoch.found[again]).max()
        yield f"the stages use up {list_classes(names, again, 5)}, in up to {most:.3g} passes."


def _about_repeats(epochs: Epochs, first: int, written: Ints, names: pa.Array) -> Iterator[str]:
    """`first` is the first epoch of a continuation's `train`, and `written` counts all of them."""
    options, unseen = epochs[first].options, epochs[first].unseen
    assert unseen is not None
    unit = batching_named(options.batching).unit(options)
    again = written - unseen >= (unit if options.steps else options.batch_size)  # Less is fill.
    if options.natural or not again.any():
        return
    named = np.flatnonzero(again)[:5]
    pairs = zip(names.take(named).to_pylist(), first_repeats(epochs, named), strict=True)
    more = f", and {again.sum() - len(named):,} more" if again.sum() > len(named) else ""
    yield (
        "the unseen examples run out, so classes repeat: "
        f"{', '.join(f'{name!r} from step {step:,}' for name, step in pairs)}{more}."
    )


def _about_tokens(epoch: EpochPlan, names: pa.Array) -> Iterator[str]:
    """Weights count packed rows, which are shares of tokens only if all are about equally full."""
    if not (epoch.options.weighted and (length := epoch.options.sequences.pack_length)):
        return
    tokens, rows = epoch.expected_tokens, epoch.written
    gaps = rows / rows.sum() - tokens / tokens.sum()
    if gaps[worst := int(gaps.argmax())] > _FAR_FROM_WEIGHT:
        fill = tokens[worst] / rows[worst] / length
        yield (
            f"the rows of {names[worst].as_py()!r} are only {fill:.1%} full, so it has "
            f"{rows[worst] / rows.sum():.1%} of the rows but {tokens[worst] / tokens.sum():.1%} of "
            "the tokens. Give it more weight to make up for that."
        )


def _about_duplicates(
    epochs: list[_Outline], outcomes: Mapping[int, list[Outcome]]
) -> Iterator[str]:
    epoch = max(epochs, key=lambda each: each.displaced)
    if lost := epoch.displaced:
        yield (
            f"--unique-by finds no batch for {lost:,} of the examples of an epoch, and repeats "
            f"others in their place.{describe_values(frequent_in(outcomes[epoch.number]))} "
            "A lower --batch-size loses fewer."
        )


def _about_shards(epoch: EpochPlan, epochs: list[_Outline], wanted: int | None) -> Iterator[str]:
    options, fewest = epoch.options, min(each.shards for each in epochs)
    if wanted and fewest < wanted:
        yield f"--shards is lowered from {wanted:,} to {fewest:,}, the number of batches."
    if options.sequences.batch_tokens:
        yield "batches differ in size, so .batch(B) cannot cut them. Read it with preshuffle.load."
    elif misaligned([(each.steps, each.examples) for each in epochs], options):
        split = "" if epoch.split == "train" else f"{epoch.split}="
        yield (
            f"short batches lie among the full ones, so .batch({options.batch_size}) would cut "
            "in the wrong places. Read it with preshuffle.load, "
            f"or use --remainder {split}fill or {split}drop."
        )
