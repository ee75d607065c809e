"""Several machines on one: each node has its own network, host name and /tmp.

The bridge between them lies in the namespace of `.ci/loopback-only`, which has no way out, and
whose end is the end of every process and link that is made here.
"""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SOFTWARE = "/tmp/software"  # Where a node sees what software.mk has fetched.
ADDRESSES = {
    name: f"10.77.0.{number}"
    for number, name in enumerate(("gateway", "store", "driver", "master", "worker1", "worker2"), 1)
}
PATIENCE = 900  # Seconds. Nothing takes a quarter of it, except on a very crowded machine.

_IP = shutil.which("ip") or "/usr/sbin/ip"
_ENVIRONMENT = {
    "PATH": f"{SOFTWARE}/python/bin:{os.environ['PATH']}",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_BOOT = """
mount --bind -o ro "$2/.cluster" software
mount --bind -o ro "$2/.jars" jars
mount --bind hosts /etc/hosts
mount --rbind . /tmp
hostname "$1"
echo ready
exec sleep infinity
"""


def wait_until(condition, what):
    """Gives the first true result of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting until {what}."
        time.sleep(0.1)
    return result


@contextlib.contextmanager
def network(folder):
    """Gives the nodes by name. This process is the host `gateway`."""
    assert list(psutil.net_if_addrs()) == ["lo"], "Run this under .ci/loopback-only."
    with contextlib.ExitStack() as stack:
        _ip("link add name bridge0 type bridge")
        stack.callback(_ip, "link delete dev bridge0")
        _ip(f"address add {ADDRESSES['gateway']}/24 dev bridge0")
        _ip("link set dev bridge0 up")
        yield {
            name: stack.enter_context(contextlib.closing(Node(name, folder / name)))
            for name in ADDRESSES
            if name != "gateway"
        }


class Node:
    """A machine whose /tmp is the folder `disk`, which no other node can see."""

    def __init__(self, name, disk):
        self.name, self.address, self.disk = name, ADDRESSES[name], disk
        for folder in ("software", "jars", "logs"):
            (disk / folder).mkdir(parents=True)
        shutil.copytree(ROOT / "templates", disk / "templates")
        hosts = {"localhost": "127.0.0.1", **ADDRESSES}
        (disk / "hosts").write_text("".join(f"{ip} {host}\n" for host, ip in hosts.items()))
        self._init = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", _BOOT, "sh", name, ROOT],
            cwd=disk,
            stdout=subprocess.PIPE,
        )
        assert self._init.stdout.readline() == b"ready\n"
        self._namespace = _namespace_of(self._init.pid)
        _ip(f"link add name {name} type veth peer name eth0 netns {self._init.pid}")
        _ip(f"link set dev {name} master bridge0 up")
        self._ip(f"address add {self.address}/24 dev eth0")
        self._ip("link set dev eth0 up")
        self._ip("link set dev lo up")

    def prefix(self, **environment):
        """Makes a command run on this node, with none of the caller's environment."""
        return [
            *("nsenter", f"--target={self._init.pid}", "--net", "--uts", "--mount"),
            # A process in the background starts with Ctrl-C ignored.
            *("env", "--ignore-environment", "--default-signal=INT", "--chdir=/tmp"),
            *(f"{name}={value}" for name, value in (_ENVIRONMENT | environment).items()),
        ]

    def start(self, name, command, **environment):
        """Starts a server, whose output goes to logs/`name`.log on the disk."""
        with (self.disk / "logs" / f"{name}.log").open("a") as log:
            return subprocess.Popen(
                [*self.prefix(**environment), *command], stdout=log, stderr=subprocess.STDOUT
            )

    def processes(self, word=""):
        """What runs on this node, with `word` in its command."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                is_here = _namespace_of(process.pid) == self._namespace
                if (
                    is_here
                    and process.pid != self._init.pid
                    and word in " ".join(process.cmdline())
                ):
                    found.append(process)
        return found

    def kill(self, word=""):
        """Ends those processes without warning. By default that is all, as in a crash."""
        for process in (doomed := self.processes(word)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return doomed

    @contextlib.contextmanager
    def cut_off_from(self, host):
        self._ip(f"route add unreachable {ADDRESSES[host]}")
        try:
            yield
        finally:
            self._ip(f"route delete unreachable {ADDRESSES[host]}")

    def halt(self):
        wait_until(lambda: not self.kill(), f"nothing runs on {self.name}")

    def close(self):
        self.halt()
        _ip(f"link delete dev {self.name}")
        self._init.kill()
        self._init.communicate()

    def _ip(self, command):
        _ip(command, self.prefix())


def _namespace_of(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


def _ip(command, prefix=()):
    subprocess.run([*prefix, _IP, *command.split()], check=True)
