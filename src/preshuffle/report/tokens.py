"""What a summary says of tokens and stages."""

from collections.abc import Iterator
from typing import Any

from preshuffle.dataset.manifest import Inputs
from preshuffle.options import OrderOptions
from preshuffle.order.millionths import add_lengths
from preshuffle.report.words import count, figure, printable, shorten

_SHOWN_STAGES = 12


def token_facts(inputs: Inputs, written: list[float], padded: list[float]) -> dict[str, Any]:
    """The key `tokens` of a summary, if it has one. The lists have a sum for each epoch."""
    if not (tokens := inputs.tokens):
        return {}
    fill = sum(written) / sum(padded) if any(padded) else 1.0
    facts = {name: getattr(tokens, name) for name in ("read", "cut", "dropped", "too_long")}
    share = {"fill": round(fill, 6)} if tokens.rows else {"padding": round(1 - fill, 6)}
    return {"tokens": facts | {"written": add_lengths(written)} | share}


def unit_of(inputs: Inputs) -> str:
    """What lengths count: tokens, bytes, or the name of the feature that gives them."""
    return shorten((inputs.tokens and inputs.tokens.unit) or "tokens", 40)


def amount(length: float, unit: str) -> str:
    if unit in ("tokens", "bytes"):
        return f"{figure(length)} {unit[:-1] if length == 1 else unit}"
    return f"{figure(length)} of {unit}"


def token_lines(facts: dict[str, Any], options: OrderOptions, unit: str) -> Iterator[str]:
    if tokens := facts.get("tokens"):
        length = options.sequences.pack_length
        share = (
            f"rows of {length:,} are {tokens['fill']:.2%} full"
            if length
            else f"padding takes {tokens['padding']:.2%} of the batches"
        )
        read, written = figure(tokens["read"]), figure(tokens["written"])
        yield f"{unit[:1].upper()}{unit[1:]}: {read} read, {written} written; {share}."
        if tokens["too_long"]:
            fate = "split into pieces"
            if lost := tokens["cut"] + tokens["dropped"]:
                fate = f"{'truncated' if tokens['cut'] else 'dropped'}, losing {amount(lost, unit)}"
            yield f"Too long: {count(tokens['too_long'], 'example')}, {fate}."
    first, stages = 0, options.stage or ()
    for number, (steps, weights) in enumerate(stages[:_SHOWN_STAGES]):
        shares = (
            weights
            if isinstance(weights, str)
            else ",".join(f"{k}={v:g}" for k, v in weights.items())
        )
        shown = printable(shorten(shares, 80))
        yield f"Stage {number}: steps {first:,} to {first + steps - 1:,}, {shown}"
        first += steps
    if len(stages) > _SHOWN_STAGES:
        yield f"({count(len(stages) - _SHOWN_STAGES, 'more stage')})"
