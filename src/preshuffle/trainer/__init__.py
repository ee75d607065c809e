"""`planned`: Hugging Face's trainers, made to take the planned batches."""

import functools
import importlib.metadata

from preshuffle.errors import UsageError

__all__ = ["planned"]

# The Trainer has no public way to let epochs differ in length, or to say where a run resumes.
_HOOKS = (
    "_get_num_items_in_batch",
    "_init_training_state",
    "_inner_training_loop",
    "_load_callback_state",
    "_run_epoch",
    "_save_checkpoint",
    "get_resumed_dataloader",
    "set_initial_training_values",
)


@functools.cache
def planned(trainer: type) -> type:
    """A subclass of `transformers.Trainer` or `trl.SFTTrainer`, or of your own subclass of one.

    It takes what `load` returns as `train_dataset` and as `eval_dataset`. Whole batches are dealt
    to the data-parallel ranks, epoch after epoch or stage after stage, and a run resumes from a
    checkpoint by seeking. Other datasets are treated as the class itself treats them.
    """
    lineage = {
        (base.__module__.partition(".")[0], base.__name__)
        for base in getattr(trainer, "__mro__", ())
    }
    is_supervised = ("trl", "SFTTrainer") in lineage
    is_of_trl = any(package == "trl" for package, _ in lineage)
    if ("transformers", "Trainer") not in lineage or (is_of_trl and not is_supervised):
        raise UsageError(
            f"planned cannot take {trainer!r}.\n"
            "Give it the class transformers.Trainer or trl.SFTTrainer, or a subclass of one."
        )
    if missing := [name for name in _HOOKS if not hasattr(trainer, name)]:
        raise UsageError(
            f"planned needs Trainer.{missing[0]}, which transformers "
            f"{importlib.metadata.version('transformers')} does not have.\n"
            "Run pip install --upgrade 'preshuffle[transformers]'."
        )
    from preshuffle.trainer.evaluation import PlannedEvaluation
    from preshuffle.trainer.supervised import PlannedSupervised
    from preshuffle.trainer.training import PlannedTraining

    if issubclass(trainer, PlannedTraining):
        return trainer
    mixins: list[type] = [PlannedSupervised] if is_supervised else []
    bases: tuple[type, ...] = (*mixins, PlannedTraining, PlannedEvaluation, trainer)
    return type(f"Planned{trainer.__name__}", bases, {"__doc__": trainer.__doc__})
