import shutil

import numpy as np
import pytest
import soundfile

import preshuffle
from preshuffle import DataError
from tests.layouts import found_in
from tests.media_files import RATE, put, recording, rejects_in, samples, stored_rows
from tests.support import TINY, build, shard_bytes

FORMATS = "wav", "flac", "ogg", "mp3"
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")


def speech(folder, seconds, formats=FORMATS, **settings):
    names = [f"clips/{n:02}.{formats[n % len(formats)]}" for n in range(len(seconds))]
    files = {
        name: recording(length, name.rpartition(".")[2], **settings)
        for name, length in zip(names, seconds, strict=True)
    }
    table = "file_name,words\n" + "".join(f"{x},take {n}\n" for n, x in enumerate(names))
    return put(folder, files | {"metadata.csv": table})


def durations_in(out):
    return [batch.features["duration"] for batch in preshuffle.load(out).batches()]


def test_one_command_gives_batches_of_at_most_200_seconds(tmp_path, out, cli):
    seconds = [1 + 1.25 * n for n in range(24)]
    source = speech(tmp_path / "speech", seconds)
    flags = "--format parquet --length-by duration --batch-tokens 200"
    result = cli("build", "--input", source, "--output", out, *flags.split())
    assert result.returncode == 0
    batches = durations_in(out)
    assert len(batches) < 6
    assert all(len(batch) * max(batch) <= 200 for batch in batches)
    rows = stored_rows(out, "path")
    assert list(rows[0]) == ["audio", "path", "words", "duration"]
    assert [row["duration"] for row in rows] == seconds
    assert [row["words"] for row in rows] == [f"take {n}" for n in range(24)]
    assert all(row["audio"]["bytes"] == (source / row["path"]).read_bytes() for row in rows)
    assert cli("inspect", out, "--html", tmp_path / "page.html").returncode == 0


@needs_ffmpeg
def test_datasets_decodes_the_audio(tmp_path, out):
    import datasets

    build(speech(tmp_path / "speech", [1, 2, 3, 4]), out, format="parquet")
    data = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))
    assert data.features["audio"] == datasets.Audio()
    for row in data:
        decoded = row["audio"].get_all_samples()
        assert decoded.sample_rate == RATE
        # Decoders of lossy formats differ in how much of the encoder's padding they drop.
        assert decoded.data.shape[1] / RATE == pytest.approx(row["duration"], abs=0.01)


@pytest.mark.parametrize(
    ("formats", "channels"), [(["wav"], 1), pytest.param(FORMATS, 2, marks=needs_ffmpeg)]
)
def test_tfds_decodes_the_audio(tmp_path, out, formats, channels):
    import tensorflow_datasets as tfds

    source = speech(tmp_path / "speech", [1, 2, 3, 4], formats, channels=channels)
    assert build(source, out, format="tfds")["warnings"] == []
    data, info = tfds.load("dataset", data_dir=out, split="train", with_info=True)
    assert isinstance(info.features["audio"], tfds.features.Audio)
    assert info.features["audio"].sample_rate == RATE
    examples = list(tfds.as_numpy(data))
    assert len(examples) == 4
    for example in examples:
        expected = samples(example["duration"], channels)
        assert example["audio"].shape == pytest.approx(expected.shape, rel=0.01)
        if example["path"].endswith((b"wav", b"flac")):
            assert np.array_equal(example["audio"], expected)


def test_tfds_warns_of_what_it_cannot_tell(tmp_path, out):
    source = put(tmp_path / "in", {"a.wav": recording(1), "b.wav": recording(1, rate=16_000)})
    (warning,) = build(source, out, format="tfds")["warnings"]
    assert "from 8,000 to 16,000 samples a second" in warning


def test_a_data_source_gives_the_encoded_bytes(tmp_path, out):
    import tensorflow_datasets as tfds

    source = put(tmp_path / "in", {"a.wav": recording(1)})
    (warning,) = build(source, out, format="array-record")["warnings"]
    assert "as encoded bytes" in warning
    assert tfds.data_source("dataset", data_dir=out, split="train")[0]["audio"] == recording(1)


def test_audio_has_the_layouts_of_images(tmp_path):
    names = "train/no/1.wav", "train/yes/1.wav", "train/yes/2.wav", "test/yes/3.wav"
    found = found_in(put(tmp_path, dict.fromkeys(names, recording(0.5))), format="parquet")
    assert found.names == ["no", "yes"]
    assert found.column("label") == {"train": [0, 1, 1], "test": [1]}
    assert found.inputs.schema["audio"].role == "audio"


def test_a_table_without_header_whose_clips_lie_in_a_folder(tmp_path):
    files = {"wavs/LJ1.wav": recording(1), "metadata.csv": 'LJ1|"Said he, 1|"Said he, one\n'}
    source = put(tmp_path, files)
    flags = {"column_names": "file_name,text,spoken", "quote": "none", "delimiter": "|"}
    with pytest.raises(DataError, match="--paths-from"):
        found_in(source, **flags)
    found = found_in(source, paths_from=source / "wavs", format="parquet", **flags)
    assert found.column("spoken") == {"train": ['"Said he, one']}


def test_transcripts_under_another_name_are_not_lost(tmp_path):
    source = put(tmp_path, {"a.wav": recording(1), "b.wav": recording(2)})
    put(source, {"said.csv": "clip,words\na.wav,one\nb.wav,two\n"})
    with pytest.raises(DataError, match=r"said\.csv.*\n.*--types COLUMN=audio"):
        found_in(source)
    found = found_in(source / "said.csv", types="clip=audio", format="parquet")
    assert found.column("duration") == {"train": [1, 2]}


def test_each_bad_file_is_named_with_its_row(tmp_path, out):
    source = speech(tmp_path / "speech", [1] * 5, ["wav"])
    put(source, {"clips/01.wav": b"", "clips/02.wav": recording(1)[:5000]})
    (source / "clips/03.wav").unlink()
    with pytest.raises(DataError, match="--max-bad-records"):
        build(source, out, format="parquet")
    build(source, out, format="parquet", max_bad_records=3)
    assert [row["words"] for row in stored_rows(out, "path")] == ["take 0", "take 4"]
    assert rejects_in(out) == {
        "01.wav": "the file is empty",
        "02.wav": "the audio is cut off, or has a gap",
        "metadata.csv, line 5": "the row names 'clips/03.wav', which is not there",
    }


@pytest.mark.parametrize("format", ["parquet", "tfds"])
def test_a_continuation_knows_renamed_recordings(tmp_path, out, format):
    source = put(tmp_path / "in", {f"{n}.wav": recording(1 + n) for n in range(6)})
    build(source, out, format=format, batch_size=2)
    build(source, tmp_path / "same", TINY, format=format, batch_size=2)
    assert shard_bytes(tmp_path / "same") == shard_bytes(out)
    for path in list(source.iterdir()):
        path.rename(path.with_stem(f"clip{path.stem}"))
    build(source, tmp_path / "rest", continue_from=out, at_step=1)
    run = [durations_in(out)[0], *durations_in(tmp_path / "rest")]
    assert sorted(np.concatenate(run)) == [1, 2, 3, 4, 5, 6]


def test_tfds_warns_of_samples_on_several_scales(tmp_path, out):
    source = put(tmp_path / "in", {"1.wav": recording(1)})
    soundfile.write(source / "2.wav", samples(1), RATE, subtype="PCM_24")
    (warning,) = build(source, out, format="tfds")["warnings"]
    assert "from 16 to 24 bits a sample" in warning
