"""The folder in which the transforms of one pipeline stage a dataset."""

import weakref

import apache_beam as beam

from preshuffle.commit import Staging
from preshuffle.transforms.site import site_of

_STAGINGS: "weakref.WeakKeyDictionary[beam.Pipeline, dict[str, Staging]]" = (
    weakref.WeakKeyDictionary()
)


def staging_of(pipeline: beam.Pipeline, output: str) -> Staging:
    """Reading sets bad records aside in the same folder that writing commits."""
    claimed = site_of(pipeline).staging
    return claimed or _STAGINGS.setdefault(pipeline, {}).setdefault(output, Staging.new(output))
