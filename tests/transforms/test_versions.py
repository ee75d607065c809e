import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from preshuffle import Options
from preshuffle.transforms import BuildDataset
from preshuffle.transforms._runtime import versions


def test_the_digest_follows_the_source_through_links_and_nothing_else(tmp_path):
    package, linked = tmp_path / "package", tmp_path / "linked"
    package.mkdir()
    linked.mkdir()
    (package / "steps").symlink_to(linked)
    (linked / "order.py").write_text("ROUNDS = 12\n")
    before = versions.digest(package)
    (linked / "order.pyc").write_text("compiled")
    assert versions.digest(package) == before
    (linked / "order.py").write_text("ROUNDS = 13\n")
    assert versions.digest(package) != before


def test_a_worker_with_other_versions_writes_nothing(monkeypatch, out):
    drivers, pipeline = versions.installed(), beam.Pipeline(FnApiRunner())
    pipeline | beam.Create([{"id": 1}]) | BuildDataset(Options(output=str(out)))
    monkeypatch.setattr(versions, "installed", lambda: "preshuffle 0.0.1")
    with pytest.raises(Exception) as caught:
        pipeline.run()
    assert f"has preshuffle 0.0.1, but the driver has {drivers}." in str(caught.value)
    assert not out.exists()
