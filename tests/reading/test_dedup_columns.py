"""The features of `--dedup-by` are columns that a flag names, and no keys like a class."""

import apache_beam as beam
import pytest

from preshuffle import DataError
from preshuffle.transforms import BuildDataset
from tests.graphs import new_pipeline
from tests.support import build, read_records, values


@pytest.fixture
def table(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id,Url\n0,a\n1,b\n")
    (tmp_path / "in/b.csv").write_text('id,url\n2,a\n3," b"\n4,\n')
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dedup_by": "urls"}, "Did you mean 'Url'"),
        ({"dedup_by": "url", "columns": "id"}, "Add it to --columns"),
    ],
)
def test_the_column_must_be_there(table, out, options, words):
    with pytest.raises(DataError, match=words):
        build(table, out, **options)


def test_its_spelling_is_the_flags_and_its_values_stay_as_they_are(table, out):
    assert "url" in build(table, out, dedup_by="url", columns="id,url")["inputs"]["schema"]
    assert sorted(values(read_records(out), "id")) == [0, 1, 3, 4]


@pytest.mark.slow
def test_elements(out):
    with new_pipeline() as pipeline:
        rows = pipeline | beam.Create([{"id": n, "words": ["a"] * (1 + n % 3)} for n in range(9)])
        rows | BuildDataset(output=out, dedup_by="words", order_by="id")
    assert sorted(values(read_records(out), "id")) == [0, 1, 2]
