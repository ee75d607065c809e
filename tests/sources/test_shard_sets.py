"""Names of the form "k of n" must make one whole set."""

import pytest

from preshuffle.errors import DataError
from tests.layouts import advised, found_in, lay_out

FORMS = [
    "train-{:05}-of-{:05}.parquet",
    "data.tfrecord-{:05}-of-{:05}",
    "c4.{:05}-of-{:05}.jsonl",
    "Part {} of {}.csv",
    "shard_{:02}_of_{:02}/rows.csv",
]


def shards(form, numbers, total):
    return [form.format(number, total) for number in numbers]


@pytest.mark.parametrize(
    "names",
    [
        *(shards(form, range(first, first + 3), 3) for form in FORMS for first in (0, 1)),
        ["en/0-of-1.csv", "de/0-of-2.csv", "de/1-of-2.csv", "fr/0-of-2.csv", "fr/1-of-2.csv"],
        ["00/a-0-of-3.csv", "00/a-1-of-3.csv", "01/a-2-of-3.csv"],
        ["a-0-of-1.csv", "b-0-of-2.csv", "b-1-of-2.csv"],
        [f"a-00000-of-00002-{'1' * 16}.parquet", f"a-00001-of-00002-{'2' * 16}.parquet"],
        ["sales_01_of_2023.csv", "sales_02_of_2023.csv", "sales_01_of_2024.csv"],
        ["p-00000-of-00002-ab12cd34.csv", "p-00001-of-00002-ef56ab78.csv"],
        ["class 2019 of 12.csv"],
    ],
    ids=lambda names: names[0],
)
def test_whole_sets_are_read(tmp_path, names):
    found = found_in(lay_out(tmp_path, *names))
    assert (sorted(found.column("id")["train"]), found.warnings) == ([*range(len(names))], "")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("numbers", "missing"), [((0, 1, 3), 2), ((0, 1, 2), 3), ((2, 3, 4), 1)])
def test_a_missing_shard_is_named_and_a_glob_accepts_it(tmp_path, form, numbers, missing):
    with pytest.raises(DataError, match=f"shard {missing} of 4 is missing") as refusal:
        found_in(lay_out(tmp_path, *shards(form, numbers, 4)))
    assert found_in(advised(refusal.value, "the glob")).column("id") == {"train": [0, 1, 2]}


def test_as_many_shards_as_a_year_has_are_still_counted(tmp_path):
    with pytest.raises(DataError, match="shard 1 of 2048 is missing"):
        found_in(lay_out(tmp_path, "a-00000-of-02048.csv"))


def test_a_whole_set_in_another_folder_fills_no_gap(tmp_path):
    lay_out(tmp_path, "de/0-of-2.csv", "de/1-of-2.csv", "en/0-of-2.csv")
    with pytest.raises(DataError, match="en/ has only 1 of the 2 shards"):
        found_in(tmp_path)
    assert found_in(tmp_path / "en/0-of-2.csv").column("id") == {"train": [2]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pattern", ["", "/*"])
def test_two_exports_are_refused_and_a_glob_selects_one(tmp_path, form, pattern):
    folder = lay_out(tmp_path / "a [1]", *shards(form, range(2), 2), *shards(form, range(3), 3))
    with pytest.raises(DataError, match="two sets of shards") as refusal:
        found_in(f"{folder}".replace("[", "[[]") + pattern if pattern else folder)
    assert found_in(advised(refusal.value, "such as")).column("id") == {"train": [0, 1]}


@pytest.mark.parametrize(
    "names",
    [
        [f"a-00000-of-00001-{digit * 16}.parquet" for digit in "12"],
        ["a-0-of-1.jsonl", "a-0-of-1.jsonl.gz"],
    ],
)
def test_two_copies_of_a_shard_are_refused(tmp_path, names):
    with pytest.raises(DataError, match=r"two sets of shards.*\nDelete"):
        found_in(lay_out(tmp_path, *names))
    (tmp_path / names[1]).unlink()
    assert found_in(tmp_path).column("id") == {"train": [0]}
