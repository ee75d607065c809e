"""What `build`, `plan` and `inspect` say of seen examples and of duplicates."""

import json
import re

import pyarrow.parquet as pq
import pytest

from tests.support import build

slow = pytest.mark.slow


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def old_run(folder, **options):
    """Classes of 24 and 8 examples with two tokens each."""
    rows = [{"ids": [n, n], "label": "aaab"[n % 4]} for n in range(32)]
    options = {"batching": "stratified", "batch_size": 4, "format": "parquet"} | options
    build(write_rows(folder / "a.jsonl", rows), folder / "old", class_by="label", **options)
    return "--continue-from", folder / "old"


def table_rows(text):
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_a_plan_says_what_is_seen_and_when_each_class_repeats(cli, tmp_path):
    flags = *old_run(tmp_path), "--at-step=2", "--weights=a=1,b=1", "--steps=5"
    facts = json.loads(cli("plan", *flags, "--json").stdout)
    assert facts["continued"] == {"first_step": 2, "seen": 8, "unseen": 24, "unseen_left": 8}
    a, b = facts["class_counts"]["train"].values()
    assert (a["seen"], a["unseen"], a["repeats_from"]) == (6, 18, None)
    assert (b["seen"], b["unseen"], b["repeats_from"]) == (2, 6, 3)
    rows = table_rows(text := cli("plan", *flags).stdout)
    assert ["a", "6", "18", "never"] in rows and ["b", "2", "6", "3"] in rows
    assert "It holds 16 of the unseen, and 4 repeats." in text


@slow
def test_seen_examples_that_are_left_out_are_no_loss(cli, tmp_path, out):
    built = cli("build", *old_run(tmp_path), "--at-step=2", "--output", out)
    for text in (built.stdout, cli("inspect", out).stdout):
        assert "step 2 of the run, when train has 8 seen examples and 24 unseen" in text
        assert "It holds all of the unseen, and 0 repeats." in text
        assert text.count("unused") == 2 and "dropped" not in text
    cli("inspect", out, "--html", page := tmp_path / "page.html")
    assert page.read_text().count(">unused<") == 2 and "dropped" not in page.read_text()
    assert len(pq.read_table(sorted(out.glob("train-*")))) == 24 and "warning" not in built.stderr
    flags = "--continue-from", out, "--at-step=1", "--output", tmp_path / "next", "--json"
    expected = {"first_step": 3, "seen": 12, "unseen": 20, "unseen_left": 0}
    assert json.loads(cli("build", *flags).stdout)["continued"] == expected
    assert json.loads(cli("inspect", tmp_path / "next", "--json").stdout)["continued"] == expected


@slow
@pytest.mark.parametrize(
    ("options", "noun", "seen"),
    [({"length_by": "ids"}, "examples", 8), ({"pack": "ids", "pack_length": 4}, "rows", 4)],
)
def test_tokens_and_rows(cli, tmp_path, options, noun, seen):
    flags = *old_run(tmp_path, batching="pure", batch_size=seen // 2, **options), "--at-step=2"
    run = json.loads(cli("plan", *flags, "--json").stdout)["continued"]
    assert (run["seen"], run["seen_tokens"], run["unseen_tokens"]) == (seen, 16, 48)
    headings = [f"{x} {y}" for y in (noun, "tokens") for x in ("seen", "unseen")]
    assert ["class", *headings, "repeats from step"] in table_rows(cli("plan", *flags).stdout)


@slow
def test_duplicates_are_counted_by_split(cli, tmp_path, out):
    train = write_rows(tmp_path / "train.jsonl", [{"text": x} for x in "aabcd"])
    test = write_rows(tmp_path / "test.jsonl", [{"text": x} for x in "dee"])
    flags = "--input", train, "--input", test, "--dedup-by=text"
    for said in (cli("plan", *flags), cli("build", *flags, "--output", out)):
        line = re.search(r"--dedup-by drops 3 duplicates .*", said.stdout)[0]
        assert "2 of train" in line and "1 of test" in line
    for said in (cli("plan", *flags, "--json"), cli("inspect", out, "--json")):
        assert json.loads(said.stdout)["duplicates"]["examples"] == {"train": 2, "test": 1}
