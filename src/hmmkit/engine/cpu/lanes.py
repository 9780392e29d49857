"""The table that tells kernels what each lane of a tile holds.

A tile is a few groups, one after another along its steps. In a group each lane runs through one piece of a sequence:
lead-in steps, the body whose results count, and trailing steps. The table is itself a tile, [group][field][lane].
"""

from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.engine.cpu.access import Tile, get, load, put, store, width
from hmmkit.engine.cpu.simd import maximum, minimum, where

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


@inlined
def interior(lanes: Ints, group: int, tile: Tile) -> tuple[int, int]:
    """The tile's steps that are inside the body of every lane that has one. Masks are needed only outside them."""
    base, high = extent(lanes, group)
    low = 0
    for lane in range(width(tile)):
        if get(lanes, group, STEPS, lane):
            low, high = max(low, get(lanes, group, LOW, lane)), min(high, get(lanes, group, HIGH, lane))
    return base + low, base + high


@kernel
def fill_rows(lanes: Ints, rows: Tile, spare: int) -> None:
    """Each cell's data row. Cells past a lane's end repeat its last; with spare >= 0, all outside the body get that."""
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        first, last = load(lanes, group, FIRST), maximum(load(lanes, group, STEPS) - 1.0, 0.0)
        if spare < 0:
            for t in range(span):
                store(rows, base + t, 0, first + minimum(last, t))
            continue
        low, high = load(lanes, group, LOW), load(lanes, group, HIGH)
        for t in range(span):
            store(rows, base + t, 0, where(low <= t, where(high > t, first + t, spare), spare))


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
