"""The start of a search: its caps, and a watch for a run that never returns."""

import ctypes
import threading
import time
from collections.abc import Callable
from numbers import Real
from typing import Any

from hmmkit.core.errors import ModelError
from hmmkit.models.hmm import checked_count
from hmmkit.program.replay import Search, running

MAX_CHOICES = 10_000_000
MAX_DEPTH = 1_000
MAX_STATES = 250_000
MAX_SECONDS = 5.0


class _Stalled(BaseException):
    """Raised in the program's thread by the watch."""


def searched[T](work: Callable[[Search], T], max_choices: int, max_depth: int, max_states: int, max_seconds: Any) -> T:
    """Do `work` under these caps. A loop that makes no choice never calls back, so another thread has to end it."""
    caps = {"max_choices": max_choices, "max_depth": max_depth, "max_states": max_states}
    search = Search(**{name: checked_count(name, cap) for name, cap in caps.items()})
    if not (isinstance(max_seconds, Real) and float(max_seconds) > 0):
        raise ModelError(f"max_seconds must be a positive number, not {max_seconds!r}")
    if (outer := running.get()) is not None:
        # A program within a program is one job, with one watch and the outer caps.
        return work(outer.search)
    done, ending, worker = threading.Event(), threading.Lock(), threading.get_ident()

    def watch() -> None:
        # Processor time, so that a breakpoint or a busy machine is not taken for a loop.
        runs, since = -1, 0.0
        while not done.wait(0.1):
            if search.runs != runs:
                runs, since = search.runs, time.process_time()
            elif time.process_time() - since > float(max_seconds):
                with ending:
                    if not done.is_set():
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker), ctypes.py_object(_Stalled))
                return

    threading.Thread(target=watch, name="hmmkit-program-watch", daemon=True).start()
    try:
        try:
            return work(search)
        finally:
            with ending:
                done.set()
    except _Stalled:
        raise ModelError(f"the program does not end: one run of it passed max_seconds={max_seconds:g}") from None
