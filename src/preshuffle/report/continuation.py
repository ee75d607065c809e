"""What a summary says of the examples that a run has seen, and of those that --dedup-by drops."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.dataset.manifest import Inputs
from preshuffle.report.tokens import amount, unit_of
from preshuffle.report.words import count, size


def seen_counts(counts: pa.Table) -> pa.Table:
    """Each class's seen and unseen examples, and tokens, from the counts of an epoch of `train`."""
    columns: dict[str, Any] = {}
    for suffix in ("", "_tokens"):
        if f"unseen{suffix}" in counts.column_names:
            found, unseen = counts[f"found{suffix}"], counts[f"unseen{suffix}"]
            seen = np.round(np.asarray(pc.subtract(found, unseen)), 6)
            columns |= {f"seen{suffix}": seen, f"unseen{suffix}": unseen}
    return pa.table(columns)


def continued_facts(first_step: int, first: pa.Table, last: pa.Table) -> dict[str, Any]:
    """The key `continued` of a summary, from the counts of the first and last epoch of `train`."""
    seen = seen_counts(first)
    totals = {name: round(pc.sum(seen[name]).as_py(), 6) for name in seen.column_names}
    left = np.asarray(pc.subtract(last["unseen"], last["written"])).clip(min=0)
    return {"continued": {"first_step": first_step, **totals, "unseen_left": int(left.sum())}}


def duplicate_facts(inputs: Inputs) -> dict[str, Any]:
    return {"duplicates": msgspec.to_builtins(inputs.duplicates)} if inputs.duplicates else {}


def renamed(headings: Iterable[str], counts: pa.Table) -> list[str]:
    """An epoch of a continuation leaves out seen examples, and "dropped" would sound like loss."""
    is_continued = "unseen" in counts.column_names
    return ["unused" if x == "dropped" and is_continued else x for x in headings]


def noun_of(inputs: Inputs) -> str:
    return "row" if inputs.tokens and inputs.tokens.rows else "example"


def continuation_lines(facts: dict[str, Any], inputs: Inputs) -> Iterator[str]:
    if duplicates := inputs.duplicates:
        by_split = [f"{n:,} of {split}" for split, n in duplicates.examples.items() if n]
        total, length = sum(duplicates.examples.values()), size(duplicates.bytes)
        if duplicates.tokens:
            length = amount(duplicates.tokens, unit_of(inputs))
        details = f" ({length}): {', '.join(by_split)}" if total else ""
        yield f"--dedup-by drops {count(total, 'duplicate')}{details}."
    if run := facts.get("continued"):
        unseen, held = run["unseen"], run["unseen"] - run["unseen_left"]
        yield (
            f"It begins at step {run['first_step']:,} of the run, when train has "
            f"{count(run['seen'], f'seen {noun_of(inputs)}')} and {unseen:,} unseen."
        )
        again = count(facts["splits"]["train"]["written"] - held, "repeat")
        yield f"It holds {'all' if held == unseen else f'{held:,}'} of the unseen, and {again}."
