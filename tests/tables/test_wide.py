"""Tables with many columns, at a small size. tests/stress has them in full."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from preshuffle import DataError
from preshuffle.records.rows import stacks
from tests.quick_read import ROOMY, read_within, save

COLUMNS = [
    [1, 2, 3, 4],
    [0.5, None, 0.1, 2.0],
    [None, None, None, None],
    ["a", "NA", None, "b"],
    [None, 0.123456789012, 7.0, 1.0],
    [True, False, None, True],
]


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.csv.write_csv])
def test_stacked_columns_give_what_single_ones_give(tmp_path, monkeypatch, write):
    write(pa.table({f"c{n}": np.roll(COLUMNS[n % 6], n) for n in range(70)}), tmp_path / "in")
    stacked = read_within(ROOMY, tmp_path / "in")
    assert (stacked.column("c6"), stacked.column("c1")) == (
        [3, 4, 1, 2],
        [2, 0.5, None, pytest.approx(0.1)],
    )
    assert "'c10', 'c16'" in stacked.warnings
    monkeypatch.setattr(stacks, "_CELLS", 0)
    assert read_within(ROOMY, tmp_path / "in") == stacked


def test_a_bad_value_in_a_stack_is_named_by_its_own_column_and_row(tmp_path):
    path = save(tmp_path / "in.csv", "a,b,c\n1,2,3\n4,x,6\n7,8,9\n")
    with pytest.raises(DataError, match="line 3: 'x' in the column 'b'"):
        read_within(ROOMY, path, types="a=int,b=int,c=int")
    found = read_within(ROOMY, path, types="a=int,b=int,c=int", max_bad_records=1)
    assert found.column("c") == [3, 9]
