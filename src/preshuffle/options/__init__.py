"""The options of a build: the public class, and the part of it that each layer gets.

Nothing here imports NumPy, so that `--help` is quick.
"""

from preshuffle.options.fields import CONTENT, ELEMENT, FUNCTION, SOURCE, flag
from preshuffle.options.parts import (
    DestinationOptions,
    OrderOptions,
    OutputOptions,
    PlanOptions,
    ReadOptions,
    SequenceOptions,
    SplitOptions,
    TableOptions,
)
from preshuffle.options.public import Options

__all__ = [
    "CONTENT",
    "ELEMENT",
    "FUNCTION",
    "SOURCE",
    "DestinationOptions",
    "Options",
    "OrderOptions",
    "OutputOptions",
    "PlanOptions",
    "ReadOptions",
    "SequenceOptions",
    "SplitOptions",
    "TableOptions",
    "flag",
]
