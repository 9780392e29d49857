"""Memory for copies of data, kept between calls: fresh pages take the system as long as the copy itself takes."""

import math
import weakref
from typing import Any

import numpy as np

# In bytes: the least that is worth keeping, and the most that lies idle in all.
LEAST_KEPT, MOST_KEPT = 2**22, 2**26
_idle: dict[int, Any] = {}


def _keep(memory: Any) -> None:
    _idle[id(memory)] = memory
    room = MOST_KEPT
    for key, held in reversed(_idle.copy().items()):
        if (room := room - held.nbytes) < 0:
            _idle.pop(key, None)


def recycled(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """`np.empty`. Its memory is offered again once no array shows any of it."""
    size = math.prod(shape) * (dtype := np.dtype(dtype)).itemsize
    if dtype.kind not in "iufmM" or not LEAST_KEPT <= size <= MOST_KEPT:
        return np.empty(shape, dtype)
    fitting = (_idle.pop(key, None) for key, held in _idle.copy().items() if size <= held.nbytes < 1.2 * size)
    if (memory := next((held for held in fitting if held is not None), None)) is None:
        memory = np.empty(size, np.uint8)
    # Behind a memoryview, this array is the base of every view of it, and so outlives them all.
    array = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(array, _keep, memory).atexit = False
    return array.reshape(shape)
