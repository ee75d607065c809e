"""Compares what the kernel reads in rows of CSV with what Arrow reads."""

from unittest import mock

import numpy as np
import pyarrow as pa

from preshuffle import kernel
from preshuffle.kernel.arrays import binary
from preshuffle.kernel.csv_cells import Cells, RowLayout
from preshuffle.records.places import Places
from preshuffle.tables.cell_stats import CellStats, observe, observe_in_place
from preshuffle.tables.convert import TYPES, Conversion, convert


def check_cells(data, syntax):
    """Takes the rows that are as wide as the widest. Returns how many columns were parsed."""
    ends, widths = syntax(data, 1000, final=True)
    if (width := int(widths.max(initial=0))) < 1:
        return 0
    rows = binary(data, np.append(0, ends)).filter(widths == width)
    layout = RowLayout(syntax, width, {f"c{n}": n for n in range(width)})
    names, places = list(layout.columns), Places.counted("in", "line", 0, len(rows))
    with mock.patch.object(kernel, "compiled", None):
        texts = Cells(rows, layout).texts(names)
    cells = Cells(rows, layout)
    assert cells.texts(names[::-1]) == texts

    for comma in False, True:
        expected, found = {}, {name: CellStats() for name in names}
        observe(expected, texts, places, na_words=True, decimal_comma=comma)
        for name in observe_in_place(found, cells, names, places, decimal_comma=comma):
            assert found[name] == expected[name]

    parsed = [(to, *x) for to in ("int", "float") for x in cells.numbers(names, TYPES[to]).items()]
    for to, name, numbers in parsed:
        expected, misfits = convert(texts[name], Conversion(to, may_round=to == "int"))
        assert not len(misfits) and numbers.view(pa.int64()) == expected.view(pa.int64())
    return len(parsed)
