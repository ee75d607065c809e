"""Checks what the user's own transforms have passed on from one step to the next.

A build without such transforms has no guard, and pays nothing.
"""

import zlib
from collections import Counter
from collections.abc import Iterable

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from preshuffle.errors import UsageError
from preshuffle.records.block import PASS_ON, ManyExamples, copy_of, write_stream
from preshuffle.transforms._runtime.primitives import Each, Once, transform

_CONTAINERS = type(beam.typehints.List[int]), type(beam.typehints.Tuple[int, int])


@transform
def Guard(given: tuple[beam.PCollection, ...], sender: str, receiver: str) -> beam.PCollection:
    """Takes the elements as they arrived and as they were sent.

    It holds them back until it knows that none was lost, added or changed.
    """
    arrived, sent = given
    kind, inferred = sent.element_type, arrived.element_type
    is_other_class = isinstance(inferred, type) and not issubclass(kind, inferred)
    if is_other_class or isinstance(inferred, _CONTAINERS):
        name = getattr(inferred, "__name__", inferred)
        raise UsageError(f"{receiver} expects {kind.__name__}s, and gets {name}.\n{PASS_ON}")
    if not arrived.windowing.is_default():
        arrived |= beam.WindowInto(beam.window.GlobalWindows())

    def compare(before: Iterable[int], after: Iterable[int]) -> None:
        expected, found = Counter(before), Counter(after)
        if found != expected:
            raise UsageError(
                f"{sender} gave {expected.total():,} {kind.__name__}s, and {receiver} gets "
                f"{(expected & found).total():,} of them and {(found - expected).total():,} other "
                f"or repeated elements.\n{PASS_ON}"
            )

    sums = [
        AsIter(elements | label >> Each(lambda element: [_checksum(element)]))
        for label, elements in (("Sent", sent), ("Arrived", arrived))
    ]
    verdict = AsSingleton(sent.pipeline | "Compare" >> Once(compare, *sums))
    return arrived | "Release" >> Each(lambda element, _: [element], verdict, gives=kind)


def _checksum(value: object) -> int:
    """Of the values alone, since pickling may lay them out anew. It leaves out the plan."""
    if isinstance(value, pa.RecordBatch):
        write_stream(sink := pa.BufferOutputStream(), copy_of(value))
        return zlib.crc32(sink.getvalue())
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, ManyExamples | pa.Table):
        parts = value.to_batches() if isinstance(value, pa.Table) else vars(value).values()
        return zlib.crc32(np.array(list(map(_checksum, parts))).tobytes())
    return zlib.crc32(ascii(value).encode()) if isinstance(value, int | np.integer | str) else 0
