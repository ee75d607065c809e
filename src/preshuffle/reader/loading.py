"""`preshuffle.load`: opens a split, and chooses the features that are parsed."""

import os
import warnings
from collections.abc import Mapping
from typing import Literal

from preshuffle.dataset.open import StoredDataset, open_dataset
from preshuffle.errors import UsageError
from preshuffle.outputs import output_of
from preshuffle.reader.dataset import Dataset
from preshuffle.reader.example_parser import ExampleParser
from preshuffle.reader.features import Feature, features_in
from preshuffle.reader.padding import Padding, PadValues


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
        schema: The features to parse, and their shapes. The default is the manifest's schema.
            If that comes from a sample, `load` warns, and "scan" reads all the data instead.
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
    return not inputs.schema_is_whole and bool(features_in(inputs.schema))


def _parser(dataset: StoredDataset, schema: Mapping[str, Feature] | str | None) -> ExampleParser:
    inputs, options = dataset.manifest.inputs, dataset.options
    padding = Padding(options.pack, options.pack_length or 0) if options.pack else None
    if isinstance(schema, Mapping) and all(
        isinstance(name, str) and isinstance(feature, Feature) for name, feature in schema.items()
    ):
        cure = "Correct the schema that was given to load."
        return ExampleParser(schema, cure, padding, complete=False)
    if schema not in (None, "scan"):
        raise UsageError(
            f"schema cannot be {schema!r}.\n"
            "Give 'scan', or a dict such as {'label': preshuffle.Feature('int64')}."
        )
    choose = "name the features to parse with load(..., schema={name: Feature(...)})."
    # Only a feature with values of several kinds can contradict a whole schema.
    found, cure = inputs.schema, f"It has values of several kinds, so {choose}"
    if not inputs.schema_is_whole and schema == "scan":
        from preshuffle.reader.schema_scan import scan_schema

        found = scan_schema(dataset)
    elif not inputs.schema_is_whole:
        cure = f"The schema comes from a sample. Pass schema='scan' to load, or {choose}"
    # Rows keep in `batch.table` the columns that cannot be arrays.
    is_table = bool(inputs.row_schema) and inputs.schema_is_whole
    return ExampleParser(features_in(found), cure, padding, complete=not is_table)
