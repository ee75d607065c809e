"""The summary of a dataset that the commands print, as text and as JSON."""

import importlib.util
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from rich.console import Console
from rich.table import Table

from preshuffle.dataset.filenames import REJECTS
from preshuffle.dataset.manifest import EpochInfo, Inputs, Manifest
from preshuffle.dataset.open import StoredDataset
from preshuffle.kernel.arrays import Ints, ints
from preshuffle.options import OrderOptions
from preshuffle.outputs import output_of
from preshuffle.planning.unlabelled import unlabelled
from preshuffle.report import continuation
from preshuffle.report.tokens import amount, token_facts, token_lines, unit_of
from preshuffle.report.words import count, duration, figure, printable, shorten, size
from preshuffle.storage import join

_COUNTS = ("read", "written", "repeated", "dropped")
_SHOWN = 12

CLASS_COUNTS = ("found", "written", "repeated", "dropped")
SPLIT_HEADINGS = ("split", "share", "epochs", "steps", "shards", *_COUNTS)

Splits: TypeAlias = Mapping[str, Mapping[str, int]]


def console() -> Console:
    """A console that prints text as it is, so that a class's name cannot act as markup."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def summary(stored: StoredDataset, output: str, seconds: float | None = None) -> dict[str, Any]:
    """The closing summary as data. `read` counts each example once; the others count each epoch."""
    manifest = stored.manifest
    splits = {name: _totals(split.epochs) for name, split in manifest.splits.items()}
    tokens = [epoch.tokens for _, _, epoch in manifest.epochs() if epoch.tokens]
    return {
        "ok": True,
        "output": output,
        **({} if seconds is None else {"seconds": round(seconds, 2)}),
        **stored_class_facts(stored),
        **totals_of(splits),
        "rejected": manifest.inputs.rejected,
        "rejects_file": join(output, REJECTS) if manifest.inputs.rejected else None,
        "splits": splits,
        **token_facts(manifest.inputs, [x.written for x in tokens], [x.padded for x in tokens]),
        **split_files(manifest.inputs),
        **continuation.duplicate_facts(manifest.inputs),
        **_continued_facts(stored),
        "warnings": manifest.warnings,
    }


def _continued_facts(stored: StoredDataset) -> dict[str, Any]:
    if not (stored.manifest.inputs.continued and "train" in stored.manifest.splits):
        return {}
    last = len(stored.manifest.splits["train"].epochs) - 1
    counts = stored.counts("train", 0), stored.counts("train", last)
    return continuation.continued_facts(stored.manifest.inputs.first_step, *counts)


def class_facts(names: pa.Array, found: Iterable[Ints], inputs: Inputs) -> dict[str, int]:
    """The number of classes, and of the examples without a label. `found` is by split and class."""
    if not (is_none := unlabelled(names, inputs)).any():
        return {"classes": len(names)}
    examples = sum(int(sizes[is_none].sum()) for sizes in found)
    return {"classes": int((~is_none).sum()), "unlabelled": examples}


def stored_class_facts(stored: StoredDataset) -> dict[str, int]:
    if not stored.manifest.inputs.negatives:
        return {"classes": stored.manifest.classes}
    found = (ints(stored.counts(split, 0)["found"]) for split in stored.manifest.splits)
    return class_facts(stored.class_names, found, stored.manifest.inputs)


def split_files(inputs: Inputs) -> dict[str, Any]:
    """For the sources whose file names show their splits: which files went where."""
    found = {source.path: source.split_files for source in inputs.sources if source.split_files}
    return {"split_files": found} if found else {}


def print_split_files(inputs: Inputs) -> None:
    for path, files in split_files(inputs).get("split_files", {}).items():
        console().print(f"\nThe names in {printable(path)} give the splits:")
        for split, names in files.items():
            console().print(f"  {split}: {printable(names)}")


def totals_of(splits: Splits) -> dict[str, int]:
    return {key: sum(split[key] for split in splits.values()) for key in (*_COUNTS, "bytes")}


def shape_of(options: OrderOptions, classes: int, unit: str) -> str:
    budget, length = options.sequences.batch_tokens, options.sequences.pack_length
    size = f"up to {amount(budget, unit)}" if budget else f"{options.batch_size:,}"
    if length:
        size = f"{count(options.batch_size, 'row')} of {count(length, 'token')}"
    return f"{count(classes, 'class', 'classes')}, {options.batching} batches of {size}"


def print_notes(facts: dict[str, Any], options: OrderOptions, inputs: Inputs) -> None:
    """The paragraphs under the tables."""
    if examples := facts.get("unlabelled"):
        console().print(f"\nNo label, and so no class: {count(examples, 'example')}.")
    tokens = token_lines(facts, options, unit_of(inputs))
    for lines in (list(tokens), list(continuation.continuation_lines(facts, inputs))):
        if lines:
            console().print("", *lines, sep="\n")


def print_seen(names: pa.Array, counts: pa.Table, repeats: Ints, inputs: Inputs) -> None:
    """Each class's seen and unseen examples, and the step from which it repeats; -1 is never."""
    seen, noun = continuation.seen_counts(counts), continuation.noun_of(inputs)
    rows, cells = class_rows(names, seen, _SHOWN, seen.column_names), []
    others = np.delete(repeats, [row.number for row in rows if row.number is not None])
    for row in rows:
        steps = others if row.number is None else repeats[[row.number]]
        first = f"{steps[steps >= 0].min():,}" if steps.max() >= 0 else "never"
        cells.append([row.name, *map(figure, row.counts), first])
    kinds = [f"{x} {y}" for y in (f"{noun}s", unit_of(inputs)) for x in ("seen", "unseen")]
    print_table(["class", *kinds[: seen.num_columns], "repeats from step"], cells)


def print_summary(stored: StoredDataset, output: str, seconds: float) -> None:
    split = next(iter(stored.manifest.splits))
    print_contents(stored, output, split, f"Built {printable(output)} in {duration(seconds)}")
    print_reading(stored, output, split)


def print_contents(stored: StoredDataset, output: str, split: str, title: str) -> None:
    manifest, facts = stored.manifest, summary(stored, output)
    options, unit = stored.order_of(next(iter(manifest.splits))), unit_of(manifest.inputs)
    headline = f"{title}: {size(facts['bytes'])}, {shape_of(options, facts['classes'], unit)}"
    counts = stored.counts(split, 0)
    print_overview(headline, facts["splits"], split, stored.class_names, counts, unit)
    print_notes(facts, options, manifest.inputs)
    print_split_files(manifest.inputs)
    if facts["rejected"]:
        console().print(
            f"\nRejected {count(facts['rejected'], 'bad record')}: "
            f"see {printable(facts['rejects_file'])}",
            style="yellow",
        )


def reading_lines(stored: StoredDataset, output: str, split: str) -> list[str]:
    """A program whose `dataset` gives all the stored batches of a split, and which runs here.

    It uses the format's framework if that is installed and keeps the batches, and else our reader.
    """
    output_format, method = output_of(stored.output_options), "batches"
    if output_format.framework and importlib.util.find_spec(output_format.framework):
        is_packed = stored.order_of(split).sequences.pack  # Only our reader pads the rows.
        if not is_packed and (lines := output_format.reading_lines(stored, split, output)):
            return lines
        has_values = any(info.max_count for info in stored.manifest.inputs.schema.values())
        if output_format.framework == "grain" and has_values:
            method = "as_grain"
    epochs = "epochs='all'" if len(stored.manifest.splits[split].epochs) > 1 else ""
    return [
        "import preshuffle",
        f"data = preshuffle.load({output!r}, split={split!r})",
        f"dataset = data.{method}({epochs})",
        "# as_torch, as_tf_dataset and as_grain work alike (extras: torch, tensorflow, grain).",
        *output_format.reading_notes(stored, split, output),
    ]


def print_reading(stored: StoredDataset, output: str, split: str) -> None:
    out = console()
    out.print("\nRead it with:\n")
    for line in reading_lines(stored, output, split):
        out.print(printable(line), style="cyan")  # With an indent, Python would refuse it.


def split_rows(splits: Splits) -> list[list[str]]:
    """A row of `SPLIT_HEADINGS` for each split."""
    read = totals_of(splits)["read"]
    return [
        [name, f"{row['read'] / read:.1%}", *(f"{row[key]:,}" for key in SPLIT_HEADINGS[2:])]
        for name, row in splits.items()
    ]


class ClassRow(NamedTuple):
    number: int | None  # None for the last row, which sums up the classes that have no row.
    name: str
    counts: list[float]


def class_rows(
    names: pa.Array, counts: pa.Table, limit: int, columns: Sequence[str] = CLASS_COUNTS
) -> list[ClassRow]:
    """A row for each class, or for the largest ones and then one for all the rest."""
    table = np.stack([np.asarray(counts[word]) for word in columns], axis=1)
    shown = (
        np.arange(len(names))
        if len(names) <= limit
        else np.argsort(-table[:, :2].max(axis=1), kind="stable")[: limit - 1]
    )
    rows = [ClassRow(i, shorten(names[i].as_py(), 80), table[i].tolist()) for i in shown.tolist()]
    if len(shown) < len(names):
        rest = table.sum(axis=0) - table[shown].sum(axis=0)
        rows.append(ClassRow(None, f"({len(names) - len(shown):,} more)", rest.tolist()))
    return rows


def print_overview(
    headline: str, splits: Splits, split: str, names: pa.Array, counts: pa.Table, unit: str
) -> None:
    """A headline, the splits, and the classes in the first epoch of one split."""
    console().print(headline, style="bold")
    print_table(continuation.renamed(SPLIT_HEADINGS, counts), split_rows(splits))
    note = f" ({split}, epoch 0)" if sum(row["epochs"] for row in splits.values()) > 1 else ""
    columns = class_columns(counts)
    rows = class_rows(names, counts, _SHOWN, columns)
    cells = [[row.name, *map(figure, row.counts)] for row in rows]
    if "tokens" in columns:
        columns[-1:] = [unit, f"of {unit}"]
        for row, texts in zip(rows, cells, strict=True):
            texts.append(f"{row.counts[-1] / (np.sum(np.asarray(counts['tokens'])) or 1):.1%}")
    print_table([f"class{note}", *continuation.renamed(columns, counts)], cells)


def class_columns(counts: pa.Table) -> list[str]:
    """What a summary shows of each class."""
    return [name for name in (*CLASS_COUNTS, "tokens") if name in counts.column_names]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, header_style="dim")
    table.add_column(headings[0], max_width=40, overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row))
    out = console()
    out.print()
    out.width = max(out.width, 120)  # Wrapping is better than figures that are cut short.
    out.print(table)


def print_verdict(manifest: Manifest, faults: Sequence[str], output: str) -> None:
    if faults:
        lines = [*faults[:20], *([f"and {len(faults) - 20:,} more"] if len(faults) > 20 else [])]
        print(f"error: {printable(output)} failed verification:", file=sys.stderr)
        print(*(f"  {printable(line)}" for line in lines), sep="\n", file=sys.stderr)
        print("Restore it from a copy, or build it again with --overwrite.", file=sys.stderr)
        return
    totals = _totals([epoch for _, _, epoch in manifest.epochs()])
    mode, inputs = manifest.options["batching"], manifest.inputs
    goes_on = f" It continues its run from step {inputs.first_step:,}." if inputs.continued else ""
    console().print(
        f"OK: {printable(output)} holds {count(totals['written'], 'example')} in "
        f"{count(totals['steps'], f'{mode} batch', f'{mode} batches')} "
        f"and {count(totals['shards'], 'shard')}. None is lost or altered.{goes_on}",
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
