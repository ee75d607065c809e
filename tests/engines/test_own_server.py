"""The commands of docs/runners.md for one machine, which start a job server from a jar."""

from tests.jobs import assert_same_as_local
from tests.support import example, run, write_records


def test_full_blocks_pass_through_the_embedded_engine(engine, tmp_path, out):
    # More than a range, in blocks that Flink's default sort buffers refuse.
    data = write_records(tmp_path / "in", (example(id=i, pad="x" * 10_000) for i in range(4000)))
    done = run("build", "--input", data, "--output", out, "--quiet", *engine.own_server)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert_same_as_local(data, out)
