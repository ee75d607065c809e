"""Checks what the transforms that take a user's own elements are given."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import apache_beam as beam

from preshuffle.errors import UsageError
from preshuffle.inputs.elements.collecting import Function, no_examples
from preshuffle.inputs.elements.plain_values import field_of
from preshuffle.options import FUNCTION, Options
from preshuffle.reading.inheritance import inherit
from preshuffle.records.block import ManyExamples
from preshuffle.transforms._runtime.primitives import UnhintedTransform
from preshuffle.transforms._runtime.step import IN_NO_PIPELINE, checked

Elements: TypeAlias = beam.PCollection | Mapping[str, beam.PCollection]


class TransformOfElements(UnhintedTransform):
    """Takes options, keywords that go over them, and a name or a function for classes and keys."""

    refused: ClassVar[Sequence[str]]  # The options that it cannot honour.
    why_refused: ClassVar[str] = IN_NO_PIPELINE

    def __init__(
        self,
        options: Options | None = None,
        *,
        class_by: Function | str | None = None,
        order_by: Function | str | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__()
        step = type(self).__name__
        options = checked(Options() if options is None else options, step, ())
        if class_by and options.class_by:
            raise UsageError(
                "class_by is given as an argument and in the options.\nGive one of them."
            )
        if class_by is not None and not callable(class_by):
            keywords, class_by = {**keywords, "class_by": class_by}, None
        if keywords:
            options = Options.from_mapping({**options.given(), **keywords})
        checked(options, step, self.refused, self.why_refused)
        options = inherit(options, [*self.refused, *(["class_by"] if class_by else [])])
        if isinstance(order_by, str):
            order_by = functools.partial(field_of, name=order_by)
        if not (order_by is None or callable(order_by)):
            raise UsageError(f"order_by is {order_by!r}.\nGive a feature's name, or a function.")
        if FUNCTION in (options.class_by or ()):
            raise UsageError(
                f"{FUNCTION} only says in a manifest that a function gave the classes.\n"
                "Give that function as the transform's own class_by."
            )
        if options.no_shuffle and not order_by:
            raise UsageError(
                "no_shuffle keeps the input order, and a PCollection has none.\n"
                "Give order_by: a feature's name, or a function from an element to its key."
            )
        self.options = options
        self._class_by = class_by  # None if the options name the features.
        self._order_by = order_by


def sources_of(elements: Elements) -> dict[str, beam.PCollection]:
    sources = dict(elements) if isinstance(elements, Mapping) else {"examples": elements}
    for name, source in sources.items():
        if not (isinstance(name, str) and name and isinstance(source, beam.PCollection)):
            raise UsageError(
                "The examples are neither a PCollection nor a dict of them by name.\n"
                "Apply this to one of these, or read files with ReadExamples."
            )
        if isinstance(kind := source.element_type, type) and issubclass(kind, ManyExamples):
            raise no_examples(f"PCollection {name!r}", kind)
        if not source.is_bounded:
            raise UsageError(
                f"The PCollection {name!r} is unbounded, and a shuffle needs every example.\n"
                "Write the stream to files, and build from those."
            )
    return sources
