import json
import os
import shutil

import pytest

from tests.support import build, read_batches, run, values, write_classes


@pytest.fixture(scope="module")
def fruit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    path = write_classes(folder / "in", {"apple": 600, "orange": 400})
    options = {"batching": "pure", "batch_size": 10, "split": "train=0.8,test=0.2", "shards": 40}
    build(path, folder / "out", class_by="label", **options)
    return folder / "out"


def test_the_strips_and_batches_show_the_stored_order(cli, fruit, monkeypatch):
    monkeypatch.setenv("COLUMNS", "90")
    lines = [line.split() for line in cli("inspect", fruit).stdout.splitlines()]
    labels = [values(batch, "label")[0] for batch in read_batches(fruit, 10)]
    assert ["apple", "480", "480", "0", "0"] in lines
    assert ["before", "a" * 48 + "o" * 32] in lines
    assert ["after", "".join(label[0] for label in labels)] in lines
    for step, label in enumerate(labels[:5]):
        assert ["step", str(step), label[0] * 10, label, "(10)"] in lines


def test_another_split(cli, fruit):
    lines = [line.split() for line in cli("inspect", fruit, "--split=test").stdout.splitlines()]
    assert ["apple", "120", "120", "0", "0"] in lines
    wrong = cli("inspect", fruit, "--split=tset")
    assert wrong.returncode == 2
    assert "Did you mean 'test'?" in wrong.stderr


def test_json(cli, fruit):
    summary = json.loads(cli("inspect", fruit, "--json").stdout)
    assert (summary["read"], summary["splits"]["test"]["steps"]) == (1000, 20)


@pytest.mark.parametrize("pattern", ["_tables/counts*", "_tables/batches-train-*", "train-*"])
@pytest.mark.parametrize("content", [None, b"junk"])
def test_a_missing_or_damaged_file_is_named(cli, fruit, out, tmp_path, pattern, content):
    victim = min(shutil.copytree(fruit, out).glob(pattern))
    victim.write_bytes(content) if content else victim.unlink()
    result = cli("inspect", out, "--html", tmp_path / "page.html")
    assert result.returncode == 1
    assert victim.name in result.stderr
    assert not (tmp_path / "page.html").exists()


def test_a_page_replaces_only_a_page(cli, fruit, tmp_path):
    page, notes = tmp_path / "new" / "page.html", tmp_path / "notes.html"
    notes.write_text("<!doctype html>mine")
    for _ in range(2):
        assert cli("inspect", fruit, "--html", page).returncode == 0
    for taken in (notes, tmp_path, fruit / "manifest.json", fruit / "train-page.html"):
        assert cli("inspect", fruit, "--html", taken).returncode == 2
    assert notes.read_text() == "<!doctype html>mine"
    assert cli("verify", fruit).returncode == 0


def test_names_cannot_act_on_the_terminal(cli, tmp_path):
    names = "\x1b[2Jwipe", "[bold red]x[/]", "a\nb", ":smile:", "\u202eflip", "w" * 5000
    path, out = write_classes(tmp_path / "in", dict.fromkeys(names, 2)), tmp_path / "o\x1b[1m"
    flags = "--input", path, "--class-by=label", "--batching=pure", "--batch-size=4"
    for result in (cli("plan", *flags), cli("build", *flags, "--output", out), cli("inspect", out)):
        assert result.returncode == 0
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
        for spelled in (r"\x1b[2Jwipe", "[bold red]x[/]", r"a\nb", ":smile:", r"\u202eflip"):
            assert spelled in result.stdout
        assert len(result.stdout) < 3000


def test_a_terminal_that_knows_only_ascii(tmp_path, out):
    build(write_classes(tmp_path / "in", {"\u732b": 2}), out, class_by="label")
    result = run("inspect", out, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0
    assert r"\u732b" in result.stdout
