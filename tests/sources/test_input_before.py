"""`--input-before`: the files of a growing folder up to a date."""

import pytest

from preshuffle.errors import DataError, UsageError
from preshuffle.options import Options
from preshuffle.pipelines.runners.launch import Ending, run_build
from tests.layouts import found_in, lay_out
from tests.stores import fresh, upload
from tests.support import build

DAYS = [(2025, 12, 31), (2026, 3, 9), (2026, 3, 10), (2026, 10, 1)]


@pytest.mark.parametrize(
    "form",
    [
        "{}-{:02}-{:02}/a.csv",
        "{}/{:02}/{:02}/a.csv",
        "dt={}-{:02}-{:02}/exported-2030-01-01.csv",
        "year={}/month={}/day={}/a.csv",
        "events_{}-{:02}-{:02}T23.csv",
        "dt={}{:02}{:02}/20300101_031500_00012.csv",
        "dt={}{:02}{:02}/user=20301012/a.csv",
        "user=20301012/{}-{:02}-{:02}.csv",
        "events_{}_{:02}_{:02}.csv",
        "since-2025-01-01/dt={}-{:02}-{:02}/a.csv",
        "2025-01-01_to_{}-{:02}-{:02}.csv",
        "job-0001-1-2/{}-{:02}-{:02}.csv",
    ],
)
def test_the_day_itself_and_later_ones_are_left_out(tmp_path, form):
    folder = lay_out(tmp_path / "2020-01-01", *(form.format(*day) for day in DAYS))
    found = found_in(f"raw={folder}", input_before="2026-03-10")
    assert (sorted(found.column("id")["train"]), found.classes) == ([0, 1], {"train": {"raw": 2}})


@pytest.mark.parametrize("name", ["latest.csv", "9999-1-2.csv", "2026-03-01/2026-03-02.csv"])
def test_a_file_whose_date_is_in_doubt_is_read_with_a_warning(tmp_path, name):
    lay_out(tmp_path, "2026-03-01.csv", "2026-03-02.csv", name, "README.md")
    found = found_in(tmp_path, input_before="2026-03-02")
    assert found.column("id") == {"train": [0, 2]}
    assert f"in spite of --input-before: {name!r}. If" in found.warnings
    found = found_in(f"{tmp_path}/2026-*.csv", input_before="2026-03-02")
    assert (found.column("id"), found.warnings) == ({"train": [0]}, "")


@pytest.mark.parametrize(
    "form",
    [
        "2026-03-0{day}/{kind}/1.png",
        "{kind}/2026-03-0{day}/1.png",
        "year=2026/month=3/day={day}/{kind}/1.png",
        "2026-03-0{day}/train/{kind}/1.png",
        "train/2026/03/0{day}/{kind}/1.png",
        "train/dt=2026030{day}/{kind}/1.png",
    ],
)
@pytest.mark.parametrize("second", [["cat"], ["cat", "dog"]])
def test_the_folders_of_days_are_not_the_classes_of_images(tmp_path, form, second):
    days = {1: ["cat", "dog"], 2: second, 3: ["eel"]}
    lay_out(tmp_path, *(form.format(day=day, kind=x) for day in days for x in days[day]))
    found = found_in(tmp_path, input_before="2026-03-03")
    assert (found.names, found.warnings) == (["cat", "dog"], "")
    assert found.classes == {"train": {"cat": 2, "dog": len(second)}}


def test_a_source_without_dates_is_refused_unless_another_is_meant(tmp_path):
    daily = lay_out(tmp_path / "daily", "2026-03-01.csv", "2026-03-02.csv")
    sources = [daily, lay_out(tmp_path / "fixed", "a.csv")]
    with pytest.raises(DataError, match=r"No path within .*fixed has a date before 2026-03-02"):
        found_in(sources, input_before="2026-03-02")
    with pytest.raises(DataError, match=r"No path within .*daily .*\n.*a later --input-before"):
        found_in(sources, input_before="daily=2026-03-01")
    found = found_in(sources, input_before="daily=2026-03-02")
    assert found.classes == {"train": {"daily": 1, "fixed": 1}}


def test_a_date_must_exist():
    with pytest.raises(UsageError, match=r"--input-before cannot be '2026-02-30'.\nGive a date"):
        Options(input_before="2026-02-30")


@pytest.mark.slow
def test_later_days_do_not_make_it_another_build(tmp_path, out, root):
    raw = upload(lay_out(tmp_path / "first", "2026-03-01/a.csv"), fresh(root))
    given = {"input_before": "2026-03-02", "reuse": True}
    build(raw, out, **given)
    upload(lay_out(tmp_path / "second", "2026-03-02/a.csv"), raw)
    assert run_build(Options(input=raw, output=out, **given)) is Ending.REUSED
    with pytest.raises(UsageError, match="built from other files"):
        build(raw, out, reuse=True, input_before="2026-03-03")
