"""The one place that imports the CUDA compiler, and the launching of kernels."""

import warnings
import weakref
from functools import lru_cache
from typing import Any

import numpy as np

from hmmkit.core.data.devices import Resident, card
from hmmkit.core.errors import DeviceError

xp = card()
try:
    from numba import cuda as _cuda
except (ImportError, AttributeError) as error:
    raise DeviceError(f"numba-cuda cannot be loaded ({error}); install the cuda extra, which pins its NumPy") from None
cuda: Any = _cuda
SIMULATED = xp is np
# Threads in a block of an elementwise kernel, and about as many as fill a card.
BLOCK, CARD_THREADS = (8, 16) if SIMULATED else (256, 2**18)

_copies: dict[int, Any] = {}


def on_card(array: Any) -> Any:
    """A read-only host array is copied once and kept for as long as it lives, so packed data stays through a fit."""
    if isinstance(array, Resident):
        return array.on_card
    if array.flags.writeable or SIMULATED:
        return xp.asarray(np.ascontiguousarray(array))
    if id(array) not in _copies:
        _copies[id(array)] = xp.asarray(np.ascontiguousarray(array))
        weakref.finalize(array, _copies.pop, id(array), None)
    return _copies[id(array)]


@lru_cache(maxsize=512)
def _view(address: int, shape: tuple[int, ...], typestr: str) -> Any:
    """Numba's description of a piece of memory. CuPy's pool hands out the same addresses, so these repeat."""
    description = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 3}
    return cuda.from_cuda_array_interface(description, sync=False)


def _argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    return _view(value.data.ptr, value.shape, value.dtype.str) if isinstance(value, xp.ndarray) else value


@lru_cache(maxsize=512)
def _configured(kernel: Any, blocks: int, threads: int) -> Any:
    with warnings.catch_warnings():
        # Few blocks are right for little data.
        warnings.filterwarnings("ignore", ".*Grid size.*")
        return kernel[blocks, threads]


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    """On the default stream. Arrays must be contiguous."""
    if SIMULATED:
        kernel[blocks, threads](*arguments)
    else:
        _configured(kernel, blocks, threads)(*map(_argument, arguments))


def launch_over(kernel: Any, count: int, *arguments: Any) -> None:
    """For a kernel whose threads stride over `count` items."""
    launch(kernel, -(-min(count, 4 * CARD_THREADS) // BLOCK), BLOCK, *arguments)
