"""The defaults for sharing out steps. A distributed PyTorch run is refused if it relies on them."""

import sys
from typing import Any

from preshuffle.errors import UsageError


class _Default(int):
    """A number that can be told from the same number given by the caller."""


class _DefaultWord(str):
    __slots__ = ()


DROP: Any = _DefaultWord("drop")
FIRST: int = _Default(0)
ALONE: int = _Default(1)


def is_default(value: object) -> bool:
    return isinstance(value, _Default | _DefaultWord)


def check_ranks_given(rank: int, world_size: int) -> None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return
    if (ranks := distributed.get_world_size()) == 1:
        return
    if is_default(world_size):
        raise UsageError(
            f"torch.distributed has {ranks} ranks, and world_size was not given, so each would "
            "read every batch.\nPass rank and world_size, and leave the loader out of "
            "accelerator.prepare. With Hugging Face's Trainer, use preshuffle.planned(Trainer). "
            "If every rank should read all batches, pass world_size=1."
        )
    if is_default(rank) and world_size > 1:
        raise UsageError(
            f"world_size is {world_size}, and rank was not given, so every rank would read the "
            "batches of rank 0.\nPass rank too."
        )
