import json
import resource

import pyarrow as pa
import pytest

from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.frames import frame
from tests.faults.process import Process
from tests.support import example, read_records

pytestmark = pytest.mark.slow

FILES = 2000


def test_thousands_of_files_classes_and_shards_need_few_open_files(tmp_path):
    payloads = [example(label=f"class{number}") for number in range(FILES)]
    (tmp_path / "in").mkdir()
    for number, payload in enumerate(payloads):
        unpack(frame(pa.array([payload] * 2)))[0].tofile(tmp_path / "in" / f"{number}.tfrecord")
    flags = "--class-by=label", "--batching=pure", "--batch-size=2", f"--shards={FILES}"
    for arguments in (
        ["build", "--input=in", "--output=out", "--workers=4", *flags],
        ["verify", "out"],
        ["inspect", "out"],
    ):
        with Process(tmp_path, *arguments, limits={resource.RLIMIT_NOFILE: 40}) as process:
            assert process.finish() == 0, process.log("stderr")
    assert json.loads((tmp_path / "out" / "manifest.json").read_text())["classes"] == FILES
    assert len(list((tmp_path / "out").glob("train-*"))) == FILES
    assert sorted(read_records(tmp_path / "out")) == sorted(payloads * 2)
