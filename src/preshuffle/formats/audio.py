"""Checks and measures recordings with libsndfile."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soundfile

from preshuffle.formats.defects import Defect
from preshuffle.formats.stand_ins import stand_in

_FRAMES = 1 << 16  # Decoded at a time.
_UNKNOWN_FORMAT = 1  # libsndfile's code for that error.
# A program that writes to a pipe cannot go back to its header, and leaves a huge length there.
_UNKNOWN_LENGTH = 0x7F00_0000
# libsndfile reads what it can of such a file, and tells of the rest only in its log.
_SHORT_DATA = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")
_BROKEN = re.compile("(?i)reports a hole|corrupted bitstream|not match value from .ds64")
_OGG_PAGE = b"OggS\0"
_OGG_HEADER = 27  # Bytes. The sixth holds flags, and the last counts the sizes that follow.
_LAST_PAGE_FLAG = 4
_BITS = {"PCM_24": 24, "PCM_32": 32, "FLOAT": 32, "DOUBLE": 64}
_BITS |= dict.fromkeys(("PCM_S8", "PCM_U8", "ULAW", "ALAW"), 8)
_CONVERT = "Save it as plain WAV, FLAC, Ogg Vorbis, Opus or MP3, or remove it."
_DAMAGED = "Replace the file, or remove it."


class Sound(NamedTuple):
    format: str  # As libsndfile names it: WAV, FLAC, OGG, MP3 and so on.
    rate: int  # Frames in a second.
    channels: int
    bits: int  # Of a sample, once it is decoded.


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        return False  # Or soundfile would seek after each read, which fails at an unknown length.


def sound_of(data: bytes) -> Sound | None:
    """What a recording's header says, or None if it is no recording."""
    try:
        with _Stream(io.BytesIO(data)) as file:
            return Sound(file.format, file.samplerate, file.channels, _BITS.get(file.subtype, 16))
    except soundfile.LibsndfileError:
        return None


def seconds_of(data: bytes) -> float:
    """A recording's duration. Raises a `Defect` unless it holds all that its header promises."""
    if data.startswith(_OGG_PAGE):
        data = _through_last_page(data)
    try:
        with _opened(data) as file:
            frames, room = 0, np.empty((_FRAMES, file.channels), np.int16)
            while count := file.buffer_read_into(room, "int16"):
                frames += count
            # For an MP3 within a WAV, the count is a guess. The log tells of any WAV that is short.
            is_short = frames < file.frames < _UNKNOWN_LENGTH and file.format != "WAV"
            is_cut = is_short or _shows_damage(file.extra_info)
            seconds: float = frames / file.samplerate
    except soundfile.LibsndfileError as error:
        if error.code != _UNKNOWN_FORMAT:
            detail = error.error_string.removeprefix("Error : ").rstrip(".")
            raise Defect(f"the audio does not decode ({detail})", _CONVERT) from None
        raise stand_in(data) or Defect(
            "the file is not audio in a known format" if data else "the file is empty",
            _CONVERT,
        ) from None
    if is_cut or not frames:
        problem = "is cut off, or has a gap" if is_cut else "has no samples"
        raise Defect(f"the audio {problem}", _DAMAGED)
    return seconds


def _shows_damage(log: str) -> bool:
    sizes = [(int(declared), int(real)) for declared, real in _SHORT_DATA.findall(log)]
    is_short = any(real < declared < _UNKNOWN_LENGTH for declared, real in sizes)
    return is_short or bool(_BROKEN.search(log))


def _through_last_page(ogg: bytes) -> bytes:
    """Without what follows its last page, such as a tag. Raises a `Defect` if it lacks that page.

    An Ogg file states no length, and libsndfile's log calls some whole ones unfinished.
    """
    if ogg.rfind(_OGG_PAGE + b"\2") > ogg.find(_OGG_PAGE + b"\0") > 0:  # A first page comes late.
        raise Defect("the audio is several Ogg files end to end", "Join them with FFmpeg instead.")
    start = ogg.rfind(_OGG_PAGE)
    sizes = start + _OGG_HEADER
    if sizes <= len(ogg) and ogg[start + 5] & _LAST_PAGE_FLAG:
        body = sizes + ogg[sizes - 1]
        end = body + sum(ogg[sizes:body])
        if end <= len(ogg):
            return ogg[:end]
    raise Defect("the audio is cut off", _DAMAGED)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[_Stream]:
    """An MP3 need not state its length. Only in a pipe does libsndfile not stop at a guess."""
    with _Stream(io.BytesIO(data)) as file:
        frames = _after_tag(data)
        if file.format != "MP3" or re.search(b"Xing|Info", frames[:64]):
            yield file
            return
    with _piped(frames) as descriptor, _Stream(descriptor, closefd=False) as file:
        yield file


def _after_tag(data: bytes) -> memoryview:
    """Without the ID3 tag at its start, whose size has seven bits in each of four bytes."""
    if not data.startswith(b"ID3"):
        return memoryview(data)
    size = sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False))
    return memoryview(data)[10 + size :]


@contextlib.contextmanager
def _piped(data: memoryview) -> Iterator[int]:
    reading, writing = os.pipe()

    def write() -> None:
        with contextlib.suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=write, daemon=True).start()
    try:
        yield reading
    finally:
        os.close(reading)
