import numpy as np
import pytest
from PIL import Image

from preshuffle import DataError
from preshuffle.formats.image import prepare_mask
from tests.layouts import advised, found_in
from tests.media_files import IDS, encoded, mask, photo, pixels, put, recording, rejects_in
from tests.support import build


def laid_out(folder, *patterns, count=3):
    """The files of example n have the shade n. Those named `.png` are masks of that id."""
    files = {
        pattern.format(n): mask(np.full((3, 4), n)) if pattern.endswith(".png") else photo(n)
        for pattern in patterns
        for n in range(count)
    }
    return put(folder, files)


def rows_in(source, **given):
    return found_in(source, format="parquet", **given).rows


def assert_paired(rows, first="image", second="mask"):
    assert [row[first]["bytes"] for row in rows] == [photo(n) for n in range(3)]
    assert [pixels(row[second])[0, 0] for row in rows] == [0, 1, 2]


@pytest.mark.parametrize(
    ("image", "other"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("all/img/a{}.jpg", "all/ground_truth/a{}_mask.png"),
        ("train/{}.jpg", "train_masks/{}_mask.png"),
        ("train/{}.jpg", "trainannot/{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("DUTS-TR-Image/{}.jpg", "DUTS-TR-Mask/{}.png"),
        ("PNGImages/{}.jpg", "PedMasks/{}_mask.png"),
        ("ISIC_Training_Input/i{}.jpg", "ISIC_Training_GroundTruth/i{}_segmentation.png"),
        ("imagesTr/{}.jpg", "labelsTr/{}.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("{}.jpg", "masks/{}.png"),
        ("images/image_{}.jpg", "labels/label_{}.png"),
        ("images/cafe\u0301{}.jpg", "masks/caf\u00e9{}.png"),
    ],
)
def test_files_with_one_stem_are_one_example(tmp_path, image, other):
    found = found_in(laid_out(tmp_path, image, other), format="parquet")
    assert (list(found.rows), found.warnings) == (["train"], "")
    assert list(found.rows["train"][0]) == ["image", "path", "mask"]
    assert_paired(found.rows["train"])


@pytest.mark.parametrize("layout", ["{split}/{role}", "{role}/{split}", "{split}_{role}"])
def test_pairs_keep_their_splits(tmp_path, layout):
    for split in "train", "val":
        images, masks = (layout.format(split=split, role=role) for role in ("images", "masks"))
        laid_out(tmp_path, images + "/{}.jpg", masks + "/{}.png")
    rows = rows_in(tmp_path)
    assert sorted(rows) == ["train", "val"]
    for split, own in rows.items():
        assert_paired(own)
        assert all(split in row["mask"]["path"] for row in own)


def test_pairs_keep_their_classes(tmp_path):
    for name in "ill", "well":
        laid_out(tmp_path, name + "/images/{}.jpg", name + "/masks/{}.png")
    found = found_in(tmp_path, format="parquet")
    assert (found.names, found.classes) == (["ill", "well"], {"train": {"ill": 3, "well": 3}})


@pytest.mark.parametrize("names", [("cat", "dog"), ("mask", "no_mask"), ("with_mask", "other")])
def test_classes_with_equal_stems_stay_classes(tmp_path, names):
    found = found_in(laid_out(tmp_path, *(name + "/{}.jpg" for name in names)))
    assert found.classes == {"train": dict.fromkeys(names, 3)}


@pytest.mark.parametrize(
    ("folders", "types", "columns"),
    [
        (("images", "depth"), None, ["image", "path", "depth"]),
        (("input", "target"), None, ["input", "path", "target"]),
        (("sketch", "photo"), "sketch=image,photo=image", ["sketch", "path", "photo"]),
        (("LineArt", "Photo"), "LineArt=image,Photo=image", ["line_art", "path", "photo"]),
        (("a_train", "b_train"), "a_train=image,b_train=image", ["a", "path", "b"]),
        (("images", "labels"), "labels=image", ["image", "path", "labels"]),
        (("images", "depth", "edges"), "depth=skip", ["image", "path", "edges"]),
    ],
)
def test_other_pairs_keep_their_bytes(tmp_path, folders, types, columns):
    rows = rows_in(laid_out(tmp_path, *(x + "/{}.jpg" for x in folders)), types=types)["train"]
    assert list(rows[0]) == columns
    assert [row[columns[-1]]["bytes"] for row in rows] == [photo(n) for n in range(3)]


def test_folders_that_may_be_pairs_or_classes_are_refused_until_told(tmp_path):
    put(tmp_path, {f"{x}/{n}.wav": recording(n) for x in ("noisy", "clean") for n in (1, 2)})
    with pytest.raises(DataError, match="pairs, or classes") as error:
        found_in(tmp_path)
    rows = rows_in(tmp_path, types=advised(error.value, "--types"))["train"]
    assert [list(row) for row in rows] == [["clean", "path", "noisy", "duration"]] * 2
    found = found_in(tmp_path, class_names=advised(error.value, "--class-names"))
    assert found.classes == {"train": {"clean": 2, "noisy": 2}}


@pytest.mark.parametrize(
    ("folders", "columns"),
    [
        (("Original", "Ground Truth"), ["original", "path", "mask"]),
        (("train/A", "train/B", "train/label"), ["a", "path", "b", "mask"]),
        (("clean_trainset", "noisy_trainset"), ["clean", "path", "noisy"]),
    ],
)
def test_one_telling_word_is_enough_for_doubt(tmp_path, folders, columns):
    laid_out(tmp_path, *(name + "/{}.png" for name in folders))
    with pytest.raises(DataError, match="pairs, or classes") as error:
        found_in(tmp_path)
    rows = rows_in(tmp_path, types=advised(error.value, "--types"))["train"]
    assert [list(row) for row in rows] == [columns] * 3
    found = found_in(tmp_path, class_names=advised(error.value, "--class-names"))
    assert len(found.names) == len(folders)


@pytest.mark.parametrize(("image", "other"), [("{}.jpg", "{}.png"), ("{}_a.jpg", "{}_gt.png")])
def test_a_png_beside_each_image_may_be_its_mask(tmp_path, image, other):
    with pytest.raises(DataError, match="may be the masks"):
        found_in(laid_out(tmp_path, image, other))
    lines = "".join(f"{image},{other}\n".format(n, n) for n in range(3))
    put(tmp_path, {"metadata.csv": "file_name,mask_file_name\n" + lines})
    assert_paired(rows_in(tmp_path)["train"])
    put(tmp_path, {"metadata.csv": "file_name\n" + lines.replace(",", "\n")})
    assert len(rows_in(tmp_path)["train"]) == 6


def test_masks_whose_names_match_nothing_never_become_a_class(tmp_path):
    laid_out(tmp_path, "images/a{}.jpg", "masks/b{}.png")
    with pytest.raises(DataError, match="mask_file_name") as error:
        found_in(tmp_path)
    assert len(found_in(tmp_path, class_names=advised(error.value, "--class-names")).names) == 2
    lines = "".join(f"images/a{n}.jpg,masks/b{n}.png,x{n}.raw\n" for n in range(3))
    put(tmp_path, {"metadata.csv": "file_name,mask_file_name,old_file_name\n" + lines})
    found = found_in(tmp_path, format="parquet")
    assert_paired(found.rows["train"])
    assert (found.column("old_file_name")["train"][0], found.warnings) == ("x0.raw", "")


def test_metadata_may_name_every_column(tmp_path):
    laid_out(tmp_path, "a{}.jpg", "b{}.png")
    lines = "".join(f"b{n}.png,a{n}.jpg\n" for n in range(3))
    put(tmp_path, {"metadata.csv": "truth_file_name,scene_file_name\n" + lines})
    found = rows_in(tmp_path, types="truth=mask")["train"]
    assert_paired(found, "scene", "truth")


def test_pairs_go_with_a_table_that_describes_the_images(tmp_path):
    laid_out(tmp_path, "images/{}.jpg", "masks/{}.png")
    lines = "".join(f"images/{n}.jpg,{'ab'[n % 2]}\n" for n in range(3))
    found = found_in(put(tmp_path, {"metadata.csv": "file_name,label\n" + lines}), format="parquet")
    assert_paired(found.rows["train"])
    assert (found.classes, found.warnings) == ({"train": {"a": 2, "b": 1}}, "")


def test_two_masks_for_one_image_are_refused(tmp_path):
    laid_out(tmp_path, "images/{}.jpg", "masks/{}.png", "masks/{}_mask.png")
    with pytest.raises(DataError, match=r"both 'masks/0\.png' and 'masks/0_mask\.png'"):
        found_in(tmp_path)


def test_an_image_without_a_good_mask_is_a_bad_record(tmp_path, out):
    source = laid_out(tmp_path / "in", "images/{}.jpg", "masks/{}.png", count=6)
    (source / "masks/1.png").unlink()
    (source / "images/2.jpg").unlink()
    turned = Image.Exif()
    turned[0x0112] = 6
    put(source, {"masks/3.png": mask()[:-30], "images/4.jpg": photo(exif=turned)})
    build(source, out, format="parquet", max_bad_records=4, resize="8x8")
    reasons = rejects_in(out)
    assert reasons.pop("3.jpg").startswith("'masks/3.png': the image does not decode")
    assert reasons == {
        "1.jpg": "the example has no 'mask'",
        "2.png": "no 'image' goes with this file",
        "4.jpg": "its EXIF tag turns the image on its side, but the mask fits it unturned",
    }
    padded = rows_in(source, pad=True, max_bad_records=3)["train"]
    assert [row["mask"] is None for row in padded] == [False, True, False]


MASKS = {
    "palette": (mask(), IDS),
    "transparent": (mask(transparency=0), IDS),
    "four bits": (mask(IDS % 16, bits=4), IDS % 16),
    "one bit": (encoded(Image.fromarray(IDS > 1)), IDS > 1),
    "gray": (encoded(Image.fromarray(IDS)), IDS),
    "gif": (mask(format="GIF", optimize=False), IDS),
    "bmp": (mask(format="BMP"), IDS),
    "16 bits": (encoded(Image.fromarray(IDS * np.uint16(200))), IDS * np.uint16(200)),
    "tiff": (encoded(Image.fromarray(IDS * np.int32(200)), "TIFF"), IDS * np.uint16(200)),
    "colours": (encoded(Image.fromarray(np.dstack([IDS] * 3))), np.dstack([IDS] * 3)),
}


@pytest.mark.parametrize(("data", "ids"), MASKS.values(), ids=MASKS)
def test_a_mask_keeps_its_ids_at_any_size(data, ids):
    import tensorflow as tf

    for size, expected in (None, ids), ((12, 6), ids.repeat(2, axis=0).repeat(3, axis=1)):
        stored = prepare_mask(data, size)
        dtype = tf.uint16 if ids.dtype == np.uint16 else tf.uint8
        assert np.array_equal(pixels(stored), expected)
        assert np.array_equal(tf.io.decode_png(stored, dtype=dtype).numpy().squeeze(), expected)


@pytest.mark.parametrize("format", ["parquet", "tfds", "array-record"])
def test_a_palette_mask_loads_as_its_ids(tmp_path, out, format):
    import datasets
    import tensorflow_datasets as tfds

    source = put(tmp_path / "in", {"images/1.jpg": photo(), "masks/1.png": mask()})
    assert build(source, out, format=format, resize="8x6")["warnings"] == []
    if format == "parquet":
        (example,) = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "c"))
    else:
        load = tfds.load if format == "tfds" else tfds.data_source
        (example,) = load("dataset", data_dir=out, split="train")
    assert np.array_equal(np.squeeze(example["mask"]), IDS.repeat(2, axis=0).repeat(2, axis=1))
    assert np.shape(example["image"]) == (6, 8, 3)


def test_tfds_never_scales_ids(tmp_path, out):
    source = laid_out(tmp_path / "in", "images/{}.jpg", "masks/{}.png")
    put(source, {"masks/1.png": MASKS["16 bits"][0]})
    with pytest.raises(DataError, match="16 bits and others 8"):
        build(source, out, format="tfds")
