"""The short cuts through CSV give what the way through Arrow's texts gives."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest

from preshuffle import kernel
from preshuffle.kernel.text import RowSyntax
from tests.kernel.cell_checks import check_cells

pytestmark = pytest.mark.skipif(kernel.compiled is None, reason="the kernel was not compiled")

CSV = RowSyntax(",", '"')
PIECES = [*'017..-+e,"é/:x \n\r', "00", "123", "4567", "NA", "true", "y" * 30]


def as_bytes(text):
    return np.frombuffer(text.encode(), np.uint8)


def test_every_short_cell_of_digits_points_and_signs():
    cells = ["".join(x) for n in range(6) for x in itertools.product("09.-", repeat=n)]
    assert check_cells(as_bytes(",".join(cells)), CSV) > 200


@pytest.mark.parametrize("digits", range(1, 21))
def test_numbers_are_the_nearest_floats(digits):
    draw = random.Random(digits)

    def row():
        whole = draw.choice(["", "-"]) + "".join(draw.choices("0123456789", k=digits))
        at = draw.randint(whole.startswith("-"), len(whole))
        return f'{whole},{whole[:at]}.{whole[at:]},"{whole}",{draw.choice([whole, ""])}\n'

    parsed = check_cells(as_bytes("".join(row() for _ in range(300))), CSV)
    assert parsed == 7 or digits > 15


@pytest.mark.parametrize("syntax", [CSV, RowSyntax(";", "'"), RowSyntax("\t")], ids=str)
def test_rows_of_any_cells(syntax):
    draw, quote = random.Random(0), syntax.quote

    def cell():
        text = "".join(draw.choices(PIECES, k=draw.randint(0, 4))).replace('"', quote or '"')
        if quote and draw.random() < 0.7:
            return quote + text.replace(quote, 2 * quote) + quote
        return text if draw.random() < 0.1 else text.replace("\n", "").replace("\r", "")

    for _ in range(60):
        width, line_end = draw.choice([1, 2, 5, 40]), draw.choice(["\n", "\r\n", "\r"])
        rows = (syntax.delimiter.join(cell() for _ in range(width)) for _ in range(9))
        data = as_bytes(line_end.join(rows))
        with mock.patch.object(kernel, "compiled", None):
            expected = syntax(data, 99, final=True)
        assert np.array_equal(syntax(data, 99, final=True), expected)
        check_cells(data, syntax)
