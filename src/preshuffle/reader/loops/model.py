"""`ModelNeeds`: what a Trainer's model takes, as far as its class and its settings tell."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.models.auto import modeling_auto

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_PUBLISHED = ("transformers.models.", "transformers_modules.")  # The second is a hub's code.


@dataclass(frozen=True)
class ModelNeeds:
    """The model is one of transformers, or the user's own, which may be built around one."""

    name: str
    parameters: frozenset[str]  # Those that `forward` names, and the Trainer's label names.
    takes_keywords: bool  # Whether `forward` has **kwargs.
    takes_all_features: bool  # Under remove_unused_columns=False.
    pad_id: int
    is_custom: bool
    has_backbone: bool  # Whether it is one of transformers, or is built around one.
    is_causal: bool  # Whether that backbone predicts the next token.
    may_be_causal: bool  # Or else, whether the user's own code may.
    separates_pieces: bool  # Whether the backbone keeps pieces apart by their position_ids.

    @classmethod
    def of(cls, trainer: Any) -> "ModelNeeds":
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        adds_tokens = False
        if hasattr(model, "active_peft_config"):  # Prompt tuning passes on no position_ids.
            model, adds_tokens = model.get_base_model(), model.active_peft_config.is_prompt_learning
        parameters, takes_keywords = _parameters_of(type(model))
        backbone = backbone_of(model)
        config = backbone.config.get_text_config() if backbone else None
        is_causal = bool(
            backbone and backbone.can_generate() and not backbone.config.is_encoder_decoder
        )
        is_custom = backbone is not model
        return cls(
            name=type(model).__name__ + (" under prompt tuning" if adds_tokens else ""),
            parameters=frozenset([*parameters, *trainer.label_names]),
            takes_keywords=takes_keywords,
            takes_all_features=not trainer.args.remove_unused_columns,
            pad_id=_pad_id(config, trainer.processing_class),
            is_custom=is_custom,
            has_backbone=backbone is not None,
            is_causal=is_causal,
            may_be_causal=is_causal or (is_custom and (not backbone or _is_decoder(backbone))),
            separates_pieces=bool(backbone) and _separates_pieces(backbone) and not adds_tokens,
        )

    def wants(self, feature: str) -> bool:
        return self.takes_all_features or feature in self.parameters

    def accepts(self, keyword: str) -> bool:
        return self.takes_keywords or keyword in self.parameters


def backbone_of(model: Any) -> Any:
    """The outermost part that is one of transformers' models, or None."""
    for part in model.modules():
        bases = type(part).__mro__
        if PreTrainedModel in bases and any(x.__module__.startswith(_PUBLISHED) for x in bases):
            return part
    return None


def _parameters_of(kind: type) -> tuple[set[str], bool]:
    """The names that `forward` takes, also through **kwargs to a base class; and if it has those.

    They are the class's, since SFTTrainer replaces an instance's `forward`.
    """
    names, takes_keywords = set[str](), False
    for base in kind.__mro__:
        if "forward" in vars(base) and base is not torch.nn.Module:
            parameters = inspect.signature(vars(base)["forward"]).parameters
            names |= parameters.keys()
            if not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
                break
            takes_keywords = True
    return names, takes_keywords


def _is_decoder(model: Any) -> bool:
    kind = model.config.model_type
    return (
        kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and kind not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and not model.config.is_encoder_decoder
    )


def _separates_pieces(model: Any) -> bool:
    """Only decoders with transformers' own masks do. A recurrence or a convolution runs on."""
    layers = getattr(model.config.get_text_config(), "layer_types", None) or ()
    return bool(
        _is_decoder(model)
        and model.is_backend_compatible()
        and set(layers) <= _ATTENTION
        and not any(isinstance(part, torch.nn.Conv1d) for part in model.modules())
    )


def _pad_id(config: Any, tokenizer: Any) -> int:
    """The model's comes first, since a classifier finds the last token by it."""
    for owner in (config, tokenizer):
        if isinstance(pad_id := getattr(owner, "pad_token_id", None), int) and pad_id >= 0:
            return pad_id
    return 0
