import json

import pyarrow as pa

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
        "preshuffle.pipelines.cli.verify.run", lambda _: pa.allocate_buffer(1 << 60)
    )
    assert main(["verify", "out"]) == 1
    cause, cure = capsys.readouterr().err.splitlines()
    assert "no more memory" in cause
    assert "--memory-limit" in cure
