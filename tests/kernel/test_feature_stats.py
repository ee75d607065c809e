import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from preshuffle import kernel
from preshuffle.kernel import frames
from preshuffle.kernel.decode import NotAnExample
from preshuffle.kernel.example import Example
from preshuffle.kernel.feature_stats import Seen, join_stats, outline_of, stats_of
from preshuffle.kernel.image_header import Pixels
from tests.tfds_support import picture

PICTURES = {
    picture("PNG", "RGB"): Pixels.RGB,
    picture("PNG", "RGBA"): Pixels.RGBA,
    picture("PNG", "L"): Pixels.GRAY,
    picture("PNG", "1"): Pixels.GRAY_PACKED,
    picture("PNG", "I;16"): Pixels.GRAY_16,
    picture("PNG", "P"): Pixels.OTHER,
    picture("JPEG", "RGB", (300, 2), progressive=True, comment=b"\xff\xc0" * 9): Pixels.RGB,
    picture("JPEG", "L"): Pixels.GRAY,
    picture("JPEG", "CMYK"): Pixels.OTHER,
    picture("BMP", "RGB", (7, 3)): Pixels.RGB,
}


def serialize(features):
    message = Example()
    for name, (kind, values) in features.items():
        feature = message.features.feature[name]
        if kind:
            getattr(feature, kind).SetInParent()
            getattr(feature, kind).value.extend(values)
    return message.SerializeToString()


def surveyed(payloads):
    return stats_of(frames.frame(pa.array(payloads, pa.large_binary())))


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 2)) if data else 0):
        data[draw(st.integers(0, min(len(data) - 1, 200)))] = draw(st.integers(0, 255))
    return bytes(data[: draw(st.none() | st.integers(0, 60))])


texts = st.text(max_size=12).map(str.encode)
blobs = texts | damaged(texts) | damaged(st.sampled_from(list(PICTURES)))
features = st.one_of(
    st.tuples(st.just("bytes_list"), st.lists(blobs, max_size=2)),
    st.tuples(st.just("float_list"), st.lists(st.floats(width=32), max_size=3)),
    st.tuples(st.just("int64_list"), st.lists(st.integers(-(2**63), 2**63 - 1), max_size=3)),
    st.just((None, [])),
)
sound = st.dictionaries(st.sampled_from(["", "a", "b", "\xe9/c"]), features).map(serialize)


@pytest.mark.slow
@pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")
@settings(max_examples=300)
@given(st.lists(sound, max_size=4), damaged(sound) | st.tuples(sound, sound).map(b"".join))
def test_the_kernel_agrees_with_protobuf_however_records_are_grouped(payloads, odd):
    fast = join_stats([surveyed([odd]), surveyed(payloads)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "compiled", None)
        assert fast == surveyed([*payloads, odd])


@pytest.mark.parametrize(("data", "pixels"), PICTURES.items(), ids=range(len(PICTURES)))
def test_an_images_size_is_the_one_that_pillow_reads(either_path, data, pixels):
    stats = surveyed([serialize({"x": ("bytes_list", [data])})]).by_feature["x"]
    assert (stats.max_width, stats.max_height) == Image.open(io.BytesIO(data)).size
    assert stats.is_image and stats.pixels == pixels


@pytest.mark.parametrize("data", [b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"abcdefg\0"])
def test_only_strict_utf8_is_text(either_path, data):
    found = surveyed([serialize({"x": ("bytes_list", [data]), "y": ("bytes_list", [b"BMW" * 30])})])
    assert found.by_feature["x"].seen & Seen.NOT_TEXT
    assert found.by_feature["y"].seen == Seen.BYTES | Seen.NOT_IMAGE


def test_thousands_of_features_are_all_counted(either_path):
    wide = serialize({f"f{i}": ("int64_list", [-1] * (i % 4)) for i in range(5000)})
    counts = {
        name: (t.examples, t.max_count) for name, t in surveyed([wide] * 2).by_feature.items()
    }
    assert counts == {f"f{i}": (2, i % 4) for i in range(5000)}


def outlined(payloads):
    try:
        return outline_of(frames.frame(pa.array(payloads, pa.large_binary())))
    except NotAnExample as error:
        return error.row


# Fields that an Example lacks, of each wire type.
FOREIGN = [b"\x12\x01x", b"\x08\x80\x01", b"\x19" + bytes(8), b"\x85\x01" + bytes(4), b"\x13\x14"]
extended = st.tuples(sound, st.lists(st.sampled_from(FOREIGN), max_size=2).map(b"".join))


@pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")
@given(st.lists(damaged(extended.map(b"".join)) | extended.map(b"".join), max_size=3))
def test_an_outline_agrees_with_protobuf(payloads):
    fast = outlined(payloads)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "compiled", None)
        assert fast == outlined(payloads)


@pytest.mark.parametrize("before", range(9))
def test_a_number_has_at_most_ten_bytes_wherever_it_starts(either_path, before):
    longest = serialize({"x": ("int64_list", [1] * before + [-1] + [1] * 9)})
    assert outlined([longest]).by_feature["x"].max_count == before + 10
    assert outlined([longest] * 300 + [longest.replace(b"\xff\x01", b"\xff\x81")]) == 300
