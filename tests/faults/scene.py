"""The input and the datasets that the tests of faults share."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from preshuffle.dataset.open import open_dataset
from preshuffle.verify.dataset_checks import verify
from tests.faults.process import Process
from tests.support import build, shard_bytes, write_classes

# Plain files are read in place and gzip files are spilled.
OPTIONS = {"class_by": "label", "batch_size": 4, "shards": 2, "compression": "gzip", "workers": 2}
FLAGS = [f"--{name}={value}" for name, value in OPTIONS.items()]

# The first operation of each phase.
READING = r"read in/b.*"
SPILLING = r"write .*(/temp|/preshuffle-\w+)/.*"
SCATTERING = r"remove .*/block-\d+.payloads"  # Only where the records are `spilled`.
WRITING = r"write .*/parts/.*"
JOINING = r"read .*/parts/.*"
CONCLUDING = r"rename .*/dataset/_tables/classes.parquet"
STAGED = r"rename .*/dataset/manifest.json"


@dataclass(frozen=True)
class Scene:
    """A folder with the input `in`, and the datasets `old` and `new`."""

    folder: Path

    @classmethod
    def make(cls, folder):
        write_classes(folder / "in" / "a.tfrecord", {"apple": 3000, "orange": 1000})
        write_classes(folder / "in" / "b.tfrecord.gz", {"orange": 500, "pear": 1500}, "GZIP")
        # The old dataset has shards with the new one's names, and others too.
        build(folder / "in", folder / "old", **OPTIONS, seed=1, epochs=2)
        build(folder / "in", folder / "new", **OPTIONS)
        return cls(folder)

    @property
    def out(self):
        return self.folder / "out"

    def start(self, *more, output="out", **settings):
        arguments = "build", "--input", "in", "--output", output, *FLAGS, *more
        return Process(self.folder, *arguments, **settings)

    def reset(self, *, old):
        shutil.rmtree(self.out, ignore_errors=True)
        if old:
            shutil.copytree(self.folder / "old", self.out)

    def rebuild(self, **more):
        build(self.folder / "in", self.out, overwrite=True, **OPTIONS, **more)

    def found(self):
        """Which dataset a reader finds. With a manifest there, a plain glob must find it too."""
        assert verify(str(self.out)).faults == []
        found = shard_bytes(Path(open_dataset(str(self.out)).folder))
        if (self.out / "manifest.json").exists():
            assert shard_bytes(self.out) == found
        (name,) = (name for name in ("old", "new") if shard_bytes(self.folder / name) == found)
        return name

    def holds(self, name, output=None):
        """Whether the output is that dataset, whole, with nothing beside it."""
        output, model = output or self.out, self.folder / name
        return (
            verify(str(output)).faults == []
            and shard_bytes(output) == shard_bytes(model)
            and tree(output) == tree(model)
        )


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))
