"""The metadata that other programs keep in a schema, and trust more than the schema itself."""

from collections.abc import Callable, Mapping

import pyarrow as pa

from preshuffle.records.given_names import GivenNames
from preshuffle.records.rows import hugging_face
from preshuffle.records.rows.to_python import key_of
from preshuffle.records.rows.types import caseless


def united_metadata(
    a: pa.Schema, b: pa.Schema, place_in_a: Callable[[str], str], place_in_b: Callable[[str], str]
) -> Mapping[bytes, bytes] | None:
    """That of the first schema that has any, but with the longer list of each label's names."""
    arrow = a.with_metadata(a.metadata or b.metadata or {})
    known = {
        caseless(name): GivenNames(name, names, place_in_a(name))
        for name, names in hugging_face.label_names(a).items()
    }
    for name, names in hugging_face.label_names(b).items():
        ours = known.get(caseless(name), GivenNames(name, (), ""))
        ours.check_same(GivenNames(name, names, place_in_b(name)), is_table=True)
        if len(names) > len(ours.names) and a.metadata:
            column = key_of(name, b.names) or name
            arrow = hugging_face.with_feature_of(arrow, b, column)
    return arrow.metadata or None
