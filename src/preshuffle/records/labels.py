"""Reads each example's label, for `--class-by` and `--split-by`, from a record or from a row.

A row has the label that its record would have, so that every output format has the same order.
Only a float64 that a record would round has a label of its own, so that ids do not merge.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from numpy.lib.stride_tricks import sliding_window_view

from preshuffle.errors import listing, suggestion
from preshuffle.kernel import frames
from preshuffle.kernel.arrays import Bools, Hashes, Ints, bounds_of, ints, unpack
from preshuffle.kernel.example import Feature, features_of, find_feature, values_of
from preshuffle.kernel.gather import gather
from preshuffle.kernel.hashing import hash_texts
from preshuffle.options import SOURCE, SplitOptions
from preshuffle.order.splits import split_of_groups
from preshuffle.records.encoder import serialize_leniently
from preshuffle.records.float_names import float32_name, float_name
from preshuffle.records.list_names import list_names, lists_in_records
from preshuffle.records.rows.flat import FlatColumn, as_float, as_integer, flat_columns

TEXT = pa.large_string()
NO_LABEL = "no label"
"""What -1 is called in a label whose own names are like "-1"."""


class Unlabelled(Exception):
    """Some records have no value, or several, of a feature. The message describes the first."""

    def __init__(self, rows: Ints, feature: str, first: bytes) -> None:
        super().__init__(".\n".join(complaint(first, feature)))
        self.rows = rows
        self.feature = feature


def constant(text: str, length: int) -> pa.DictionaryArray:
    """A column that has the same text in every row."""
    zeros = np.zeros(length, np.int8)
    return pa.DictionaryArray.from_arrays(zeros, pa.array([text], TEXT), safe=False)


def hash_labels(labels: pa.DictionaryArray) -> Hashes:
    return hash_texts(labels.dictionary).take(np.asarray(labels.indices))


def labels_of(
    records: pa.Array,
    features: Sequence[str],
    source: str | pa.DictionaryArray,
    value_names: Mapping[str, Sequence[str]],
    takes_lists: bool = False,
) -> pa.DictionaryArray:
    """Each record's label as text; the dictionary holds each label that occurs, once.

    `value_names` names the values 0, 1, ... of some features. The values of several features are
    joined with a slash, so a slash within a value is written %2F. With `takes_lists`, a feature may
    have several values.
    """
    sources = constant(source, len(records)) if isinstance(source, str) else source
    parts = [
        sources if name == SOURCE else _values(records, name, value_names.get(name), takes_lists)
        for name in features
    ]
    if len(parts) == 1:
        return parts[0]
    escaped = [_escape(part.dictionary).take(part.indices) for part in parts]
    return pc.binary_join_element_wise(*escaped, pa.scalar("/", TEXT)).dictionary_encode()


def splits_of(
    records: pa.Array,
    options: SplitOptions,
    source: str | pa.DictionaryArray,
    value_names: Mapping[str, Sequence[str]],
) -> pa.DictionaryArray:
    """The split that `--split-by` gives each record. Without that option, it is `train`."""
    if not (options.split and options.split_by):
        return constant("train", len(records))
    name, *others = options.split_by
    if not others and name != SOURCE and name not in value_names and not is_rows(records):
        # Groups such as user ids seldom repeat, so this skips the dictionary of `labels_of`.
        texts = _decode(find_feature(records, name).fill_null(b""))
        groups = hash_texts(_complete(texts, records, name, takes_lists=True))
    else:
        groups = hash_labels(labels_of(records, options.split_by, source, value_names, True))
    chosen = split_of_groups(groups, list(options.split.values()), options.seed)
    return pa.DictionaryArray.from_arrays(chosen, pa.array(list(options.split), TEXT))


def _escape(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(
        pc.replace_substring_regex(texts, "%((25)*2F)", r"%25\1"), "/", "%2F"
    )


def part_of(labels: pa.Array, index: int) -> pa.Array:
    """The value of the feature at `index`, from labels that `labels_of` joined from several."""
    part = pc.replace_substring(pc.list_element(pc.split_pattern(labels, "/"), index), "%2F", "/")
    return pc.replace_substring_regex(part, "%25((25)*2F)", r"%\1")


def _values(
    records: pa.Array, name: str, value_names: Sequence[str] | None, takes_lists: bool
) -> pa.DictionaryArray:
    # Labels repeat, so only the distinct ones are decoded.
    if is_rows(records):
        found = _single_values(records, name).dictionary_encode("encode")
        texts = _as_texts(found.dictionary)
    else:
        found = find_feature(records, name).fill_null(b"").dictionary_encode()
        texts = _decode(found.dictionary)
    if value_names:
        numbers, names = pa.array(np.arange(len(value_names))).cast(TEXT), [*value_names]
        if has_negative_name(names) and not takes_lists:
            numbers, names = pa.concat_arrays([numbers, pa.array(["-1"], TEXT)]), [*names, NO_LABEL]
        texts = pc.coalesce(pa.array(names, TEXT).take(pc.index_in(texts, numbers)), texts)
    if texts.null_count:
        return _complete(texts.take(found.indices), records, name, takes_lists).dictionary_encode()
    distinct = texts.dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(found.indices), distinct.dictionary)


def has_negative_name(names: Sequence[str]) -> bool:
    return any(name.startswith("-") for name in names)


def _complete(texts: pa.Array, records: pa.Array, name: str, takes_lists: bool) -> pa.Array:
    """Fills in the names of lists among the texts of single values, and raises for the rest."""
    if texts.null_count and takes_lists:
        for rows, values, counts in _lists(records, name):
            at = np.full(len(texts), -1)
            at[rows] = np.arange(len(rows))
            names = list_names(values, bounds_of(counts)).take(pa.array(at, mask=at < 0))
            texts = pc.coalesce(texts, names)
    if texts.null_count:
        rows = np.flatnonzero(np.asarray(texts.is_null()))
        raise Unlabelled(rows, name, example_at(records, int(rows[0])))
    return texts


def _lists(records: pa.Array, name: str) -> Iterator[tuple[Ints, pa.Array, Ints]]:
    """The records or rows that have values of this feature, those values, and how many each has."""
    if not is_rows(records):
        yield from lists_in_records(records, name)
    elif (column := _column(records, name)) and column.bounds is not None and len(column.values):
        rows = np.flatnonzero(counts := np.diff(column.bounds))
        yield rows, column.values, counts[rows]


def is_rows(examples: pa.Array) -> bool:
    return bool(pa.types.is_struct(examples.type))


def example_at(records: pa.Array, row: int) -> bytes:
    """One record or row as a serialized Example."""
    one = records.slice(row, 1)
    examples = serialize_leniently(one) if is_rows(one) else frames.payloads(one)
    return bytes(examples[0].as_py())


def _column(rows: pa.StructArray, name: str) -> FlatColumn | None:
    """The values that a record would have under this name."""
    # So `image/bytes` names an image's bytes, and a tensor is the list of its values.
    outer = [name[:at] for at, letter in enumerate(name) if letter == "/"]
    column = next(flat_columns(rows, only=name, tensors=[name, *outer], structs=outer), None)
    if column is None:
        return None
    values, bounds = column.values, column.bounds
    if column.kind == "float":
        is_narrow = values.type in (pa.float16(), pa.float32())
        values = values.cast(pa.float32()) if is_narrow else as_float(values)
    elif column.kind != "bytes" and not pa.types.is_integer(values.type):
        values = as_integer(values)
    if bounds is not None and values.null_count:
        bounds = bounds_of(ints(np.asarray(values.is_valid())))[bounds]
        values = values.drop_null()
    return column._replace(values=values, bounds=bounds)


def _single_values(rows: pa.StructArray, name: str) -> pa.Array:
    """A column's values, with a null for each row that has none or several."""
    if (column := _column(rows, name)) is None:
        return pa.nulls(len(rows), TEXT)
    if column.bounds is None:
        return column.values
    return column.values.take(pa.array(column.bounds[:-1], mask=np.diff(column.bounds) != 1))


def _as_texts(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(TEXT)
    name = float_name if pa.types.is_float64(values.type) else _as_text
    return pa.array([None if x is None else name(x) for x in values.to_pylist()], TEXT)


def _decode(features: pa.Array) -> pa.Array:
    """The text of each serialized Feature's only value, or null if it has none or several."""
    data, offsets = unpack(features)
    sizes = np.diff(offsets)
    head = sliding_window_view(np.append(data, np.zeros(14, np.uint8)), 14)[offsets[:-1]]
    # A Feature with one short value is: its kind's tag, a length, 0x0A, a length, and the value.
    # Such features are decoded together here, and any others one by one with protobuf.
    usual = (
        (sizes < 128) & (head[:, 1] == sizes - 2) & (head[:, 2] == 0x0A) & (head[:, 3] == sizes - 4)
    )
    is_text: Bools = usual & (head[:, 0] == 0x0A)
    if is_text.all():
        with contextlib.suppress(pa.ArrowInvalid):
            return gather(data, offsets[:-1] + 4, sizes - 4).cast(TEXT)
    numbers, lengths = _varints(head[:, 4:])
    is_number: Bools = usual & (head[:, 0] == 0x1A) & (lengths == sizes - 4)
    texts = pa.array(numbers, mask=~is_number).cast(TEXT)
    if is_text.any():
        try:
            words = pc.binary_slice(features.filter(is_text), 4, 128).cast(TEXT)
            texts = pc.replace_with_mask(texts, is_text, words)
        except pa.ArrowInvalid:
            is_text[:] = False
    others = ~(is_number | is_text)
    if others.any():
        decoded = [_decode_one(feature) for feature in features.filter(others).to_pylist()]
        texts = pc.replace_with_mask(texts, others, pa.array(decoded, TEXT))
    return texts


def _varints(rows: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> tuple[Ints, Ints]:
    """The varint that starts each row, and its length."""
    lengths = np.argmax(rows < 0x80, axis=1) + 1
    numbers = np.zeros(len(rows), np.int64)
    for place in range(lengths.max(initial=0)):
        numbers |= ((rows[:, place] & 0x7F) * (place < lengths)).astype(np.int64) << 7 * place
    return numbers, lengths


def _decode_one(feature: bytes) -> str | None:
    try:
        parsed = Feature.FromString(feature)
        kind = parsed.WhichOneof("kind") or "bytes_list"
        (value,) = getattr(parsed, kind).value
    except (DecodeError, ValueError):
        return None
    return _as_text(value)


def _as_text(value: bytes | float) -> str:
    if isinstance(value, bytes) and b"\\udc" not in value:
        # The same text as below, many times sooner for the bytes of an image.
        escaped = value.decode(errors="surrogateescape").encode(errors="backslashreplace")
        return escaped.replace(b"\\udc", b"\\x").decode()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return float32_name(value) if isinstance(value, float) else str(value)


def complaint(payload: bytes, name: str, *, is_column: bool = False) -> tuple[str, str]:
    """The cause and the cure, for a record that has no single value of this feature.

    `is_column` says that the record comes from a table, where a missing feature is an empty cell.
    """
    features = features_of(payload)
    if is_column:
        features.setdefault(name, Feature())
    if not features:
        return (
            f"there is no feature {name!r}, as the record is not a tf.train.Example with features",
            "Leave out --class-by and --split-by to shuffle such records as they are.",
        )
    others = sorted(features.keys() - {name})
    choices = f"The record's features are {listing(sorted(features), 50)}."
    if name not in features:
        return f"there is no feature {name!r}", suggestion(name, others) + choices
    count = len(values_of(features[name]))
    problem = f"has {count} values" if count else "is empty"
    return (
        f"the feature {name!r} {problem}",
        f"Name one with a single value in every record. {choices}",
    )
