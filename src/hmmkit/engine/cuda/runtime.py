"""The one place that imports the CUDA compiler, and the launching of kernels."""

import threading
import warnings
import weakref
from functools import cache, lru_cache
from types import SimpleNamespace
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
# Threads in a block of a kernel that strides over its items, and about as many as fill a card.
BLOCK, CARD_THREADS = (4, 8) if SIMULATED else (256, 2**18)
MULTIPROCESSORS = 1 if SIMULATED else xp.cuda.Device().attributes["MultiProcessorCount"]


class _Simulated:
    local = SimpleNamespace(array=np.empty)

    def syncwarp(self) -> None:
        """Kernels use this only to keep the compiler from reordering."""

    def __getattr__(self, name: str) -> Any:
        return getattr(threading.current_thread(), name)


device: Any = (lambda function: function) if SIMULATED else cuda.jit(device=True, forceinline=True)
# `cuda` for a kernel's helpers. The simulator's own is safe to use only in the module of the running kernel.
block: Any = _Simulated() if SIMULATED else cuda

_copies: dict[int, Any] = {}


def on_card(array: Any) -> Any:
    """Flat. A read-only host array is copied once and kept while it lives, so packed data stays through a fit."""
    if isinstance(array, Resident):
        return array.on_card.ravel()
    if array.flags.writeable or SIMULATED:
        return xp.asarray(array.ravel())
    if id(array) not in _copies:
        _copies[id(array)] = xp.asarray(array.ravel())
        weakref.finalize(array, _copies.pop, id(array), None)
    return _copies[id(array)]


def _kind(value: Any) -> Any:
    """What decides an argument's type: None for an integer, and for an array its elements and its dimensions."""
    if isinstance(value, tuple):
        return tuple(map(_kind, value))
    return (value.dtype.str, value.ndim) if isinstance(value, xp.ndarray) else None


def _type(kind: Any) -> Any:
    from numba.cuda import types

    if kind is None:
        return types.int64
    if not isinstance(kind[0], str):
        return types.Tuple(list(map(_type, kind)))
    element = getattr(types, np.dtype(kind[0]).name)
    return types.CPointer(element) if kind[1] == 1 else types.Array(element, kind[1], "C")


@cache
def compiled(kernel: Any, kinds: Any) -> Any:
    return cuda.jit(tuple(map(_type, kinds)))(kernel)


@lru_cache(maxsize=512)
def _view(address: int, shape: tuple[int, ...], typestr: str) -> Any:
    """Numba's description of a piece of memory. CuPy's pool hands out the same addresses, so these repeat."""
    description = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 3}
    return cuda.from_cuda_array_interface(description, sync=False)


def _argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_argument, value))
    if not isinstance(value, xp.ndarray):
        return int(value)
    return value.data.ptr if value.ndim == 1 else _view(value.data.ptr, value.shape, value.dtype.str)


@lru_cache(maxsize=512)
def _configured(kernel: Any, kinds: Any, blocks: int, threads: int) -> Any:
    dispatcher = compiled(kernel, kinds)
    with warnings.catch_warnings():
        # Few blocks are right for little data.
        warnings.filterwarnings("ignore", ".*Grid size.*")
        return dispatcher[blocks, threads]


def launch(kernel: Any, blocks: int, threads: int, *arguments: Any) -> None:
    """On the default stream. Arguments are integers, contiguous arrays on the card, and tuples of those.

    An array of one dimension arrives as a bare pointer, with no length. Numba takes far longer to pass a whole array.
    """
    if SIMULATED:
        cuda.jit(kernel)[blocks, threads](*arguments)
    else:
        _configured(kernel, _kind(arguments), blocks, threads)(*map(_argument, arguments))


def launch_over(kernel: Any, count: int, *arguments: Any) -> None:
    """For a kernel whose threads stride over `count` items. It gets that number first."""
    launch(kernel, max(1, -(-min(count, 4 * CARD_THREADS) // BLOCK)), BLOCK, count, *arguments)
