import threading

import pytest

from preshuffle.transforms import monitor as monitoring
from preshuffle.transforms.monitor import LocalMonitor, Stopped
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
