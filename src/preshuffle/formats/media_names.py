"""Tells images, masks and recordings by their names."""

import re

# A file with such a suffix must be an image, or audio, even if its format cannot be decoded.
SUFFIXES = {
    "image": (
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
        *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".jxl"),
    ),
    "audio": (
        *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au"),
        *(".sph", ".caf", ".m4a", ".aac", ".wma"),
    ),
}

MASK_WORD = (
    r"(?:mask|label(?:_?ids|map)?|ann|annot|annotation|seg|segmap|segmentation(?:_?class|_?object)?"
    r"|gt(?:_?fine|_?coarse)?|ground[-_ ]?truth|trimap)s?"
)
"""A regular expression for the words by which people name masks and their folders."""

_MASK_NAME = re.compile(rf"(?<![a-z]){MASK_WORD}(?![a-z])")


def kind_by_suffix(file_name: str) -> str | None:
    name = file_name.lower()
    return next((kind for kind, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def is_mask_name(name: str) -> bool:
    return bool(_MASK_NAME.search(name.lower()))
