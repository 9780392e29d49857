"""Stages, and the programs that are put together from them for the driver."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from hmmkit.core.arrays import Ints
from hmmkit.core.compiling import address_of
from hmmkit.core.headers import type_code
from hmmkit.engine.cpu.driver import BLOCK, KEPT, MOST_ARGUMENTS, N_PITCH, OPERAND, STATE
from hmmkit.engine.cpu.simd import LANES
from hmmkit.engine.cpu.stages.lanes import N_FIELDS
from hmmkit.engine.cpu.tiles import RUN, Sized, TileType

# Up to this many states, stages are compiled for the number.
FEW = 4
# A block of the widest tile aims at the first size, so that several stay in the cache, and stops at the second.
BLOCK_BYTES, BLOCK_LIMIT = 2**16, 2**22
# Tiles start at different cache lines of a page: a load waits for a store with the same low address bits.
_STAGGER = 11 * 8

Stage = Callable[..., None]


class View(NamedTuple):
    """A tile, while a program is being built."""

    number: int
    dtype: Any
    lanes: int
    columns: int
    sized: bool


class Program(NamedTuple):
    tiles: Ints
    stages: Ints
    # A group of n steps needs `fixed + n * growth` numbers of memory.
    fixed: int
    growth: int


def _type(argument: Any, sized: bool) -> Any:
    if isinstance(argument, View):
        columns = argument.columns if sized and argument.sized else 0
        return TileType(from_dtype(np.dtype(argument.dtype)), argument.lanes, columns)
    return types.BaseTuple.from_types([_type(view, sized) for view in argument], type(argument))


def _flat(arguments: Any) -> Iterator[int]:
    for argument in arguments:
        yield from [argument.number] if isinstance(argument, View) else _flat(argument)


@cache
def _sized_arguments(stage: Stage) -> list[bool]:
    return [hint is Sized for name, hint in stage.__annotations__.items() if name != "return"]


class Builder:
    """`widest` is the number of columns that sets the length of a block."""

    def __init__(self, lanes: int, widest: int, sums_up: bool) -> None:
        # Sums are held in registers through a block, so a short one would cost more.
        step, fewest = 8 * lanes * widest, 16 if sums_up else 4
        self.life_for_sums = KEPT if sums_up else BLOCK
        # They also pass over it once for each state, so it must be smaller.
        wanted = max(min((BLOCK_BYTES >> sums_up) // step, 128 * LANES // lanes), fewest * LANES // lanes)
        self.width, self.block = lanes, max(min(wanted, BLOCK_LIMIT // step), 1)
        self._tiles = [[OPERAND, 0, 0, 0, N_FIELDS, N_FIELDS, lanes]]
        self._stages: list[list[int]] = []
        self._n_forward = self._operands = self._fixed = self._growth = 0
        self.lanes = View(0, np.float64, lanes, N_FIELDS, False)

    def _added(self, row: list[int], dtype: Any, lanes: int, columns: int, most: int) -> View:
        self._tiles.append(row)
        sized = 0 < columns <= most if self.width == LANES else columns == 1 and row[N_PITCH] <= 1
        return View(len(self._tiles) - 1, dtype, lanes, columns, sized)

    def operand(self, dtype: Any = np.float64, columns: int = 0, most: int = FEW) -> View:
        """The next of the arrays that the program is run with. Up to `most` columns count as few."""
        self._operands += 1
        return self._added([OPERAND, type_code(dtype), self._operands - 1, 0, columns, 0, 1], dtype, 1, columns, most)

    def tile(self, columns: int, life: int = BLOCK, dtype: Any = np.float64, lanes: int = 0, most: int = FEW) -> View:
        lanes = min(lanes or self.width, self.width)
        # With an odd number of cache lines in a step, the steps of one column do not evict each other.
        pitch = columns | (columns >= 8)
        if self.width == 1:
            # There must also be room for vectors that run across the columns.
            pitch = columns + RUN - 1 & -RUN if columns <= 8 else columns + 7 & -8 | 8
        step, steps = pitch * lanes, {KEPT: 0, STATE: 1}.get(life, self.block)
        row = [life, 0, self._fixed + step, self._growth, columns, pitch, lanes]
        self._fixed += (step * (steps + 2) + 7 & -8) + _STAGGER
        self._growth += step + 7 & -8 if life == KEPT else 0
        return self._added(row, dtype, lanes, columns, most)

    def part(self, tile: View, first: int, columns: int) -> View:
        """Some of a tile's columns."""
        life, _, offset, growth, _, pitch, lanes = self._tiles[tile.number]
        self._tiles.append([life, 0, offset + first * lanes, growth, columns, pitch, lanes])
        return View(len(self._tiles) - 1, tile.dtype, lanes, columns, False)

    def add(self, stage: Stage, *arguments: Any) -> None:
        kinds = tuple(_type(*pair) for pair in zip(arguments, _sized_arguments(stage), strict=True))
        tiles = list(_flat(arguments))
        self._stages.append([address_of(stage, kinds), len(tiles), *tiles])

    def turn_back(self) -> None:
        """The stages that follow run after all blocks have been through those so far, and from the last block."""
        self._n_forward = len(self._stages)

    def program(self) -> Program:
        rows = [[self.block, self._n_forward], *self._stages]
        stages = np.array([row + [0] * (MOST_ARGUMENTS + 2 - len(row)) for row in rows], np.int64)
        return Program(np.array(self._tiles, np.int64), stages, self._fixed, self._growth)
