"""The layouts in which image datasets come, and the tables that describe images."""

import io

import numpy as np
import pytest
from PIL import Image

from preshuffle.errors import DataError
from preshuffle.formats.image import prepare
from tests.layouts import PNG, advised, found_in, lay_out, write_table
from tests.quick_read import save
from tests.rows import read_rows
from tests.support import build
from tests.tfds_support import examples_of

# For each file, its split and its class.
LAYOUTS = {
    "mnist_png": {"mnist_png/training/0/1.png": "train 0", "mnist_png/testing/0/1.png": "test 0"},
    "imagenette": {"train/n01/1.JPEG": "train n01", "val/n01/ILSVRC2012_val_1.JPEG": "val n01"},
    "imagenet": {"train/n01/1.JPEG": "train n01", "val/1.JPEG": "val -1", "test/1.JPEG": "test -1"},
    "intel": {
        "seg_train/seg_train/sea/1.jpg": "train sea",
        "seg_test/seg_test/sea/1.jpg": "test sea",
    },
    "cats and dogs": {"training_set/cats/1.jpg": "train cats", "test_set/cats/1.jpg": "test cats"},
    "a dummy class": {"train/cat/1.jpg": "train cat", "test/unknown/1.jpg": "test -1"},
    "splits within classes": {
        f"{name}/{split}/1.png": f"{split} {name}" for name in "ab" for split in ("train", "test")
    },
    "words in classes": {
        f"{name}/1.png": f"train {name}" for name in ("bullet_train", "test_tube", "a", "b", "c")
    },
    "a wrapper": {"all/cat/1.png": "train cat", "all/dog/1.png": "train dog"},
    "files named after their class": {
        f"{name}/{name}_1.png": f"train {name}" for name in ("test_tube", "a", "b")
    },
    "a word by chance": {f"a/{name}.png": "train a" for name in (*range(40), "x7dev2q", "k0val9z")},
    "splits in file names": {
        "a/train_1.png": "train a",
        "b/train_1.png": "train b",
        "a/test_1.png": "test a",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_its_split_and_class(tmp_path, layout):
    found = found_in(lay_out(tmp_path, *LAYOUTS[layout]))
    names = dict(enumerate(found.names))
    assert LAYOUTS[layout] == {
        row["path"]: f"{split} {names.get(row['label'], row['label'])}"
        for split, rows in found.rows.items()
        for row in rows
    }
    assert len(found.inputs.warnings) == sum(x.endswith("-1") for x in LAYOUTS[layout].values())
    assert set(found.inputs.sources[0].split_files) == (
        set(found.rows) if len(found.rows) > 1 else set()
    )


@pytest.mark.parametrize("folder", ["", "images/"])
def test_coco_and_yolo_have_splits_and_no_classes(tmp_path, folder):
    lay_out(tmp_path, *(f"{folder}{x}2017/{n}.jpg" for x in ("train", "val") for n in "01"))
    save(tmp_path / "annotations/instances_val2017.json", "{}")
    found = found_in(tmp_path)
    assert found.column("label") == {"train": [None] * 2, "val": [None] * 2}


@pytest.mark.parametrize("output", ["tfrecord", "parquet"])
def test_tiny_imagenet_gets_its_validation_labels(tmp_path, output):
    names = "train/n1/images/1.JPEG", "train/n2/images/1.JPEG", "val/images/val_0.JPEG"
    lay_out(tmp_path, *names, "test/images/test_0.JPEG")
    save(tmp_path / "val/val_annotations.txt", "val_0.JPEG\tn2\t0\t32\t44\t62\n")
    save(tmp_path / "wnids.txt", "n1\nn2\n")
    found = found_in(tmp_path, format=output)
    assert found.classes == {"train": {"n1": 1, "n2": 1}, "val": {"n2": 1}, "test": {"-1": 1}}


@pytest.mark.parametrize("form", ["{}/images/{}/1.png", "train/{}/{}/1.png", "{}/{}/1.png"])
def test_domains_or_patients_are_not_taken_for_the_classes(tmp_path, form):
    lay_out(tmp_path, *(form.format(outer, inner) for outer in "abc" for inner in "01"))
    with pytest.raises(DataError, match="Either may be the classes") as refusal:
        found_in(tmp_path)
    assert len(found_in(tmp_path, class_by=advised(refusal.value, "--class-by")).rows["train"]) == 6


def test_a_held_out_input_without_class_folders_gets_no_class(tmp_path):
    lay_out(tmp_path, "ILSVRC_img_train/cat/1.png", "ILSVRC_img_val/1.png")
    found = found_in([tmp_path / f"ILSVRC_img_{split}" for split in ("train", "val")])
    assert (found.names, found.column("label")) == (["cat"], {"train": [0], "val": [-1]})


def test_the_advice_for_folders_that_are_no_classes_works(tmp_path):
    lay_out(tmp_path / "a", *(f"{x}/{y}/1.png" for x in ("seen", "unseen") for y in ("cat", "dog")))
    with pytest.raises(DataError, match="Either may be the classes") as refusal:
        found_in(tmp_path / "a")
    outer = found_in(tmp_path / "a", class_names=advised(refusal.value, "--class-names"))
    assert (outer.classes, outer.warnings) == ({"train": {"seen": 2, "unseen": 2}}, "")
    inner = found_in([tmp_path / "a/seen", tmp_path / "a/unseen"])
    assert (inner.classes, inner.warnings) == ({"train": {"cat": 2, "dog": 2}}, "")
    lay_out(tmp_path / "b", "train/cat/1.png", "extra/cat/1.png")
    with pytest.raises(DataError, match="--input-split"):
        found_in(tmp_path / "b")
    sources = [{"path": tmp_path / "b" / x, "split": x} for x in ("train", "extra")]
    assert found_in(sources).classes == {"train": {"cat": 1}, "extra": {"cat": 1}}
    lay_out(tmp_path / "c [1]", "train/cat/1.png", "test/cat/1.png", "preview.png")
    with pytest.raises(DataError, match="lies outside") as refusal:
        found_in(tmp_path / "c [1]")
    found = found_in(advised(refusal.value, "such as"))
    assert found.classes == {"train": {"cat": 1}, "test": {"cat": 1}}


def test_a_given_split_merges_the_folders_and_keeps_the_classes(tmp_path):
    lay_out(tmp_path, "train/dog/1.png", "test/cat/1.png")
    found = found_in({"path": tmp_path, "split": "train"})
    assert (found.classes, found.warnings) == ({"train": {"cat": 1, "dog": 1}}, "")
    assert found.names == ["cat", "dog"]


@pytest.mark.parametrize(
    "held_out",
    [
        ["test/1.png"],
        ["holdout/1.png"],
        ["Test_Images/1.png"],
        ["cat/test/2.png", "dog/test/2.png"],
        ["cat/more/val2017/2.png"],
        ["cat/test_2.png"],
        ["cat/COCO_val2014_2.png", "dog/COCO_train2014_2.png"],
    ],
    ids=str,
)
def test_held_out_images_among_the_classes_are_refused_until_confirmed(tmp_path, held_out):
    lay_out(tmp_path, "cat/1.png", "dog/1.png", *held_out)
    with pytest.raises(DataError, match=r"named like a held-out file.*\n.*--input-split train"):
        found_in(tmp_path)
    confirmed = found_in({"path": tmp_path, "split": "train"})
    assert (len(confirmed.rows["train"]), confirmed.warnings) == (2 + len(held_out), "")


@pytest.mark.parametrize(("folder", "split"), [("test", "test"), ("holdout_set", "holdout")])
def test_loose_images_beside_a_held_out_folder_are_for_training(tmp_path, folder, split):
    found = found_in(lay_out(tmp_path, "1.png", "2.png", f"{folder}/3.png"))
    assert found.column("path") == {"train": ["1.png", "2.png"], split: [f"{folder}/3.png"]}
    assert found.inputs.sources[0].split_files == {"train": "the other files", split: f"{folder}/"}
    assert len(found_in({"path": tmp_path, "split": "train"}).rows["train"]) == 3


def test_a_lone_held_out_folder_keeps_its_split_and_classes(tmp_path):
    found = found_in(lay_out(tmp_path, "test_set/cat/1.png", "test_set/dog/1.png"))
    assert found.classes == {"test": {"cat": 1, "dog": 1}}


@pytest.mark.parametrize("output", ["tfrecord", "tfds", "parquet"])
@pytest.mark.parametrize("image", ["test/1.png", "test/unknown/1.png"])
def test_a_held_out_source_without_class_folders_has_no_labels(tmp_path, output, image):
    lay_out(tmp_path, "train/cat/1.png", "train/dog/1.png", image)
    found = found_in([{"path": tmp_path / x, "split": x} for x in ("test", "train")], format=output)
    assert found.classes["train"] == {"cat": 1, "dog": 1}
    assert (found.names, found.column("label")) == (["cat", "dog"], {"train": [0, 1], "test": [-1]})


DESCRIBED = [
    {"file_name": "images/1.png", "label": "moss", "caption": "soft", "size": 1.5},
    {"file_name": "./images/0.png", "label": "fern", "caption": "tall", "size": 2.5},
]


@pytest.mark.parametrize("output", ["tfrecord", "tfds", "parquet"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_metadata_gives_labels_and_features(tmp_path, suffix, output):
    write_table(lay_out(tmp_path, "images/0.png", "images/1.png") / f"metadata.{suffix}", DESCRIBED)
    found = found_in(tmp_path, format=output)
    assert (found.classes, found.warnings) == ({"train": {"fern": 1, "moss": 1}}, "")
    assert [{k: v for k, v in row.items() if k != "image"} for row in found.rows["train"]] == [
        {"path": "images/0.png", "label": 0, "caption": "tall", "size": 2.5},
        {"path": "images/1.png", "label": 1, "caption": "soft", "size": 1.5},
    ]


@pytest.mark.parametrize("output", ["tfrecord", "parquet"])
@pytest.mark.parametrize(("label", "unlabelled"), [(7, -1), (0.5, None), ([1, 2], None)])
def test_a_label_that_is_no_text_stays_as_it_is(tmp_path, output, label, unlabelled):
    lay_out(tmp_path, "train/1.png", "test/1.png")
    write_table(tmp_path / "train/metadata.jsonl", [{"file_name": "1.png", "label": label}])
    found = found_in(tmp_path, format=output)
    assert found.column("label") == {"train": [label], "test": [unlabelled]}


@pytest.mark.parametrize("output", ["tfrecord", "parquet"])
def test_a_row_without_its_image_is_a_bad_record(tmp_path, output):
    rows = [{"file_name": f"a/{n}.png", "text": text} for n, text in ("1x", "1y", "3z")]
    write_table(lay_out(tmp_path, "a/1.png", "b/2.png") / "metadata.csv", rows)
    with pytest.raises(DataError, match=r"'a/3.png', which is not there(.|\n)*--max-bad-records"):
        found_in(tmp_path, format=output)
    found = found_in(tmp_path, format=output, max_bad_records=1)
    assert found.column("text") == {"train": ["x", "y", None]}
    assert found.classes == {"train": {"a": 2, "b": 1}}
    assert found.inputs.rejected == 1 and "'b/2.png'" in found.warnings


def test_an_image_without_its_label_is_a_bad_record(tmp_path):
    write_table(lay_out(tmp_path, "images/0.png", "images/1.png") / "metadata.csv", DESCRIBED[:1])
    with pytest.raises(DataError, match=r"0\.png: .*metadata\.csv gives the file no label"):
        found_in(tmp_path)
    assert found_in(tmp_path, max_bad_records=1).classes == {"train": {"moss": 1}}


def test_any_column_may_give_the_class_or_the_split(tmp_path):
    rows = [
        {"file_name": f"{n}.png", "kind": n, "part": x} for n, x in enumerate(["train", "test"])
    ]
    write_table(lay_out(tmp_path, "0.png", "1.png") / "metadata.csv", rows)
    found = found_in(
        tmp_path, class_by="kind", split_from="part", class_names="x,y", shared_pictures=True
    )
    assert found.classes == {"train": {"x": 1}, "test": {"y": 1}}


def test_the_advice_for_a_competitions_table_works(tmp_path):
    lay_out(tmp_path, "train/0a.jpg", "train/1b.jpg", "test/2c.jpg")
    table = save(tmp_path / "labels.csv", "id,breed\n0a,pug\n1b,husky\n")
    assert "save it as metadata.csv" in found_in(tmp_path).warnings
    table = table.rename(tmp_path / "metadata.csv")
    with pytest.raises(DataError, match=r"no rows with a column 'file_name'.*\n.*a glob"):
        found_in(tmp_path)
    assert found_in(f"{tmp_path}/**/*.jpg").column("label") == {"train": [None] * 2, "test": [None]}
    save(table, table.read_text().replace("id,breed", "file_name,label"))
    with pytest.raises(DataError, match=r"'0a' is not there, but 'test/2c\.jpg' is"):
        found_in(tmp_path)
    table.rename(tmp_path / "train/metadata.csv")
    assert found_in(tmp_path).classes == {"train": {"pug": 1, "husky": 1}, "test": {"-1": 1}}


@pytest.mark.parametrize(("name", "value"), [("boxes", [[1, 2], [3]]), ("path", "x")])
def test_the_advice_for_a_column_that_does_not_fit_works(tmp_path, name, value):
    rows = [{"file_name": "1.png", name: value, "text": "x"}]
    write_table(lay_out(tmp_path, "1.png") / "metadata.jsonl", rows)
    with pytest.raises(DataError, match=repr(name)) as refusal:
        found_in(tmp_path)
    cured = found_in(tmp_path, types=advised(refusal.value, "--types"))
    assert (cured.column("text"), cured.column("path")) == ({"train": ["x"]}, {"train": ["1.png"]})
    if "--format parquet" in str(refusal.value):
        assert found_in(tmp_path, format="parquet").column(name) == {"train": [value]}


@pytest.mark.slow
def test_described_images_reach_tfds_parquet_and_a_function(tmp_path, out):
    source = lay_out(tmp_path / "in", "images/0.png", "images/1.png")
    write_table(source / "metadata.jsonl", DESCRIBED)
    build(source, tmp_path / "tfds", format="tfds", batch_size=1, origins=True)
    found = {x["caption"]: (x["label"], x["image"].shape) for x in examples_of(tmp_path / "tfds")}
    assert found == {b"tall": (0, (6, 8, 3)), b"soft": (1, (6, 8, 3))}
    build(source, out, format="parquet", batch_size=1, map=lambda table: table.drop_columns("size"))
    found = {x["caption"]: (x["label"], x["image"]["bytes"]) for x in read_rows(out)}
    assert found == {"tall": (0, PNG), "soft": (1, PNG)}


def tagged(format, exif):
    """A picture that is white on the left and black on the right."""
    file = io.BytesIO()
    Image.fromarray(np.uint8([[255] * 16 + [0] * 16] * 16)).save(file, format, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_photo_that_lies_on_its_side_is_turned_upright(format):
    (exif := Image.Exif())[0x0112] = 6
    turned = Image.open(io.BytesIO(prepare(tagged(format, exif), None, None)))
    assert (turned.format, turned.size, dict(turned.getexif())) == (format, (16, 32), {})
    assert turned.getpixel((8, 4)) > 250 and turned.getpixel((8, 28)) < 5


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_other_photos_keep_their_bytes(format):
    exifs = [Image.Exif(), Image.Exif(), b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\x09"]
    exifs[0][0x0112], exifs[1][0x0112] = 0, 1
    for data in (tagged(format, exif) for exif in exifs):
        assert prepare(data, None, None) == data


def test_a_label_in_another_letter_case_is_the_label(tmp_path):
    save(
        lay_out(tmp_path, "1.png", "2.png") / "metadata.csv", "File_Name,Label\n1.png,b\n2.png,a\n"
    )
    found = found_in(tmp_path)
    assert (found.names, found.column("label")) == (["a", "b"], {"train": [1, 0]})
    assert found_in(tmp_path, class_by="Label").column("Label") == {"train": ["b", "a"]}
