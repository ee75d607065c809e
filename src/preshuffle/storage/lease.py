"""A lease: a small file that its holder keeps rewriting, to show that the holder is alive."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from preshuffle.errors import PreshuffleError
from preshuffle.storage.base import Storage, join

RENEWAL_SECONDS = 3.0
LAPSE_SECONDS = 30.0  # A renewal that looks older is over, even if the clocks differ by 20 seconds.

_PROCESS = uuid.uuid4().hex  # Containers may share a host name and a process id.


@dataclass(frozen=True)
class Lease:
    storage: Storage
    path: str

    @staticmethod
    def content(holder: str) -> bytes:
        return f"{time.time():.3f} {holder}".encode()

    def read(self) -> tuple[float, str] | None:
        """When the lease was last renewed and by whom, or None if there is no lease."""
        try:
            renewed, _, holder = self.storage.read(self.path).decode().partition(" ")
        except FileNotFoundError:
            return None
        return float(renewed or 0), holder

    def renewals(self) -> set[tuple[float, str]]:
        """The last renewal of each holder."""
        return {found} if (found := self.read()) else set()

    def is_alive(self, seconds: float) -> bool:
        """Watches the lease until it is renewed, is deleted or lapses, for at most that long."""
        if not (first := self.renewals()):
            return False
        deadline = time.monotonic() + min(max(first)[0] + LAPSE_SECONDS - time.time(), seconds)
        while time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 10)
            if not (now := self.renewals()) or now - first:
                return bool(now)
        return False


class SharedLease(Lease):
    """A folder with a lease for each thread that holds it, so that no file has two writers.

    Cloud Storage takes one write a second to an object, and in Azure two writers break each other.
    """

    def own(self) -> Lease:
        name = f"{_PROCESS}-{os.getpid()}-{threading.get_ident()}"
        return Lease(self.storage, join(self.path, name))

    def renewals(self) -> set[tuple[float, str]]:
        names = [name for name in self.storage.children(self.path) if not name.startswith(".")]
        leases = [Lease(self.storage, join(self.path, name)) for name in names]
        return {found for found in self.storage.each(Lease.read, leases) if found}


@contextlib.contextmanager
def renewing(renew: Callable[[], object]) -> Iterator[None]:
    """Calls `renew` on a thread, every few seconds, until the block ends."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with contextlib.suppress(PreshuffleError, OSError):  # The next call may get through.
                renew()

    thread = threading.Thread(target=repeat, name="preshuffle-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
