"""Running a program, in memory that is kept between calls: fresh pages would cost more than the work done in them."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.headers import NDARRAY
from hmmkit.engine.cpu.driver import drive
from hmmkit.engine.cpu.program import Program

_LINE, _MOST_KEPT = 64, 2**23
_idle: list[Floats] = []


def _aligned(size: int) -> Floats:
    raw = np.zeros(size + _LINE // 8)
    return raw[-raw.ctypes.data % _LINE // 8 :]


def run_program(program: Program, table: Floats, span: int, operands: tuple[Any, ...]) -> None:
    """On the groups in a table of lanes, of which the longest has `span` steps."""
    size = program.fixed + span * program.growth
    try:
        memory = _idle.pop()
    except IndexError:
        memory = _aligned(size)
    if len(memory) < size:
        memory = _aligned(size + size // 8)
    drive(program.tiles, program.stages, table, memory, id(operands), NDARRAY)
    if size <= _MOST_KEPT:
        _idle.append(memory)
