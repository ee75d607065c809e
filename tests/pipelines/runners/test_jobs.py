"""How a driver follows and cancels a job, against a stand-in for Flink's REST API."""

import http.server
import json
import threading
from types import SimpleNamespace

import pytest

from preshuffle.errors import DataError
from preshuffle.pipelines.runners import jobs

TRACE = "Traceback\npreshuffle.errors.{}: a.csv is torn.\nMend it. [while running 'Read']"


class Master(http.server.HTTPServer):
    """Has another user's job, and ours once it has been asked `hidden` times."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answers)
        self.states, self.hidden, self.traces = {"theirs": "RUNNING", "ours": "RUNNING"}, 0, []
        self.looks = threading.Semaphore(0)


class Answers(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        master = self.server
        if self.path == "/jobs/overview":
            master.hidden -= 1
            names = [name for name in master.states if name != "ours" or master.hidden < 0]
            self.send({"jobs": [{"jid": n, "name": n, "state": master.states[n]} for n in names]})
        else:
            first, *others = ({"stacktrace": trace} for trace in master.traces)
            self.send({"exceptionHistory": {"entries": [first | {"concurrentExceptions": others}]}})
            master.looks.release()

    def do_PATCH(self):
        self.server.states[self.path.removeprefix("/jobs/").removesuffix("?mode=cancel")] = (
            "CANCELED"
        )
        self.send({})

    def send(self, answer):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def master():
    with Master() as master:
        threading.Thread(target=master.serve_forever, args=(0.01,), daemon=True).start()
        yield master
        master.shutdown()


@pytest.fixture
def job(master, monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_SECONDS", 0.01)
    job = jobs.FlinkJob(f"127.0.0.1:{master.server_port}", "ours", "-Dthe.mark=of-no-process")
    job.result = SimpleNamespace(state="RUNNING")
    return job


def test_a_job_that_reaches_the_master_late_is_cancelled_and_no_other(master, job):
    master.hidden = 3
    assert job.cancel()
    assert master.states == {"theirs": "RUNNING", "ours": "CANCELED"}


def test_the_master_and_not_the_job_server_says_whether_a_job_has_ended(master, job):
    job.result.state = "FAILED"
    assert not job.has_ended()
    master.states["ours"] = "FAILED"
    assert job.has_ended()


def test_a_master_that_does_not_answer_confirms_nothing(master, job):
    master.states["ours"] = "FAILED"
    master.shutdown()
    master.server_close()
    assert not job.has_ended()
    assert not job.cancel()


def test_a_job_is_not_left_before_the_master_has_it(master, job):
    master.hidden = 3
    job.hand_over()
    assert master.hidden < 0


def test_only_an_error_that_no_retry_can_mend_ends_the_wait(master, job):
    # The job ends by itself when the driver has looked at its failures twice.
    job.result.wait_until_finish = lambda: [master.looks.acquire() for _ in range(2)]
    master.traces = [TRACE.format("PreshuffleError")]
    job.wait()
    master.traces.append(TRACE.format("DataError"))
    with pytest.raises(DataError, match=r"^a\.csv is torn\.\nMend it\.$"):
        job.wait()
