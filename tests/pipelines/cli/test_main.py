import json
import re
from importlib import metadata

import pyarrow as pa
import pytest

from preshuffle.pipelines.cli import main


def test_an_error_is_one_line_of_cause_and_one_of_cure(cli, tmp_path, out):
    source = tmp_path / "two\nlines.csv"
    source.write_text("id,label\n1,a\n2,b\n3,\n")
    done = cli("build", "--input", source, "--output", out, "--class-by", "label", "--json")
    cause, cure = done.stderr.partition("error: ")[2].splitlines()
    assert cause.endswith("two\\nlines.csv, line 4: the feature 'label' is empty.")
    assert ". --max-bad-records N" in cure
    assert json.loads(done.stdout)["cure"] == cure


def test_a_refused_allocation_is_an_error_with_a_cure(monkeypatch, capsys):
    monkeypatch.setattr(
        "preshuffle.pipelines.cli.verify_command.run", lambda _: pa.allocate_buffer(1 << 60)
    )
    assert main(["verify", "out"]) == 1
    cause, cure = capsys.readouterr().err.splitlines()
    assert "no more memory" in cause
    assert "--memory-limit" in cure


def test_without_a_command_the_commands_are_listed(cli):
    done = cli()
    assert done.returncode == 2 and "re-read every byte" in done.stdout


def test_the_version(cli):
    assert cli("--version").stdout == f"preshuffle {metadata.version('preshuffle')}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["biuld"], "'biuld' .*build.*plan.*verify"),
        (["--quiet", "verify", "out"], "arguments: --quiet"),
        (["verify", "out", "--jsno"], "no flag --jsno.*--json.*`preshuffle verify --help`"),
        (["verify"], "required: DIR.*`preshuffle verify --help`"),
        (["plan", "--input=in", "--sed=1"], "no flag --sed.*--seed.*`preshuffle plan --help`"),
    ],
)
def test_a_wrong_command_line_is_explained(cli, arguments, words):
    done = cli(*arguments)
    assert done.returncode == 2 and re.search(words, done.stderr, re.DOTALL)
