"""Finds the examples that share a picture, as its captions do, so that they share a split."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preshuffle.errors import DataError
from preshuffle.kernel.arrays import Hashes, Ints, ints, ranks_in_groups, unpack
from preshuffle.kernel.hashing import hash_texts
from preshuffle.kernel.image_header import JPEG, PNG
from preshuffle.options import SplitOptions
from preshuffle.options.values import MEDIA_TYPES
from preshuffle.order.splits import ExactSplits
from preshuffle.records.labels import is_rows
from preshuffle.records.list_names import lists_in_records
from preshuffle.records.marks import codes_of
from preshuffle.records.rows.flat import FlatColumn, as_bytes, flat_columns
from preshuffle.records.schema import Schema

_SEEN = np.dtype([("picture", "<u8"), ("class", "<u8"), ("is_held_out", "?")])
_DEALT = np.dtype([("picture", "<u8"), ("split", "<i2")])


def picture_hashes(examples: pa.Array, schema: Schema, keys: Sequence[str]) -> Hashes | None:
    """A hash of each record's or row's first picture, or 0. None if no feature can hold one.

    The features in `keys` are passed over, since the options already say how they are split.
    """
    if is_rows(examples):
        columns = [x for x in flat_columns(examples) if x.kind == "bytes" and x.role != "text"]
        names = [column.name for column in columns]
    else:
        names = _features_of_bytes(schema)
        columns = list(_in_records(examples, names, schema))
    if not names or any(name.removesuffix("/bytes") in _wholes(keys) for name in names):
        return None
    hashes = np.zeros(len(examples), np.uint64)
    for column in sorted(columns, key=lambda x: _rank(x.name)):
        values = as_bytes(column.values).fill_null(b"")
        found = np.diff(unpack(values)[1]) > 0
        if not _is_declared(column.name, column.role):
            found = np.asarray(pc.or_(pc.starts_with(values, JPEG), pc.starts_with(values, PNG)))
        indices = np.flatnonzero(found)
        rows, firsts = np.unique(column.row_of(indices), return_index=True)
        if (is_new := hashes[rows] == 0).any():
            hashes[rows[is_new]] = hash_texts(values)[indices[firsts[is_new]]] | np.uint64(1)
    return hashes


def _features_of_bytes(schema: Schema) -> list[str]:
    return [name for name, x in schema.items() if x.kind == "bytes" and x.role != "text"]


def _rank(name: str) -> tuple[bool, bool, bool, str]:
    """`image` comes before `conditioning_image`, and masks last: unrelated ones may be equal."""
    word = name.lower().removesuffix("/bytes")
    is_mask = any(part in word for part in ("mask", "label", "annotation", "segment"))
    return is_mask, word not in ("image", "img"), "image" not in word and "img" not in word, name


def _wholes(keys: Sequence[str]) -> set[str]:
    return {key.removesuffix("/bytes") for key in keys}


def _is_declared(name: str, role: str) -> bool:
    """Hugging Face's image is the feature `image/bytes` in a record."""
    return role in MEDIA_TYPES or name.endswith("/bytes")


def _in_records(records: pa.Array, names: Sequence[str], schema: Schema) -> Iterator[FlatColumn]:
    declared = [name for name in names if _is_declared(name, schema[name].role)]
    # One search of the block is quicker than decoding each of many features of text.
    if len(declared) < len(names) and not _has_magic(records):
        names = declared
    for name in names:
        for rows, values, counts in lists_in_records(records, name):
            if values.type == pa.large_binary():
                bounds = np.zeros(len(records) + 1, np.int64)
                bounds[rows + 1] = counts
                yield FlatColumn(name, "bytes", values, bounds.cumsum(), schema[name].role)


def _has_magic(records: pa.Array) -> bool:
    data, offsets = unpack(records)
    whole = data[offsets[0] : offsets[-1]].tobytes()
    return JPEG in whole or PNG in whole


@dataclass
class SeenPictures:
    """The picture of each example that has one, with its class and the side that it is on."""

    parts: list[bytes] = field(default_factory=list)

    def look_at(self, pictures: Hashes, classes: Hashes, splits: pa.DictionaryArray) -> None:
        seen = np.empty(len(pictures), _SEEN)
        seen["picture"], seen["class"] = pictures, classes
        is_held_out = np.asarray(pc.not_equal(splits.dictionary, "train"))
        seen["is_held_out"] = is_held_out[ints(splits.indices)]
        self.parts.append(seen[pictures > 0].tobytes())

    def dealt(self, options: SplitOptions) -> bytes | None:
        """For `DealtPictures`: each split's exact share of each class's pictures.

        None if no picture is shared, or if --split does not draw the splits itself.
        """
        if not options.split or options.split_by:
            return None
        seen = self._seen()
        seen = seen[~seen["is_held_out"]]
        seen = seen[np.lexsort((seen["class"], seen["picture"]))]
        pictures, firsts = np.unique(seen["picture"], return_index=True)
        if len(pictures) == len(seen):
            return None
        _, classes, sizes = np.unique(
            seen["class"][firsts], return_inverse=True, return_counts=True
        )
        splits = ExactSplits(sizes, list(options.split.values()), options.seed)
        dealt = np.empty(len(pictures), _DEALT)
        dealt["picture"] = pictures
        dealt["split"] = splits.of(classes, ranks_in_groups(classes, len(sizes)))
        return dealt.tobytes()

    def check(self, options: SplitOptions, schema: Schema) -> None:
        """Refuses groups or given splits that part the examples of a picture."""
        if not (options.split_by or options.split_from):
            return
        seen = self._seen()
        held_out = np.unique(seen["picture"][seen["is_held_out"]])
        if not (shared := np.isin(held_out, seen["picture"][~seen["is_held_out"]]).sum()):
            return
        cure = "Take out the copies"
        if not options.split_from:
            picture = min(_features_of_bytes(schema), key=_rank, default="image")
            cure += f", or use --split-by {picture} to keep each picture in one split"
        raise DataError(
            f"{shared:,} of the {len(held_out):,} held-out pictures are also in 'train'.\n"
            f"{cure}. If that is meant, add --shared-pictures."
        )

    def _seen(self) -> np.ndarray:
        return np.frombuffer(b"".join(self.parts), _SEEN)


def with_fixed_pictures(dealt: bytes, fixed: Iterable[pa.RecordBatch], splits: list[str]) -> bytes:
    """The result of `SeenPictures.dealt`, in which each fixed `picture` has its `split`.

    One that was in several splits goes to the first of them in `splits`.
    """
    table = np.frombuffer(dealt, _DEALT).copy()
    pictures, chosen = table["picture"].copy(), np.full(len(table), len(splits))
    for rows in fixed:
        own, codes = np.asarray(rows["picture"]), codes_of(rows["split"], splits)
        at = np.searchsorted(pictures, own).clip(max=len(table) - 1)
        is_dealt = (pictures[at] == own) & (codes >= 0)
        np.minimum.at(chosen, at[is_dealt], codes[is_dealt])
    table["split"] = np.where(chosen < len(splits), chosen, table["split"])
    return table.tobytes()


class DealtPictures:
    """The result of `SeenPictures.dealt`."""

    def __init__(self, dealt: bytes) -> None:
        table = np.frombuffer(dealt, _DEALT)
        self._pictures, self._splits = table["picture"].copy(), table["split"].copy()

    def splits_of(self, pictures: Hashes) -> Ints:
        """The index of each one's split."""
        return ints(self._splits[np.searchsorted(self._pictures, pictures)])
