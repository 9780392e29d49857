"""The stages that turn the terms' values into the states' evidence, and into the weights of moves that vary."""

import numpy as np

from hmmkit.engine.cpu.simd import log, where
from hmmkit.engine.cpu.tiles import Sized, Tile
from hmmkit.engine.seams import TINY

_LIFT, _LOG_LIFT = 2.0**128, 128 * float(np.log(2))


def clear(tile: Tile) -> None:
    for t in range(len(tile)):
        for c in range(tile.columns):
            tile[t, c] = 0.0


def add(other: Tile, tile: Tile) -> None:
    for t in range(len(tile)):
        for c in range(tile.columns):
            tile[t, c] += other[t, c]


def take_logs(tile: Tile) -> None:
    for t in range(len(tile)):
        for c in range(tile.columns):
            value = tile[t, c]
            small = value < TINY
            logs = log(where(small, value * _LIFT, value)) - where(small, _LOG_LIFT, 0.0)
            tile[t, c] = where(value > 0.0, logs, -np.inf)


def spread(columns: Tile, column: Sized, states: Tile) -> None:
    """Give each state its column's value."""
    for t in range(len(states)):
        for j in range(states.columns):
            states[t, j] = columns[t, column[j, 0]]
