"""Runs the commands of docs/media.md on data of the shapes that it names."""

import re
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.media_files import mask, photo, put, recording, tar_of

PAGE = (Path(__file__).parents[1] / "docs/media.md").read_text()
FILES = {
    "speech/clips/1.flac": recording(1, "FLAC"),
    "speech/metadata.csv": re.search(r"```\n(file_name.*?)```", PAGE, re.DOTALL)[1],
    "scenes/images/1.jpg": photo(),
    "scenes/masks/1.png": mask(),
    "tables/train.csv": "photo,truth\na.jpg,a.png\n",
    "tables/a.jpg": photo(),
    "tables/a.png": mask(),
    "shards/0.tar": tar_of([("1.jpg", photo()), ("1.txt", b"a caption")]),
    "cv/train.tsv": 'client_id\tpath\tsentence\tup_votes\nab\t1.mp3\t"Hi, he said\t2\n',
    "cv/clips/1.mp3": recording(1, "MP3"),
    "LJSpeech/README": "The LJ Speech Dataset",
    "LJSpeech/metadata.csv": 'LJ001-0001|"Printing, in 1, sense|"Printing, in one, sense\n',
    "LJSpeech/wavs/LJ001-0001.wav": recording(1),
}
COLUMNS = {
    "speech/": ["audio", "path", "text", "duration"],
    "scenes/": ["image", "path", "mask"],
    "tables/train.csv": ["photo", "truth"],
    "shards/": ["__key__", "jpg", "txt"],
    "cv/train.tsv": ["client_id", "path", "sentence", "up_votes", "duration"],
    "LJSpeech/": ["audio", "path", "text", "spoken", "duration"],
}


@pytest.mark.parametrize("source", COLUMNS)
def test_the_command_gives_the_columns(tmp_path, out, cli, monkeypatch, source):
    monkeypatch.chdir(put(tmp_path, FILES))
    (flags,) = re.findall(rf"--input {source} [^`\n]*", PAGE)
    result = cli("build", *shlex.split(flags), "--output=out", "--format=parquet")
    assert result.returncode == 0, result.stderr
    assert pq.read_schema(next(out.glob("*.parquet"))).names == COLUMNS[source]
