import base64
import io
import os
import re
import shutil
import subprocess
from collections import defaultdict
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import preshuffle
from preshuffle.dataset.open import open_dataset
from preshuffle.kernel.arrays import unpack
from preshuffle.kernel.frames import frame
from preshuffle.report.page.page import render
from preshuffle.report.preview import Preview
from tests.samples import write_rows
from tests.support import build, example, read_records, values, write_records

HOSTILE = '"><img src=x onerror=alert(1)></title></style><script>alert(1)</script>&amp;'


class Page(HTMLParser):
    def __init__(self, folder, title="out", epoch=0):
        super().__init__()
        self.tags, self.texts = [], []
        self.source = render(Preview(open_dataset(str(folder)), None, epoch), title)
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def images(self):
        urls = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def picture(colour, format_, mode="RGB"):
    Image.new(mode, (600, 300), colour).save(sink := io.BytesIO(), format_)
    return sink.getvalue()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    features = {"label": "<b>&lt;", HOSTILE[:30]: HOSTILE, "long": "w" * 9000, "x": [0.5] * 900}
    path = write_records(folder / "<i>.tfrecord", [example(**features), example(label=HOSTILE)])
    build(path, folder / "out", class_by="label", batching="pure", batch_size=3)
    return Page(folder / "out", HOSTILE)


def test_users_text_stays_text(hostile):
    assert {HOSTILE, "<b>&lt;", HOSTILE[:30], "<i>.tfrecord"} <= set(hostile.texts)
    assert not {"script", "img"} & {tag for tag, _ in hostile.tags}
    assert not any(name.startswith("on") for _, found in hostile.tags for name in found)


def test_the_page_asks_for_nothing(hostile):
    links = [found[key] for _, found in hostile.tags for key in ("src", "href") if key in found]
    assert links == ["data:,"]
    assert not re.search(r"url\(|@import|https?:", hostile.source)


def test_long_values_are_cut(hostile):
    assert "0.5, 0.5, 0.5, 0.5, ... (900 values)" in hostile.texts
    assert "w" * 200 not in hostile.source


@pytest.mark.parametrize("width", [500, 1280])
def test_a_browser_lays_it_out_within_the_window(hostile, tmp_path, width):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    # The page forbids scripts, so this copy drops the policy in order to measure itself.
    probe = "<script>document.title = document.documentElement.scrollWidth - innerWidth</script>"
    (tmp_path / "page.html").write_text(re.sub("<meta http-equiv.*?>", "", hostile.source) + probe)
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        f"--disable-component-update --disable-sync --hide-scrollbars --window-size={width},800"
    ).split()
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    page = (tmp_path / "page.html").as_uri()
    shown = subprocess.run([browser, *flags, "--dump-dom", page], capture_output=True, timeout=120)
    assert b"<title>0</title>" in shown.stdout


def test_rows_are_those_of_the_first_batches(tmp_path, out):
    path = write_records(tmp_path / "in", (example(text=f"row {i}") for i in range(200)))
    build(path, out, batch_size=5, compression="gzip", shards=20)
    shown = [text for text in Page(out).texts if text.startswith("row ")]
    assert shown == values(read_records(out)[:15], "text")


def test_images_are_known_by_content_and_shown_small(tmp_path, out):
    contents = [
        picture((255, 0, 0), "JPEG"),
        picture((0, 0, 255), "PNG"),
        picture(1 << 15, "PNG", "I;16"),
        picture((0, 255, 0), "PNG")[:60],
        b"BMW is no bitmap",
    ]
    build(write_records(tmp_path / "in", (example(x=x) for x in contents)), out, no_shuffle=True)
    page = Page(out)
    assert [image.size for image in page.images()] == [(128, 64)] * 3
    colours = [image.convert("RGB").getpixel((9, 9)) for image in page.images()]
    assert np.allclose(colours, [(255, 0, 0), (0, 0, 255), (128, 128, 128)], atol=6)
    assert {"(binary, 60 B)", "BMW is no bitmap"} <= set(page.texts)


def test_one_record_that_is_no_example(tmp_path, out):
    build(write_records(tmp_path / "in", [b"\xff\xfe"]), out)
    page = Page(out)
    assert "(binary, 2 B)" in page.texts
    assert not re.search(r"\bnan\b", page.source)


def test_the_page_stays_small_with_100_000_classes(tmp_path, out):
    model = example(label="000000")
    payloads = pa.array([model.replace(b"000000", b"%06d" % (i // 2)) for i in range(200_000)])
    unpack(frame(payloads))[0].tofile(tmp_path / "in")
    build(tmp_path / "in", out, class_by="label", batch_size=64)
    page = Page(out)
    assert len(page.source) < 300_000
    assert len(page.tags) < 1500
    assert {"000000 to 008332", "(99,971 more)"} <= set(page.texts)
    buffered, stored = (float(x.split()[1]) for x in page.texts if x.startswith("correlation"))
    assert buffered > 0.95 and abs(stored) < 0.05


@pytest.mark.parametrize("format_", ["tfrecord", "tfds", "array-record"])
@pytest.mark.slow
def test_a_folder_of_images_in_each_format(tmp_path, out, format_):
    for name, colour in (("red", (255, 0, 0)), ("blue", (0, 0, 255))):
        (tmp_path / "in" / name).mkdir(parents=True)
        for number in range(2):
            (tmp_path / "in" / name / f"{number}.png").write_bytes(picture(colour, "PNG"))
    build(tmp_path / "in", out, format=format_, batching="pure", batch_size=2, order="round-robin")
    page = Page(out)
    colours = [image.convert("RGB").getpixel((9, 9)) for image in page.images()]
    assert np.allclose(colours, [(0, 0, 255)] * 2 + [(255, 0, 0)] * 2, atol=6)
    details = [found.get("title", "") for tag, found in page.tags if tag == "figure"]
    assert re.findall(r"label: (\w+)", " ".join(details)) == ["blue", "blue", "red", "red"]


def columns_by_class(page, heading):
    """For each class in the first chart after these words: the columns in which it is drawn."""
    chart = page.source.partition(heading)[2].partition("</svg>")[0]
    columns = defaultdict(set)
    for outline, name in re.findall(r'<path d="(.*?)".*?<title>(.*?)</title>', chart):
        columns[name] |= set(map(int, re.findall(r"M(\d+) ", outline)))
    return columns


def write_labels(path, labels):
    return write_rows(path, [{"label": x, "text": f"row {n}"} for n, x in enumerate(labels)])


def test_a_later_epoch(cli, tmp_path, out):
    path = write_labels(tmp_path / "in.csv", "ab" * 40)
    build(path, out, class_by="label", batch_size=4, stage=["5:a=1,b=0", "7:a=0,b=1"], shards=2)
    page = Page(out, epoch=1)
    assert {"train, epoch 1", "28", "This dataset, in epoch 0"} <= set(page.texts)
    assert columns_by_class(page, "<b>Output</b>") == {"b": set(range(28))}
    texts = [
        x for batch in preshuffle.load(out).batches(1) for x in batch.table["text"].to_pylist()
    ]
    assert [text for text in page.texts if text.startswith("row ")] == texts[:12]
    assert "The whole run" not in page.texts

    flags = ("inspect", out, "--html", tmp_path / "page.html", "--epoch")
    assert "Give --epoch 1." in cli(*flags, 3).stderr
    assert cli(*flags, 1).returncode == 0
    assert "train, epoch 1" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_a_chain_of_continuations_is_drawn_without_the_earlier_datasets(tmp_path):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    path = write_labels(tmp_path / "in.csv", "abc" * 100)
    build(path, first, class_by="label", batch_size=2, weights="a=1,b=0,c=0", steps="100,300")
    for old, new, step, weights in (
        (first, second, 256, "a=0,b=1,c=0"),
        (second, third, 129, "a=0,b=0,c=1"),
    ):
        build(path, new, continue_from=str(old), at_step=step, weights=weights, steps=639)
        shutil.rmtree(old)
    page = Page(third)  # Its 512 columns have two steps each.
    assert columns_by_class(page, "The whole run") == {
        "a": set(range(128)),
        "b": set(range(128, 192)),
        "c": set(range(192, 512)),
    }
    marks = [(x["style"], x["title"]) for _, x in page.tags if x.get("class") == "switch"]
    assert marks == [("left:25.000%", "step 256"), ("left:37.598%", "step 385")]
