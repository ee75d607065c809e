"""`--reuse`: tells whether the output is already the dataset that a build would write."""

from collections.abc import Iterator

import msgspec

from preshuffle.dataset.demands import Demands
from preshuffle.dataset.lock import locked
from preshuffle.dataset.manifest import FORMAT_VERSION, Manifest, read_manifest
from preshuffle.dataset.open import open_dataset
from preshuffle.dataset.staging import Staging, stagings
from preshuffle.errors import UsageError
from preshuffle.formats import tfds
from preshuffle.options import Options, ReadOptions, flag
from preshuffle.options.memory import Budget
from preshuffle.reading.chunks import list_inputs
from preshuffle.reading.linked_stamps import linked_stamp_of
from preshuffle.reading.map_function import find_function
from preshuffle.reading.setup import ReadSetup
from preshuffle.reading.tokenizer_files import find_tokenizer
from preshuffle.records.schema import value_names
from preshuffle.sources.class_names import class_names_of, earlier_labels, folder_in, named_feature
from preshuffle.storage import join, storage_of


def can_reuse(options: Options, staging: Staging) -> bool:
    """True if nothing is left to do. Another dataset is refused unless it may be overwritten."""
    if not options.reuse:
        return False
    if any(other.is_complete() for other in stagings(staging.output)):
        with locked(staging):
            pass  # Taking the lock finishes the commit that an earlier try began.
    manifest = read_manifest(staging.output)
    if manifest is None:
        return False
    difference = next(_differences(manifest, options, staging.output), None)
    if difference and not options.overwrite:
        raise UsageError(
            f"The output {options.output} exists, and is not this build: {difference}.\n"
            "Choose another folder, or add --overwrite to replace it."
        )
    return difference is None


def _differences(manifest: Manifest, options: Options, output: str) -> Iterator[str]:
    """Yields how the dataset differs from this build, cheapest test first."""
    if manifest.format_version != FORMAT_VERSION:
        yield (
            f"an earlier release wrote it, with format_version {manifest.format_version}, "
            "and may have read the input differently"
        )
    yield from _differences_of_runs(manifest, options)
    defaults, stored, reading = Options().stored(), options.stored(), ReadOptions.of(options)
    schema, folder = manifest.inputs.schema, folder_in(options.class_names)
    earlier = earlier_labels(reading)
    if folder and value_names(schema).keys() <= earlier.keys():
        del stored["class_names"]  # Then the labels themselves tell, wherever they came from.
    for name, value in stored.items():
        # As JSON, since the order of a mapping such as --split has a meaning.
        before, now = _json(manifest.options.get(name, defaults[name])), _json(value)
        if before != now:
            yield f"its {flag(name)} is {before}, not {now}"
    if options.map and manifest.inputs.map:
        if (fingerprint := find_function(options.map).fingerprint) is None:
            yield "only a function at the top of a source file can be known to be the same --map"
        if fingerprint != manifest.inputs.map.fingerprint:
            yield "the source file of --map has changed since it was built"
    if (tokenizer := find_tokenizer(options)) and tokenizer.info != manifest.inputs.tokenizer:
        yield f"the tokenizer {options.tokenizer} has changed since it was built"
    built = manifest.inputs.sources
    if len(built) != len(options.input):
        yield "it has another number of sources"
    listed, chunks = list_inputs(setup := ReadSetup(reading, Budget(), Demands()))
    for old, new in zip(built, listed, strict=True):
        if (old.name, old.format, old.split) != (new.name, new.format, new.split):
            yield f"the source {new.path} had another name, format or split"
        if old.stamp != new.stamp:
            yield f"it was built from other files than {new.path} has now, or older versions"
        if old.fingerprint != new.fingerprint:
            yield f"it was built from another subset of {new.path}"
        if new.split_files and old.split_files != new.split_files:
            yield f"the files of {new.path} went to other splits"
    for feature, names, _ in earlier.values():
        info = schema.get(feature)
        if info and info.kind == "int64" and info.names[: len(names)] != names:
            giver = folder or options.continue_from
            yield f"its {feature!r} does not start with the classes of {giver}"
    named = schema.get(named_feature(reading))
    if options.class_names and not folder and named and named.names != class_names_of(reading):
        yield f"{options.class_names[0]} has changed since it was built"
    if options.features:
        described = tfds.to_text(tfds.read_features(options.features))
        if described != manifest.inputs.tfds_features:
            yield f"{options.features} has changed since it was built"
    storage, files = storage_of(output), list(manifest.all_files())
    stats = storage.each(storage.stat, [join(output, file.name) for file in files])
    for file, found in zip(files, stats, strict=True):
        if found is None or found.size != file.size:
            yield f"its file {file.name} is missing or damaged"
    for index, source in enumerate(built):
        own = [chunk for chunk in chunks if chunk.source == index]
        if source.linked_stamp and source.linked_stamp != linked_stamp_of(own, setup):
            yield f"some file that {source.path} names has changed since it was built"


def _differences_of_runs(manifest: Manifest, options: Options) -> Iterator[str]:
    run, path = manifest.inputs.continued, options.continue_from
    if not (run and path):
        if run or path:
            yield "it continues another dataset" if run else "it continues no dataset"
        return
    old, (*before, last) = open_dataset(path), run.earlier
    if last.id != old.id or before != old.manifest.inputs.earlier:
        yield f"it continues another dataset than {path}"
    if last.steps != options.at_step:
        yield f"its --at-step is {last.steps}, not {options.at_step}"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
