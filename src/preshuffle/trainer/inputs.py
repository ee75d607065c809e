"""Turns a batch into the keywords of a model's `forward`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from preshuffle.errors import DataError, UsageError, listing
from preshuffle.kernel.arrays import Ints, ranks_in_runs
from preshuffle.kernel.decode import Array
from preshuffle.reader.batch import Batch, place
from preshuffle.reader.batch_reader import BatchReader
from preshuffle.reader.features import ANY_LENGTH
from preshuffle.reader.loops.model import ModelNeeds
from preshuffle.reader.padding import Padding
from preshuffle.records.masks import LABELS, MASKS, NO_LOSS
from preshuffle.records.packed import SEQ_LENGTHS, padded

TOKENS, ATTENTION, POSITIONS = "input_ids", "attention_mask", "position_ids"
_KNOWN_MASKS = (*MASKS, ATTENTION, "special_tokens_mask")

ToInputs = Callable[[Batch], Mapping[str, Any]]


def to_inputs(
    reader: BatchReader, model: ModelNeeds, collator: Callable[..., Any] | None
) -> ToInputs:
    """Refuses at once what the model cannot be given as it was planned."""
    if collator:
        return CollatedInputs(reader, model, collator)
    if padding := reader.parser.padding:
        return PackedInputs(reader, model, padding)
    return PaddedInputs(reader, model)


class _Inputs:
    def __init__(self, reader: BatchReader, model: ModelNeeds, *, renames_label: bool) -> None:
        self._model, stored = model, reader.parser.schema
        usual_names = {"label": LABELS} if renames_label else {}
        measured = reader.options.sequences.measured or ""
        if measured in stored and stored[measured].dtype == "int64" and stored[measured].shape:
            usual_names[measured] = TOKENS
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
            and model.may_be_causal
            and model.wants(LABELS)
        )
        has_lists = LABELS in self._schema and bool(self._schema[LABELS].shape)
        self._labels_tokens = self._makes_labels or (model.is_causal and has_lists)
        self._masks = [name for name in MASKS if name in self._schema and self._labels_tokens]
        self._check_features()

    def _check_features(self) -> None:
        if not any(self._model.wants(name) for name in self._schema.keys() - {LABELS}):
            raise UsageError(
                f"{self._model.name}.forward names none of the features {listing(self._schema)}.\n"
                "Build with --map, so that the examples are tokenised or have the model's names. "
                "To hand over all features, set remove_unused_columns=False."
            )
        if LABELS in self._schema and self._schema[LABELS].dtype == "bytes":
            raise UsageError(
                "The labels are text, and the model needs numbers.\n"
                "Build with a --map that turns them into numbers."
            )
        unused = [name for name in self._schema if not self._model.wants(name)]
        masks = [name for name in unused if "mask" in name and name not in _KNOWN_MASKS]
        if masks and self._makes_labels and not self._masks:
            raise UsageError(
                f"Nothing would use {masks[0]!r}, so every token would bear loss.\nIf it marks "
                "those that should, build with it named 'loss_mask'. If not, leave it out."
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

    def __init__(self, reader: BatchReader, model: ModelNeeds) -> None:
        # To a model that predicts tokens, a "label" is the class of a text.
        super().__init__(reader, model, renames_label=not model.is_causal)

    def __call__(self, batch: Batch) -> dict[str, Any]:
        features = self._features(batch)
        lengths = self._pad_lists(features)
        inputs = [name for name in lengths if name != LABELS and self._model.wants(name)]
        main = TOKENS if TOKENS in features else next(iter(inputs), None)
        if main is None or features[main].ndim != 2:
            return self._wanted(features)

        def lengths_of(name: str) -> Ints:
            return lengths.get(name, np.full(len(batch), features[name][0].size))

        for name in (*self._masks, *([LABELS] if self._labels_tokens else [])):
            if name in features and (is_unequal := lengths_of(name) != lengths_of(main)).any():
                raise DataError(
                    f"{place(batch.step, int(is_unequal.argmax()))} has a {name!r} that is not as "
                    "long as its tokens.\nCorrect the step that makes it, and build again."
                )
        is_token = np.arange(features[main].shape[1]) < lengths_of(main)[:, None]
        attention = features.get(ATTENTION, is_token.astype(np.int64))
        if self._labels_tokens:
            is_predicted = np.arange(attention.shape[1]) > 0
            features[LABELS] = self._labels(features, (attention != 0) & is_predicted)
        mask = {ATTENTION: attention} if self._model.accepts(ATTENTION) else {}
        return self._wanted(features) | mask


class PackedInputs(_Inputs):
    """A row holds several pieces, and then padding, which counts as one more piece."""

    def __init__(self, reader: BatchReader, model: ModelNeeds, padding: Padding) -> None:
        super().__init__(reader, model, renames_label=False)
        self._padding = padding
        self._check_separation()
        packed = {self._renamed.get(name, name) for name in padding.names}
        by_token = [*self._masks, *([LABELS] if model.is_causal and not model.is_custom else [])]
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
        if model.has_backbone and not (model.separates_pieces and model.may_be_causal):
            raise UsageError(
                f"{model.name} is not known to keep the pieces of a packed row apart, as decoders "
                "with attention alone do, such as Llama.\n"
                "Build without --pack: --length-by with --batch-tokens also saves most padding."
            )
        boundaries = (padding.segment_ids, padding.positions, SEQ_LENGTHS)
        if not model.accepts(POSITIONS) and not any(map(model.wants, boundaries)):
            raise UsageError(
                f"{model.name}.forward takes nothing that tells the pieces of a packed row apart."
                f"\nLet it take and use {POSITIONS} or {padding.segment_ids}."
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

    def __init__(
        self, reader: BatchReader, model: ModelNeeds, collator: Callable[..., Any]
    ) -> None:
        super().__init__(reader, model, renames_label=False)
        self._collator = collator
        is_of_library = type(collator).__module__.startswith(("transformers.", "trl."))
        ignores_masks = is_of_library or not all(map(model.wants, self._masks))
        if reader.parser.padding or (self._masks and ignores_masks):
            what = "packed rows" if reader.parser.padding else listing(self._masks)
            raise UsageError(
                f"A data_collator would not know what to do with {what}.\nLeave it out."
            )

    def __call__(self, batch: Batch) -> Mapping[str, Any]:
        columns = {
            name: [x.tolist() if isinstance(x, np.ndarray | np.generic) else x for x in column]
            for name, column in self._features(batch).items()
            if self._model.wants(name) or name == "label"
        }
        rows = zip(*columns.values(), strict=True)
        inputs = self._collator([dict(zip(columns, row, strict=True)) for row in rows])
        if not isinstance(inputs, Mapping) or not any(hasattr(x, "shape") for x in inputs.values()):
            raise UsageError(
                "The data_collator was given the examples of one batch, and did not return a dict "
                "with tensors.\nLeave it out: planned needs none."
            )
        return inputs
