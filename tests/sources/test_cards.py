"""A dataset card decides the files, their splits and the subset."""

import pytest

from preshuffle.errors import DataError, UsageError
from tests.layouts import advised, found_in, lay_out
from tests.quick_read import save
from tests.rows import read_rows

CARD = """---
configs:
- config_name: small
  data_files:
  - split: train
    path: small/a*
  - split: hard-test
    path: [small/b.csv]
- config_name: large
  data_files: large/*
---
# Words
"""


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_card_may_have_any_line_ends(tmp_path, end):
    lay_out(tmp_path, "small/a.csv", "small/b.csv")
    (tmp_path / "README.md").write_text(CARD, newline=end)
    assert found_in(tmp_path).column("id") == {"train": [0], "hard_test": [1]}


def with_card(folder, header, *names):
    save(lay_out(folder, *names) / "README.md", f"---\n{header}\n---\n")
    return folder


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "tfrecord"])
@pytest.mark.parametrize(
    "config",
    ["data_files: data/*", "data_dir: data", "data_files: [{split: train, path: 'data/**'}]"],
)
def test_only_the_files_that_the_card_names_are_read(tmp_path, suffix, config):
    header = f"configs:\n- config_name: default\n  {config}"
    with_card(tmp_path, header, f"data/a.{suffix}", f"sample/a.{suffix}", "raw.csv")
    for given in ({}, {"input_split": "train"}):
        found = found_in(tmp_path, **given)
        assert found.column("id") == {"train": [0]}
        assert "the card does not list are left out: 'raw.csv', 'sample/" in found.warnings


def test_a_card_decides_the_images(tmp_path):
    files = "[{split: train, path: 'a/**'}, {split: test, path: 'b/**'}]"
    names = "a/1.png", "a/2.png", "b/3.png", "sample/1.png"
    found = found_in(with_card(tmp_path, f"configs:\n- data_files: {files}", *names))
    assert found.column("path") == {"train": ["a/1.png", "a/2.png"], "test": ["b/3.png"]}
    assert "label" not in found.inputs.schema
    names = "a/cat/1.png", "a/dog/1.png", "b/ant/1.png", "b/cat/1.png", "b/dog/1.png"
    found = found_in(with_card(tmp_path / "in", f"configs:\n- data_files: {files}", *names))
    assert (found.names, found.column("label")["test"]) == (["cat", "dog", "ant"], [2, 0, 1])


def test_names_give_the_splits_that_a_card_does_not(tmp_path):
    with_card(tmp_path, "configs:\n- data_files: '*.csv'", "train.csv", "test.csv")
    assert found_in(tmp_path).column("id") == {"train": [0], "test": [1]}


def test_the_only_split_of_a_card_stays_held_out(tmp_path):
    header = "configs:\n- data_files: [{split: test, path: a.csv}]"
    quiz, web = with_card(tmp_path / "quiz", header, "a.csv"), lay_out(tmp_path / "web", "a.csv")
    assert list(found_in([web, quiz]).rows) == ["train", "test"]
    assert list(found_in(quiz).rows) == ["test"]
    assert list(found_in(quiz, input_split="train").rows) == ["train"]


def test_one_subset_is_read_and_the_flag_chooses_it(tmp_path):
    save(lay_out(tmp_path, "small/a.csv", "small/b.csv", "large/c.csv") / "README.md", CARD)
    with pytest.raises(UsageError, match="subsets 'small', 'large', and no default") as refusal:
        found_in(tmp_path)
    small = found_in(tmp_path, subset=advised(refusal.value, "--subset"))
    assert (small.column("id"), small.warnings) == ({"train": [0], "hard_test": [1]}, "")
    assert found_in(tmp_path, subset="large").column("id") == {"train": [2]}
    assert found_in({"path": tmp_path, "subset": "large"}).column("id") == {"train": [2]}
    with pytest.raises(UsageError, match="Did you mean 'large'"):
        found_in(tmp_path, subset="larg")
    for default in ("config_name: default", "config_name: large\n  default: true"):
        save(tmp_path / "README.md", CARD.replace("config_name: large", default))
        assert found_in(tmp_path).column("id") == {"train": [2]}


def test_each_subset_has_its_own_label_names(tmp_path):
    header = "configs:\n" + "".join(f"- {{config_name: {x}, data_dir: {x}}}\n" for x in "ab")
    header += "dataset_info:\n"
    for name in "ab":
        label = f"{{name: label, dtype: {{class_label: {{names: [{name}0, {name}1]}}}}}}"
        header += f"- {{config_name: {name}, features: [{label}]}}\n"
    with_card(tmp_path, header, "a/0.csv", "b/0.csv")
    assert found_in(tmp_path, subset="b").names == ["b0", "b1"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("configs: [", "cannot be read"),
        ("dataset_info: 3", "cannot be read"),
        ("configs:\n- data_files: [a.parquet, b.parquet]", "names 'b.parquet', which is missing"),
        ("configs:\n- data_files: data/*", "None of the files"),
        (
            "configs:\n- data_files: [{split: train, path: '*'}, {split: test, path: a.*}]",
            "'a.parquet' in both 'train' and 'test'",
        ),
    ],
)
def test_a_card_that_cannot_be_followed_is_refused_and_the_cure_works(tmp_path, header, cause):
    with pytest.raises(DataError, match=cause) as refusal:
        found_in(with_card(tmp_path, header, "a.parquet"))
    pattern = advised(refusal.value, "such as").replace("DIR", str(tmp_path))
    assert found_in(pattern).column("id") == {"train": [0]}


@pytest.mark.parametrize(
    "header", ["configs: null", "configs:\n- data_files: null\ndataset_info: ~"]
)
def test_a_null_in_a_card_says_nothing(tmp_path, header):
    assert found_in(with_card(tmp_path, header, "a.csv")).column("id") == {"train": [0]}


def test_an_ordinary_readme_is_no_card(tmp_path):
    save(lay_out(tmp_path, "a.csv") / "README.md", "---\nCaf\xe9: [\n---\n".encode("cp1252"))
    assert (found_in(tmp_path).column("id"), found_in(tmp_path).warnings) == ({"train": [0]}, "")


@pytest.mark.slow
def test_reuse_notices_another_subset(tmp_path, out, cli):
    header = "configs:\n- {config_name: a, data_dir: a}\n- {config_name: b, data_dir: b}"
    source = with_card(tmp_path / "in", header, "a/0.csv", "b/0.csv")
    flags = "build", "--input", source, "--output", out, "--format=parquet", "--reuse"
    assert cli(*flags, "--subset=a").returncode == 0
    assert "another subset" in cli(*flags, "--subset=b").stderr
    assert cli(*flags, "--subset=b", "--overwrite").returncode == 0
    assert read_rows(out) == [{"id": 1, "label": 1}]
