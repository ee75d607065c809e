"""Whether a model of transformers is called so that the pieces of a packed row stay apart."""

import inspect
from collections.abc import Mapping
from typing import Any

from preshuffle.errors import UsageError
from preshuffle.reader.loops.model import ModelNeeds, backbone_of


def keeps_pieces_apart(model: ModelNeeds, inputs: Mapping[str, Any], config: Any) -> bool:
    """It looks for pieces in `position_ids` only if it has neither a mask nor a cache."""
    if (mask := inputs.get("attention_mask")) is not None:
        return isinstance(mask, Mapping) or len(mask.shape) > 2
    use_cache = inputs.get("use_cache")
    if use_cache is None:
        use_cache = getattr(config.get_text_config(), "use_cache", False)
    return model.separates_pieces and inputs.get("position_ids") is not None and not use_cache


def check_first_call(trainer: Any, model: ModelNeeds, cure: str) -> None:
    """What the user's own code passes on to the backbone shows only when it runs."""

    def check(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        hook.remove()
        names = inspect.signature(module.forward).parameters
        inputs = dict(zip(names, arguments, strict=False)) | keywords
        if not keeps_pieces_apart(model, inputs, module.config):
            raise UsageError(
                f"{type(module).__name__} is called so that the pieces of a packed row would "
                f"attend to each other.\n{cure}"
            )

    hook = backbone_of(trainer.model).base_model.register_forward_pre_hook(check, with_kwargs=True)
