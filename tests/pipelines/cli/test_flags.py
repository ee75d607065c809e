"""Flags as schedulers and templates write them."""

import pytest

from preshuffle.errors import UsageError
from preshuffle.pipelines.cli import make_parser
from preshuffle.pipelines.cli.flags import beam_flags_from, options_from


def parse(*arguments):
    parsed = make_parser().parse_args(["build", *arguments])
    beam_flags = beam_flags_from(parsed)
    return options_from(parsed), beam_flags


def test_as_airflows_beam_operator_writes_them():
    beams = ["--runner=DirectRunner", "--labels=airflow-version=v3-3-2", "--labels=team=ml"]
    ours = ["--input=a=x", "--input=b=y", "--batch_size=8", "--reuse", "--no_shuffle=True"]
    options, beam_flags = parse(beams[0], *ours, "--overwrite=False", *beams[1:])
    assert [source.name for source in options.input] == ["a", "b"]
    assert (options.batch_size, options.reuse, options.no_shuffle) == (8, True, True)
    assert options.overwrite is False
    assert beam_flags == beams


def test_a_false_switch_wins_over_the_config(tmp_path):
    (tmp_path / "c.yaml").write_text("overwrite: true")
    assert parse(f"--config={tmp_path}/c.yaml")[0].overwrite
    assert not parse(f"--config={tmp_path}/c.yaml", "--overwrite=false")[0].overwrite


@pytest.mark.parametrize("value", ["", "None", "maybe"])
def test_a_switch_takes_nothing_but_true_or_false(value):
    with pytest.raises(UsageError, match=f"--overwrite cannot be '{value}'"):
        parse(f"--overwrite={value}")


def test_only_a_job_server_can_have_flags_of_its_own():
    assert "--storage_level=x" in parse("--runner=spark", "--storage_level=x")[1]
    for runner in ("direct", "dataflow"):
        with pytest.raises(UsageError, match="no flag --storage_level"):
            parse(f"--runner={runner}", "--storage_level=x")
    with pytest.raises(UsageError, match="Put a glob in quotes"):
        parse("--runner=spark", "--input", "a", "b")


def test_beams_s3_flags_are_refused_and_not_ignored():
    with pytest.raises(
        UsageError, match=r"--s3_endpoint_url has no effect.*\nSet AWS_ENDPOINT_URL"
    ):
        parse("--s3-endpoint-url", "http://localhost:9000")
    with pytest.raises(UsageError, match="--aws_endpoint_url has no effect"):
        parse("--aws_endpoint_url", "http://localhost:9000")
