"""The output formats, one folder each. Other code asks only for their `Demands`."""

import pkgutil

from preshuffle.options import OutputOptions
from preshuffle.options.choices import OUTPUT_FORMATS
from preshuffle.outputs.base import OutputFormat

__all__ = ["OutputFormat", "output_of"]


def output_of(options: OutputOptions) -> OutputFormat:
    """The format that the options choose. Its libraries are imported only now."""
    kind: type[OutputFormat] = pkgutil.resolve_name(OUTPUT_FORMATS[options.format].code)
    return kind(options)
