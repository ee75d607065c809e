"""A lease: a small file that its holder keeps rewriting, to show that the holder is alive."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from preshuffle.errors import PreshuffleError
from preshuffle.storage.base import Storage

RENEWAL_SECONDS = 3.0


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

    def is_alive(self, seconds: float) -> bool:
        """Watches the lease until it is renewed, is deleted, or is that many seconds old."""
        if (first := self.read()) is None:
            return False
        # The holder's clock may be ahead of ours, so the wait has a limit of its own.
        deadline = time.monotonic() + min(first[0] + seconds - time.time(), seconds)
        while time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 10)
            if (now := self.read()) != first:
                return now is not None
        return False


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
