import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from preshuffle.formats.defects import Defect
from preshuffle.formats.image import prepare
from tests.tfds_support import picture

KEPT = [("JPEG", mode) for mode in ("RGB", "L", "CMYK")] + [("BMP", "RGB")]
KEPT += [("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16")]
CONVERTED = [("BMP", mode) for mode in ("P", "L", "1", "RGBA")] + [("GIF", "P"), ("PPM", "RGB")]
CONVERTED += [("WEBP", "RGB"), ("TIFF", "RGB"), ("TIFF", "CMYK"), ("TIFF", "LA")]


def decoded(data, channels=3):
    import tensorflow as tf

    return tf.io.decode_image(data, channels).numpy()


def opened(data):
    return Image.open(io.BytesIO(data))


def saved(image, format, **settings):
    image.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


@pytest.mark.parametrize(("format", "mode"), KEPT)
def test_what_tensorflow_decodes_is_kept_byte_for_byte(format, mode):
    data = picture(format, mode)
    assert prepare(data, None, None) == data
    assert decoded(data).shape == (6, 8, 3)


@pytest.mark.parametrize(("format", "mode"), CONVERTED)
def test_the_rest_is_converted_without_loss(format, mode):
    data = picture(format, mode)
    assert np.array_equal(decoded(prepare(data, None, None)), opened(data).convert("RGB"))


def test_what_follows_an_images_end_does_no_harm():
    for data in (picture("JPEG", progressive=True) + b"\xff\xe1 a video", picture() + b"more"):
        assert prepare(data, None, None) == data


def test_a_png_with_a_damaged_end_is_mended():
    assert np.array_equal(decoded(prepare(picture()[:-1], None, None)), opened(picture()))


def test_an_animation_gives_its_first_frame():
    frames = [Image.new("RGB", (4, 3), colour) for colour in ("red", "blue")]
    data = saved(frames[0], "GIF", save_all=True, append_images=frames[1:])
    assert np.array_equal(decoded(prepare(data, None, None)), frames[0])


@pytest.mark.parametrize(("format", "mode"), KEPT + CONVERTED)
def test_any_image_can_be_resized_and_given_one_mode(format, mode):
    assert decoded(prepare(picture(format, mode), (5, 9), None)).shape == (9, 5, 3)
    assert np.shape(opened(prepare(picture(format, mode), None, "RGB"))) == (6, 8, 3)


def test_sixteen_bits_are_kept_or_scaled_and_never_clipped():
    data = saved(Image.fromarray(np.array([[0, 0x1234, 0xFFFF]], np.uint16)), "TIFF")
    assert np.asarray(opened(prepare(data, None, None))).tolist() == [[0, 0x1234, 0xFFFF]]
    assert np.asarray(opened(prepare(data, None, "L"))).tolist() == [[0, 0x12, 0xFF]]


@pytest.mark.parametrize("size", [(16, 32), (32, 16), (4, 4)])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_resizing_honours_exif_rotation(format, size):
    lying = Image.new("L", (32, 16), 0)
    lying.paste(255, (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored left edge is the top.
    result = prepare(saved(lying, format, exif=exif), size, None)
    pixels = decoded(result)
    assert pixels.shape[1::-1] == size and pixels[0].min() > 200 > 50 > pixels[-1].max()
    assert 0x0112 not in opened(result).getexif()


def png_claiming(width, height):
    data = picture()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


BAD = {
    "empty": b"",
    "not an image": b"%PDF-1.7",
    "an HTML page": b"<html>404</html>",
    "does not decode.*truncated": picture("JPEG", size=(64, 64))[:-900],
    "does not decode.*(?i:truncated)": picture(size=(64, 64))[:-900],
    "does not decode.*checksum": picture()[:-13] + b"\0" + picture()[-12:],
    "it is truncated": picture("JPEG", size=(64, 64))[:-900] + bytes(9000),
    "floats": picture("TIFF", "F"),
    "more than 175,000,000 pixels": png_claiming(14_000, 12_600),
    "175,000,000": png_claiming(100_000, 100_000),
}


@pytest.mark.parametrize(("reason", "data"), BAD.items(), ids=BAD)
def test_a_bad_image_is_refused_with_its_reason(reason, data):
    with pytest.raises(Defect, match=reason):
        prepare(data, None, None)


@given(st.sampled_from(KEPT + CONVERTED), st.integers(0, 900), st.integers(0, 255), st.booleans())
def test_whatever_damage_passes_decodes_in_tensorflow(kind, place, byte, cut):
    data = bytearray(picture(*kind))
    place %= len(data)
    data[place : None if cut else place + 1] = [byte]
    try:
        result = prepare(bytes(data), None, None)
    except Defect as bad:
        assert bad.reason and bad.cure
    else:
        assert decoded(result).shape == (*opened(result).size[::-1], 3)
