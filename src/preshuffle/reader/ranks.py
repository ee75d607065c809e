"""Notices a distributed PyTorch run in which `world_size` was forgotten."""

import sys
import warnings


class _Default(int):
    """A number that can be told from the same number given by the caller."""


ALONE: int = _Default(1)


def warn_if_not_alone(world_size: int) -> None:
    distributed = sys.modules.get("torch.distributed")
    if not isinstance(world_size, _Default) or distributed is None:
        return
    running = distributed.is_available() and distributed.is_initialized()
    if not running or (ranks := distributed.get_world_size()) == 1:
        return
    warnings.warn(
        f"torch.distributed has {ranks} ranks, but world_size was left at 1, so each reads every "
        "batch.\nPass rank and world_size. If something else shares out the batches, or every "
        "rank should read them all, pass world_size=1.",
        stacklevel=3,
    )
