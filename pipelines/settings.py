"""Beam's pipeline options, made quick to consult."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions


class Settings(PipelineOptions):
    """Beam parses the flags again for each view, and asks for hundreds while it builds a graph.

    All views share their values, so one of each kind will do.
    """

    def __init__(self, *arguments: Any, **values: Any) -> None:
        super().__init__(*arguments, **values)
        object.__setattr__(self, "_views", {})

    def view_as(self, cls: type[PipelineOptions]) -> Any:
        if cls not in self._views:
            self._views[cls] = super().view_as(cls)
        return self._views[cls]
