"""How each kind of term joins a program.

A term is lowered at every call to its arrays and its form: its wiring's class, and the sizes that the program depends
on. The wiring declares those arrays as operands, in the same order, and adds the stages that fill a tile or sum.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ascontiguousarray as contiguous

from hmmkit.core.arrays import Floats, Ints, Statistics
from hmmkit.core.terms import Computed, Gaussian, Linear, Logit, Mixed, Quadratic, Series, Table, Term
from hmmkit.engine.cpu.driver import STATE
from hmmkit.engine.cpu.program import Builder, View
from hmmkit.engine.cpu.stages import densities, evidence, mixed, tape, varying
from hmmkit.engine.cpu.stages.curves import CURVES
from hmmkit.engine.cpu.tiles import HALF, RUN

Form = tuple[Any, ...]
# Up to this many variables, stages are compiled for the number.
FEW_VARIABLES = 6
# Tables of up to this many numbers are summed in several copies.
SMALL_TABLE = 256


class Lowered:
    """The arrays of some terms, and those terms and the ones inside them."""

    arrays: list[Any]
    terms: list[Any]
    # For each Computed term, its position among the terms and that of its values among the arrays.
    computed: list[tuple[int, int]]

    def add(self, term: Term) -> Form:
        self.terms.append(term)
        return WIRINGS[type(term)].lower(term, self)


class Wiring:
    """By default, for a term whose first array holds the rows' own numbers and whose others have as many columns."""

    n_arrays = 2

    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        into.arrays += [contiguous(array, float) for array in term]
        return cls, term[0].shape[1]

    @staticmethod
    def cost(size: int, *_: Any) -> float:
        """Roughly, in processor cycles for one column of four rows."""
        return 3 + size

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        """Zeros for the sums, which `collect` turns into what core/terms.py describes."""
        return np.zeros(term.coefficients.shape)

    @staticmethod
    def collect(term: Any, sums: Iterator[Any]) -> Statistics:
        return next(sums)

    def __init__(self, builder: Builder, size: int) -> None:
        self.builder, self.size = builder, size
        self.x, *self.coefficients = (builder.operand(columns=size, most=FEW_VARIABLES) for _ in range(self.n_arrays))
        self.values = builder.tile(size, most=FEW_VARIABLES)

    def unpacked(self, rows: View) -> View:
        self.builder.add(densities.unpack, rows, self.x, self.values)
        return self.values

    def fill(self, rows: View, tile: View) -> None:
        raise NotImplementedError

    def add_up(self, rows: View, weights: View) -> None:
        """Declares the sums as the next operand."""
        raise NotImplementedError


class TableWiring(Wiring):
    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        into.arrays += contiguous(term.codes, np.int64), contiguous(term.values, float)
        return cls, term.values.shape[1]

    @staticmethod
    def cost(size: int, *_: Any) -> float:
        return 2

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        count, size = term.values.shape
        return np.zeros((count * HALF if lanes > 1 and count * size <= SMALL_TABLE else count, size))

    @staticmethod
    def collect(term: Any, sums: Iterator[Any]) -> Statistics:
        found = next(sums)
        return found if len(found) == len(term.values) else np.add.reduce(found.reshape(HALF, *term.values.shape))

    def __init__(self, builder: Builder, size: int) -> None:
        self.builder, self.codes, self.table = builder, builder.operand(np.int64, 1), builder.operand(columns=size)

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(densities.fill_table, rows, self.codes, self.table, tile)

    def add_up(self, rows: View, weights: View) -> None:
        out = self.builder.operand(columns=self.table.columns)
        self.builder.add(densities.sum_table, rows, self.codes, self.table, weights, out)


class GaussianWiring(Wiring):
    n_arrays = 4

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        return np.zeros((3, *term.mean.shape))

    def fill(self, rows: View, tile: View) -> None:
        whole = self.builder.tile(tile.columns, STATE, lanes=1)
        self.builder.add(densities.fill_gaussian, self.unpacked(rows), *self.coefficients, whole, tile)

    def add_up(self, rows: View, weights: View) -> None:
        whole, out = self.builder.tile(weights.columns, STATE, lanes=1), self.builder.operand()
        self.builder.add(densities.sum_gaussian, self.unpacked(rows), self.coefficients[0], weights, whole, out)


class QuadraticWiring(Wiring):
    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        _, rank, size = term.whiten.shape
        whiten = term.whiten.transpose(0, 2, 1).reshape(-1, rank)
        into.arrays += [contiguous(array, float) for array in (term.x, term.mean, whiten, term.constant)]
        return cls, size, rank

    @staticmethod
    def cost(size: int, *rank: Any) -> float:
        return 3 + size * (rank[0] + 3) / 3

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        count, size = term.mean.shape
        return np.zeros((count, size + 1, size + 1))

    def __init__(self, builder: Builder, size: int, rank: int) -> None:
        super().__init__(builder, size)
        self.coefficients += builder.operand(columns=rank, most=FEW_VARIABLES), builder.operand(columns=1)
        self.deviation = builder.tile(size, STATE, most=FEW_VARIABLES)

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(densities.fill_quadratic, self.unpacked(rows), *self.coefficients, self.deviation, tile)

    def add_up(self, rows: View, weights: View) -> None:
        builder, side = self.builder, self.size + 1
        present, totals = builder.tile(1), builder.tile(side * (side + 1) // 2, STATE, lanes=RUN)
        builder.add(densities.blank_incomplete, self.unpacked(rows), present)
        known = self.values, present, self.coefficients[0], weights
        builder.add(densities.sum_quadratic, *known, self.deviation, totals, builder.operand())


class LinearWiring(Wiring):
    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(densities.fill_linear, self.unpacked(rows), *self.coefficients, tile)

    def add_up(self, rows: View, weights: View) -> None:
        self.builder.add(densities.sum_linear, self.unpacked(rows), weights, self.builder.operand())


class CurveWiring(Wiring):
    n_arrays = 1

    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        return *super().lower(term, into), type(term)

    @staticmethod
    def cost(size: int, *_: Any) -> float:
        return 20

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        return np.zeros((len(term.coefficients), CURVES[type(term)][2]))

    def __init__(self, builder: Builder, size: int, kind: type) -> None:
        super().__init__(builder, size)
        self.table, (self.filler, self.summer, self.n_sums) = builder.operand(), CURVES[kind]

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(self.filler, self.unpacked(rows), self.table, tile)

    def add_up(self, rows: View, weights: View) -> None:
        spare = self.builder.tile(1), self.builder.tile(self.n_sums, STATE, lanes=RUN)
        self.builder.add(self.summer, self.unpacked(rows), self.table, weights, *spare, self.builder.operand())


class LogitWiring(Wiring):
    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        into.arrays += contiguous(term[0], float), contiguous(term[1], float), contiguous(term.bounds, np.int64)
        return cls, term.features.shape[1]

    @staticmethod
    def cost(size: int, *_: Any) -> float:
        return 12 + size

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        return np.zeros(term.shape_of_sums())

    def __init__(self, builder: Builder, size: int) -> None:
        super().__init__(builder, size)
        self.bounds = builder.operand(np.int64, 1)

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(varying.fill_logit, self.unpacked(rows), *self.coefficients, self.bounds, tile)

    def add_up(self, rows: View, weights: View) -> None:
        builder = self.builder
        self.fill(rows, probs := builder.tile(weights.columns))
        spare = builder.tile(1), builder.tile(1)
        builder.add(varying.sum_logit, self.values, self.bounds, probs, weights, *spare, builder.operand())


class SeriesWiring(Wiring):
    n_arrays = 1

    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        super().lower(term, into)
        return cls, term.coefficients.shape[1]

    def __init__(self, builder: Builder, size: int) -> None:
        super().__init__(builder, 1)
        self.pace, self.table, self.chances = builder.operand(), builder.operand(), builder.tile(size)

    def _chances(self, rows: View) -> View:
        self.builder.add(varying.poisson_chances, self.unpacked(rows), self.pace, self.chances)
        return self.chances

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(varying.fill_series, self._chances(rows), self.table, tile)

    def add_up(self, rows: View, weights: View) -> None:
        builder = self.builder
        builder.add(varying.sum_series, self._chances(rows), self.table, weights, builder.tile(1), builder.operand())


class ComputedWiring(Wiring):
    """NumPy works out the values of all the rows of a call beforehand, and their sums afterwards."""

    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        into.computed.append((len(into.terms) - 1, len(into.arrays)))
        into.arrays.append(None)
        return (cls,)

    @staticmethod
    def cost(*_: Any) -> float:
        return 100

    @staticmethod
    def blank(term: Any, lanes: int) -> Any:
        return None

    @staticmethod
    def values_at(term: Computed, rows: Ints, columns: int) -> Floats:
        values = np.asarray(term.values(rows), float)
        return contiguous(
            values if values.shape == (len(rows), columns) else np.broadcast_to(values, (len(rows), columns))
        )

    def __init__(self, builder: Builder) -> None:
        self.builder, self.x, self.places = builder, builder.operand(), builder.tile(1, dtype=np.int64)

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(densities.list_rows, self.builder.lanes, rows, self.places)
        self.builder.add(densities.unpack, self.places, self.x, tile._replace(sized=False))

    def add_up(self, rows: View, weights: View) -> None:
        self.builder.add(densities.list_rows, self.builder.lanes, rows, self.places)
        self.builder.add(densities.add_rows, self.places, weights, self.builder.operand())


class TapeWiring(Wiring):
    """For a Computed term, which is left to NumPy if it has no tape."""

    @classmethod
    def lower(cls, term: Any, into: Any) -> Form:
        if (own := term.tape and term.tape(into.query.sums_up)) is None:
            return ComputedWiring.lower(term, into)
        into.arrays += own.x, own.numbers, contiguous(own.coefficients, float), own.fill, own.sums
        return cls, own.x.shape[1], own.n_registers, len(own.fill)

    @staticmethod
    def cost(size: int, *counts: Any) -> float:
        return 10 + 2 * counts[1]

    @staticmethod
    def blank(term: Any, lanes: int) -> Any:
        own = term.tape and term.tape(True)
        return own and np.zeros((len(own.coefficients), own.n_sums))

    @staticmethod
    def collect(term: Any, sums: Iterator[Any]) -> Statistics:
        own = term.tape and term.tape(True)
        return own.collect(next(sums)) if own else next(sums)

    def __init__(self, builder: Builder, size: int, n_registers: int, _: int) -> None:
        self.builder, self.x, self.values = builder, builder.operand(columns=size), builder.tile(size)
        self.tables, self.cells = (builder.operand(), builder.operand()), builder.tile(n_registers)
        self.filling, self.summing = builder.operand(np.int64), builder.operand(np.int64)

    def fill(self, rows: View, tile: View) -> None:
        self.builder.add(tape.play, self.unpacked(rows), self.filling, *self.tables, self.cells, tile, self.tables[0])

    def add_up(self, rows: View, weights: View) -> None:
        out = self.builder.operand()
        self.builder.add(tape.play, self.unpacked(rows), self.summing, *self.tables, self.cells, weights, out)


class MixedWiring(Wiring):
    @classmethod
    def lower(cls, term: Any, into: Lowered) -> Form:
        into.arrays.append(contiguous(term.log_weights, float))
        return cls, *(tuple(map(into.add, branch)) for branch in term.branches)

    @staticmethod
    def cost(*branches: Any) -> float:
        return 15 + sum(12 + cost_of(branch) for branch in branches)

    @staticmethod
    def blank(term: Any, lanes: int) -> Floats:
        return np.zeros(term.log_weights.shape)

    @staticmethod
    def collect(term: Any, sums: Iterator[Any]) -> Statistics:
        return next(sums), [collected(branch, sums) for branch in term.branches]

    def __init__(self, builder: Builder, *branches: tuple[Form, ...]) -> None:
        self.builder, self.log_weights = builder, builder.operand()
        self.branches = [wired(builder, branch) for branch in branches]

    def fill(self, rows: View, tile: View) -> None:
        builder, size = self.builder, tile.columns
        self.wide = builder.tile(len(self.branches) * size, builder.life_for_sums)
        self.parts = [builder.part(self.wide, m * size, size) for m in range(len(self.branches))]
        for branch, part in zip(self.branches, self.parts, strict=True):
            fill(builder, branch, rows, part)
        builder.add(mixed.combine, self.wide, self.log_weights, tile)

    def add_up(self, rows: View, weights: View) -> None:
        self.builder.add(mixed.share_out, self.wide, weights, self.builder.operand())
        for branch, part in zip(self.branches, self.parts, strict=True):
            for term in branch:
                term.add_up(rows, part)


WIRINGS: dict[type, Any] = {
    Table: TableWiring,
    Gaussian: GaussianWiring,
    Quadratic: QuadraticWiring,
    Linear: LinearWiring,
    Logit: LogitWiring,
    Series: SeriesWiring,
    Computed: TapeWiring,
    Mixed: MixedWiring,
} | dict.fromkeys(CURVES, CurveWiring)


def wired(builder: Builder, forms: tuple[Form, ...]) -> list[Wiring]:
    return [wiring(builder, *sizes) for wiring, *sizes in forms]


def cost_of(forms: tuple[Form, ...]) -> float:
    return sum(wiring.cost(*sizes) for wiring, *sizes in forms)


def collected(terms: list[Term], sums: Iterator[Any]) -> list[Statistics]:
    return [WIRINGS[type(term)].collect(term, sums) for term in terms]


def fill(builder: Builder, terms: list[Wiring], rows: View, tile: View) -> None:
    """Add the stages that leave the sum of the terms' values in `tile`."""
    if not terms:
        builder.add(evidence.clear, tile)
        return
    terms[0].fill(rows, tile)
    other = builder.tile(tile.columns) if terms[1:] else tile
    for term in terms[1:]:
        term.fill(rows, other)
        builder.add(evidence.add, other, tile)
