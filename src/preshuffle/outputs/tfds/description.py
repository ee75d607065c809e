"""A TFDS dataset's name and version, and what it takes over from its TFDS sources."""

import re
from collections.abc import Iterator
from typing import Any

from preshuffle.dataset.manifest import Inputs
from preshuffle.errors import UsageError
from preshuffle.formats import tfds
from preshuffle.options import OutputOptions

_FIRST_VERSION = "1.0.0"


def version_of(options: OutputOptions, inputs: Inputs) -> str:
    """The one asked for, or else the one that all the TFDS sources have."""
    version, *others = {source.version for source in inputs.tfds_infos or ()} or {""}
    is_usable = not others and re.fullmatch(r"\d+\.\d+\.\d+", version)
    return options.dataset_version or (version if is_usable else _FIRST_VERSION)


def is_built_in(name: str | None) -> bool:
    return name is not None and name in tfds.api().list_builders(with_community_datasets=False)


def check_name(options: OutputOptions, inputs: Inputs) -> None:
    """Refuses a name with which tfds.load would give other data, unless it is clearly meant."""
    if not ((name := options.name) and is_built_in(name)):
        return
    cause = (
        f"TFDS has a dataset of its own called {name!r}, which tfds.load would download instead."
    )
    cure = f"Choose another name, such as --name {name}_shuffled"
    if _has_configs(name):
        raise UsageError(f"{cause}\n{cure}.")
    if not options.dataset_version and name not in (x.name for x in inputs.tfds_infos or ()):
        raise UsageError(
            f"{cause}\n{cure}. Or add --dataset-version {_FIRST_VERSION}, and load "
            f"'{name}:{_FIRST_VERSION}'."
        )


def _has_configs(name: str) -> bool:
    """Then tfds.load looks in the folder of a config, even if it is given a version."""
    try:
        return bool(tfds.api().builder_cls(name).BUILDER_CONFIGS)
    except ImportError:  # So tfds.load would fail too.
        return True


def metadata_of(inputs: Inputs) -> bytes | None:
    """The metadata.json of all the sources, if they have the same and their values are kept."""
    sources = inputs.tfds_infos or []
    contents = {source.metadata for source in sources}
    is_true = len(contents) == 1 and len(sources) == len(inputs.sources) and not inputs.map
    return contents.pop() if is_true else None


def carry_over(inputs: Inputs, info: Any) -> None:
    """Gives a `DatasetInfo` the credits of every source, and their keys for `as_supervised`."""
    proto = info.as_proto
    sources = [type(proto).FromString(source.info) for source in inputs.tfds_infos or ()]

    def joined(texts: Iterator[str]) -> str:
        return "\n\n".join(dict.fromkeys(filter(None, texts)))

    proto.description = joined(source.description for source in sources)
    proto.citation = joined(source.citation for source in sources)
    if terms := joined(source.redistribution_info.license for source in sources):
        proto.redistribution_info.license = terms
    if urls := dict.fromkeys(url for source in sources for url in source.location.urls):
        proto.location.urls[:] = urls
    keys = [source.supervised_keys for source in sources if source.HasField("supervised_keys")]
    if keys and all(each == keys[0] for each in keys):
        known = {key for key, _, _ in tfds.leaves(info.features)} | set(info.features.keys())
        if known.issuperset(_features_in(keys[0])):
            proto.supervised_keys.CopyFrom(keys[0])


def _features_in(keys: Any) -> Iterator[str]:
    """Every text in the message, whose tuples and dicts may be nested."""
    if isinstance(keys, str):
        yield keys
    elif hasattr(keys, "ListFields"):
        yield from (name for _, value in keys.ListFields() for name in _features_in(value))
    else:
        for value in keys.values() if hasattr(keys, "values") else keys:
            yield from _features_in(value)
