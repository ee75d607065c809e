"""Puts the page together, and writes it."""

import posixpath
from importlib import resources
from xml.etree.ElementTree import tostring

from preshuffle.errors import UsageError
from preshuffle.report.page import panels
from preshuffle.report.page.markup import tag
from preshuffle.report.preview import Preview
from preshuffle.report.words import printable
from preshuffle.storage import storage_of

# The page needs no script and no request, and this policy makes the browser refuse any.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SIGNATURE = b'<meta name="generator" content="preshuffle">'


def render(view: Preview, output: str) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="generator", content="preshuffle"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{printable(output)} - preshuffle"),
        tag("style", resources.files(__package__).joinpath("style.css").read_text("utf-8")),
    )
    body = tag(
        "body",
        panels.header(view, output),
        panels.run(view),
        panels.order(view),
        panels.stages(view),
        panels.lengths(view),
        panels.positions(view),
        panels.batches(view),
        panels.classes(view),
        panels.build(view, output),
    )
    html = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!doctype html>\n{html}\n"


def write_page(view: Preview, output: str, path: str) -> None:
    """Writes the page to `path`. It may replace an earlier page, but never another file."""
    storage = storage_of(path)
    target = storage.absolute(path)
    folder, name = posixpath.split(target)
    if folder == view.stored.folder and name.startswith(
        tuple(f"{split}-" for split in view.stored.manifest.splits)
    ):
        raise UsageError(f"A glob would take {path} for a shard.\nChoose another name or folder.")
    if path.endswith("/") or storage.children(target):
        raise UsageError(f"{path} is a folder.\nGive --html the name of a file.")
    if (existing := storage.stat(target)) and existing.size:
        with storage.open(target) as file:
            if _SIGNATURE not in file.read(200):
                raise UsageError(
                    f"{path} exists, and preshuffle did not write it.\n"
                    "Choose another name, or delete that file first."
                )
    storage.write(target, render(view, output).encode())
