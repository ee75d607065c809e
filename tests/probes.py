"""Measures a Beam graph from outside, and makes its work as unreliable as a cluster's."""

import contextlib
import itertools
import pickle
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import ClassVar

import apache_beam as beam
from apache_beam.pipeline import PipelineVisitor

from preshuffle.transforms._runtime.monitor import Monitor
from preshuffle.transforms._runtime.transport import Transport

_SIZES = []  # Beam pickles the probes, so they find their `Sizes` by its place here.


@dataclass
class Sizes:
    """Pickled bytes, by the name of the step."""

    elements: Counter = field(default_factory=Counter)  # The largest.
    side_inputs: Counter = field(default_factory=Counter)  # All its elements.
    keys: defaultdict = field(default_factory=lambda: defaultdict(Counter))  # Each key's elements.
    parcels: defaultdict = field(
        default_factory=lambda: defaultdict(Counter)
    )  # How many those are.

    @property
    def groups(self):
        return Counter({step: max(keys.values()) for step, keys in self.keys.items()})


class _Graph(PipelineVisitor):
    def __init__(self):
        self.outputs, self.grouped, self.broadcast = [], set(), set()

    def visit_transform(self, node):
        self.broadcast |= {side.pvalue for side in node.side_inputs}
        if isinstance(node.transform, beam.GroupByKey):
            self.grouped |= set(node.inputs)
        elif isinstance(node.transform, beam.ParDo | beam.Flatten):
            self.outputs += node.outputs.values()


def measure(pipeline, steps=""):
    """Puts a probe on each PCollection whose step matches. The result fills as the graph runs."""
    graph = _Graph()
    pipeline.visit(graph)
    _SIZES.append(Sizes())
    for number, output in enumerate(graph.outputs):
        roles = output in graph.grouped, output in graph.broadcast
        step = output.producer.full_label
        if re.search(steps, step):
            output | f"Probe{number}" >> beam.Map(_note, len(_SIZES) - 1, step, *roles)
    return _SIZES[-1]


def _note(element, which, step, grouped, broadcast):
    sizes, size = _SIZES[which], len(pickle.dumps(element, protocol=5))
    sizes.elements[step] = max(sizes.elements[step], size)
    if grouped:
        sizes.keys[step][element[0]] += size
        sizes.parcels[step][element[0]] += 1
    if broadcast:
        sizes.side_inputs[step] += size


class WorkerLost(Exception):
    pass


class Flaky(Monitor):
    """Each piece of work dies amid its records, is abandoned after one result, and then is done."""

    lost: ClassVar = Counter()  # By phase.
    _dying = False

    def advance(self, phase, nbytes):
        if Flaky._dying:
            Flaky.lost[phase] += 1
            raise WorkerLost

    def watch(self, work):
        Flaky._dying = True
        try:
            with contextlib.suppress(WorkerLost):
                list(work())
        finally:
            Flaky._dying = False
        list(itertools.islice(work(), 1))
        return work()


class Unordered(Transport):
    """A shuffle promises no order among the values of a key."""

    def receive(self, tickets):
        tickets = list(tickets)
        return super().receive(random.Random(len(tickets)).sample(tickets, len(tickets)))
