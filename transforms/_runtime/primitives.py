"""The few Beam operations from which the transforms are made."""

import copyreg
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import apache_beam as beam
import msgspec
import pyarrow as pa

from preshuffle.errors import UsageError
from preshuffle.planning.positions import NumberedBlock, Placement
from preshuffle.records.block import PASS_ON, Block, Parcel, PlannedBatch, TableBlock
from preshuffle.transforms._runtime import versions
from preshuffle.transforms._runtime.context import context_of
from preshuffle.transforms._runtime.monitor import Monitor
from preshuffle.transforms._runtime.transport import Transport
from preshuffle.transforms._runtime.uncopied import Slot, Uncopied

Work: TypeAlias = Callable[..., Iterable[Any]]

_KEYS, _ODD = 1 << 63, 0x1E3779B97F4A7C15
_INVERSE = pow(_ODD, -1, _KEYS)


class UnhintedTransform(beam.PTransform):
    """A transform whose annotations are for people and mypy. Beam would act on them."""

    def default_type_hints(self) -> None:
        return None


def transform(function: Callable[..., Any]) -> Callable[..., beam.PTransform]:
    """Like `beam.ptransform_fn`, which would also print all the arguments into the graph."""

    class Composite(UnhintedTransform):
        def __init__(self, *arguments: Any, **named: Any) -> None:
            super().__init__(function.__name__)
            self._arguments, self._named = arguments, named

        def expand(self, given: Any) -> Any:
            return function(given, *self._arguments, **self._named)

    return Composite


def _scrambled(key: int) -> int:
    """Spark's hash would send keys that differ only in their high bits to the same task."""
    return int(key) * _ODD % _KEYS


def _plain(key: int) -> int:
    return key * _INVERSE % _KEYS


class OwnElement:
    """The declared type of the elements within a step, which selects their coder."""


class _ElementCoder(beam.coders.Coder):
    """Beam measures elements even between fused steps, and by default encodes them to do so."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return min(int(getattr(value, "nbytes", 0)), 1 << 30)  # Beam keeps it in 32 bits.

    def as_deterministic_coder(self, step_label: str, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(f"{step_label} compares elements that each hold many examples.\n{PASS_ON}")


# msgspec's own way has `pickle` look for the name in every module, which takes milliseconds.
copyreg.pickle(msgspec.UnsetType, lambda _: (msgspec.UnsetType, ()))

for _kind in (OwnElement, Block, TableBlock, NumberedBlock, Placement, PlannedBatch):
    beam.coders.registry.register_coder(_kind, _ElementCoder)


class _Work(beam.DoFn):
    def __init__(self, work: Work, monitor: Monitor) -> None:
        self._work, self._monitor = work, monitor
        self._driver_has = versions.installed()

    def default_type_hints(self) -> None:
        return None

    def __dir__(self) -> list[str]:
        # Beam searches every listed method for state and timers, eight times over for each step.
        # With all that a DoFn inherits, that is a third of a small build.
        return ["process"]

    def process(self, element, *arguments):  # type: ignore[no-untyped-def]  # Beam acts on hints.
        # Not in `setup`: Flink and Spark would learn of an error there only after three minutes.
        versions.check_same(self._driver_has)
        return self._monitor.watch(lambda: self._work(element, *arguments))


class _LocalWork(_Work, Uncopied):
    """Pickling each function four times over would be a third of a small build."""


@transform
def Each(elements: beam.PCollection, work: Work, *arguments: Any, gives: Any = OwnElement) -> Any:
    """`FlatMap(work, *arguments)`, watched by the monitor and with a cheap coder.

    Local workers share `work`, and each has its own copy of `arguments`.
    """
    context = context_of(elements.pipeline)
    do = beam.ParDo((_LocalWork if context.is_local else _Work)(work, context.monitor), *arguments)
    return elements | "Work" >> do.with_output_types(gives)


@transform
def Once(begin: beam.pvalue.PBegin, work: Callable[..., Any], *arguments: Any) -> Any:
    """The one element `work(*arguments)`, computed by a worker. Apply it to the pipeline."""
    return begin | beam.Impulse() | Each(lambda _, *given: [work(*given)], *arguments)


@transform
def Shared(begin: beam.pvalue.PBegin, work: Callable[..., Any], *arguments: Any) -> Any:
    """Like `Once`, for a large element that is only read, and only as a side input.

    The workers of a local run all get the very same object. Beam would keep a copy for each step
    that takes it, and make another for each worker.
    """
    if not context_of(begin.pipeline).is_local:
        return begin | Once(work, *arguments)
    slot = Slot()
    return begin | Once(lambda *given: slot.holding(work(*given)), *arguments)


def Only(kind: type) -> beam.PTransform:
    """The elements of one type."""
    only = Each(
        lambda x: [x] if isinstance(x, kind) else [],
        gives=kind if kind in (Block, TableBlock) else OwnElement,
    )
    return f"Only{kind.__name__}" >> only


@transform
def Gather(
    elements: beam.PCollection,
    key: Callable[[Any], int],
    work: Work,
    *arguments: Any,
    gives: Any = OwnElement,
) -> Any:
    """Calls `work(key, elements, *arguments)` for the small elements that share each key."""
    return (
        elements
        | "Key"
        >> Each(lambda element: [(_scrambled(key(element)), element)], gives=tuple[int, OwnElement])
        | beam.GroupByKey()
        | "Work"
        >> Each(
            lambda group, *given: work(_plain(group[0]), group[1], *given), *arguments, gives=gives
        )
    )


def _if_parcel(element: Any) -> list[Parcel]:
    return [element] if isinstance(element, Parcel) else []


@transform
def Send(elements: beam.PCollection, work: Work = _if_parcel, *arguments: Any) -> Any:
    """Sends the parcels that `work(element, *arguments)` gives, for a `Receive` to gather.

    By default, it sends the elements that are parcels.
    """
    transport, name = context_of(elements.pipeline).transport, uuid.uuid4().hex[:8]

    def send(element: Any, *arguments: Any) -> Iterator[tuple[int, bytes]]:
        tickets = transport.send(name, work(element, *arguments))
        return ((_scrambled(key), ticket) for key, ticket in tickets)

    return elements | Each(send, *arguments, gives=tuple[int, bytes])


@transform
def Receive(
    sent: tuple[beam.PCollection, ...], work: Work, *arguments: Any, gives: Any = OwnElement
) -> Any:
    """Calls `work(key, rows, *arguments)` for the parcels that share each key.

    It takes a tuple of what `Send` gives. `rows` is an iterable of record batches, in no order,
    that is read lazily and can be read again.
    """
    transport = context_of(sent[0].pipeline).transport

    def receive(group: tuple[int, Iterable[bytes]], *arguments: Any) -> Iterator[Any]:
        key, tickets = group
        yield from work(_plain(key), _Received(transport, tickets), *arguments)
        transport.release(tickets)

    merged = sent[0] if len(sent) == 1 else sent | beam.Flatten()
    return merged | beam.GroupByKey() | "Work" >> Each(receive, *arguments, gives=gives)


@dataclass(frozen=True)
class _Received:
    transport: Transport
    tickets: Iterable[bytes]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self.transport.receive(self.tickets)
