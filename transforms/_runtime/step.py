"""What the steps of one build tell each other while the graph is being made.

A step gives an ordinary PCollection, and leaves a `Handover` on it. The next step looks for that
upstream, so the user's own transforms may lie between the two. A `Guard` then checks their work.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from preshuffle.errors import UsageError
from preshuffle.options import Options, OutputOptions, ReadOptions
from preshuffle.options.fields import Resolved
from preshuffle.options.memory import Budget
from preshuffle.options.overlay import laid_over
from preshuffle.outputs import output_of
from preshuffle.reading.setup import PackingDemands, ReadSetup
from preshuffle.records.block import PASS_ON, Block
from preshuffle.transforms._runtime.guard import Guard
from preshuffle.transforms._runtime.primitives import Each

_ATTRIBUTE = "preshuffle_handover"

UNMAPPED = "ReadExamples with a function to map"
READING_STEPS = "ReadExamples", "CollectExamples", "MapExamples"

_ORDER_CURE = (
    "The order is ReadExamples and MapExamples, or else CollectExamples; then "
    "SplitExamples, PackSequences, PartitionByClass, ShuffleExamples, PackBatches, "
    "OrderBatches, WriteDataset. BuildDataset is all of them in one."
)
_MERGE_CURE = (
    "Instead of Flatten, give one ReadExamples all the sources, as in Options(input=[A, B]), or "
    "give CollectExamples a dict of PCollections. To repeat examples, use weights or epochs."
)


@dataclass(frozen=True)
class Handover:
    step: str  # The name of the step that left it.
    options: Options  # What all the steps so far were given.
    used: Mapping[str, str]  # The options that can no longer change, and the step that used each.
    facts: beam.PCollection  # One element: the `Inputs` after reading, and later the `Plan`.
    rejects: beam.PCollection | None = None  # The lines of bad records, as `Send` gives them.
    counts: beam.PCollection | None = None  # What each chunk of the files held.
    recalled: tuple[beam.PCollection, ...] = ()  # What `Recall` gave after blocks and facts.
    elements: beam.PCollection = None  # The collection on which it was left.

    def leave_on(self, elements: beam.PCollection, **changes: Any) -> beam.PCollection:
        setattr(elements, _ATTRIBUTE, dataclasses.replace(self, elements=elements, **changes))
        return elements

    def with_options(self, options: Options, step: str) -> Options:
        """The options so far, with this step's over them. One that comes too late is refused."""
        given, defaults = options.given(), Options()
        if self.options.continue_from and not isinstance(options.continue_from, Resolved):
            own = options.changes()
            own["continue_from"] = Resolved(options.continue_from or self.options.continue_from)
            given = laid_over(self.options.changes(), own).given()
            given |= dict.fromkeys(self.options.changes().keys() - given.keys())  # The displaced.
        elif len(given) == len(Options.specs()):
            # `dataclasses.replace` names every option, so there a default asks for no change.
            given = {
                k: v for k, v in given.items() if k not in self.used or v != getattr(defaults, k)
            }
        for name in filter(self.used.__contains__, given):
            if given[name] not in (None, before := getattr(self.options, name)):
                raise _too_late(step, name, given[name], self.used[name], before)
        changes = {name: value for name, value in given.items() if name not in self.used}
        merged = dataclasses.replace(self.options, **changes)
        if not _can_write(merged, read_for=self.options):
            raise _too_late(step, "format", merged.format, self.used["input"], self.options.format)
        return merged


def _can_write(options: Options, read_for: Options) -> bool:
    """Any format takes plain records, but not those that were adapted to another format."""
    new, old = (output_of(OutputOptions.of(each)) for each in (options, read_for))
    is_adapted = old.typed_features or old.one_image_mode
    return type(new.payloads) is type(old.payloads) and (type(new) is type(old) or not is_adapted)


def _too_late(step: str, name: str, value: object, user: str, before: object) -> UsageError:
    return UsageError(
        f"{step} is given {name}={value!r}, but {user} has already acted on {name}={before!r}.\n"
        "Give every step of a build the same options."
    )


def handover_to(step: str, elements: Any, *after: str) -> Handover:
    """What the step before has left, which must be one of `after`. Go on from its `elements`."""
    found = _upstream(elements) if isinstance(elements, beam.PCollection) else []
    if len(found) != 1 or found[0].step not in after:
        given = " and ".join(f"the result of {x.step}" for x in found) or "something else"
        cure = _MERGE_CURE if len(found) > 1 else _ORDER_CURE
        if not found:
            cure += f" {PASS_ON}"
        raise UsageError(
            f"{step} expects the result of {' or '.join(after[:2])}, and is applied to {given}.\n"
            f"{cure}"
        )
    if (before := found[0]).elements is elements:
        return before
    guarded = (elements, before.elements) | Guard(before.step, step)
    return handover_to(step, before.leave_on(guarded), *after)


def _upstream(elements: beam.PCollection) -> list[Handover]:
    """A result counts once if its parts are merged again, and twice if merged with itself."""
    found, seen, waiting = [], set(), [elements]
    while waiting:
        if (collection := waiting.pop()) not in seen:
            seen.add(collection)
            if handover := getattr(collection, _ATTRIBUTE, None):
                found.append(handover)
            elif collection.producer:
                inputs = [x for x in collection.producer.inputs if isinstance(x, beam.PCollection)]
                waiting += inputs
                if len(set(inputs)) < len(inputs):
                    found += _upstream(max(inputs, key=inputs.count))
    return found


def unchanged(blocks: beam.PCollection) -> beam.PCollection:
    """The blocks in a collection of their own. Another build may need the handover on this one."""
    return blocks | "Unchanged" >> Each(lambda block: [block], gives=Block)


def options_in(*groups: str) -> list[str]:
    return [name for name, spec in Options.specs().items() if spec.group in groups]


DRIVER_OPTIONS = (*options_in("local runs"), "reuse")
"""What the command and `preshuffle.build` act on before there is a graph."""

READING_OPTIONS = (
    *options_in("input", "tables", "sequences"),
    "class_by",
    "dedup_by",
    "split_by",
    "split_from",
    "features",
)


IN_NO_PIPELINE = (
    "in a pipeline of your own.\nLeave it out, or build from files with preshuffle.build."
)


def checked(
    options: Options, step: str, refused: Iterable[str] = DRIVER_OPTIONS, why: str = IN_NO_PIPELINE
) -> Options:
    """Refuses the options that the step could not honour. `why` ends the message."""
    if not isinstance(options, Options):
        raise UsageError(f"{step} is given {options!r} as its options.\nGive a preshuffle.Options.")
    defaults = Options()
    for name in refused:
        if getattr(options, name) != getattr(defaults, name):
            raise UsageError(f"The option {name} has no meaning {why}")
    return options


def for_steps(options: Options) -> Options:
    """The options without those that the driver has acted on."""
    unset: dict[str, Any] = dict.fromkeys(DRIVER_OPTIONS)
    return dataclasses.replace(options, **unset)


def setup_of(options: Options, budget: Budget) -> ReadSetup:
    output = output_of(OutputOptions.of(options))
    demands = PackingDemands(output) if options.pack else output
    return ReadSetup(ReadOptions.of(options), budget, demands, is_mapped=bool(options.map))


def used_in_reading(options: Options, step: str) -> dict[str, str]:
    by_group = ("split", "seed") if options.split_by else ()  # Then reading chooses the splits.
    return dict.fromkeys((*READING_OPTIONS, *by_group), step)
