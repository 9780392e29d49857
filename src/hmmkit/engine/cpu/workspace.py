"""Memory for tiles, kept between calls: fresh pages would cost more than the work done in them."""

from typing import Any

import numpy as np

from hmmkit.engine.cpu.access import Tile
from hmmkit.engine.cpu.packing import TILE_LIMIT

_PAGE, _STAGGER = 4096, 11 * 64


class Workspace:
    """Named buffers for one thread at a time. `with borrowed() as workspace` takes one and gives it back."""

    def __init__(self) -> None:
        self._buffers: dict[str, Any] = {}
        self._views: dict[str, Tile] = {}
        self._oversized = False

    def tile(self, name: str, shape: tuple[int, ...], dtype: Any = np.float64) -> Tile:
        view = self._views.get(name)
        if view is not None and view.shape == shape:
            return view
        size = shape[0] * shape[1] * (shape[2] if len(shape) > 2 else 1)
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            # Buffers start at different cache lines of a page: a load waits for a store with the same low address bits.
            raw, place = np.empty(size + size // 8 + _PAGE // 8, dtype), _STAGGER * len(self._buffers)
            buffer = self._buffers[name] = raw[(place - raw.ctypes.data) % _PAGE // 8 :]
            self._oversized |= 8 * size > 2 * TILE_LIMIT
        view = self._views[name] = buffer[:size].reshape(shape)
        return view

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._oversized:
            _idle.append(self)


_idle: list[Workspace] = []


def borrowed() -> Workspace:
    try:
        return _idle.pop()
    except IndexError:
        return Workspace()
