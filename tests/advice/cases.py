"""A case provokes a message, and then follows each piece of its advice."""

import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pytest

from preshuffle import PreshuffleError
from preshuffle.options import flag
from tests.quick_read import save
from tests.rows import write_parquet
from tests.support import example, write_records


class Case(NamedTuple):
    files: dict
    options: dict
    message: str
    cures: tuple  # Each has its changes to the options, in which None leaves one out, and a result.

    def follow(self, attempt):
        """`attempt` gives the warnings and the examples for some options, in the current folder."""
        for name, content in self.files.items():
            _write(Path("in", name), content)
        options = {"input": "in", **self.options}
        try:
            said = attempt(**options)[0]
        except PreshuffleError as error:
            said = str(error)
        assert re.search(self.message, said, re.DOTALL), said
        for changes, expected in self.cures:
            assert all(flag(name) in said for name in changes.keys() - options.keys()), said
            cured = {name: x for name, x in (options | changes).items() if x is not None}
            warnings, found = attempt(**cured)
            assert found == expected, changes
            assert not re.search(self.message, warnings, re.DOTALL), changes


def case(files, options, message, *cures):
    return pytest.param(Case(files, options, message, cures), id=re.sub(r"\W+", " ", message))


def _write(path, content):
    """A list is records, and a dict or a table is Parquet."""
    if isinstance(content, list):
        write_records(path, [x if isinstance(x, bytes) else example(**x) for x in content])
    elif isinstance(content, dict | pa.Table):
        write_parquet(path, content)
    else:
        save(path, content)
