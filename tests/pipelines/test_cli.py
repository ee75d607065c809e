import json


def test_an_error_is_one_line_of_cause_and_one_of_cure(cli, tmp_path, out):
    source = tmp_path / "two\nlines.csv"
    source.write_text("id,label\n1,a\n2,b\n3,\n")
    done = cli("build", "--input", source, "--output", out, "--class-by", "label", "--json")
    cause, cure = done.stderr.partition("error: ")[2].splitlines()
    assert cause.endswith("two\\nlines.csv, line 4: the feature 'label' is empty.")
    assert ". --max-bad-records N" in cure
    assert json.loads(done.stdout)["cure"] == cure
