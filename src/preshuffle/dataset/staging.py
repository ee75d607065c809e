"""The folder inside the output in which a build keeps its files until the commit."""

import tempfile
import time
import uuid
from dataclasses import dataclass

from preshuffle.dataset.filenames import MANIFEST, STAGING
from preshuffle.errors import UsageError
from preshuffle.storage import join, storage_of

_TEMP_NOTE = "temp-dir.txt"
_LEASE = "lease.txt"
_LEASE_SECONDS = 3600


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
        return join(self.folder, "dataset")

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
        """Extends the lease, which protects a build that has no driver to hold the lock."""
        expiry = int(time.time()) + _LEASE_SECONDS
        storage_of(self.output).write(join(self.folder, _LEASE), str(expiry).encode())

    def is_leased(self) -> bool:
        storage, lease = storage_of(self.output), join(self.folder, _LEASE)
        return storage.stat(lease) is not None and time.time() < int(storage.read(lease))

    def is_complete(self) -> bool:
        return storage_of(self.output).stat(join(self.dataset, MANIFEST)) is not None

    def clear(self) -> None:
        storage, note = storage_of(self.output), join(self.folder, _TEMP_NOTE)
        storage.delete(join(self.dataset, MANIFEST))
        if storage.stat(note):
            temp = storage.read(note).decode(errors="surrogateescape")
            if temp.endswith(f"/preshuffle-{self.id}"):
                storage_of(temp).delete_tree(temp)
        storage.delete_tree(self.folder)
        storage.prune(join(self.output, STAGING))


def stagings(output: str) -> list[Staging]:
    names = storage_of(output).children(join(output, STAGING))
    return [Staging(output, name) for name in names if len(name) == 32 and name.isalnum()]
