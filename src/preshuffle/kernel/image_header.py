"""Reads the size and colours of an image from its first bytes. feature_stats.c does the same."""

import enum
import struct
from typing import NamedTuple

PNG = b"\x89PNG\r\n\x1a\n"
JPEG = b"\xff\xd8\xff"


class Pixels(enum.IntFlag):
    """How pixels are stored. Flags combine, to describe many images."""

    GRAY = 1
    GRAY_16 = 2
    GRAY_PACKED = 4  # Fewer than 8 bits.
    RGB = 8
    RGBA = 16
    OTHER = 32  # A palette, CMYK, gray with alpha, or colours of 16 bits.


ANY_GRAY = Pixels.GRAY | Pixels.GRAY_16 | Pixels.GRAY_PACKED


class ImageHeader(NamedTuple):
    height: int
    width: int
    pixels: Pixels


_PNG_PIXELS = {
    (0, 8): Pixels.GRAY,
    (0, 16): Pixels.GRAY_16,
    (2, 8): Pixels.RGB,
    (6, 8): Pixels.RGBA,
}
_JPEG_PIXELS = {1: Pixels.GRAY, 3: Pixels.RGB}


def header_of(data: bytes) -> ImageHeader | None:
    """The header of a PNG, JPEG or BMP that every version of TensorFlow can decode, or None."""
    if data.startswith(PNG + b"\0\0\0\rIHDR") and len(data) >= 26:
        width, height, depth, colour = struct.unpack_from(">IIBB", data, 16)
        rare = Pixels.OTHER if colour else Pixels.GRAY_PACKED
        return ImageHeader(height, width, _PNG_PIXELS.get((colour, depth), rare))
    if data.startswith(JPEG):
        return _jpeg_header(data)
    if data.startswith(b"BM") and len(data) >= 54:
        start, version, width, height, _, depth, packing = struct.unpack_from("<IIIIHHI", data, 10)
        size = start + (3 * width + 3) // 4 * 4 * height
        if (version, depth, packing) == (40, 24, 0) and size == len(data):
            return ImageHeader(height, width, Pixels.RGB)
    return None


def _jpeg_header(data: bytes) -> ImageHeader | None:
    at = 2
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker, length, depth, height, width, channels = struct.unpack_from(">xBHBHHB", data, at)
        if marker in (0xC0, 0xC1, 0xC2) and depth == 8:  # Baseline, extended or progressive.
            return ImageHeader(height, width, _JPEG_PIXELS.get(channels, Pixels.OTHER))
        at += 1 if marker == 0xFF else 2 + length
    return None
