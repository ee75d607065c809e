"""Recognises what a failed download or checkout leaves under a data file's name."""

import re

from preshuffle.formats.defects import Defect

HEAD = 256  # How many of a file's first bytes tell.

_DOWNLOAD = (
    "Download it again from the address of the raw file, after any login or confirmation that "
    "the site asks for."
)
WEB_PAGE = "it is an HTML page that was saved under this name, and not the data"

_STAND_INS = (
    (
        rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n",
        "it is a Git LFS pointer, and not the data that it points to",
        "Run `git lfs pull` in its repository.",
    ),
    (
        rb"/annex/objects/\S+\s*\Z",
        "it is a git-annex pointer, and not the data that it points to",
        "Run `git annex get` in its repository.",
    ),
    (rb"(<\?xml[^>]*>\s*|<!--.*?-->\s*)*<(!doctype\s+html|html|head)[\s>]", WEB_PAGE, _DOWNLOAD),
    (
        rb"(<\?xml[^>]*>\s*)?<Error>\s*<Code>"
        rb"|(404:? )?(Entry |Repository )?Not Found\s*\Z|Invalid username or password\.\s*\Z",
        "it is a server's error message that was saved under this name, and not the data",
        _DOWNLOAD,
    ),
)


def stand_in(head: bytes) -> Defect | None:
    """What a file that starts with these bytes is, if it only stands in for the data."""
    head = head[:HEAD].removeprefix(b"\xef\xbb\xbf").lstrip()
    for pattern, reason, cure in _STAND_INS:
        if re.match(pattern, head, re.IGNORECASE | re.DOTALL):
            return Defect(reason, cure)
    return None


def refuse_stand_in(head: bytes, path: str) -> None:
    if found := stand_in(head):
        raise found.error(path)
