"""The stages that turn the terms' values into the states' evidence, and into the weights of moves that vary."""

from typing import Any

import numpy as np

from hmmkit.engine.cpu.simd import log, where
from hmmkit.engine.cpu.stages.lanes import FIRST, STEPS, number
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


def _closer(logs: bool) -> Any:
    def close(lanes: Tile, last_row: Tile, weights: Tile, evidence: Tile) -> None:
        for lane in range(evidence.lanes):
            step = last_row[0, 0] - number(lanes, FIRST, lane)
            t = step - evidence.first
            for j in range(evidence.columns if 0 <= t < len(evidence) and step < lanes[0, STEPS, lane] else 0):
                value = evidence[t, j, lane]
                evidence[t, j, lane] = value + weights[j, 0] if logs else value * weights[j, 0]

    close.__qualname__ += f"_{logs}"
    return close


# Each weighs the evidence of one row, where a stretch of a longer sequence ends.
weigh_end, weigh_end_in_logs = _closer(False), _closer(True)
