"""Running a program, in memory that is kept between calls: fresh pages would cost more than the work done in them."""

import threading
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.headers import NDARRAY
from hmmkit.engine.cpu.driver import drive
from hmmkit.engine.cpu.program import Program

_LINE, _MOST_KEPT = 64, 2**23


class _Kept(threading.local):
    """Each thread has its own. Taking over another's would pull every line of it out of that core's cache."""

    memory: Floats = np.empty(0)


_kept = _Kept()


def _aligned(size: int) -> Floats:
    raw = np.zeros(size + _LINE // 8)
    return raw[-raw.ctypes.data % _LINE // 8 :]


def run_program(program: Program, table: Floats, span: int, operands: tuple[Any, ...]) -> None:
    """On the groups in a table of lanes, of which the longest has `span` steps."""
    size, memory = program.fixed + span * program.growth, _kept.memory
    if len(memory) < size:
        memory = _aligned(size + size // 8)
        if size <= _MOST_KEPT:
            _kept.memory = memory
    drive(program.tiles, program.stages, table, memory, id(operands), NDARRAY)
