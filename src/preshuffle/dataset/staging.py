"""The folder inside the output in which a build keeps its files until the commit."""

import contextlib
import posixpath
import tempfile
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from preshuffle.dataset.filenames import MANIFEST, STAGING
from preshuffle.errors import UsageError
from preshuffle.storage import join, lease, storage_of

_TEMP_NOTE = "temp-dir.txt"
_LEASE = "leases"
_LEASE_SECONDS = 3600
_DATASET = "dataset"


@dataclass(frozen=True)
class Staging:
    """One build's private folder inside the output."""

    output: str
    id: str

    @classmethod
    def new(cls, output: str) -> "Staging":
        return cls(storage_of(output).absolute(output), uuid.uuid4().hex)

    @property
    def folder(self) -> str:
        return join(self.output, STAGING, self.id)

    @property
    def dataset(self) -> str:
        return join(self.folder, _DATASET)

    @property
    def parts(self) -> str:
        return join(self.folder, "parts")

    @property
    def parcels(self) -> str:
        return join(self.folder, "parcels")

    def temp(self, temp_dir: str | None) -> str:
        """The folder to spill to. Its path is saved, so that it can be cleared after a kill."""
        if temp_dir is None and storage_of(self.output).local:
            return join(self.folder, "temp")
        temp_dir = temp_dir or tempfile.gettempdir()
        if not storage_of(temp_dir).local:
            raise UsageError(f"--temp-dir cannot be {temp_dir}.\nName a folder on a local disk.")
        path = join(storage_of(temp_dir).absolute(temp_dir), f"preshuffle-{self.id}")
        storage_of(self.output).write(
            join(self.folder, _TEMP_NOTE), path.encode(errors="surrogateescape")
        )
        return path

    def renew(self) -> None:
        """Extends the lease, which protects a job that runs without a driver, or has lost it."""
        self._renew(self._lease.own(), create=True)

    @contextlib.contextmanager
    def leased(self) -> Iterator[None]:
        """Keeps renewing the lease while a worker works. Any number of workers may do so."""
        self._renew(own := self._lease.own(), create=True)
        with lease.renewing(lambda: self._renew(own, create=False)):  # The job may have ended.
            yield

    def is_active(self) -> bool:
        """Whether a worker is renewing the lease now. Finding out may take a few seconds."""
        return self._lease.is_alive(3 * lease.RENEWAL_SECONDS)

    def is_leased(self) -> bool:
        """Whether the job may still be alive. Between two steps, no worker renews the lease."""
        return any(time.time() < at + _LEASE_SECONDS for at, _ in self._lease.renewals())

    @property
    def _lease(self) -> lease.SharedLease:
        return lease.SharedLease(storage_of(self.output), join(self.folder, _LEASE))

    def _renew(self, own: lease.Lease, *, create: bool) -> None:
        # Cloud Storage takes one write a second to an object, so a fresh lease is left as it is.
        found = own.read()
        if abs(time.time() - found[0]) > lease.RENEWAL_SECONDS / 2 if found else create:
            own.storage.write(own.path, own.content(self.id))

    def is_complete(self) -> bool:
        return storage_of(self.output).stat(join(self.dataset, MANIFEST)) is not None

    @contextlib.contextmanager
    def holding(self, lock: str, *, wait: bool = False) -> Iterator[None]:
        """Holds one of the output's locks, which all the builds into that output share."""
        storage = storage_of(self.output)
        try:
            with storage.lock(join(self.output, STAGING, f"{lock}.lock"), wait=wait):
                yield
        finally:
            storage.prune(join(self.output, STAGING))

    def clear(self) -> None:
        storage, note = storage_of(self.output), join(self.folder, _TEMP_NOTE)
        storage.delete(join(self.dataset, MANIFEST))
        if storage.stat(note):
            temp = storage.read(note).decode(errors="surrogateescape")
            if temp.endswith(f"/preshuffle-{self.id}"):
                storage_of(temp).delete_tree(temp)
        storage.delete_tree(self.folder)
        storage.prune(join(self.output, STAGING))


def is_staged_dataset(folder: str) -> bool:
    """Whether a folder is a `Staging.dataset`, whose files will be published."""
    return posixpath.basename(folder) == _DATASET


def stagings(output: str) -> list[Staging]:
    names = storage_of(output).children(join(output, STAGING))
    return [Staging(output, name) for name in names if len(name) == 32 and name.isalnum()]
