"""`--stage`: a number of steps, and the weights that hold during them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from preshuffle.options import values


class Stage(NamedTuple):
    steps: int
    weights: str | dict[str, float]


def parse_stages(given: Any) -> tuple[Stage, ...]:
    """Each stage is `STEPS:WEIGHTS`, a mapping with those two keys, or a pair."""
    stages = [given] if isinstance(given, str | Mapping | Stage) else given
    if not isinstance(stages, list | tuple) or not 0 < len(stages) <= 10_000:
        raise ValueError("Give from 1 to 10,000 stages, each like 8000:web=9,code=1.")
    return tuple(map(_stage, stages))


def _stage(given: Any) -> Stage:
    match given.split(":", 1) if isinstance(given, str) else given:
        case [steps, weights] | {"steps": steps, "weights": weights}:
            return Stage(values.whole(1)(steps), values.weights(weights))
    raise ValueError("Write each stage as STEPS:WEIGHTS, like 8000:web=9,code=1.")
