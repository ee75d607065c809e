"""The README.md from which Hugging Face's `datasets` learns which files make each split."""

import json

from msgspec.structs import replace

from preshuffle.dataset.checksum import create_summed
from preshuffle.dataset.manifest import Manifest

_CARD = """---
configs:
- config_name: default
  data_files:
{files}---

Shuffled and batched by preshuffle. Read the files of a split in the order of their names.
"""


def with_card(manifest: Manifest, folder: str) -> Manifest:
    """Without a card, `datasets` would take the manifest and the indexes for data."""
    files = "".join(
        f"  - split: {json.dumps(split)}\n    path: {json.dumps(f'{split}-e*-of-*')}\n"
        for split in manifest.splits
    )
    with create_summed(folder, "README.md") as file:
        file.write(_CARD.format(files=files).encode())
    return replace(manifest, files=[*manifest.files, file.info()])
