"""Every window that numpy or datatrove takes is one planned row."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import preshuffle
from tests.rows import read_rows, write_json
from tests.support import build
from tests.token_files import (
    END,
    LENGTH,
    mapped_rows,
    padded_rows,
    positions,
    write_documents,
    write_texts,
    write_tokenizer,
)

PAGE = (Path(__file__).parents[3] / "docs/tokens.md").read_text()


@pytest.fixture
def datatrove():
    from datatrove.utils import dataset

    return dataset


def windows(dataset, name="input_ids"):
    return [dataset[number][name].tolist() for number in range(len(dataset))]


def test_the_rows_have_every_ending_that_could_be_mistaken(pair):
    rows = read_rows(pair / "parquet")
    endings = {(x["input_ids"][-1] == END, len(x["input_ids"]) == LENGTH) for x in rows}
    assert endings >= {(True, True), (True, False), (False, True)}
    lone_ends = [x for x in rows if x["seq_lengths"][-1] == 1 and x["input_ids"][-1] == END]
    assert any(len(x["input_ids"]) == LENGTH for x in lone_ends)


@pytest.mark.parametrize("split", ["train", "test"])
def test_numpy_maps_the_planned_rows(pair, split):
    assert mapped_rows(pair / "tokens", split) == padded_rows(pair / "parquet", split)


@pytest.mark.parametrize("split", ["train", "test"])
def test_datatrove_reads_a_split_in_order_with_its_positions(pair, split, datatrove):
    folder = str(pair / "tokens" / split)
    dataset = datatrove.DatatroveFolderDataset(folder, LENGTH - 1, return_positions=True)
    assert windows(dataset) == padded_rows(pair / "parquet", split)
    assert windows(dataset, "positions") == positions(pair / "parquet", split)


def test_datatrove_reads_one_epoch_or_one_file(pair, datatrove):
    rows, folder = padded_rows(pair / "parquet"), pair / "tokens/train"
    epoch = datatrove.DatatroveFolderDataset(str(folder), LENGTH - 1, "*-e0001-*.ds")
    assert windows(epoch) == rows[len(rows) // 2 :]
    path = str(min(folder.glob("*.ds")))
    shard = datatrove.DatatroveFileDataset(path, LENGTH - 1, return_positions=True)
    backwards = [shard[number]["positions"].tolist() for number in reversed(range(len(shard)))]
    assert backwards[::-1] == positions(pair / "parquet")[: len(shard)]


@pytest.mark.parametrize(("ids", "width"), [(65536, 2), (65537, 4)])
def test_a_tokenizer_gives_the_width_and_the_name(tmp_path, out, datatrove, ids, width):
    tokenizer = str(write_tokenizer(tmp_path / "words", ids))
    path = write_json(tmp_path / "in.jsonl", [{"text": "3 4 5", "url": "a"}])
    build(path, out, format="tokens", tokenizer=tokenizer, pack_length=6, batch_size=1)
    (metadata,) = out.glob("train/*.metadata")
    assert metadata.read_text() == f"{tokenizer}|{width}\n6\n6.0 T"
    folder = str(out / "train")
    dataset = datatrove.DatatroveFolderDataset(folder, 5, token_size=width, return_positions=True)
    assert windows(dataset) == [[3, 4, 5, END, END, END]]
    assert windows(dataset, "positions") == [[0, 1, 2, 3, 0, 1]]


def test_the_output_folder_gives_datatrove_no_held_out_shard(pair, datatrove):
    with pytest.raises(FileNotFoundError, match="No files matching"):
        datatrove.DatatroveFolderDataset(str(pair / "tokens"), LENGTH - 1)


def test_the_metadata_and_the_index_count_every_token(pair):
    for shard in (pair / "tokens").glob("*/*.ds"):
        count = shard.stat().st_size // 2
        lines = Path(f"{shard}.metadata").read_text().split("\n")
        assert lines == ["Unknown Tokenizer|2", str(count), f"{count}.0 T"]
        ends = np.fromfile(f"{shard}.index", "<u8").tolist()
        assert ends == sorted({*ends, *range(LENGTH, count + 1, LENGTH)}) and ends[-1] == count


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_printed_lines_read_their_split(pair, split, cli, datatrove):
    printed = cli("inspect", pair / "tokens", "--split", split).stdout.split("Read it with:")[1]
    exec(printed, names := {})
    planned = [x["input_ids"] for x in read_rows(pair / "parquet", split)]
    assert [row for x in names["dataset"] for row in x.table["input_ids"].to_pylist()] == planned
    dataset = eval(printed.splitlines()[-1].removeprefix("# "), vars(datatrove))
    assert windows(dataset) == padded_rows(pair / "parquet", split)


@pytest.mark.parametrize("command", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_the_page_runs_as_it_is_written(tmp_path, cli, monkeypatch, command):
    from datatrove.io import DataFolder

    monkeypatch.chdir(tmp_path)
    DataFolder.clear_instance_cache()  # Or else "out/train" would be that of the test before.
    write_documents(tmp_path / "ids", 2400)
    write_texts(tmp_path / "texts", 2400)
    write_tokenizer(tmp_path / "openai-community/gpt2", END + 1)
    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].replace("\\\n", "").splitlines()
    assert cli(*shlex.split(commands[command])[1:]).returncode == 0
    by_numpy, by_datatrove, by_reader = ({} for _ in range(3))
    programs = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    for program, names in zip(programs, (by_numpy, by_datatrove, by_reader), strict=True):
        exec(program, names)
    planned = [x.features["input_ids"] for x in preshuffle.load("out", pad={"input_ids": END})]
    assert np.array_equal(by_numpy["rows"], np.concatenate(planned))
    assert np.array_equal([x["input_ids"] for x in by_datatrove["batches"]], planned)
    assert len(list(by_reader["batches"])) == len(planned) > 1
