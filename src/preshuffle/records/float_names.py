"""The name that a float has as a class or a group."""

import numpy as np


def float32_name(value: float) -> str:
    """A float that is whole gets the name of that integer, as in `--weights 0=1,1=3`."""
    with np.errstate(over="ignore"):
        return str(np.float32(value + 0.0)).removesuffix(".0")


def float_name(value: float) -> str:
    """The name that it has in an Example, unless another float64 has a better right to that."""
    name = float32_name(value)
    return name if float(name) == value else repr(value).removesuffix(".0")
