"""The stages for sequences that are stretches of longer ones: see `Ends` in core/trellis.py.

`marks` has a row for each sequence: its first and last rows, and then their codes.
"""

from typing import Any

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.stages.lanes import FIRST, STEPS, inner_steps, number
from hmmkit.engine.cpu.tiles import Tile

CODES = 2


@inlined
def _sequence(lanes: Tile, marks: Tile, lane: int) -> int:
    row, low, high = number(lanes, FIRST, lane), 0, len(marks)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if marks[middle, 0] <= row else (low, middle)
    return low


def _weigher(logs: bool) -> Any:
    def weigh(lanes: Tile, marks: Tile, weights: Tile, evidence: Tile) -> None:
        if evidence.first and inner_steps(lanes, evidence)[1] > len(evidence):
            return
        for lane in range(evidence.lanes):
            sequence = _sequence(lanes, marks, lane)
            for side in range(2):
                step, code = marks[sequence, side] - number(lanes, FIRST, lane), marks[sequence, CODES + side]
                t = step - evidence.first
                for j in range(evidence.columns if 0 <= t < len(evidence) and step < lanes[0, STEPS, lane] else 0):
                    value = evidence[t, j, lane]
                    evidence[t, j, lane] = value + weights[code, j] if logs else value * weights[code, j]

    weigh.__qualname__ += f"_{logs}"
    return weigh


# Each weighs the evidence of the sequences' first and last rows.
weigh, weigh_in_logs = _weigher(False), _weigher(True)


def add_first_states(lanes: Tile, marks: Tile, posterior: Tile, counts: Tile) -> None:
    for lane in range(0 if posterior.first else posterior.lanes):
        code = marks[_sequence(lanes, marks, lane), CODES]
        for j in range(posterior.columns):
            counts[code, j] += posterior[0, j, lane]
