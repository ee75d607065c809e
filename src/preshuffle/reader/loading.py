"""`preshuffle.load`: opens a split, and chooses the features that are parsed."""

import os
import warnings
from collections.abc import Mapping
from typing import Literal

from preshuffle.dataset.manifest import Inputs
from preshuffle.dataset.open import StoredDataset, open_dataset
from preshuffle.errors import UsageError, suggestion
from preshuffle.outputs import output_of
from preshuffle.reader import schema_scan
from preshuffle.reader.dataset import Dataset
from preshuffle.reader.example_parser import UNPARSED, ExampleParser
from preshuffle.reader.features import OBJECT, Feature, features_in
from preshuffle.reader.padding import Padding, PadValues
from preshuffle.records.rows.to_python import lies_within

_CORRECT = "Correct the schema that was given to load. Feature('object') takes any value."
_CHOOSE = "name the features to parse with load(..., schema={name: Feature(...)})."


def load(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    schema: Mapping[str, Feature] | Literal["scan"] | None = None,
    pad: PadValues | None = None,
) -> Dataset:
    """Opens a split of the dataset that a build wrote to `path`.

    Args:
        path: The build's `--output`.
        split: The name of the split.
        schema: The features to parse, and their shapes. The default is all of them, as the build
            found them. An earlier release took them from a sample of TFRecord input and of copied
            lines. `load` warns of that, and "scan" then reads all the data to find them.
        pad: The value that pads each packed feature. The default is 0, and -100 for `labels`.

    Raises:
        DataError: There is no dataset, or it is damaged, or its format is too new.
        UsageError: It has no such split.
    """
    dataset = open_dataset(os.fspath(path))
    dataset.check_split(split)
    holds_rows = output_of(dataset.output_options).payloads.name == "rows"
    if holds_rows and not dataset.manifest.inputs.row_schema:
        raise dataset.damaged_manifest("'inputs' lacks 'row_schema'")
    if schema is None and _may_be_contradicted(dataset):
        warnings.warn(
            f"The schema of {dataset.root} comes from a sample, so an example that differs would "
            "stop training in mid-epoch.\nPass schema='scan' to load, which reads all the data "
            "first, or state the schema. Pass schema={} if you use only the records.",
            stacklevel=2,
        )
    return Dataset(dataset, split, _parser(dataset, schema).padding_with(pad))


def _may_be_contradicted(dataset: StoredDataset) -> bool:
    inputs = dataset.manifest.inputs
    return not inputs.schema_is_whole and bool(features_in(inputs))


def _parser(dataset: StoredDataset, schema: Mapping[str, Feature] | str | None) -> ExampleParser:
    inputs, options = dataset.manifest.inputs, dataset.options
    padding = Padding(options.pack, options.pack_length or 0) if options.pack else None
    if isinstance(schema, Mapping) and all(
        isinstance(name, str) and isinstance(feature, Feature) for name, feature in schema.items()
    ):
        _check_stated(schema, inputs)
        return ExampleParser(schema, _CORRECT, padding)
    if schema not in (None, "scan"):
        raise UsageError(
            f"schema cannot be {schema!r}.\n"
            "Give 'scan', or a dict such as {'label': preshuffle.Feature('int64')}."
        )
    if not inputs.schema_is_whole and schema is None:
        cure = f"The schema comes from a sample. Pass schema='scan' to load, or {_CHOOSE}"
        return ExampleParser(_sampled_features(dataset), cure, padding, sampled=True)
    scanned = None if inputs.schema_is_whole else schema_scan.scan(dataset)
    features, refusal = features_in(inputs := scanned or inputs), ""
    for name in inputs.unstored:
        features.pop(name, None)
    if inputs.non_example and features:  # It would stop a run whenever its batch came.
        refusal = (
            f"Not every record is a tf.train.Example: {inputs.non_example} is none.\n{UNPARSED} "
            f"If you never read such a record, {_CHOOSE}"
        )
    # Only records that were changed after their reading can contradict a whole schema.
    cure = f"Keep to the schema when you change batch.records, or {_CHOOSE}"
    return ExampleParser(features, cure, padding, refusal=refusal, scanned=scanned)


def _sampled_features(dataset: StoredDataset) -> dict[str, Feature]:
    """The sampled schema of lines lacks the keys that have several types, so a look adds them."""
    features = features_in(dataset.manifest.inputs)
    if not dataset.manifest.inputs.row_schema:
        return features
    first_lines = schema_scan.glance(dataset)
    for key in sorted(first_lines.json_keys & first_lines.schema.keys()):
        features = {name: x for name, x in features.items() if not lies_within(name, key)}
        features[key] = Feature(OBJECT)
    return features


def _check_stated(schema: Mapping[str, Feature], inputs: Inputs) -> None:
    """Refuses the features that would be empty without a word."""
    if not inputs.schema_is_whole or inputs.non_example:
        return
    known = (features_in(inputs).keys() | inputs.schema.keys()) - inputs.unstored
    # Copied lines are checked batch by batch, since a key may be of one type in a whole split.
    is_table = inputs.row_schema and not inputs.copied_lines
    unfit = [name for name, info in inputs.schema.items() if is_table and info.kind == "mixed"]
    for name, feature in schema.items():
        if feature.dtype != OBJECT and name in unfit:
            raise UsageError(
                f"{name!r} has values that {feature!r} cannot hold.\n"
                "Give it as Feature('object'), or take it from batch.table."
            )
        if feature.dtype == OBJECT and not any(
            lies_within(name, other) or lies_within(other, name) for other in known
        ):
            raise UsageError(
                f"The schema names {name!r}, which no example has.\n"
                f"{suggestion(name, sorted(known))}load(...).schema lists the features."
            )
