"""`preshuffle.build`: the command `preshuffle build` as a function."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from preshuffle.dataset.manifest import Manifest
from preshuffle.dataset.open import open_dataset
from preshuffle.errors import UsageError, explain
from preshuffle.pipelines.config import with_config


def build(
    input: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    beam_flags: Sequence[str] = (),
    **options: Any,
) -> Manifest:
    """Builds a dataset from files, waits until it is whole, and returns its manifest.

    It prints nothing. What the command would warn of is raised as a `UserWarning`.

    Args:
        input: A path, `"NAME=PATH"` or a source's dict, or a list of these. With
            `continue_from`, they replace that dataset's sources of their names, or are added.
        output: The dataset's folder.
        config: A YAML file of options, over which the arguments win.
        beam_flags: Beam's own flags, such as `["--runner=FlinkRunner"]`.
        **options: Any other field of `Options`, such as `batch_size=32`.

    Raises:
        UsageError: The options ask for something that cannot be done.
        DataError: The input is missing or damaged.
        PreshuffleError: The disk, the store or the runner failed.
    """
    given = {"input": input, "output": output, **options}
    settled = with_config(os.fspath(config) if config else None, given)
    if not (settled.input or settled.continue_from) or settled.output is None:
        needed = "an output" if settled.continue_from else "an input and an output"
        raise UsageError(f"A build needs {needed}.\nGive that, or a config that does.")
    try:
        with _caller_left_alone():
            from preshuffle.pipelines.runners.launch import run_build

            run_build(settled, _checked(beam_flags))
        manifest = open_dataset(settled.output).manifest
    except OSError as error:
        raise explain(error) from error
    for warning in manifest.warnings:
        warnings.warn(warning, stacklevel=2)
    return manifest


@contextlib.contextmanager
def _caller_left_alone() -> Iterator[None]:
    """Beam configures a root logger that has no handler yet, and libraries add warning filters."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        with warnings.catch_warnings():
            # Pillow's notes on odd metadata name no file, and we have our own limit on pixels.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        logging.root.removeHandler(handler)


def _checked(beam_flags: Sequence[str]) -> list[str]:
    from preshuffle.pipelines.runners.beam_flags import checked_beam_flags
    from preshuffle.pipelines.runners.launch import runner_of

    if isinstance(beam_flags, str):
        raise UsageError(f"beam_flags cannot be {beam_flags!r}.\nGive a list of flags.")
    flags = checked_beam_flags(beam_flags)
    if (runner := runner_of(flags)) and not runner.waits():
        raise UsageError(
            "These beam_flags only hand the job over, so there would be no manifest to return.\n"
            "Use the command `preshuffle build` for that."
        )
    return flags
