import threading

import apache_beam as beam
import pytest

from preshuffle.options.memory import Budget
from preshuffle.pipelines.runners.local_run import threaded_pipeline
from preshuffle.transforms._runtime import monitor as monitoring
from preshuffle.transforms._runtime.context import RunContext
from preshuffle.transforms._runtime.monitor import LocalMonitor, Stopped
from preshuffle.transforms._runtime.primitives import Each
from tests.support import plan_for


@pytest.mark.parametrize("planned", [False, True])
def test_stopping_waits_for_a_busy_worker_only_once_it_may_be_writing(monkeypatch, planned):
    monkeypatch.setattr(monitoring, "_PATIENCE", 0)
    monitor, busy, released = LocalMonitor(), threading.Event(), threading.Event()
    if planned:
        monitor.planned(plan_for([3]))

    def work():
        busy.set()
        released.wait()
        yield "one result"
        yield "too many"

    def worker():
        with pytest.raises(Stopped):
            results.extend(monitor.watch(work))

    results, threads = [], [threading.Thread(target=worker)]
    threads[0].start()
    busy.wait()
    threads.append(threading.Thread(target=monitor.stop, args=[KeyboardInterrupt()]))
    threads[1].start()
    threads[1].join(0.3 if planned else 60)
    waited = threads[1].is_alive()
    released.set()
    for thread in threads:
        thread.join()
    assert waited == planned
    assert results == ["one result"]


class Straggler(beam.DoFn):
    """Fails in the first worker, while the second waits to give an element. Beam copies it."""

    started = released = ended = None

    def process(self, group):
        if group[0] == "first":
            assert self.started.wait(60)
            raise ZeroDivisionError("the first worker's error")
        try:
            self.started.set()
            self.released.wait(60)
            yield "late"
        finally:
            self.ended.set()


def test_a_worker_that_stops_after_the_build_has_ended_logs_nothing(monkeypatch, caplog):
    for name in ("started", "released", "ended"):
        monkeypatch.setattr(Straggler, name, threading.Event())
    monitor = LocalMonitor()
    site = RunContext(Budget(workers=2), monitor=monitor)
    with pytest.raises(ZeroDivisionError), threaded_pipeline(site, monitor, []) as pipeline:
        keys = pipeline | beam.Impulse() | beam.FlatMap(lambda _: [("first", 0), ("second", 0)])
        keys | beam.GroupByKey() | beam.ParDo(Straggler()) | Each(list)
    assert not Straggler.ended.is_set()
    Straggler.released.set()
    assert Straggler.ended.wait(60)
    assert caplog.messages == []
