import dataclasses
import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

# No library may ask a metadata server where it runs.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

gc.set_threshold(50_000)  # With TensorFlow and PyTorch imported, a full collection is slow.

pytest.register_assert_rewrite("tests.advice.cases")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Public files that are kept beside the project, and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def kinds(tmp_path_factory):
    """A folder with a small dataset for each kind of batch."""
    from tests.loops.kinds import build_kinds

    return build_kinds(tmp_path_factory.mktemp("kinds"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def first_scene(tmp_path_factory):
    from tests.faults.scene import Scene

    return Scene.make(tmp_path_factory.mktemp("scene"))


@pytest.fixture
def scene(first_scene, tmp_path):
    """A copy for one test of a fault."""
    return dataclasses.replace(
        first_scene, folder=shutil.copytree(first_scene.folder, tmp_path / "scene")
    )


@pytest.fixture(params=["kernel", "python"])
def either_path(request, monkeypatch):
    """Runs a test with the compiled loops, and again with their Python twins."""
    from preshuffle import kernel

    if request.param == "python":
        monkeypatch.setattr(kernel, "compiled", None)
    elif kernel.compiled is None:
        pytest.skip("the kernel was not compiled")


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, where any error but an expected one fails the test."""
    from preshuffle.pipelines.cli import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run


@pytest.fixture(scope="module", params=["disk", "s3", "gs"])
def root(request, tmp_path_factory):
    """A folder on the disk, and a bucket in each object store."""
    from tests.stores import serve

    if request.param == "disk":
        yield str(tmp_path_factory.mktemp("disk"))
    else:
        with serve(request.param) as bucket:
            yield bucket
