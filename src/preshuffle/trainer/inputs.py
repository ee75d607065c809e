"""Turns a batch into the keywords of a model's `forward`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from preshuffle.errors import DataError, UsageError, listing
from preshuffle.kernel.arrays import Ints, ranks_in_runs
from preshuffle.kernel.decode import Array
from preshuffle.reader.batch import Batch, place
from preshuffle.reader.dataset import Split
from preshuffle.reader.features import ANY_LENGTH
from preshuffle.reader.padding import Padding, padded
from preshuffle.records.masks import LABELS, MASKS, NO_LOSS
from preshuffle.records.packed import SEQ_LENGTHS
from preshuffle.trainer.model import ModelNeeds

TOKENS, ATTENTION, POSITIONS = "input_ids", "attention_mask", "position_ids"

ToInputs = Callable[[Batch], Mapping[str, Any]]


def to_inputs(split: Split, model: ModelNeeds, collator: Callable[..., Any] | None) -> ToInputs:
    """Refuses at once what the model cannot be given as it was planned."""
    if collator:
        return CollatedInputs(split, model, collator)
    if padding := split.reader.parser.padding:
        return PackedInputs(split, model, padding)
    return PaddedInputs(split, model)


class _Inputs:
    def __init__(self, split: Split, model: ModelNeeds) -> None:
        self._model, stored = model, split.reader.parser.schema
        usual_names = {split.options.sequences.measured: TOKENS}
        if not (model.is_causal or split.reader.parser.padding):  # There, it is a text's class.
            usual_names["label"] = LABELS
        self._renamed = {
            name: usual
            for name, usual in usual_names.items()
            if name in stored and usual not in stored
            if name not in model.parameters and usual in model.parameters
        }
        self._schema = {self._renamed.get(name, name): x for name, x in stored.items()}
        self._makes_labels = (
            TOKENS in self._schema
            and LABELS not in self._schema
            and (model.is_causal or model.is_custom)
            and model.wants(LABELS)
        )
        self._masks = [name for name in MASKS if name in self._schema and self._makes_labels]

    def _check_features(self) -> None:
        if not any(self._model.wants(name) for name in self._schema.keys() - {LABELS}):
            raise UsageError(
                f"{self._model.name}.forward names none of the features {listing(self._schema)}.\n"
                "Build with --map, so that the examples are tokenised or have the model's names. "
                "To hand over all features, set remove_unused_columns=False."
            )

    def _features(self, batch: Batch) -> dict[str, Array]:
        return {self._renamed.get(name, name): x for name, x in batch.features.items()}

    def _wanted(self, features: Mapping[str, Array]) -> dict[str, Any]:
        return {name: x for name, x in features.items() if self._model.wants(name)}

    def _pad_lists(self, features: dict[str, Array]) -> dict[str, Ints]:
        """Pads each list of numbers to the batch's longest, and gives the lengths that they had."""
        lengths, values = {}, {TOKENS: self._model.pad_id, LABELS: NO_LOSS}
        for name, feature in self._schema.items():
            is_list = feature.shape == ANY_LENGTH and feature.dtype in ("int64", "float32")
            is_used = self._model.wants(name) or name in (*self._masks, TOKENS, ATTENTION)
            if is_list and is_used and (rows := features[name]).dtype == object:
                counts = lengths[name] = np.fromiter(map(len, rows), np.int64, len(rows))
                features[name] = padded(
                    np.concatenate(rows), counts, int(counts.max()), values.get(name, 0)
                )
        return lengths

    def _labels(self, features: Mapping[str, Array], may_bear_loss: Array) -> Array:
        for name in self._masks:
            may_bear_loss = may_bear_loss & (features[name] != 0)
        return np.where(may_bear_loss, features[TOKENS if self._makes_labels else LABELS], NO_LOSS)


class PaddedInputs(_Inputs):
    """An example is a row."""

    def __init__(self, split: Split, model: ModelNeeds) -> None:
        super().__init__(split, model)
        self._check_features()

    def __call__(self, batch: Batch) -> dict[str, Any]:
        features = self._features(batch)
        lengths = self._pad_lists(features)
        if TOKENS in features and features[TOKENS].ndim == 1:  # Every example has one token.
            features |= {name: features[name][:, None] for name in (TOKENS, *self._masks)}
        inputs = [name for name in lengths if name != LABELS and self._model.wants(name)]
        main = TOKENS if TOKENS in features else next(iter(inputs), None)
        if main is None or features[main].ndim != 2:
            return self._wanted(features)

        def lengths_of(name: str) -> Ints:
            return lengths.get(name, np.full(len(batch), features[name][0].size))

        for name in self._masks:
            if (is_unequal := lengths_of(name) != lengths_of(main)).any():
                raise DataError(
                    f"{place(batch.step, int(is_unequal.argmax()))} has a {name!r} that is not as "
                    "long as its tokens.\nCorrect the step that makes it, and build again."
                )
        is_token = np.arange(features[main].shape[1]) < lengths_of(main)[:, None]
        attention = features.get(ATTENTION, is_token.astype(np.int64))
        has_token_labels = self._model.is_causal and LABELS in features
        if self._makes_labels or (has_token_labels and features[LABELS].shape == attention.shape):
            features[LABELS] = self._labels(features, attention != 0)
        mask = {ATTENTION: attention} if self._model.accepts(ATTENTION) else {}
        return self._wanted(features) | mask


class PackedInputs(_Inputs):
    """A row holds several pieces, and then padding, which counts as one more piece."""

    def __init__(self, split: Split, model: ModelNeeds, padding: Padding) -> None:
        super().__init__(split, model)
        self._padding = padding
        self._check_features()
        self._check_separation()
        packed = {self._renamed.get(name, name) for name in padding.names}
        by_token = [*self._masks, *([LABELS] if model.is_causal else [])]
        if loose := [name for name in by_token if name in self._schema and name not in packed]:
            raise UsageError(
                f"{loose[0]!r} has a value for each piece, and not for each token.\n"
                "Build without it, or make it a list and name it in --pack."
            )
        self._has_labels = self._makes_labels or LABELS in packed
        self._has_attention = ATTENTION in packed

    def _check_separation(self) -> None:
        model, padding = self._model, self._padding
        if SEQ_LENGTHS not in self._schema:
            raise UsageError(
                f"The pieces of a row cannot be found without {SEQ_LENGTHS!r}.\n"
                "Add it to the schema that is given to load."
            )
        is_decoder = model.separates_pieces and (model.is_causal or model.is_custom)
        if model.has_backbone and not is_decoder:
            raise UsageError(
                f"{model.name} is not known to keep the pieces of a packed row apart, as decoders "
                "with attention alone do, such as Llama.\n"
                "Build without --pack: --length-by with --batch-tokens also saves most padding."
            )
        boundaries = (padding.segment_ids, padding.positions, SEQ_LENGTHS)
        needed = [POSITIONS, *(["use_cache"] if model.makes_cache else [])]
        if not all(map(model.accepts, needed)) and not any(map(model.wants, boundaries)):
            raise UsageError(
                f"{model.name}.forward takes too little to tell the pieces of a packed row apart."
                f"\nLet it take and use {' and '.join(needed)}, or {padding.segment_ids}."
            )

    def __call__(self, batch: Batch) -> dict[str, Any]:
        features = self._features(batch)
        self._pad_lists(features)
        segments = features[self._padding.segment_ids]
        is_first = np.diff(segments, prepend=-1) != 0
        bounds = np.append(np.flatnonzero(is_first), segments.size)
        if self._has_labels:
            may_bear_loss = (segments > 0) & ~is_first
            if self._has_attention:
                may_bear_loss &= features[ATTENTION] != 0
            features[LABELS] = self._labels(features, may_bear_loss)
        features.pop(ATTENTION, None)  # Given a mask, transformers does not look for pieces.
        inputs = self._wanted(features)
        if self._model.accepts(POSITIONS):
            inputs[POSITIONS] = ranks_in_runs(np.diff(bounds)).reshape(segments.shape)
        if self._model.has_backbone and self._model.accepts("use_cache"):
            inputs["use_cache"] = False  # Nor does it with a cache.
        if self._model.has_backbone and self._model.takes_keywords:
            # FlashAttention finds the pieces by position_ids only in a batch of one row.
            inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = bounds.astype(np.int32)
            inputs["max_length_q"] = inputs["max_length_k"] = int(np.diff(bounds).max())
        return inputs


class CollatedInputs(_Inputs):
    """The user's collator gets the planned batch as a list of examples, as it expects."""

    def __init__(self, split: Split, model: ModelNeeds, collator: Callable[..., Any]) -> None:
        super().__init__(split, model)
        self._collator = collator
        self._check_features()
        if split.reader.parser.padding or not all(map(model.wants, self._masks)):
            what = "packed rows" if split.reader.parser.padding else listing(self._masks)
            raise UsageError(
                f"A data_collator would not know what to do with {what}.\nLeave it out."
            )

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        columns = {
            name: [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in column]
            for name, column in self._wanted(self._features(batch)).items()
        }
        rows = zip(*columns.values(), strict=True)
        inputs = self._collator([dict(zip(columns, row, strict=True)) for row in rows])
        if not isinstance(inputs, Mapping) or not any(hasattr(x, "shape") for x in inputs.values()):
            raise UsageError(
                "The data_collator was given the examples of one batch, and did not return a dict "
                "with tensors.\nLeave it out: planned needs none."
            )
        return inputs
