"""Shows how a local build is getting on: as bars on a terminal, and as a few lines in a log."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Iterator

from preshuffle.options import Options, OutputOptions
from preshuffle.outputs import output_of
from preshuffle.pipelines.cli.phases import Phase, PhaseMonitor
from preshuffle.transforms._runtime.monitor import LocalMonitor

_FIRST_REPORT, _LONGEST_SILENCE = 15, 600  # Seconds between the lines of one phase in a log.


@contextlib.contextmanager
def watching(options: Options, *, quiet: bool) -> Iterator[LocalMonitor]:
    """A monitor whose phases show on standard error until the block ends."""
    if quiet:
        yield LocalMonitor()
        return
    monitor = PhaseMonitor(output_of(OutputOptions.of(options)))
    verbose = logging.getLogger().isEnabledFor(logging.INFO)  # Logs would tear the bars apart.
    animated = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not verbose
    with _bars(monitor) if animated else _lines(monitor):
        yield monitor
        monitor.finish()


@contextlib.contextmanager
def _bars(monitor: PhaseMonitor) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    console = Console(stderr=True, markup=False, highlight=False)

    def draw() -> Table:
        table, width = Table.grid(padding=(0, 1)), min(max(console.width - 62, 5), 30)
        table.add_column(width=7, style="bold")
        table.add_column()
        table.add_column(no_wrap=True)
        for phase in list(monitor.phases):
            if phase.ended is None:
                bar = ProgressBar(phase.total if phase.done else None, phase.done, width)
            elif phase.done:
                bar = ProgressBar(1, 1, width)
            else:
                continue
            table.add_row(phase.name, bar, phase.figures(monitor.clock()))
        return table

    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False):
        yield


@contextlib.contextmanager
def _lines(monitor: PhaseMonitor) -> Iterator[None]:
    log, over = Log(monitor), threading.Event()

    def tick() -> None:
        while not over.wait(0.5):
            log.update()

    ticker = threading.Thread(target=tick, name="progress", daemon=True)
    ticker.start()
    try:
        yield
    finally:
        over.set()
        ticker.join()
    log.update()


class Log:
    """Prints a line for each phase that has ended, and at growing intervals for a running one."""

    def __init__(self, monitor: PhaseMonitor) -> None:
        self._monitor = monitor
        self._ended = 0
        self._due: float = _FIRST_REPORT

    def update(self) -> None:
        for phase in self._monitor.phases[self._ended :]:
            spent = self._monitor.clock() - phase.started
            if phase.ended is not None:
                self._ended, self._due = self._ended + 1, _FIRST_REPORT
                if phase.done:
                    self._print(phase)
            elif spent >= self._due:
                self._due = spent + min(spent, _LONGEST_SILENCE)
                self._print(phase)

    def _print(self, phase: Phase) -> None:
        with contextlib.suppress(OSError):  # A log that is closed or full must not end the build.
            print(f"{phase.name}: {phase.figures(self._monitor.clock())}", file=sys.stderr)
