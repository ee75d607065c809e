import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CAN_COMPILE = (
    shutil.which(os.environ.get("CC", sysconfig.get_config_var("CC") or "cc").split()[0])
    and Path(sysconfig.get_path("include"), "Python.h").exists()
    and platform.machine() in ("x86_64", "aarch64", "arm64")
)


def loads(switch):
    code = "from preshuffle import kernel; print(kernel.compiled is not None)"
    environment = os.environ | {"PRESHUFFLE_NO_KERNEL": switch}
    return subprocess.check_output([sys.executable, "-c", code], env=environment) == b"True\n"


@pytest.mark.skipif(not CAN_COMPILE, reason="this machine cannot compile the kernel")
def test_the_kernel_loads_where_it_can_be_compiled():
    """The twins give the same results, so no other test notices a kernel that failed to load."""
    assert loads("")


def test_the_kernel_can_be_switched_off():
    assert not loads("1")
