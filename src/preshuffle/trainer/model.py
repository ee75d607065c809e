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
    is_causal: bool  # Whether it is one of transformers that predicts the next token.
    has_backbone: bool  # Whether it is one of transformers, or is built around one.
    separates_pieces: bool  # Whether that backbone keeps pieces apart by their position_ids.
    makes_cache: bool  # Whether the backbone does so, unless it is given use_cache=False.

    @classmethod
    def of(cls, trainer: Any) -> "ModelNeeds":
        model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
        if hasattr(model, "get_base_model"):  # PEFT's wrapper passes everything on.
            model = model.get_base_model()
        # Of the class, since SFTTrainer replaces the instance's.
        parameters = inspect.signature(type(model).forward).parameters
        backbone = next(filter(_is_published, model.modules()), None)
        config = backbone.config.get_text_config() if backbone else None
        generates = _is_published(model) and model.can_generate()
        return cls(
            name=type(model).__name__,
            parameters=frozenset([*parameters, *trainer.label_names]),
            takes_keywords=any(x.kind is x.VAR_KEYWORD for x in parameters.values()),
            takes_all_features=not trainer.args.remove_unused_columns,
            pad_id=_pad_id(config, trainer.processing_class),
            is_custom=backbone is not model,
            is_causal=generates and not model.config.is_encoder_decoder,
            has_backbone=backbone is not None,
            separates_pieces=backbone is not None and _separates_pieces(backbone),
            makes_cache=bool(getattr(config, "use_cache", False)),
        )

    def wants(self, feature: str) -> bool:
        return self.takes_all_features or feature in self.parameters

    def accepts(self, keyword: str) -> bool:
        return self.takes_keywords or keyword in self.parameters


def _is_published(module: Any) -> bool:
    bases = type(module).__mro__
    return PreTrainedModel in bases and any(x.__module__.startswith(_PUBLISHED) for x in bases)


def _separates_pieces(model: Any) -> bool:
    """Only decoders with transformers' own masks do. A recurrence or a convolution runs on."""
    kind = model.config.model_type
    layers = getattr(model.config.get_text_config(), "layer_types", None) or ()
    return bool(
        kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and kind not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES  # Positions may be offset.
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
