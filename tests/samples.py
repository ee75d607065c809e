"""The same numbered examples in each input format, and their ids in any built dataset."""

import json

import preshuffle
from tests.quick_read import save
from tests.rows import write_json, write_parquet
from tests.support import example, write_records


def row(number):
    return {
        "id": number,
        "label": ("cat", "dog", "eel")[number % 3],
        "fold": ("train", "train", "train", "dev", "test")[number % 5],
        "score": number / 10 + 0.05,
    }


def _separated(mark):
    def write(path, rows):
        lines = [rows[0].keys(), *(one.values() for one in rows)]
        save(path, "".join(mark.join(map(str, cells)) + "\n" for cells in lines))

    return write


_WRITERS = {
    "tfrecord": lambda path, rows: write_records(path, (example(**one) for one in rows)),
    "csv": _separated(","),
    "tsv": _separated("\t"),
    "json": lambda path, rows: save(path, json.dumps(rows)),
    "jsonl": write_json,
    "parquet": lambda path, rows: write_parquet(
        path, {name: [one[name] for one in rows] for name in rows[0]}, row_group_size=7
    ),
}
FORMATS = list(_WRITERS)


def write_rows(path, rows):
    """In the format of the path's suffix."""
    _WRITERS[path.suffix[1:]](path, list(rows))
    return path


def ids_by_split(folder, feature="id"):
    splits = json.loads((folder / "manifest.json").read_text())["splits"]
    return {
        split: {x for b in preshuffle.load(folder, split) for x in b.table[feature].to_pylist()}
        for split in splits
    }
