"""The table that tells kernels what each lane of a tile holds.

A tile is a few groups, one after another along its steps. In a group each lane runs through one piece of a sequence:
lead-in steps, the body whose results count, and trailing steps. The table is itself a tile, [group][field][lane].
"""

from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.engine.cpu.access import Tile, get, put, width

(
    BASE,  # the group's first step in the tile
    SPAN,  # the group's number of steps
    FIRST,  # the data row at the lane's first step
    LOW,  # the body's first step, counted from BASE; zero only at the start of a sequence
    HIGH,  # one past the body's last step
    STEPS,  # the lane's number of steps; zero if it is empty
    PIECE,  # the number of its piece
    SEAM_IN,  # where the seam before the piece is recorded, or zero if it starts a sequence
    SEAM_OUT,  # likewise for the seam after it
    N_FIELDS,
) = range(10)


@inlined
def extent(lanes: Ints, group: int) -> tuple[int, int]:
    return get(lanes, group, BASE, 0), get(lanes, group, SPAN, 0)


@kernel
def fill_rows(lanes: Ints, rows: Tile, spare: int) -> None:
    """Each cell's data row. Cells past a lane's end repeat its last; with spare >= 0, all outside the body get that."""
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        if spare < 0:
            for t in range(span):
                for lane in range(width(rows)):
                    last = max(get(lanes, group, STEPS, lane) - 1, 0)
                    put(rows, base + t, 0, lane, get(lanes, group, FIRST, lane) + min(t, last))
            continue
        for t in range(span):
            for lane in range(width(rows)):
                inside = (get(lanes, group, LOW, lane) <= t) & (t < get(lanes, group, HIGH, lane))
                put(rows, base + t, 0, lane, get(lanes, group, FIRST, lane) + t if inside else spare)


@inlined
def record_seams(lanes: Ints, group: int, tile: Tile, offset: int, before: Tile, after: Tile) -> None:
    """Copy what each lane holds `offset` rows from its seams: to `before` at its end, and to `after` at its start."""
    base = get(lanes, group, BASE, 0) + offset
    for lane in range(width(tile)):
        seam = get(lanes, group, SEAM_OUT, lane)
        if seam:
            for j in range(before.shape[1]):
                put(before, seam, j, 0, get(tile, base + get(lanes, group, HIGH, lane), j, lane))
        seam = get(lanes, group, SEAM_IN, lane)
        if seam:
            for j in range(after.shape[1]):
                put(after, seam, j, 0, get(tile, base + get(lanes, group, LOW, lane), j, lane))
