"""The loop that runs a program on groups of lanes: forward through blocks of steps, and then back.

It knows stages only by their addresses. So it compiles once, each stage compiles once whatever it is combined with,
and no Python runs between them. A stage gets the addresses of its tiles, which the driver moves from block to block.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callconv import RETCODE_NONE, RETCODE_OK
from numba.extending import intrinsic

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.headers import header
from hmmkit.engine.cpu.simd import INTEGER
from hmmkit.engine.cpu.stages.lanes import N_FIELDS, SPAN
from hmmkit.engine.cpu.tiles import COLUMNS, DATA, FIELDS, FIRST, PITCH, STEPS

# How long a tile's numbers last. AHEAD and BACK also show, one step outside the block, what the block before left
# there. KEPT has every step of the group. STATE has two steps, which start at zero. Steps outside the group are zero.
OPERAND, BLOCK, AHEAD, BACK, KEPT, STATE = range(6)
# A row of the table of tiles. An operand has its position in OFFSET. Otherwise, in a group of n steps, the tile's first
# number is at OFFSET + n * GROWTH in the memory.
LIFE, TYPE, OFFSET, GROWTH, N_COLUMNS, N_PITCH, N_LANES = range(7)
# A row of the table of stages is an address, a number of arguments, and their tiles.
MOST_ARGUMENTS = 14
_N_WORDS = len(FIELDS)


@intrinsic
def _call(typing: Any, stages: Any, row: Any, views: Any) -> Any:
    """In Numba's calling convention, which returns a status. True if the stage raised, which ends the group."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = context.make_array(stages)(context, builder, values[0]).data
        first = context.make_array(views)(context, builder, values[2]).data
        entry = builder.gep(table, [builder.mul(values[1], INTEGER(MOST_ARGUMENTS + 2))])
        address, count, *tiles = (builder.load(builder.gep(entry, [INTEGER(n)])) for n in range(MOST_ARGUMENTS + 2))
        arguments = [cgutils.alloca_once(builder, INTEGER) for _ in ("result", "exception")]
        arguments += [builder.gep(first, [builder.mul(tile, INTEGER(_N_WORDS))]) for tile in tiles]
        status, done = cgutils.alloca_once_value(builder, ir.IntType(32)(1)), builder.append_basic_block()
        switch = builder.switch(count, done)
        for used in range(3, MOST_ARGUMENTS + 3):
            switch.add_case(INTEGER(used - 2), block := builder.append_basic_block())
            builder.position_at_end(block)
            kind = ir.FunctionType(ir.IntType(32), [INTEGER.as_pointer()] * used)
            builder.store(builder.call(builder.inttoptr(address, kind.as_pointer()), arguments[:used]), status)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.and_(
            *(builder.icmp_signed("!=", builder.load(status), fine) for fine in (RETCODE_OK, RETCODE_NONE))
        )

    return types.boolean(stages, types.int64, views), emit


@inlined
def _start(tiles: Ints, n: int, span: int, step: int) -> int:
    return tiles[n, OFFSET] + span * tiles[n, GROWTH] + step * tiles[n, N_PITCH] * tiles[n, N_LANES]


@inlined
def _carry(tiles: Ints, n: int, memory: Floats, span: int, target: int, source: int) -> None:
    """Copy one step to another, or clear it if they are the same."""
    to, origin = np.uint64(_start(tiles, n, span, target)), np.uint64(_start(tiles, n, span, source))
    for cell in range(np.uint64(tiles[n, N_COLUMNS] * tiles[n, N_LANES])):
        memory[to + cell] = 0.0 if target == source else memory[origin + cell]


@kernel
def drive(tiles: Ints, stages: Ints, table: Floats, memory: Floats, operands: int, ndarray: int) -> None:
    """`stages` starts with a row that holds the steps in a block and the number of forward stages. Tile 0 shows the
    group's part of `table`. `operands` is the address of a tuple of arrays."""
    block, n_forward, lanes = stages[0, 0], stages[0, 1], tiles[0, N_LANES]
    views, base = np.empty((len(tiles), _N_WORDS), np.int64), np.int64(memory.ctypes.data)
    for n in range(len(tiles)):
        views[n, STEPS], views[n, COLUMNS], views[n, PITCH] = 1, tiles[n, N_COLUMNS], tiles[n, N_PITCH]
        if n and tiles[n, LIFE] == OPERAND:
            code, views[n, DATA], _, views[n, STEPS], width = header(operands, tiles[n, OFFSET], ndarray)
            views[n, COLUMNS] = views[n, PITCH] = width
            if code != tiles[n, TYPE] or (tiles[n, N_COLUMNS] and views[n, STEPS] and width != tiles[n, N_COLUMNS]):
                raise TypeError("an array does not have the layout that the program expects")
    for group in range(len(table)):
        views[0, DATA] = np.int64(table.ctypes.data) + 8 * group * N_FIELDS * lanes
        span = np.int64(table[group, SPAN, 0])
        n_blocks = (span + block - 1) // block
        for turn in range(n_blocks * (2 if len(stages) > n_forward + 1 else 1)):
            forward = turn < n_blocks
            first = block * (turn if forward else 2 * n_blocks - 1 - turn)
            count = min(block, span - first)
            for n in range(len(tiles)):
                life = tiles[n, LIFE]
                if life == OPERAND:
                    continue
                views[n, DATA] = base + 8 * _start(tiles, n, span, first if life == KEPT else 0)
                views[n, STEPS], views[n, FIRST] = count, first
                if life == AHEAD and forward:
                    _carry(tiles, n, memory, span, -1, block - 1 if turn else -1)
                elif life == BACK and not forward:
                    _carry(tiles, n, memory, span, count, 0 if turn > n_blocks else count)
                elif not turn and life >= KEPT:
                    for step in (-1, span) if life == KEPT else (0, 1):
                        _carry(tiles, n, memory, span, step, step)
            for stage in range(1 if forward else n_forward + 1, n_forward + 1 if forward else len(stages)):
                if _call(stages, stage, views):
                    return
