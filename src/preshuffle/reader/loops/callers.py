"""`Callers`: the loaders and the trainers on whose behalf the current call is made."""

import sys
import traceback
from dataclasses import dataclass, field
from typing import Any

_ROLES = {
    ("torch", "DataLoader"): "loader",
    ("torchdata", "StatefulDataLoader"): "loader",
    ("accelerate", "DataLoaderAdapter"): "prepared",
    ("accelerate", "DataLoaderDispatcher"): "prepared",
    ("accelerate", "DataLoaderShard"): "prepared",
    ("transformers", "Trainer"): "trainer",
    **{
        (package, loop): "lightning"
        for package in ("lightning", "pytorch_lightning")
        for loop in ("_FitLoop", "_EvaluationLoop", "_PredictionLoop")
    },
}


@dataclass
class Caller:
    instance: Any
    methods: set[str] = field(default_factory=set)  # Those of its methods that are running.


@dataclass(frozen=True)
class Callers:
    """The innermost caller in each role."""

    loader: Caller | None = None  # A DataLoader of PyTorch or torchdata.
    prepared: Caller | None = None  # What `accelerator.prepare` makes of one.
    trainer: Caller | None = None  # Hugging Face's.
    lightning: Caller | None = None  # One of its Trainer's loops.

    @property
    def loader_state(self) -> object:
        """The state that a `StatefulDataLoader` is restoring. It gives each worker only a part."""
        return getattr(self.loader.instance, "next_iter_state", None) if self.loader else None

    @classmethod
    def now(cls) -> "Callers":
        callers: dict[str, Caller] = {}
        for frame, _ in traceback.walk_stack(sys._getframe()):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            class_name, _, method = frame.f_code.co_qualname.partition(".")
            role = _ROLES.get((package, class_name))
            if role and "self" in frame.f_locals:
                instance = frame.f_locals["self"]
                caller = callers.setdefault(role, Caller(instance))
                if caller.instance is instance:
                    caller.methods.add(method)
        return cls(**callers)
