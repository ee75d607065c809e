"""The few Beam operations from which the transforms are made."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa

from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.records.block import Block, Parcel
from preshuffle.transforms._runtime.beam_internals import StatelessDoFn, UnhintedTransform
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.monitor import Monitor
from preshuffle.transforms._runtime.transport import Transport


class _Element:
    """The declared type of the elements within a step, which selects their coder."""


class _ElementCoder(beam.coders.Coder):
    """Beam measures elements even between fused steps, and by default encodes them to do so."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return min(int(getattr(value, "nbytes", 0)), 1 << 30)  # Beam keeps it in 32 bits.


for _kind in (_Element, Block, NumberedBlock, Placement):
    beam.coders.registry.register_coder(_kind, _ElementCoder)


class _Work(StatelessDoFn):
    def __init__(self, work: Callable[..., Iterable[Any]], monitor: Monitor) -> None:
        self._work, self._monitor = work, monitor

    def process(self, element, *arguments):  # type: ignore[no-untyped-def]  # Beam acts on hints.
        return self._monitor.watch(lambda: self._work(element, *arguments))


class Each(UnhintedTransform):
    """`FlatMap(work, *arguments)`, watched by the monitor and with a cheap coder."""

    def __init__(
        self, work: Callable[..., Iterable[Any]], *arguments: Any, gives: Any = _Element
    ) -> None:
        super().__init__()
        self._work, self._arguments, self._gives = work, arguments, gives

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        work = _Work(self._work, context_of(elements.pipeline).monitor)
        return elements | "Work" >> beam.ParDo(work, *self._arguments).with_output_types(
            self._gives
        )


class Once(UnhintedTransform):
    """The one element `work(*arguments)`, computed by a worker. Apply it to the pipeline."""

    def __init__(self, work: Callable[..., Any], *arguments: Any) -> None:
        super().__init__()
        self._work, self._arguments = work, arguments

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        work = self._work
        return begin | beam.Impulse() | Each(lambda _, *given: [work(*given)], *self._arguments)


class Only(UnhintedTransform):
    """The elements of one type."""

    def __init__(self, kind: type) -> None:
        super().__init__(f"Only{kind.__name__}")
        self._kind = kind

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        kind = self._kind
        return elements | Each(
            lambda element: [element] if isinstance(element, kind) else [],
            gives=kind if kind is Block else _Element,
        )


class Gather(UnhintedTransform):
    """Calls `work(key, elements, *arguments)` for the small elements that share each key."""

    def __init__(
        self, key: Callable[[Any], int], work: Callable[..., Iterable[Any]], *arguments: Any
    ) -> None:
        super().__init__()
        self._key, self._work, self._arguments = key, work, arguments

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        key, work = self._key, self._work
        return (
            elements
            | "Key" >> Each(lambda element: [(key(element), element)], gives=tuple[int, _Element])
            | beam.GroupByKey()
            | "Work" >> Each(lambda group, *given: work(*group, *given), *self._arguments)
        )


class Send(UnhintedTransform):
    """Sends the parcels that `work(element, *arguments)` gives, for a `Receive` to gather.

    By default, it sends the elements that are parcels.
    """

    def __init__(
        self, work: Callable[..., Iterable[Parcel]] | None = None, *arguments: Any
    ) -> None:
        super().__init__()
        self._work, self._arguments = work or _if_parcel, arguments

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        work, transport, name = (
            self._work,
            context_of(elements.pipeline).transport,
            uuid.uuid4().hex[:8],
        )

        def send(element: Any, *arguments: Any) -> Iterator[tuple[int, bytes]]:
            for parcel in work(element, *arguments):
                if (ticket := transport.send(name, parcel)) is not None:
                    yield parcel.key, ticket

        return elements | Each(send, *self._arguments, gives=tuple[int, bytes])


def _if_parcel(element: Any) -> list[Parcel]:
    return [element] if isinstance(element, Parcel) else []


class Receive(UnhintedTransform):
    """Calls `work(key, rows, *arguments)` for the parcels that share each key.

    It takes a tuple of what `Send` gives. `rows` is an iterable of record batches, in no order,
    that is read lazily and can be read again.
    """

    def __init__(
        self, work: Callable[..., Iterable[Any]], *arguments: Any, gives: Any = _Element
    ) -> None:
        super().__init__()
        self._work, self._arguments, self._gives = work, arguments, gives

    def expand(self, sent: tuple[beam.PCollection, ...]) -> beam.PCollection:
        work, transport = self._work, context_of(sent[0].pipeline).transport

        def receive(group: tuple[int, Iterable[bytes]], *arguments: Any) -> Iterator[Any]:
            key, tickets = group
            yield from work(key, _Received(transport, tickets), *arguments)
            transport.release(tickets)

        merged = sent[0] if len(sent) == 1 else sent | beam.Flatten()
        return (
            merged
            | beam.GroupByKey()
            | "Work" >> Each(receive, *self._arguments, gives=self._gives)
        )


@dataclass(frozen=True)
class _Received:
    transport: Transport
    tickets: Iterable[bytes]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self.transport.receive(self.tickets)
