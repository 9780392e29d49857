"""One pool of threads, sized by the cores that the process may use. Kernels release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any

from hmmkit.core.errors import ModelError

_requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
_workers: list[threading.Thread] = []
_alone = ContextVar("alone", default=False)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep the work of this thread on this thread."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def thread_count() -> int:
    """HMMKIT_THREADS if it is set, and otherwise every core that the process may run on."""
    if _alone.get():
        return 1
    if setting := os.environ.get("HMMKIT_THREADS"):
        if not setting.isdecimal() or not int(setting):
            raise ModelError(f"HMMKIT_THREADS is {setting!r}; it must be a whole number, 1 or more")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _serve(requests: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        requests.get()()


def _forget_workers() -> None:
    """Threads do not survive a fork."""
    global _requests
    _requests = SimpleQueue()
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def in_parallel[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """The results in the jobs' order. The caller works too and never waits for a job to start, so calls can nest."""
    helpers = min(len(jobs), thread_count()) - 1 if len(jobs) > 1 else 0
    if not helpers:
        return [function(job) for job in jobs]
    results: list[Any] = [None] * len(jobs)
    waiting = list(reversed(range(len(jobs))))
    finished: SimpleQueue[BaseException | None] = SimpleQueue()

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = function(jobs[index])
                finished.put(None)
            except BaseException as error:
                waiting.clear()
                finished.put(error)

    while len(_workers) < helpers:
        _workers.append(threading.Thread(target=_serve, args=(_requests,), name="hmmkit", daemon=True))
        _workers[-1].start()
    try:
        for _ in range(helpers):
            _requests.put(work)
        work()
        for _ in jobs:
            if (error := finished.get()) is not None:
                raise error
    finally:
        waiting.clear()
    return results
