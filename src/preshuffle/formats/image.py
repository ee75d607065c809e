"""Checks, converts and resizes images with Pillow."""

import contextlib
import io
import re
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from preshuffle.formats.defects import Defect
from preshuffle.formats.stand_ins import stand_in
from preshuffle.kernel.image_header import JPEG, Pixels, header_of

MAX_PIXELS = 175_000_000  # Just under the size at which Pillow itself refuses.

# Pillow knows more formats, but it runs Ghostscript for some, and mistakes text for others.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF", "JPEG2000"
# The plain modes, which TensorFlow can decode. An image that must change gets one of them.
_PLAIN = {"L": Pixels.GRAY, "I;16": Pixels.GRAY_16, "RGB": Pixels.RGB, "RGBA": Pixels.RGBA}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # Has a length, or ends the image.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_ORIENTATION = 0x0112
_SIDEWAYS = range(5, 9)
_LARGE = 1 << 24  # Only one thread at a time decodes an image of more pixels, to save memory.
_DECODING_LARGE = threading.Lock()


def mode_of(file: BinaryIO) -> str | None:
    """The plain mode nearest to an image's own, from its header, or None if it is not an image."""
    try:
        return _plain_mode(_open(file))
    except Image.DecompressionBombError:
        return "RGB"
    except Exception:  # Each of Pillow's readers has its own ways to fail.
        return None


def prepare(data: bytes, size: tuple[int, int] | None, mode: str | None) -> bytes:
    """The image so that TensorFlow can decode. If nothing must change, it is `data` itself.

    `size` is the width and height that it must have, and `mode` the plain mode. None leaves each
    free. Raises a `Defect` if the image cannot be used.
    """
    with _opened(data) as image:
        if _needs_no_change(image, data, size, mode):
            _decode(image)
            return data
        with _room_for(image):
            return _convert(image, size, mode)


def prepare_mask(data: bytes, size: tuple[int, int] | None) -> bytes:
    """Like `prepare`, but each pixel keeps its value. A palette's indices become shades of gray."""
    with _opened(data) as image:
        mode = "L" if image.mode in ("P", "PA", "LA") else _plain_mode(image)
        if _needs_no_change(image, data, size, mode):
            _decode(image)
            return data
        if image.format == "PNG" and data[24] == 16 and mode != "I;16":
            raise ValueError("it has colours of 16 bits, which would be cut to 8")
        with _room_for(image):
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in ("1", "P", "PA", "LA"):
                image = Image.fromarray(np.asarray(image.getchannel(0)).astype(np.uint8))
            image = _in_mode(image, mode)
            return _as_png(image.resize(size, Image.Resampling.NEAREST) if size else image)


def checked(data: bytes) -> bytes:
    """`data` itself. Raises a `Defect` if it does not decode."""
    with _opened(data) as image:
        _decode(image)
    return data


def check_alignment(data: bytes, masks: Iterable[bytes]) -> None:
    """Refuses a mask that was drawn on the stored pixels of a photo that EXIF turns on its side."""
    with _opened(data) as image:
        stored = image.size
        if stored[0] == stored[1] or _turn_of(image, data) not in _SIDEWAYS:
            return
    for other in masks:
        with _opened(other) as mask:
            is_misaligned = mask.size == stored and _turn_of(mask, other) not in _SIDEWAYS
        if is_misaligned:
            raise Defect(
                "its EXIF tag turns the image on its side, but the mask fits it unturned",
                "Remove the tag, as exiftool -Orientation= does, or turn the mask too.",
            )


def _decode(image: Image.Image) -> None:
    if not image.info.get("progressive"):  # A progressive JPEG is large at any scale.
        image.draft(None, (1, 1))  # Checks all of a JPEG, but decodes it at 1/8 of its size.
    with _room_for(image), contextlib.closing(image):
        image.load()


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Any failure of Pillow, also within the block, becomes a `Defect`."""
    try:
        image = _open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.format == "PNG":
            _open(io.BytesIO(data)).verify()  # Decoding alone skips checksums that libpng checks.
        if data.startswith(JPEG) and not _reaches_its_end(data):
            raise ValueError("it is truncated")
        yield image
    except Image.DecompressionBombError:
        raise Defect(
            f"the image has more than {MAX_PIXELS:,} pixels", "Scale it down, or remove it."
        ) from None
    except UnidentifiedImageError:
        raise stand_in(data) or Defect(
            "the file is not an image in a known format" if data else "the file is empty",
            "Save it as JPEG or PNG, or remove it.",
        ) from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's readers has its own ways to fail.
        cure = "Replace the file, or remove it."
        raise Defect(f"the image does not decode ({error})", cure) from None


def _open(file: BinaryIO) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _reaches_its_end(jpeg: bytes) -> bool:
    """Whether the end marker is there. Pillow accepts a cut file padded with zeros; TF does not."""
    at = 2
    while (marker := _JPEG_MARKER.search(jpeg, at)) and marker[0] != b"\xff\xd9":
        at = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
    return marker is not None


def _room_for(image: Image.Image) -> contextlib.AbstractContextManager[object]:
    return _DECODING_LARGE if image.width * image.height > _LARGE else contextlib.nullcontext()


def _plain_mode(image: Image.Image) -> str:
    if image.mode.startswith("I"):
        return "I;16"
    if image.mode in ("1", "L", "F"):
        return "L"
    return "RGBA" if image.has_transparency_data else "RGB"


def _needs_no_change(
    image: Image.Image, data: bytes, size: tuple[int, int] | None, mode: str | None
) -> bool:
    if not (header := header_of(data)) or (mode and header.pixels != _PLAIN[mode]):
        return False
    if image.format == "PNG" and _PNG_END not in data:  # Pillow needs no end, but libpng does.
        return False
    if size:
        return image.size == size and _orientation(data) == 1
    return _turn_of(image, data) not in range(2, 9)


def _turn_of(image: Image.Image, data: bytes) -> object:
    # Looking for the tag costs a PNG a decoding, so it must be likely to have one.
    has_exif = "exif" in image.info or (image.format == "PNG" and b"eXIf" in data)
    return _orientation(data) if has_exif else 1


def _orientation(data: bytes) -> object:
    """The EXIF tag, which TensorFlow and torchvision ignore. 1 is upright; 2 to 8 are not."""
    try:
        return _open(io.BytesIO(data)).getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError, struct.error):  # Damaged EXIF does the pixels no harm.
        return 1


def _convert(image: Image.Image, size: tuple[int, int] | None, mode: str | None) -> bytes:
    lossy = image.format in ("JPEG", "MPO")
    if size:
        image.draft(None, (2 * max(size),) * 2)
    # The result has no EXIF orientation, so the pixels themselves must be upright.
    if lossy:  # Pillow encodes the other tags again, and fails on some that cameras write.
        for tag in set(exif := image.getexif()) - {_ORIENTATION}:
            del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)
    image = _in_mode(image, mode or _plain_mode(image))
    if size:
        image = image.resize(size, Image.Resampling.BICUBIC)
    if not (lossy and image.mode in ("L", "RGB")):
        return _as_png(image)
    image.info, file = {}, io.BytesIO()
    image.save(file, "JPEG", quality=95)
    return file.getvalue()


def _as_png(image: Image.Image) -> bytes:
    image.info, file = {}, io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == mode:
        return image
    if image.mode.startswith(("I", "F")):
        # Pillow would clip such values to 255, and leave a white or a black picture.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise ValueError("its pixels are floats or 32-bit integers, which a PNG cannot hold")
        deep = values.astype(np.uint16)
        image = Image.fromarray(deep if mode == "I;16" else (deep >> 8).astype(np.uint8))
    return image.convert(mode)
