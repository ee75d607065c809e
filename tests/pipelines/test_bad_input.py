"""Each bad input gets its exit status, a cause and a cure, and leaves no dataset."""

import os
import struct

import pytest
from google_crc32c import value as crc32c

from tests.support import example, write_classes, write_records


@pytest.fixture
def data(tmp_path):
    return write_classes(tmp_path / "in/data.tfrecord", {"cat": 6, "dog": 4})


@pytest.fixture
def refused(cli, out):
    def check(status, phrases, *arguments):
        result = cli("build", "--output", out, "--quiet", *arguments)
        assert result.returncode == status, result.stderr
        assert len(result.stderr.splitlines()) == 2, result.stderr
        for phrase in phrases:
            assert str(phrase) in result.stderr
        assert not out.exists()

    return check


@pytest.mark.parametrize("at", [3, 9, 20, 115], ids=["length", "its checksum", "data", "footer"])
def test_a_corrupt_record(tmp_path, refused, either_path, at):
    path = write_records(tmp_path / "data", [b"x" * 100] * 5)
    content = bytearray(path.read_bytes())
    content[2 * 116 + at] ^= 1
    path.write_bytes(content)
    refused(1, [path, "record 3 at offset 232", "corrupt"], "--input", path)


@pytest.mark.parametrize("kept", [1, 12, 115])
def test_a_cut_off_record(tmp_path, refused, kept):
    path = write_records(tmp_path / "data", [b"x" * 100] * 5)
    path.write_bytes(path.read_bytes()[: 4 * 116 + kept])
    refused(1, [path, "record 5 at offset 464", "cut off"], "--input", path)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_compressed_file_that_lacks_only_its_end(tmp_path, refused, compression):
    path = write_records(tmp_path / "data", [b"x" * 100] * 5, compression)
    path.write_bytes(path.read_bytes()[:-2])
    refused(1, [path, "cut off"], "--input", path)


def test_damage_in_a_file_of_many_gigabytes(tmp_path, refused):
    path = write_records(tmp_path / "data", [b"x" * 100] * 200)
    os.truncate(path, 5 << 30)  # Sparse, so it takes no room.
    refused(1, ["record 201 at offset 23200", "corrupt"], "--input", path)


def test_a_file_that_is_not_tfrecord(data, refused):
    (data.parent / "model.bin").write_bytes(bytes(range(256)))
    refused(1, ["model.bin", "not a TFRecord file"], "--input", data.parent)


def test_a_huge_record_is_refused_from_its_header(tmp_path, refused):
    crc = crc32c(length := struct.pack("<Q", 1 << 50))
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    (tmp_path / "data").write_bytes(length + struct.pack("<I", masked))
    refused(1, ["record 1", "268,435,456", "--max-record-size"], "--input", tmp_path / "data")


def test_the_record_limit_has_a_flag(data, refused):
    refused(1, ["over the limit of 10"], "--input", data, "--max-record-size", 10)


@pytest.mark.parametrize(
    ("features", "phrases"),
    [
        ({"lable": 1, "id": 2}, ["no feature 'label'", "Did you mean 'lable'", "'id', 'lable'"]),
        ({"label": [], "id": 2}, ["'label' is empty", "'id'"]),
        ({"label": [1, 2], "id": 2}, ["'label' has 2 values", "'id'"]),
        ({}, ["not a tf.train.Example"]),
    ],
)
def test_a_record_without_one_class(tmp_path, refused, features, phrases):
    path = write_records(tmp_path / "data", [example(label=1, id=1), example(**features)])
    refused(1, [path, "record 2", *phrases], "--input", path, "--class-by", "label")


def test_no_matching_input(data, refused):
    refused(1, ["No input files match", "*.rec"], "--input", data.parent / "*.rec")
    refused(1, ["Did you mean 'data.tfrecord'"], "--input", data.parent / "data.tfrecords")


def test_an_empty_source(data, tmp_path, refused):
    empty = write_records(tmp_path / "nothing", [])
    refused(1, ["'nothing' is empty"], "--input", empty)
    refused(1, ["'nothing' is empty"], "--input", data, "--input", empty)


@pytest.mark.parametrize("batching", ["mixed", "pure", "stratified"])
def test_no_examples_left_after_drop(data, refused, batching):
    flags = ["--batch-size", 11, "--remainder", "drop", "--batching", batching]
    refused(1, ["No examples are left", "--batch-size"], "--input", data, *flags)


def test_an_output_that_exists(data, out, cli):
    assert cli("build", "--input", data, "--output", out).returncode == 0
    before = (out / "manifest.json").read_bytes()
    result = cli("build", "--input", data, "--output", out, "--seed", 1)
    assert result.returncode == 2
    assert "--overwrite" in result.stderr
    assert (out / "manifest.json").read_bytes() == before


@pytest.mark.parametrize("source", ["in", "in/*", "in/**/*", "link"])
def test_an_output_inside_the_input(data, tmp_path, cli, source):
    (tmp_path / "link").symlink_to(data.parent)
    result = cli("build", "--input", tmp_path / source, "--output", data.parent / "out")
    assert result.returncode == 2
    assert "lies inside the input" in result.stderr
    assert list(data.parent.iterdir()) == [data]


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--bach-size 3", ["no flag --bach-size", "Did you mean '--batch-size'"]),
        ("--runer=x", ["Did you mean '--runner'"]),
        ("extra.tfrecord", ["belongs to no flag", "quotes"]),
        ("--batch-size 0", ["--batch-size", "1 or more"]),
        ("--batching pur", ["Did you mean 'pure'"]),
        ("--memory-limit 1MiB", ["--memory-limit", "at least"]),
        ("--weights cat=1,dgo=1", ["'dgo'", "Did you mean 'dog'"]),
        ("--weights cat=1", ["leaves out 'dog'"]),
        ("--weights cat=1,dog=-1", ["negative"]),
        ("--weights cat=0,dog=0", ["above 0"]),
        ("--order pattern:cat,dogs", ["Did you mean 'dog'"]),
        ("--order pattern:cat,cat", ["leaves out 'dog'"]),
        ("--split train=0.8,test=0.3", ["sum to 1.1"]),
        ("--split-by id", ["--split"]),
        ("--remainder tset=fill --split train=0.5,test=0.5", ["Did you mean 'test'"]),
        ("--batching pk --batch-size 5 --classes-per-batch 2", ["not divisible", "such as 6"]),
        ("--batching pk --batch-size 6 --classes-per-batch 3", ["only 2 classes"]),
        ("--batching pk --batch-size 4 --classes-per-batch 2 --weights cat=3,dog=1", ["1/2"]),
        ("--batching pk", ["--classes-per-batch"]),
        ("--classes-per-batch 2", ["--batching pk"]),
        ("--batching stratified --order even", ["--order"]),
        ("--weights uniform --temperature 2", ["--weights and --temperature"]),
        ("--stop first-exhausted", ["without weights"]),
        ("--steps 1,2,3 --epochs 2", ["3 epochs"]),
    ],
)
def test_wrong_usage(data, refused, flags, phrases):
    refused(2, phrases, "--input", data, "--class-by", "label", *flags.split())


@pytest.mark.slow
def test_text_from_the_input_cannot_act_on_the_terminal(tmp_path, out, cli):
    path = write_classes(tmp_path / "data", {"\x1b[2J[red]": 1})
    flags = ["--input", path, "--output", out, "--class-by", "label"]
    for result in (cli("build", *flags, "--weights", "a=1"), cli("build", *flags)):
        assert r"\x1b[2J[red]" in result.stdout + result.stderr
        assert "\x1b" not in result.stdout + result.stderr
