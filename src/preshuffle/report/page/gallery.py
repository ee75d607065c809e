"""Examples as the page shows them: thumbnails where they hold images, and otherwise rows."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from PIL import Image

from preshuffle.kernel.example import features_of, values_of
from preshuffle.kernel.feature_stats import is_text
from preshuffle.records.schema import Schema
from preshuffle.report.page.charts import swatch
from preshuffle.report.page.markup import Content, table, tag
from preshuffle.report.words import shorten, size

_FEATURES, _VALUES, _CHARACTERS, _PIXELS = 24, 4, 120, 128
_MOST_PIXELS = 50_000_000  # Decoding more would take hundreds of megabytes.
_IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP")


class ExampleView(NamedTuple):
    """One example, reduced to what is shown of it."""

    class_name: str
    colour: int
    cells: dict[str, str]
    images: dict[str, str]  # Data URLs.


def view_of(payload: bytes, class_name: str, colour: int, schema: Schema) -> ExampleView:
    features = {name: values_of(found) for name, found in sorted(features_of(payload).items())}
    images = {
        name: url
        for name, values in features.items()
        if values and isinstance(values[0], bytes) and (url := _thumbnail(values[0]))
    }
    cells = {
        name: _describe(values, schema[name].names if name in schema else ())
        for name, values in features.items()
        if name not in images
    }
    return ExampleView(
        class_name, colour, cells if features else {"record": _text(payload)}, images
    )


def present(examples: Sequence[ExampleView]) -> Element:
    """A gallery for one picture and a few details each, and a table for all else."""
    if all(len(example.images) == 1 and len(example.cells) <= 6 for example in examples):
        return tag("div", map(_card, examples), class_="gallery")
    names = list(
        dict.fromkeys(n for example in examples for n in (*example.images, *example.cells))
    )
    more = [f"({len(names) - _FEATURES:,} more)"] if len(names) > _FEATURES else []
    shown = names[:_FEATURES]
    headings = ["class", *(shorten(name, 40) for name in shown), *more]
    rows: list[list[Content]] = [
        [(swatch(example.colour), example.class_name), *(_cell(example, name) for name in shown)]
        for example in examples
    ]
    return table(headings, rows, class_="rows")


def _card(example: ExampleView) -> Element:
    details = "\n".join(f"{shorten(name, 40)}: {text}" for name, text in example.cells.items())
    caption = tag("figcaption", swatch(example.colour), example.class_name)
    return tag("figure", _cell(example, next(iter(example.images))), caption, title=details)


def _cell(example: ExampleView, name: str) -> Content:
    if name in example.images:
        return tag("img", src=example.images[name], alt=shorten(name, 40))
    return example.cells.get(name, "")


def _describe(values: list[Any], names: Sequence[str]) -> str:
    def word(value: Any) -> str:
        if isinstance(value, bytes):
            return _text(value)
        if isinstance(value, float):
            return f"{value:.7g}"
        return shorten(names[value], _CHARACTERS) if 0 <= value < len(names) else str(value)

    rest = f", ... ({len(values):,} values)" if len(values) > _VALUES else ""
    return shorten(", ".join(map(word, values[:_VALUES])), _CHARACTERS) + rest


def _text(value: bytes) -> str:
    if is_text(value):
        return shorten(value.decode(), _CHARACTERS)
    return f"(binary, {size(len(value))})"


def _thumbnail(data: bytes) -> str | None:
    """A data URL of a small copy of an image, or None if the bytes do not decode as one."""
    sink = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
            image.draft("RGB", (_PIXELS, _PIXELS))
            if image.width * image.height > _MOST_PIXELS:
                return None
            if image.mode.startswith("I"):  # 16 bits, which a conversion would clip to white.
                image = image.convert("I").point(lambda value: value / 256)
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
            image.thumbnail((_PIXELS, _PIXELS))
            image.save(sink, "WEBP", quality=80)
    except Exception:  # Pillow's decoders raise errors of many kinds.
        return None
    return f"data:image/webp;base64,{base64.b64encode(sink.getvalue()).decode()}"
