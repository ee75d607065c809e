import json
from collections import Counter

import numpy as np
import pytest

from preshuffle.errors import DataError
from preshuffle.options.memory import Budget
from tests.support import build, read_batches, read_records, shard_bytes, values
from tests.tfds_support import builder_of, examples_of, picture, write_files

PNG, JPEG = picture(), picture("JPEG")


def labels_by_path(out, split="train"):
    records = read_records(out, f"{split}-*")
    return dict(zip(values(records, "path"), values(records, "label"), strict=True))


def names_in(manifest):
    return manifest["inputs"]["schema"]["label"]["names"]


def test_omniglot_becomes_pure_batches_of_its_own_bytes(shared_data, out):
    import tensorflow as tf

    source = shared_data / "images/omniglot_greek"
    manifest = build(source, out, batching="pure", batch_size=10)
    assert names_in(manifest) == [f"character{n:02}" for n in range(1, 11)]
    batches = read_batches(out, 10)
    assert Counter(tuple(values(batch, "label")) for batch in batches) == {
        (label,) * 10: 2 for label in range(10)
    }
    for payload, path in zip(batches[0], values(batches[0], "path"), strict=True):
        features = tf.train.Example.FromString(payload).features.feature
        assert features["image"].bytes_list.value == [(source / path).read_bytes()]
        assert path.startswith(names_in(manifest)[features["label"].int64_list.value[0]])


@pytest.mark.parametrize("format", ["tfds", "array-record"])
def test_omniglot_loads_in_tfds_as_gray_images_with_named_labels(shared_data, out, format):
    assert build(shared_data / "images/omniglot_greek", out, format=format)["warnings"] == []
    info, examples = builder_of(out).info, examples_of(out)
    assert info.supervised_keys == ("image", "label")
    assert len(examples) == 200
    for one in examples:
        assert one["image"].shape == (105, 105, 1) and set(one["image"].flat) == {0, 255}
        assert one["path"].decode().startswith(info.features["label"].int2str(one["label"]))


def test_splits_share_their_labels_and_litter_is_no_example(tmp_path, out):
    files = {
        "Train/dog/1.jpg": JPEG,
        "Train/dog/deeper/2.JPG": PNG,
        "Train/cat/no-suffix": JPEG,
        "Train/cat/misnamed.txt": picture("WEBP"),
        "VAL/dog/1.png": PNG,
        "test/ant/1.png": PNG,
    }
    litter = ["Train/.ipynb_checkpoints/1.png", "__MACOSX/Train/dog/._1.jpg", "VAL/dog/Thumbs.db"]
    notes = dict.fromkeys(["README.md", "Train/dog/1.xml", "docs/licence"], b"Words.")
    source = write_files(tmp_path / "in", files | dict.fromkeys(litter, PNG) | notes)
    manifest = build(source, out)
    assert names_in(manifest) == ["cat", "dog", "ant"]
    found = {split: labels_by_path(out, split) for split in manifest["splits"]}
    assert found == {
        "train": dict(zip(files, [1, 1, 0, 0], strict=False)),
        "val": {"VAL/dog/1.png": 1},
        "test": {"test/ant/1.png": 2},
    }
    others, unseen = manifest["warnings"]
    assert "'ant'" in unseen and others.endswith("left out: 'Train/dog/1.xml'.")


def test_a_class_may_be_called_train(tmp_path, out):
    source = write_files(tmp_path / "in", {"car/1.png": PNG, "train/1.png": PNG})
    assert names_in(build(source, out)) == ["car", "train"]
    assert labels_by_path(out) == {"car/1.png": 0, "train/1.png": 1}


def test_classes_may_keep_their_images_in_a_subfolder(tmp_path, out):
    source = write_files(tmp_path / "in", {"ant/images/1.png": PNG, "bee/images/1.png": PNG})
    assert build(source, out)["warnings"] == []


def test_a_split_beside_other_folders_is_refused(tmp_path, out):
    source = write_files(tmp_path / "in", {"train/a/1.png": PNG, "extra/a/1.png": PNG})
    with pytest.raises(DataError, match="'train' looks like a split, but 'extra' does not"):
        build(source, out)


def test_flat_folders_are_classes_by_source_with_one_list_of_labels(tmp_path, out):
    write_files(tmp_path, {"pears/p.png": PNG, "figs/f.png": PNG, "figs/g.png": PNG})
    sources = [f"a={tmp_path}/pears", f"b={tmp_path}/figs"]
    assert names_in(build(sources, out, weights="a=1,b=1")) == ["figs", "pears"]
    assert sorted(values(read_records(out), "label")) == [0, 0, 1, 1]


@pytest.fixture
def flawed(tmp_path):
    good = {f"{name}/{i}.png": picture(seed=i) for name in "ab" for i in range(6)}
    return write_files(tmp_path / "in", good | {"a/3.jpg": JPEG[:-99], "loose.png": PNG})


def test_the_first_bad_image_stops_the_build(flawed, out):
    with pytest.raises(DataError, match=r"in/a/3\.jpg: the image does not decode"):
        build(flawed, out, workers=1)
    assert not out.exists()


@pytest.mark.slow
def test_bad_images_are_set_aside_alike_under_any_budget(flawed, tmp_path, out):
    assert build(flawed, out, max_bad_records=2)["inputs"]["rejected"] == 2
    rejects = [json.loads(line) for line in (out / "_rejects.jsonl").read_text().splitlines()]
    assert [reject["place"] for reject in rejects] == [f"{flawed}/a/3.jpg", f"{flawed}/loose.png"]
    assert len(read_records(out)) == 12
    build(flawed, tmp_path / "again", Budget(workers=2, block_bytes=1024), max_bad_records=2)
    assert shard_bytes(tmp_path / "again") == shard_bytes(out)


@pytest.mark.parametrize("format", ["tfds", "array-record"])
def test_mixed_images_are_resized_to_one_shape_that_batches(tmp_path, out, format):
    kinds = [("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "P"), ("PNG", "RGBA"), ("GIF", "P")]
    files = {f" odd name /{i}.img": picture(*kind, size=(9 + i, 7)) for i, kind in enumerate(kinds)}
    source = write_files(tmp_path / "in", files | {"b/1.bmp": picture("BMP")})
    (warning,) = build(source, out, format=format, resize="4x5", input_format="images")["warnings"]
    assert "' odd name '" in warning
    features = builder_of(out).info.features
    assert features["label"].names == ['" odd name "', "b"]
    assert features["image"].shape == (5, 4, 3)
    assert np.stack([one["image"] for one in examples_of(out)]).shape == (6, 5, 4, 3)
