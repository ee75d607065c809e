"""Refuses the settings with which any DataLoader joins batches or swaps them."""

from typing import Any

from preshuffle.errors import UsageError


def check_data_loader(loader: Any, batches: object) -> None:
    # Accelerate may have put a dataset of its own in between.
    holds_batches = batches in (loader.dataset, getattr(loader.dataset, "dataset", None))
    if holds_batches and loader.batch_size not in (None, 1):
        raise UsageError(
            f"as_torch yields whole batches, and this DataLoader would join {loader.batch_size} of "
            "them into one.\nGive it batch_size=None. With Hugging Face's Trainer, use "
            "preshuffle.planned(Trainer) and give it preshuffle.load(...) itself."
        )
    if loader.num_workers > 1 and not getattr(loader, "in_order", True):
        raise UsageError(
            "With in_order=False, the DataLoader's workers overtake each other.\nLeave it out."
        )
