import pyarrow as pa
import pyarrow.feather
import pytest

import preshuffle
from preshuffle.inputs.base import TableInput
from preshuffle.inputs.registry import INPUT_FORMATS
from preshuffle.records.input_block import InputBlock
from preshuffle.records.places import Places
from preshuffle.tables.parsed_block import ParsedBlock
from tests.support import build, example, read_records, write_records


class IPCInput(TableInput):
    def parse(self, span):
        (batch,) = pyarrow.feather.read_table(span.file.path).to_batches()
        places = Places.counted(span.file.path, "row", 0, len(batch))
        yield ParsedBlock(InputBlock(batch.to_struct_array(), places), batch.column_names)


class DetectedIPCInput(IPCInput):
    def claims(self, files):
        return files[0].name.endswith(".ipc")


def register(monkeypatch, kind):
    """Puts it before TFRecord."""
    last = INPUT_FORMATS["tfrecord"]
    monkeypatch.setitem(INPUT_FORMATS, "ipc", kind)
    del INPUT_FORMATS["tfrecord"]
    INPUT_FORMATS["tfrecord"] = last


@pytest.mark.parametrize("format_", ["tfrecord", "parquet", "jsonl"])
@pytest.mark.parametrize(("kind", "given"), [(IPCInput, "ipc"), (DetectedIPCInput, None)])
def test_a_table_format_is_one_class_and_one_line(tmp_path, out, monkeypatch, format_, kind, given):
    register(monkeypatch, kind)
    table = pa.table({"id": ["1", "2"], "name": ["a", "b"], "unwanted": [0, 0]})
    pyarrow.feather.write_feather(table, tmp_path / "in.ipc")
    options = {"input_format": given, "types": "id=int,unwanted=skip", "no_shuffle": True}
    build(tmp_path / "in.ipc", out, format=format_, **options)
    rows = [row for batch in preshuffle.load(out) for row in batch.table.to_pylist()]
    assert rows == [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


def test_a_format_that_claims_nothing_leaves_detection_alone(tmp_path, out, monkeypatch):
    register(monkeypatch, IPCInput)
    write_records(tmp_path / "in", [example(id=1)])
    build(tmp_path / "in", out)
    assert read_records(out) == [example(id=1)]
