import numpy as np
import pyarrow as pa
import pytest

from preshuffle.dataset.open import open_dataset
from preshuffle.formats.limits import Limits
from preshuffle.outputs.scanning import scan_shard
from tests.output_formats import EXAMPLE_FORMATS
from tests.rows import write_parquet
from tests.support import build


@pytest.mark.parametrize("format_", EXAMPLE_FORMATS)
def test_a_shard_is_read_in_blocks_within_the_limit(tmp_path, out, format_):
    table = pa.table({"text": [f"{number:01000}" for number in range(4000)]})
    build(write_parquet(tmp_path / "in.parquet", table), out, format=format_, batch_size=8)
    stored = open_dataset(str(out))
    (shard,) = stored.manifest.splits["train"].epochs[0].shards
    small, large = (list(scan_shard(stored, shard, 0, Limits(size))) for size in (1 << 19, 1 << 25))
    assert max(len(block.payloads) for block in small) * 1000 <= 1 << 19
    found, whole = (pa.concat_arrays([x.payloads for x in blocks]) for blocks in (small, large))
    assert found == whole
    assert np.array_equal(np.concatenate([block.steps for block in small]), np.arange(4000) // 8)
