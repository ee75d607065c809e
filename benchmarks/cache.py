"""Make each input once and keep it."""

import shutil
import sys
from pathlib import Path

from benchmarks.trial import Data


def cached(data: Data, cache: Path) -> Path:
    """The folder under `cache` that holds `data`. An interrupted attempt is never taken for it."""
    folder = cache / data.name
    if not folder.exists():
        print(f"making {data}", file=sys.stderr)
        partial = cache / f"{data.name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        data.write(partial)
        partial.rename(folder)
    return folder


def create(cache: Path) -> None:
    """Make the cache's folder, unless it exists, and have git ignore it."""
    if not cache.exists():
        cache.mkdir(parents=True)
        (cache / ".gitignore").write_text("*\n")
