"""Follows a submitted job, and cancels it.

Beam's own handle on a job is not enough. It tells nothing of a task that the engine keeps retrying,
it takes a lost connection for a failure, and on Flink its `cancel` leaves the job running.
"""

import collections
import contextlib
import http.client
import json
import logging
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any

from apache_beam.runners.runner import PipelineState

from preshuffle.pipelines.runners import jvm_watchdog
from preshuffle.pipelines.runners.beam_patches import SPARK_SERVER_LOGGER
from preshuffle.pipelines.runners.failures import LASTING, known_errors

_POLL_SECONDS = 1.0
_ANSWER_SECONDS = 20
_CANCEL_SECONDS = 120
_ARRIVAL_SECONDS = 10  # From the end of an upload to Flink until the master lists the job.
_NO_ANSWER = (OSError, http.client.HTTPException, ValueError)


class Job:
    """A job of which the driver knows only what Beam says."""

    result: Any = None  # Beam's handle, once the runner has accepted the job.

    def wait(self) -> None:
        """Raises what the job failed with, or an error that no retry of the engine's can mend."""
        failures: list[Exception] = []
        ended = threading.Event()

        def follow() -> None:
            try:
                self.result.wait_until_finish()
            except Exception as error:
                failures.append(error)
            finally:
                ended.set()

        with self._listening():
            threading.Thread(target=follow, daemon=True).start()
            while not ended.wait(_POLL_SECONDS):
                for error in known_errors(self._failed_attempts()):
                    if isinstance(error, LASTING):
                        raise error
        if failures:
            raise failures[0]

    def hand_over(self) -> None:
        """Returns once the job no longer needs this process."""

    def has_ended(self) -> bool:
        """False if the job is running, and also if nobody can be asked."""
        with contextlib.suppress(Exception):
            return self.result is None or bool(PipelineState.is_terminal(self.result.state))
        return False

    def cancel(self) -> bool:
        """True if the job is known to have ended."""
        if self.has_ended():
            return True
        with contextlib.suppress(Exception):
            self.result.cancel()
        return False  # Flink's job server would say CANCELLED of a job that goes on.

    def _listening(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _failed_attempts(self) -> str:
        """The stack traces of the tasks that have failed so far."""
        return ""


class HostedJob(Job):
    """A job that lives in a job server of our own: any on Spark, and one on embedded Flink."""

    def __init__(self, server_mark: str) -> None:
        self._server_mark = server_mark
        self._log: collections.deque[str] = collections.deque(maxlen=2000)

    def cancel(self) -> bool:
        jvm_watchdog.end(self._server_mark)
        return True

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        """Spark tells of a failed task only in its driver's log, which Beam passes to a logger."""
        logger = logging.getLogger(SPARK_SERVER_LOGGER)
        own_level, shown = logger.level, logger.getEffectiveLevel()

        def note(record: logging.LogRecord) -> bool:
            if " INFO " not in (line := record.getMessage()):
                self._log.append(line)
            return record.levelno >= shown

        logger.addFilter(note)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.setLevel(own_level)
            logger.removeFilter(note)

    def _failed_attempts(self) -> str:
        return "\n".join(self._log)


class FlinkJob(Job):
    """A job on a Flink cluster, whose master knows it by a name that no other job has."""

    def __init__(self, master: str, name: str, server_mark: str) -> None:
        self._master = (master if "://" in master else f"http://{master}").rstrip("/")
        self._name, self._server_mark = name, server_mark

    def hand_over(self) -> None:
        # The job server ends with this process, and has yet to send the job to the master.
        while not self._find():
            if PipelineState.is_terminal(self.result.state):
                self.result.wait_until_finish()
                return
            time.sleep(_POLL_SECONDS)

    def has_ended(self) -> bool:
        with contextlib.suppress(*_NO_ANSWER):
            return self.result is None or not _is_running(self._find())
        return False

    def cancel(self) -> bool:
        jvm_watchdog.end(self._server_mark)  # Or it might yet send the job.
        started = time.monotonic()
        with contextlib.suppress(*_NO_ANSWER):
            while (waited := time.monotonic() - started) < _CANCEL_SECONDS:
                job = self._find()
                if _is_running(job):
                    # Flink refuses this for a job that has ended since the question.
                    with contextlib.suppress(urllib.error.HTTPError):
                        self._ask(f"jobs/{job['jid']}?mode=cancel", "PATCH")
                elif job or self.result is None or waited > _ARRIVAL_SECONDS:
                    return True
                time.sleep(_POLL_SECONDS)
        return False

    def _failed_attempts(self) -> str:
        with contextlib.suppress(*_NO_ANSWER):
            if job := self._find():
                history = self._ask(f"jobs/{job['jid']}/exceptions")["exceptionHistory"]["entries"]
                others = [other for first in history for other in first["concurrentExceptions"]]
                return "\n".join(failure["stacktrace"] for failure in history + others)
        return ""

    def _find(self) -> dict[str, Any]:
        jobs = self._ask("jobs/overview")["jobs"]
        return next((job for job in jobs if job["name"] == self._name), {})

    def _ask(self, path: str, method: str = "GET") -> Any:
        # The job server, too, goes to the master past any proxy that the environment names.
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"{self._master}/{path}", method=method)
        with direct.open(request, timeout=_ANSWER_SECONDS) as answer:
            return json.load(answer)


def _is_running(flink_job: dict[str, Any]) -> bool:
    return bool(flink_job) and flink_job["state"] not in ("FINISHED", "FAILED", "CANCELED")
