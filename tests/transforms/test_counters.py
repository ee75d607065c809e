from apache_beam.metrics import MetricsFilter

from preshuffle import Options
from preshuffle.pipelines.build import add_build
from tests.graphs import new_pipeline
from tests.support import example, write_records


def test_counters_account_for_every_example_although_bundles_repeat(tmp_path, out):
    payloads = [example(label="a")] * 10 + [example(label="b")] * 2 + [example(other=1)]
    options = {"class_by": "label", "weights": "uniform", "steps": 10, "max_bad_records": 1}
    pipeline = new_pipeline(repeat=1)
    add_build(
        pipeline, Options(input=write_records(tmp_path / "in", payloads), output=out, **options)
    )
    found = pipeline.run().metrics().query(MetricsFilter().with_namespace("preshuffle"))
    counters = {each.key.metric.name: each.committed for each in found["counters"]}
    assert counters == {"read": 12, "written": 10, "repeated": 3, "dropped": 5, "rejected": 1}
