"""The output formats that a test can give any examples. `tokens` takes only packed ids."""

from preshuffle.options.choices import OUTPUT_FORMATS

EXAMPLE_FORMATS = [name for name in OUTPUT_FORMATS if name != "tokens"]
