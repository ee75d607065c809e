"""A wheel holds all that a checkout does, and works without TensorFlow.

An editable install, with the tools of the tests, would hide what is missing.
"""

import itertools
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import preshuffle
from preshuffle.inputs.registry import INPUT_FORMATS
from tests.output_formats import EXAMPLE_FORMATS
from tests.support import example, write_records
from tests.test_every_format import WRITERS
from tests.tfds_support import all_bytes

ROOT = Path(__file__).parents[1]
FOLDERS = {"src/preshuffle": "", "transforms": "transforms", "pipelines": "pipelines"}
UV = sys.executable, "-m", "uv"
CURE = (
    "needs the package tensorflow, which is not installed.\n"
    "Run pip install 'preshuffle[tensorflow]'."
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from an sdist, so that the sdist is tested too, and unpacked."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in FOLDERS:
        shutil.copytree(
            ROOT / name,
            folder / "source" / name,
            symlinks=True,
            ignore=shutil.ignore_patterns("*.so"),
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    build = [*UV, "build", "--quiet", "--out-dir", folder, "source"]
    subprocess.run(build, cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.mark.slow
def test_the_wheel_holds_every_file_under_one_name(wheel):
    assert [path.name for path in wheel.iterdir() if path.suffix != ".dist-info"] == ["preshuffle"]
    for folder, package in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.*"):
            if path.suffix not in (".c", ".h", ".so", ".pyc"):
                assert (wheel / "preshuffle" / package / path.relative_to(ROOT / folder)).exists()


@pytest.mark.slow
def test_the_demo_runs_from_the_wheel_with_its_kernel(wheel):
    script = (
        "from preshuffle import kernel; from preshuffle.pipelines.cli import main; "
        "print(kernel.__file__, kernel.compiled is not None); raise SystemExit(main(['demo']))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=wheel, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    compiles = shutil.which("cc") is not None
    assert result.stdout.startswith(f"{wheel / 'preshuffle/kernel/__init__.py'} {compiles}")


def without_tensorflow(python, folder, builds):
    """Makes and reads each build in a process that has no TensorFlow, and gives its errors."""
    configs = [folder / f"{number}.yaml" for number in range(len(builds))]
    for config, settings in zip(configs, builds, strict=True):
        config.write_text(json.dumps(settings | {"output": config.with_suffix("")}, default=str))
    command = [python, "-P", ROOT / "tests/without_tensorflow.py", *configs]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_tfds_needs_tensorflow_only_for_some_features_and_then_names_the_extra(tmp_path, out):
    tfds.features.FeaturesDict({"sound": tfds.features.Audio()}).save_config(tmp_path)
    sounds = write_records(tmp_path / "sounds.tfrecord", [example(sound=[1, 2, 3])])
    audio = {"input": sounds, "format": "tfds", "features": tmp_path / "features.json"}
    images = {"input": WRITERS["images"](tmp_path), "format": "array-record", "batch_size": 4}
    errors = without_tensorflow(sys.executable, tmp_path, [images, audio])
    assert f"as_tf_dataset {CURE}" in errors
    assert f"A feature in {audio['features']} {CURE}" in errors
    assert (tmp_path / "0/manifest.json").exists() and not (tmp_path / "1/manifest.json").exists()
    assert preshuffle.build(output=out, **audio).inputs.examples == 1


@pytest.mark.slow
def test_a_plain_install_has_no_tensorflow_and_gives_the_same_bytes(wheel, tmp_path):
    python = tmp_path / "venv/bin/python"
    subprocess.run(
        [*UV, "venv", "--quiet", "--python", sys.executable, "venv"], cwd=tmp_path, check=True
    )
    install = [*UV, "pip", "install", "--quiet", "--python", python, "--constraints"]
    subprocess.run([*install, ROOT / "constraints.txt", *wheel.parent.glob("*.whl")], check=True)
    packages = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert "tensorflow_datasets" in packages and not packages & {"tensorflow", "torch"}

    sources = {}
    for name in INPUT_FORMATS:
        (folder := tmp_path / name).mkdir()
        sources[name] = WRITERS["jsonl" if name in ("text", "files") else name](folder)
    builds = [
        {"input": sources[source], "input_format": source, "format": name, "batch_size": 4}
        for source, name in itertools.product(INPUT_FORMATS, EXAMPLE_FORMATS)
        if name != "jsonl" or source not in ("images", "audio", "webdataset")  # It holds no bytes.
    ]
    # The last one is refused: TFDS cannot describe audio without TensorFlow.
    builds.sort(key=lambda x: (x["input_format"], x["format"]) == ("audio", "tfds"))
    assert without_tensorflow(python, tmp_path, builds).count(CURE) == len(builds)
    assert not list((tmp_path / str(len(builds) - 1)).rglob("*.tfrecord*"))
    for number, settings in enumerate(builds[:-1]):
        preshuffle.build(output=(expected := tmp_path / f"expected-{number}"), **settings)
        assert all_bytes(tmp_path / str(number)) == all_bytes(expected), settings
