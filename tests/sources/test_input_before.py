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
    ],
)
def test_the_day_itself_and_later_ones_are_left_out(tmp_path, form):
    folder = lay_out(tmp_path / "2020-01-01", *(form.format(*day) for day in DAYS))
    found = found_in(f"raw={folder}", input_before="2026-03-10")
    assert (sorted(found.column("id")["train"]), found.classes) == ([0, 1], {"train": {"raw": 2}})


def test_files_without_a_date_are_read(tmp_path):
    lay_out(tmp_path, "2026-03-01.csv", "2026-03-02.csv", "archive.csv")
    assert found_in(tmp_path, input_before="2026-03-02").column("id") == {"train": [0, 2]}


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
