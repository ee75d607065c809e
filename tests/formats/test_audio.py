import shutil
import subprocess

import pytest

from preshuffle.formats.audio import seconds_of
from preshuffle.formats.defects import Defect
from tests.media_files import recording

FORMATS = ["WAV", "FLAC", "OGG", "MP3", "AIFF", "RF64"]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("format", FORMATS)
def test_the_duration_is_exact(format, channels):
    assert seconds_of(recording(9.125, format, channels)) == 9.125


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_is_cut_off_is_refused(format):
    whole = recording(20, format)
    with pytest.raises(Defect, match="the audio "):
        seconds_of(whole[: len(whole) * 3 // 4])


@pytest.mark.parametrize("seconds", [0.125, 1, 3.5, 30])
def test_an_ogg_file_needs_its_whole_last_page(seconds):
    whole = recording(seconds, "OGG")
    assert seconds_of(whole) == seconds_of(whole + b"TAG".ljust(128)) == seconds
    last = whole.rfind(b"OggS")
    for end in (last, last + 3, last + 10, last + 28, len(whole) - 1):
        with pytest.raises(Defect, match="the audio "):
            seconds_of(whole[:end])


def test_ogg_files_end_to_end_are_not_taken_for_the_first():
    with pytest.raises(Defect, match="several Ogg files"):
        seconds_of(recording(3, "OGG") + recording(2, "OGG"))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
def test_a_wav_file_may_hold_mp3(tmp_path):
    command = ["ffmpeg", "-v", "error", "-i", "-", "-c:a", "mp3", tmp_path / "a.wav"]
    subprocess.run(command, input=recording(3, rate=16_000), check=True)
    whole = (tmp_path / "a.wav").read_bytes()
    assert seconds_of(whole) == pytest.approx(3, abs=0.1)
    with pytest.raises(Defect, match="the audio "):
        seconds_of(whole[:-2000])


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3"])
def test_damage_after_the_header_is_found(format):
    whole = recording(60, format)
    middle = len(whole) * 2 // 3
    with pytest.raises(Defect, match="the audio "):
        seconds_of(whole[:middle] + bytes(2000) + whole[middle + 2000 :])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b"some words, and no sound", "not audio in a known format"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        (recording(0), "no samples"),
    ],
    ids=["empty", "text", "pointer", "silent"],
)
def test_what_is_no_recording_is_named(data, reason):
    with pytest.raises(Defect, match=reason):
        seconds_of(data)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
@pytest.mark.parametrize("flags", ["-f wav", "-f flac", "-f opus", "-q:a 4 -f mp3", "-f mp3"])
def test_a_file_that_was_written_to_a_pipe_has_no_length_in_its_header(flags):
    command = f"ffmpeg -v error -i - {flags} -".split()
    piped = subprocess.check_output(command, input=recording(10, rate=16_000))
    # Without its header, an MP3 does not say how much silence the encoder has added.
    assert seconds_of(piped) == pytest.approx(10, abs=0.1 if "mp3" in flags else 0)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
@pytest.mark.parametrize("has_length", [0, 1])
def test_an_mp3_may_have_a_tag_as_large_as_a_cover(tmp_path, has_length):
    flags = f"-metadata title={'x' * 99_000} -q:a 4 -write_xing {has_length}".split()
    command = ["ffmpeg", "-v", "error", "-i", "-", *flags, tmp_path / "a.mp3"]
    subprocess.run(command, input=recording(10, rate=16_000), check=True)
    assert seconds_of((tmp_path / "a.mp3").read_bytes()) == pytest.approx(10, abs=0.1)
