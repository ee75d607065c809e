"""What the transforms need to know of the place where they run."""

from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam

from preshuffle.dataset.staging import Staging
from preshuffle.options.memory import Budget
from preshuffle.storage import storage_of
from preshuffle.transforms._runtime.monitor import Monitor
from preshuffle.transforms._runtime.transport import Transport


@dataclass(frozen=True)
class RunContext:
    """The defaults work on any runner, so a pipeline of the user's own has them."""

    budget: Budget = field(default_factory=Budget)
    transport: Transport = field(default_factory=Transport)
    monitor: Monitor = field(default_factory=Monitor)
    staging: Staging | None = None  # Given if a driver holds the output for the whole run.
    is_local: bool = False  # Whether the workers are threads of the driver.
    outlives_driver: bool = True  # Whether the job would go on if the driver were killed.

    def spreads_requests_to(self, path: str) -> bool:
        """Whether many small requests for files there are worth the stages that share them out."""
        return not (self.is_local or storage_of(path).local)


class DrivenPipeline(beam.Pipeline):
    """A pipeline that one of our drivers has set up."""

    def __init__(self, runner: Any, options: Any, context: RunContext) -> None:
        super().__init__(runner, options)
        self.run_context = context


def context_of(pipeline: beam.Pipeline) -> RunContext:
    return pipeline.run_context if isinstance(pipeline, DrivenPipeline) else RunContext()
