"""Makes recordings, masks and tars, and reads back the rows that a build has stored."""

import io
import json
import tarfile

import numpy as np
import pyarrow.parquet as pq
import soundfile
from PIL import Image

RATE = 8000
IDS = np.array([[0, 0, 7, 7], [0, 1, 1, 255], [3, 3, 1, 255]], np.uint8)


def samples(seconds, channels=1, rate=RATE):
    wave = 8000 * np.sin(np.arange(round(seconds * rate)) / 5)
    return np.column_stack([wave / (1 + n) for n in range(channels)]).astype(np.int16).squeeze()


def recording(seconds, format="WAV", channels=1, rate=RATE):
    soundfile.write(file := io.BytesIO(), samples(seconds, channels, rate), rate, format=format)
    return file.getvalue()


def encoded(image, format="PNG", **settings):
    image.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


def photo(shade=0, format="JPEG", size=(4, 3), **settings):
    return encoded(Image.new("RGB", size, (shade % 256, 90, 20)), format, **settings)


def mask(ids=IDS, format="PNG", **settings):
    """With a palette whose colours tell nothing of the ids."""
    image = Image.fromarray(np.asarray(ids, np.uint8))
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return encoded(image, format, **settings)


def pixels(file):
    return np.asarray(Image.open(io.BytesIO(file["bytes"] if isinstance(file, dict) else file)))


def tar_of(members, **settings):
    """Takes pairs of a name and its content, or of a `TarInfo` and None."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", **settings) as tar:
        for name, data in members:
            if data is None:
                tar.addfile(name)
                continue
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def stored_rows(out, key, split="train"):
    rows = pq.read_table(sorted(out.glob(f"{split}-*.parquet"))).to_pylist()
    return sorted(rows, key=lambda row: row[key])


def rejects_in(out):
    lines = map(json.loads, (out / "_rejects.jsonl").read_text().splitlines())
    return {line["place"].rpartition("/")[2]: line["reason"] for line in lines}
