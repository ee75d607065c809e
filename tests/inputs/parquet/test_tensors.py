import json

import numpy as np
import pyarrow as pa
import pytest

import preshuffle
from preshuffle import DataError
from tests.quick_read import read
from tests.rows import write_parquet
from tests.support import build
from tests.tfds_support import builder_of

VALUES = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
ARROW = pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES)
FIXED = pa.array(VALUES.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2))


def declared(values, extension, said):
    metadata = {"ARROW:extension:name": extension, "ARROW:extension:metadata": json.dumps(said)}
    return pa.table([values], pa.schema([pa.field("t", values.type, metadata=metadata)]))


TABLES = {
    "arrow": pa.table({"t": ARROW}),
    "polars": pa.table({"t": FIXED}),
    "hugging face": declared(
        pa.array(VALUES.tolist(), pa.list_(pa.list_(pa.float32()))),
        "datasets.features.features.Array2DExtensionType",
        [[2, 3], "float32"],
    ),
    "ray": declared(pa.array(VALUES.reshape(4, 6).tolist()), "ray.data.arrow_tensor", [2, 3]),
    "in a struct": pa.table({"a": pa.StructArray.from_arrays([FIXED], ["t"])}),
}


@pytest.mark.parametrize("how", TABLES)
def test_a_tensor_keeps_its_shape(tmp_path, how):
    result = read(write_parquet(tmp_path / "in.parquet", TABLES[how]))
    ((name, info),) = result.inputs.schema.items()
    assert (info.shape, result.column(name)) == ((2, 3), VALUES.reshape(4, 6).tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"format": "parquet"}, {"format": "tfds"}, {"map": lambda table: table}]
)
def test_the_reader_and_tfds_give_the_shape(tmp_path, out, options):
    path = write_parquet(tmp_path / "in.parquet", TABLES["arrow"])
    build(path, out, no_shuffle=True, batch_size=4, **options)
    data = preshuffle.load(out)
    assert next(data.batches()).features["t"].tolist() == VALUES.tolist()
    assert data.as_tf_dataset().element_spec["t"].shape == (4, 2, 3)
    if options.get("format") == "tfds":
        assert builder_of(out).info.features["t"].shape == (2, 3)


def test_tensors_of_two_shapes_are_refused(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"t": ARROW})
    other = pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES.reshape(4, 3, 2))
    write_parquet(tmp_path / "b.parquet", {"t": other})
    with pytest.raises(DataError, match=r"\(2, 3\) in .*a.parquet, but \(3, 2\) in .*b.parquet"):
        read(tmp_path)


def test_permuted_axes_are_refused_as_an_example(tmp_path):
    meant = VALUES.transpose(0, 2, 1)
    column = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), [2, 3], permutation=[1, 0]), ARROW.storage
    )
    path = write_parquet(tmp_path / "in.parquet", {"t": column})
    with pytest.raises(DataError, match=r"axes in another order.*\n.*ascontiguousarray"):
        read(path)
    anew = np.ascontiguousarray(pa.chunked_array([column]).combine_chunks().to_numpy_ndarray())
    result = read(write_parquet(path, {"t": pa.FixedShapeTensorArray.from_numpy_ndarray(anew)}))
    first = np.reshape(result.column("t")[0], result.inputs.schema["t"].shape)
    assert first.tolist() == meant[0].tolist() == column.to_numpy_ndarray()[0].tolist()
