"""Real text as JSON Lines: the files of Linux and GCC, from Debian 12's source packages.

That is mostly C, C++, Ada and Go, with the manuals of both projects. GPT-2 makes about twice as
many tokens of a byte of it as of English prose.
"""

import contextlib
import hashlib
import json
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.trial import WrongOutputError

MODEL, END = "openai-community/gpt2", "<|endoftext|>"

_PACKAGES = "linux-source-6.1", "gcc-12-source"
_FILES = 8
# Programs wrote most of the larger files, and the lists of AMD's registers.
_LARGEST, _GENERATED = 1 << 20, "/amd/include/"


@dataclass(frozen=True)
class SourceText:
    """A folder with `text/`, `tokenizer/`, and the counts of the documents and their bytes."""

    nbytes: int

    @property
    def name(self) -> str:
        return f"source-text-{self.nbytes}"

    def __str__(self) -> str:
        return f"{self.nbytes / 1e6:,.0f} MB of the sources of Linux and GCC, as JSON Lines"

    def write(self, folder: Path) -> None:
        from huggingface_hub import snapshot_download

        wanted = ["tokenizer.json", "config.json"]
        snapshot_download(MODEL, allow_patterns=wanted, local_dir=folder / "tokenizer")
        (folder / "text").mkdir()
        documents = nbytes = 0
        with contextlib.ExitStack() as stack:
            paths = [folder / f"text/{number}.jsonl" for number in range(_FILES)]
            files = [stack.enter_context(path.open("w", encoding="utf-8")) for path in paths]
            for text in stack.enter_context(contextlib.closing(_distinct_texts())):
                print(
                    json.dumps({"text": text}, ensure_ascii=False), file=files[documents % _FILES]
                )
                documents, nbytes = documents + 1, nbytes + len(text.encode())
                if nbytes >= self.nbytes:
                    break
            else:
                raise SystemExit(f"The packages have only {nbytes:,} bytes. Lower --scale.")
        (folder / "counts.json").write_text(json.dumps({"documents": documents, "bytes": nbytes}))


def _distinct_texts() -> Iterator[str]:
    seen = set[bytes]()
    for content in (content for package in _PACKAGES for content in _files_of(package)):
        if (digest := hashlib.sha256(content).digest()) not in seen and b"\0" not in content:
            seen.add(digest)
            with contextlib.suppress(UnicodeDecodeError):
                yield content.decode()


def _files_of(package: str) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "--quiet=2", package], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), folder], check=True)
        sources = max(Path(folder).rglob("*.tar.xz"), key=lambda path: path.stat().st_size)
        with tarfile.open(sources) as archive:
            for member in archive:
                if (
                    member.isfile()
                    and 0 < member.size <= _LARGEST
                    and _GENERATED not in member.name
                ):
                    yield archive.extractfile(member).read()


def tokens_written(source: Path, output: Path) -> int:
    """Counts one end token for each document, and so no padding.

    The others must spell as many bytes as were read. A token of GPT-2 has a character for each.
    """
    vocabulary = json.loads((source / "tokenizer/tokenizer.json").read_bytes())["model"]["vocab"]
    uses = np.zeros(len(vocabulary), np.int64)
    for path in output.rglob("*.ds"):
        ids = np.memmap(path, "<u2", "r")
        for start in range(0, len(ids), 1 << 24):
            uses += np.bincount(ids[start : start + (1 << 24)], minlength=len(uses))
    uses[vocabulary[END]] = 0
    spelt = sum(len(token) * int(uses[id_]) for token, id_ in vocabulary.items())
    counts = json.loads((source / "counts.json").read_text())
    if spelt != counts["bytes"]:
        raise WrongOutputError(f"its tokens spell {spelt:,} bytes of {counts['bytes']:,}")
    return int(uses.sum()) + counts["documents"]
