import shutil
import subprocess
from pathlib import Path

import pytest


class Disk:
    """A small tmpfs in a private mount namespace, which is reached through its holder's root."""

    def __init__(self, mount_point):
        self._shell = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=mount_point.parent,
            text=True,
        )
        self.path = Path(f"/proc/{self._shell.pid}/root{mount_point}")

    def mount(self, settings):
        self._shell.stdin.write(f"mount -t tmpfs -o {settings} none disk; echo $?\n")
        self._shell.stdin.flush()
        assert self._shell.stdout.readline() == "0\n"

    def fill(self):
        with open(self.path / "filler", "wb", buffering=0) as file, pytest.raises(OSError):
            for _ in range(1 << 14):
                file.write(bytes(4096))

    def close(self):
        self._shell.communicate()


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    trial = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "disk"]
    if not shutil.which("unshare") or subprocess.run(trial, cwd=tmp_path).returncode:
        pytest.skip("a private mount namespace cannot be made here")
    made = Disk(tmp_path / "disk")
    made.mount("size=4m")
    yield made
    made.close()
