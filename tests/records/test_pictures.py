"""Examples that share a picture stay in one split."""

from collections import Counter

import pytest

from preshuffle import DataError
from tests.layouts import advised, found_in, write_table
from tests.rows import read_rows
from tests.support import TINY, build, read_records, values
from tests.tfds_support import picture, write_files

slow = pytest.mark.slow

SPLIT = "train=0.75,test=0.25"
PICTURES = [picture(seed=n) for n in range(8)]
ROWS = [{"id": n, "of": n // 5, "label": "ab"[n // 20], "ask": n % 5} for n in range(40)]


def captions(folder):
    write_files(folder, {f"{n}.png": data for n, data in enumerate(PICTURES)})
    write_table(folder / "metadata.jsonl", [x | {"file_name": f"{x['of']}.png"} for x in ROWS])
    return folder


def hugging_face(folder):
    rows = [x | {"image": {"bytes": PICTURES[x["of"]], "path": str(x["id"])}} for x in ROWS]
    return write_table(folder / "in.parquet", rows)


def records(folder):
    rows = [x | {"annotation": PICTURES[0], "img": PICTURES[x["of"]]} for x in ROWS]
    return write_table(folder / "in.tfrecord", rows)


def pictures_in(out, split):
    if list(out.glob("*.tfrecord")):
        return Counter(values(read_records(out, f"{split}-*"), "of"))
    return Counter(row["of"] for row in read_rows(out, split))


def check(source, out, budget=None, **options):
    assert build(source, out, budget, split=SPLIT, class_by="label", **options)["warnings"] == []
    train, test = pictures_in(out, "train"), pictures_in(out, "test")
    assert sorted([*train, *test]) == list(range(8)) and set((train + test).values()) == {5}
    assert sorted(n // 4 for n in test) == [0, 1]  # Each class gives its share of pictures.
    return test


def test_captions_stay_with_their_picture(tmp_path, out):
    check(captions(tmp_path / "in"), out, format="parquet")


@slow
def test_every_format_and_budget_holds_out_the_same_pictures(tmp_path):
    found = [
        check(write(tmp_path / write.__name__), tmp_path / f"out{n}", budget, **options)
        for n, (write, budget, options) in enumerate(
            [
                (captions, TINY, {}),
                (hugging_face, None, {}),
                (hugging_face, TINY, {"format": "parquet", "map": lambda table: table}),
                (records, TINY, {}),
                (records, None, {"format": "parquet"}),
            ]
        )
    ]
    assert found == found[:1] * len(found)


@pytest.mark.parametrize("output", ["tfrecord", "parquet"])
@pytest.mark.parametrize("write", [captions, hugging_face, records])
@pytest.mark.parametrize("by", ["@content", "id"])
def test_groups_that_part_a_picture_are_refused_and_the_cures_work(tmp_path, write, output, by):
    source, given = write(tmp_path), {"split": "train=0.5,test=0.5", "format": output}
    with pytest.raises(DataError, match="held-out pictures are also in 'train'") as refusal:
        found_in(source, split_by=by, **given)
    cured = found_in(source, split_by=advised(refusal.value, "use --split-by"), **given)
    assert set(cured.column("of")["train"]).isdisjoint(cured.column("of")["test"])
    allowed = found_in(source, split_by=by, shared_pictures=True, **given)
    assert set(allowed.column("of")["train"]) & set(allowed.column("of")["test"])


@pytest.mark.parametrize(
    ("main", "other"), [("image", "conditioning_image"), ("pixel_values", "label")]
)
def test_the_picture_is_told_from_a_mask_or_a_hint(tmp_path, main, other):
    rows = [{"of": x["of"], main: PICTURES[x["of"]], other: PICTURES[0]} for x in ROWS]
    source = write_table(tmp_path / "in.parquet", rows)
    assert len(found_in(source, split="train=0.5,test=0.5", split_by="of").rows) == 2


def test_groups_that_hold_whole_pictures_need_no_word(tmp_path):
    assert found_in(captions(tmp_path), split="train=0.5,test=0.5", split_by="of").warnings == ""


def test_one_picture_that_split_from_parts_is_refused_and_the_cure_works(tmp_path):
    rows = [
        {"image": PICTURES[0], "part": "train"},
        *({"image": x, "part": "test"} for x in PICTURES),
    ]
    source = write_table(tmp_path / "in.parquet", rows)
    with pytest.raises(DataError, match=r"1 of the 8 held-out pictures.*\n.*--shared-pictures"):
        found_in(source, split_from="part")
    assert len(found_in(source, split_from="part", shared_pictures=True).rows["test"]) == 8
