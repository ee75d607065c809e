"""A wheel holds all that a checkout does. An editable install would hide what is missing."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FOLDERS = {"src/preshuffle": "", "transforms": "transforms", "pipelines": "pipelines"}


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
    build = [sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", folder, "source"]
    subprocess.run(build, cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_every_file_under_one_name(wheel):
    assert [path.name for path in wheel.iterdir() if path.suffix != ".dist-info"] == ["preshuffle"]
    for folder, package in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.*"):
            if path.suffix not in (".c", ".h", ".so", ".pyc"):
                assert (wheel / "preshuffle" / package / path.relative_to(ROOT / folder)).exists()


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
