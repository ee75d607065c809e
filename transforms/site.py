"""Where a pipeline runs, as far as the transforms need to know."""

import weakref
from dataclasses import dataclass, field

import apache_beam as beam

from preshuffle.budget import Budget
from preshuffle.commit import Staging
from preshuffle.transforms.carrier import Carrier
from preshuffle.transforms.monitor import Monitor


@dataclass(frozen=True)
class Site:
    """The defaults work on any runner."""

    budget: Budget = field(default_factory=Budget)
    carrier: Carrier = field(default_factory=Carrier)
    monitor: Monitor = field(default_factory=Monitor)
    staging: Staging | None = None  # Given if the driver has claimed the output already.


_SITES: "weakref.WeakKeyDictionary[beam.Pipeline, Site]" = weakref.WeakKeyDictionary()


def set_site(pipeline: beam.Pipeline, site: Site) -> None:
    _SITES[pipeline] = site


def site_of(pipeline: beam.Pipeline) -> Site:
    return _SITES.get(pipeline) or Site()
