"""The table that tells stages what each lane of a group holds, and the stages that need nothing else.

Each lane runs through one piece of a sequence: lead-in steps, the body whose results count, and trailing steps. A
group's table is a tile of one step, whose columns are these fields.
"""

from typing import Any

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import maximum, minimum, where
from hmmkit.engine.cpu.tiles import Sized, Tile

(
    SPAN,  # the group's number of steps
    INNER_LOW,  # steps from this one on are inside the body of every lane that has one
    INNER_HIGH,  # up to this one; masks are needed only outside them
    FIRST,  # the data row at the lane's first step
    LOW,  # the body's first step; zero only at the start of a sequence
    HIGH,  # one past the body's last step
    STEPS,  # the lane's number of steps; zero if it is empty
    OPENS,  # one if the lane begins from the chain's start
    PIECE,  # the number of its piece
    SEAM_IN,  # where the seam before the piece is recorded, or zero if it starts a sequence
    SEAM_OUT,  # likewise for the seam after it
    LISTED,  # where a row is in the list of all the rows of a call, less the row
    N_FIELDS,
) = range(13)


@inlined
def number(lanes: Tile, field: int, lane: int) -> int:
    return int(lanes[0, field, lane])


@inlined
def in_body(lanes: Tile, step: int) -> Any:
    return (lanes[0, LOW] <= step) & (lanes[0, HIGH] > step)


@inlined
def inner_steps(lanes: Tile, tile: Tile) -> tuple[int, int]:
    """Counted from the tile's first step."""
    return number(lanes, INNER_LOW, 0) - tile.first, number(lanes, INNER_HIGH, 0) - tile.first


def _row_filler(ahead: int) -> Any:
    def fill(lanes: Tile, rows: Sized) -> None:
        row, last = lanes[0, FIRST] + (rows.first + ahead), lanes[0, FIRST] + maximum(lanes[0, STEPS] - 1.0, 0.0)
        for t in range(len(rows)):
            rows[t, 0] = minimum(row, last)
            row += 1.0

    fill.__qualname__ += f"_{ahead}"
    return fill


# Each cell's data row, or the one after. Cells past a lane's end repeat its last.
fill_rows, fill_next_rows = _row_filler(0), _row_filler(1)


def _seam_recorder(offset: int) -> Any:
    def record(lanes: Tile, tile: Tile, before: Tile, after: Tile) -> None:
        low, high = inner_steps(lanes, tile)
        if low + offset < 0 and high + offset >= len(tile):
            return
        for lane in range(tile.lanes):
            for field, side, seams in ((HIGH, SEAM_OUT, before), (LOW, SEAM_IN, after)):
                t, seam = number(lanes, field, lane) + offset - tile.first, number(lanes, side, lane)
                if seam and 0 <= t < len(tile):
                    for j in range(tile.columns):
                        seams[seam, j] = tile[t, j, lane]

    record.__qualname__ += f"_{-offset}"
    return record


# Copy what each lane holds just before its seams, or just after: to `before` at its end, and to `after` at its start.
record_forward_seams, record_backward_seams = _seam_recorder(-1), _seam_recorder(0)


def enter_given(lanes: Tile, given: Tile, evidence: Tile) -> None:
    """A lane that does not open a sequence starts from its first evidence. Make that the message at its seam."""
    for lane in range(0 if evidence.first else evidence.lanes):
        seam = number(lanes, SEAM_IN, lane)
        for j in range(evidence.columns if seam and len(given) else 0):
            evidence[0, j, lane] = given[seam, j]


def keep_bodies(lanes: Tile, posterior: Sized, message: Sized) -> None:
    """Clear the posteriors outside each lane's body, and the messages of the moves out of those steps."""
    low, high = inner_steps(lanes, posterior)
    for t in range(len(posterior)):
        if not low <= t < high:
            inside = in_body(lanes, posterior.first + t)
            for j in range(posterior.columns):
                posterior[t, j] = where(inside, posterior[t, j], 0.0)
                message[t + 1, j] = where(inside, message[t + 1, j], 0.0)


@inlined
def report(lanes: Tile, values: Tile, results: Tile) -> None:
    """Give each piece the first of its lane's values."""
    for lane in range(values.lanes):
        if lanes[0, STEPS, lane]:
            results[number(lanes, PIECE, lane), 0] = values[0, 0, lane]
