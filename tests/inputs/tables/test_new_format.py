import pyarrow as pa
import pyarrow.feather

from preshuffle.inputs.registry import INPUT_FORMATS
from preshuffle.inputs.tables.columns import RowBlock
from preshuffle.inputs.tables.table_input import TableInput
from preshuffle.records.places import Places
from preshuffle.records.rows.flat import flatten
from tests.tables import read


class FeatherInput(TableInput):
    def rows(self, span, *, is_utf8):
        (batch,) = pyarrow.feather.read_table(span.file.path).to_batches()
        columns = dict(pair for name in batch.column_names for pair in flatten(name, batch[name]))
        yield RowBlock(
            len(batch),
            columns,
            Places.counted(span.file.path, "row", 0, len(batch)),
            lambda row: b"",
        )


def test_a_table_format_is_one_class_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(INPUT_FORMATS, "feather", FeatherInput)
    rows = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    pyarrow.feather.write_feather(pa.Table.from_pylist(rows), tmp_path / "in.feather")
    assert read(tmp_path / "in.feather", input_format="feather").rows == rows
