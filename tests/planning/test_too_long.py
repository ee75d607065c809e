"""With --pack F,G, no example is cut unless --too-long says so."""

import json

import pytest

from preshuffle import DataError, Options
from preshuffle.pipelines.cli import main
from preshuffle.pipelines.runners.dry_run import dry_run
from tests.sequences import FORMATS, rows_of, write_tokens
from tests.support import build

PAIR = {"pack": "ids,mask", "pack_length": 8}
LENGTHS = [3] * 70 + [11] + [8] * 30
REFUSAL = (
    "'ids' is longer than --pack-length 8 in 1 of 101 examples, .* has no default.\n"
    "Raise the length, or choose --too-long drop .*, --too-long truncate .*, or --too-long split "
)


@pytest.fixture
def chats(tmp_path):
    return write_tokens(tmp_path / "in.parquet", LENGTHS, mask=[[1] * n for n in LENGTHS])


@pytest.mark.parametrize("name", FORMATS)
def test_a_long_example_fails_the_build_and_is_no_bad_record(chats, out, name):
    with pytest.raises(DataError, match=REFUSAL):
        build(chats, out, format=name, max_bad_records=10, **PAIR)
    assert not (out / "manifest.json").exists()


def test_it_fails_the_plan(chats):
    with pytest.raises(DataError, match=REFUSAL):
        dry_run(Options(input=chats, **PAIR))


@pytest.mark.parametrize(
    ("cure", "pieces"),
    [
        ({"pack_length": 11}, [11]),
        ({"too_long": "drop"}, []),
        ({"too_long": "truncate"}, [8]),
        ({"too_long": "split"}, [3, 8]),
        ({"pack": "ids", "columns": "ids,doc"}, [3, 8]),
    ],
)
def test_each_cure(chats, out, cure, pieces):
    build(chats, out, format="parquet", **PAIR | cure)
    stored = [x for row in rows_of(out) for x in zip(row["doc"], row["seq_lengths"], strict=True)]
    assert sorted(length for doc, length in stored if doc == 70) == pieces


def test_a_config_file_is_refused_until_it_chooses(chats, out, tmp_path, capsys):
    config, settings = tmp_path / "c.yaml", {"input": str(chats), "output": str(out), **PAIR}
    config.write_text(json.dumps(settings))
    assert main(["build", "--config", str(config)]) == 1
    assert "--too-long truncate" in " ".join(capsys.readouterr().err.split())
    config.write_text(json.dumps(settings | {"too_long": "drop"}))
    assert main(["build", "--config", str(config)]) == 0
