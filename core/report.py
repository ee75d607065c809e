"""What the commands say about a dataset."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from rich.console import Console
from rich.table import Table

from preshuffle.arrays import ints
from preshuffle.manifest import EpochInfo, Manifest
from preshuffle.snippets import reading_lines
from preshuffle.stored import Stored
from preshuffle.terminal import count, printable, size

_COUNTS = ("read", "written", "repeated", "dropped")
_SHOWN = 12


def console() -> Console:
    """A console that takes no text for markup."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def summary(stored: Stored, output: str, seconds: float) -> dict[str, Any]:
    """The closing summary as data. `read` counts each example once; the others count each epoch."""
    manifest = stored.manifest
    splits = {name: _totals(split.epochs) for name, split in manifest.splits.items()}
    totals = {key: sum(split[key] for split in splits.values()) for key in (*_COUNTS, "bytes")}
    return {
        "ok": True,
        "output": output,
        "seconds": round(seconds, 2),
        "classes": manifest.classes,
        **totals,
        "rejected": manifest.inputs.rejected,
        "splits": splits,
        "warnings": manifest.warnings,
    }


def print_summary(stored: Stored, output: str, seconds: float) -> None:
    manifest, options, out = stored.manifest, stored.options, console()
    facts, split = summary(stored, output, seconds), next(iter(manifest.splits))
    out.print(
        f"Built {printable(output)} in {seconds:.1f} s: {size(facts['bytes'])}, "
        f"{count(manifest.classes, 'class', 'classes')}, "
        f"{options.batching} batches of {options.batch_size:,}",
        style="bold",
    )
    rows = [
        [
            name,
            f"{row['read'] / facts['read']:.1%}",
            *(row[key] for key in ("epochs", "steps", "shards", *_COUNTS)),
        ]
        for name, row in facts["splits"].items()
    ]
    print_table(["split", "share", "epochs", "steps", "shards", *_COUNTS], rows)
    several = len(manifest.splits) > 1 or options.epoch_count > 1
    print_classes(
        stored.class_names, stored.counts(split, 0), f" ({split}, epoch 0)" if several else ""
    )
    out.print("\nRead it with:")
    for line in reading_lines(stored, output, split):
        out.print(f"  {line}", style="cyan")


def print_classes(names: pa.Array, counts: pa.Table, note: str = "", limit: int = _SHOWN) -> None:
    """A row for each class, or for the largest ones and then one for all the rest."""
    words = ("found", "written", "repeated", "dropped")
    table = np.stack([ints(counts[word]) for word in words], axis=1)
    shown = (
        np.arange(len(names))
        if len(names) <= limit
        else np.argsort(-table[:, 0], kind="stable")[: limit - 1]
    )
    rows = [[names[int(index)].as_py(), *table[index].tolist()] for index in shown]
    if len(shown) < len(names):
        rows.append(
            [
                f"({len(names) - len(shown):,} more)",
                *(table.sum(axis=0) - table[shown].sum(axis=0)).tolist(),
            ]
        )
    print_table([f"class{note}", *words], rows)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> None:
    table = Table(box=None, header_style="dim")
    table.add_column(headings[0], max_width=40, overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else f"{cell:,}" for cell in row))
    out = console()
    out.print()
    out.width = max(out.width, 120)  # Wrapping is better than figures that are cut short.
    out.print(table)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def print_verdict(manifest: Manifest, faults: Sequence[str], output: str) -> None:
    if faults:
        lines = [*faults[:20], *([f"and {len(faults) - 20:,} more"] if len(faults) > 20 else [])]
        print(f"error: {printable(output)} failed verification:", file=sys.stderr)
        print(*(f"  {printable(line)}" for line in lines), sep="\n", file=sys.stderr)
        print("Restore it from a copy, or build it again with --overwrite.", file=sys.stderr)
        return
    totals = _totals([epoch for _, _, epoch in manifest.epochs()])
    mode = manifest.options["batching"]
    console().print(
        f"OK: {printable(output)} holds {count(totals['written'], 'example')} in "
        f"{count(totals['steps'], f'{mode} batch', f'{mode} batches')} "
        f"and {count(totals['shards'], 'shard')}. None is lost or altered.",
        style="green",
    )


def _totals(epochs: Sequence[EpochInfo]) -> dict[str, int]:
    shards = [shard for epoch in epochs for shard in epoch.shards]
    summed = {key: sum(getattr(epoch, key) for epoch in epochs) for key in ("steps", *_COUNTS)}
    sizes = {
        "epochs": len(epochs),
        "shards": len(shards),
        "bytes": sum(shard.size for shard in shards),
    }
    return summed | sizes | {"read": epochs[0].read}
