"""Finds the cause of a job's failure in the stack traces that a runner passes on."""

import contextlib
import logging
import re
from collections.abc import Iterator

import grpc

from preshuffle import errors
from preshuffle.errors import DataError, PreshuffleError, UsageError
from preshuffle.transforms._runtime import versions

# One of our errors, as a worker's traceback shows it: its kind, then cause and cure.
_EXPECTED = re.compile(r"preshuffle\.errors\.(\w+Error): (.+(?:\n.+?){1,20}?)(?= \[while running)")
# These two come from templates/worker.py.
_CANNOT_LOAD = re.compile(r"RuntimeError: (The worker on .+?), and cannot load the job: (.+)")
_NO_BEAM = "Process died with exit code 87"
_LAST_WORDS = re.compile(r"(?:\w+\.)*\w*(?:Error|Exception): .+")
# All that a job server knows of a worker's death is that it has hung up.
_HUNG_UP = re.compile(r"StatusRuntimeException: CANCELLED")

_DEATH_CURE = "Look in its node's log for a lack of memory, and build again."
_CURES = {
    "No module named 'preshuffle": versions.CURE,
    "No client connected within timeout": f"A worker could not load the job. {versions.CURE}",
    "Record too large": "Raise Flink's managed memory, as templates/flink/config.yaml does.",
    "OutOfMemoryError": "Give the JVM more heap for each task, or run fewer tasks in it.",
    'Cannot run program "docker"': "Install Docker there, or choose another --environment_type.",
}

LASTING = (DataError, UsageError)
"""The errors that a retry would only meet again."""


def known_errors(text: str) -> Iterator[PreshuffleError]:
    """The errors in a runner's text that have a cause and a cure of ours."""
    for kind, message in _EXPECTED.findall(text):
        yield getattr(errors, kind, PreshuffleError)(message)
    for worker, reason in _CANNOT_LOAD.findall(text):
        yield UsageError(
            f"{worker}, and the driver has {versions.installed()}. "
            f"The worker cannot load the job: {reason.split('. ')[0][:200]}.\n{versions.CURE}"
        )
    if _NO_BEAM in text:
        yield UsageError(
            "The Python that a worker starts has neither preshuffle nor Beam, and the driver has "
            f"{versions.installed()}.\n{versions.CURE} Line 1 of worker.py names the Python."
        )


@contextlib.contextmanager
def explained(what: str, cure: str) -> Iterator[None]:
    """Turns a runner's exception into one of ours, with this cure unless a better one is known."""
    try:
        yield
    except PreshuffleError:
        raise
    except Exception as error:
        logging.getLogger(__name__).info(what, exc_info=True)
        text = error.details() if isinstance(error, grpc.Call) else str(error)
        if known := next(known_errors(text), None):
            raise known from None
        reasons = _LAST_WORDS.findall(text) or text.strip().splitlines() or [type(error).__name__]
        reason = reasons[-1][:500].rstrip(".")
        if _HUNG_UP.search(reasons[-1]):
            reason, cure = "A Python worker has died, or has lost its connection", _DEATH_CURE
        cure = next((better for sign, better in _CURES.items() if sign in text), cure)
        raise PreshuffleError(f"{what}: {reason}.\n{cure}") from error
