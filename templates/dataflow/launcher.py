"""The entry point of the Flex Template: `preshuffle build`, with Dataflow's parameters as flags.

Dataflow gives each parameter once, so several sources share one: `input=a=gs://x/a;b=gs://x/b`.
"""

import sys
from collections.abc import Iterable, Iterator

from preshuffle import Options
from preshuffle.pipelines.cli import main


def flags(parameters: Iterable[str]) -> Iterator[str]:
    specs = {f"--{name}": spec for name, spec in Options.specs().items()}
    for parameter in parameters:
        name, sign, value = parameter.partition("=")
        if sign and name in specs and specs[name].repeatable:
            yield from (f"{name}={item.strip()}" for item in value.split(";") if item.strip())
        elif value or not sign:  # A field that was left empty in the console is no option.
            yield parameter


if __name__ == "__main__":
    sys.exit(main(["build", *flags(sys.argv[1:])]))
