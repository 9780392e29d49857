"""What a running fit tells the outside: a progress bar, and the caller's callback."""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from hmmkit.learn.em import Climb

# Seconds after which a fit counts as long.
QUIET = 1.5


class Step(NamedTuple):
    """The best model so far. While `stage` is "search", `loglik` may be that of a portion of the data."""

    model: Any
    loglik: float
    iteration: int
    stage: str


class Monitor:
    """`progress` is True, False, or None for a bar on long fits where standard error is a terminal."""

    def __init__(self, progress: bool | None, callback: Callable[[Step], Any] | None) -> None:
        self.progress, self.callback = progress, callback
        self.due = time.monotonic() + (0 if progress else QUIET)
        self.bar: Any = None
        self.label, self.loglik, self.passes = "starting", "", 0

    def stage(self, label: str) -> None:
        self.label = label

    def report(self, climb: Climb, stage: str) -> None:
        if self.bar is not None:
            self.loglik = f"log-likelihood {climb.point.loglik:,.4f}"
        if self.callback:
            self.callback(Step(climb.point.model, climb.point.loglik, len(climb.history) - 1, stage))

    def on_update(self, climb: Climb) -> None:
        self.report(climb, "finish")

    def on_pass(self) -> None:
        self.passes += 1
        if self.progress is False or time.monotonic() < self.due:
            return
        if self.bar is None and not (self.progress or (sys.stderr is not None and sys.stderr.isatty())):
            self.progress = False
            return
        self.due = time.monotonic() + 0.1
        self._show()

    def _show(self) -> None:
        if self.bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TimeElapsedColumn

            columns = "{task.description}", BarColumn(20), "{task.completed:,} passes", "{task.fields[loglik]}"
            self.bar = Progress(
                *columns,
                TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=not self.progress,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self.task = self.bar.add_task("", total=None, loglik="")
            self.bar.start()
        self.bar.update(self.task, description=self.label, completed=self.passes, loglik=self.loglik)

    def close(self) -> None:
        if self.bar is not None:
            self._show()
            self.bar.stop()
