"""Transitions that follow covariates, through a multinomial logit for each state left.

A logit has no sufficient statistics of fixed size. The E-step keeps the gradient and the Hessian instead, which add
across rows, and the M-step is a Newton step cut short just enough that it cannot lower the likelihood.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.chains.lowered import LoweredChain, template_size, with_marks_of
from hmmkit.core.arrays import Floats, Ints, Statistics, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.formula.design import Formula
from hmmkit.core.hints import with_hints
from hmmkit.core.parameters.domains import Real, Simplex
from hmmkit.core.parameters.parts import Path
from hmmkit.core.term_values import term_values
from hmmkit.core.terms import Logit
from hmmkit.core.trellis import Edges, Graph

MAX_HESSIAN = 2**25


@dataclass(frozen=True, eq=False)
class Extent:
    """The range of each column of the design. Adding two gives the range of both, and weights leave it alone."""

    low: Floats
    high: Floats

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __mul__(self, weight: float) -> "Extent":
        return self

    __rmul__ = __truediv__ = __mul__


@dataclass(frozen=True, eq=False)
class Covariates:
    design: Floats  # (T, F)

    @cached_property
    def extent(self) -> Extent:
        return Extent(*np.array([(column.min(), column.max()) for column in self.design.T]).T)


@with_hints({"transitions stationary": "the moves depend on covariates, so use {}_at(table)"})
@dataclass(frozen=True, init=False)
class InputDriven(LoweredChain):
    """The log-odds of moving from state i to state j, against staying, are `coefficients[i, j]` times the design.

    A number of states makes a template. `formula`, such as "~ distance + C(season)", reads the row being entered;
    `lag(distance)` reads the row being left. `formula.labels` name the last axis of the coefficients. `allowed` is a
    (K, K) mask of the possible moves; a state that may not stay measures its odds against its first allowed move.
    `start` is the law of the first state, and `final` lists the states that a sequence may end in.
    """

    coefficients: Real
    formula: Any
    start: Simplex
    allowed: Any
    states: Any
    final: tuple[int, ...] | None

    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"coefficients": (0, 1)}

    def __init__(
        self,
        coefficients: Any,
        formula: Any,
        start: Any = None,
        *,
        allowed: Any = None,
        states: Any = None,
        final: Any = None,
    ) -> None:
        if isinstance(start, str):
            raise ModelError("start must be a list of probabilities: transitions that vary have no stationary law")
        if size := template_size(coefficients):
            # How many coefficients a move has can depend on the data, so `adapted` adds that axis.
            coefficients = with_marks_of(coefficients, np.full((size, size, 1), np.nan))
        self.build(final, coefficients=coefficients, formula=formula, start=start, allowed=allowed, states=states)

    def settle(self) -> None:
        formula = self.__dict__["formula"] = Formula.of(self.formula)
        if formula.look_back > 1:
            raise ModelError("a move can only read the row entered and the row left; put longer lags in a column")
        shape: Any = getattr(self.coefficients, "shape", ())
        if len(shape) != 3 or shape[0] != shape[1] or 0 in shape:
            raise ModelError(f"coefficients has shape {shape}; it must be states x states x terms of the formula")
        if self.constraint("coefficients").groups is not None:
            raise ModelError("coefficients cannot be shared: each state measures its odds against its own stay")
        allowed = np.ones(shape[:2], bool) if self.allowed is None else np.array(self.allowed)
        if allowed.shape != shape[:2] or not np.isin(allowed, (0, 1)).all() or not allowed.any(1).all():
            raise ModelError(f"allowed must be a {shape[0]} x {shape[0]} mask with a true entry in every row")
        self.__dict__["allowed"] = allowed.astype(bool)
        self.allowed.setflags(write=False)
        if not self._is_blank:
            self._settle_coefficients()
        self.settle_ends(not np.isnan(self.coefficients).any())

    @property
    def _is_blank(self) -> bool:
        return self.coefficients.shape[2] == 1 and bool(np.isnan(self.coefficients).all())

    def _settle_coefficients(self) -> None:
        """Hold one move from each state at zero, since only the differences between them matter."""
        values, (size, _, width) = self.coefficients, self.coefficients.shape
        if (self.formula.terms is not None or not np.isnan(values).any()) and width != len(self.formula.labels):
            raise ModelError(f"coefficients has {width} for each move, but the formula gives {self.formula.labels}")
        if size**3 * width**2 > MAX_HESSIAN:
            raise ModelError(f"{size} states with {width} terms are too many: states^3 x terms^2 <= {MAX_HESSIAN:,}")
        marks, each = self.constraint("coefficients"), np.arange(size)
        try:
            held = np.array(marks.held(values.shape))
        except ValueError:
            raise ModelError(f"coefficients has shape {values.shape}, which its `where` does not match") from None
        anchored = (held & (values == 0)).all(2) & self.allowed
        base = np.where(self.allowed.diagonal(), each, (self.allowed * (1 + anchored)).argmax(1))
        values = values - np.nan_to_num(values[each, base])[:, None]
        unused = ~self.allowed
        unused[each, base] = True
        values[unused], held[unused] = 0, True
        self.__dict__.update(coefficients=values)
        self.__dict__["constraints"] = {**self.constraints, "coefficients": replace(marks, fixed=held)}

    @property
    def n_states(self) -> int:
        return len(self.coefficients)

    def axis_names(self, name: str) -> Sequence[Any] | None:
        return self.formula.labels

    def covariate_names(self) -> tuple[str, ...]:
        return self.formula.names

    def adapted(self, data: Sequences) -> Self:
        formula = self.formula.adapted(data)
        values = np.repeat(self.coefficients, len(formula.labels), 2) if self._is_blank else self.coefficients
        chain = self.with_values(formula=formula, coefficients=values)
        chain._settle_coefficients()
        return chain.with_values()

    @cached_property
    def _edges(self) -> tuple[Ints, ...]:
        return np.nonzero(self.allowed)

    def prepare(self, data: Sequences) -> Covariates:
        design, firsts = np.array(self.formula.design(data)), data.offsets[:-1]
        # No move enters a first row, so it may as well look like some other.
        entered = firsts[np.diff(data.offsets) > 1] + 1
        design[firsts] = design[entered[0]] if len(entered) else 0.0
        return Covariates(read_only(design))

    def observing(self, prepared: Covariates, columns: Columns | None) -> Covariates:
        for name, lag in self.formula.uses:
            if columns is not None and name in (columns.keys or ()) and not lag:
                raise ModelError(f"the move into a row cannot read that row's own response; write lag({name})")
        return prepared

    def _term(self, design: Floats) -> Logit:
        bounds = np.searchsorted(self._edges[0], np.arange(self.n_states + 1))
        return Logit(design, read_only(self.coefficients[self._edges]), read_only(bounds, np.int64))

    def transitions_at(self, covariates: Any) -> Floats:
        """(n, K, K): the transition matrix for each row of a table of covariates. NaN where a lag has no value."""
        data = Sequences.of(covariates, self)
        probs = term_values(self._term(self.formula.design(data)), np.arange(data.n_rows))
        matrices = np.zeros((data.n_rows, *self.allowed.shape)) + 0 * probs[:, :1, None]
        matrices[:, self.allowed] = probs
        return data.unsorted(matrices)

    def stationary_at(self, covariates: Any) -> Floats:
        """(n, K): the long-run share of each state if the covariates stayed at each row's values."""
        from hmmkit.kinetics.stationary import stationary_law

        matrices = self.transitions_at(covariates)
        return np.array([m[0] if np.isnan(m).any() else stationary_law(m, self.state_name) for m in matrices])

    def graph(self, prepared: Covariates | None) -> Graph:
        if prepared is None:
            raise ModelError(f"the transitions depend on {self.formula.text!r}, so they need a table of covariates")
        source, target = self._edges
        return Graph(self.start, Edges(source, target, self._term(prepared.design)))

    @cached_property
    def _free(self) -> Any:
        return ~self.constraint("coefficients").held(self.coefficients.shape).reshape(self.n_states, -1)

    def _bent(self, curvature: Floats) -> Floats:
        return (curvature @ self.coefficients.reshape(self.n_states, -1, 1))[:, :, 0]

    def statistics(self, prepared: Covariates, start: Floats, moves: Statistics) -> Statistics:
        """The moves' expected log-likelihood is, to second order, pull @ b - b @ curvature @ b / 2."""
        (source, target), (size, _, width) = self._edges, self.coefficients.shape
        slope, pairs = np.zeros(self.coefficients.shape), np.zeros((size, size, size, width, width))
        slope[source, target] = moves[:, 0]
        edge, later = np.nonzero(
            np.arange(1, size) + np.arange(len(source))[:, None] < source.searchsorted(source, "right")[:, None]
        )
        lower = moves[:, 1:].reshape(len(source), -1, width, width)[edge, later]
        pairs[source[edge], target[edge], target[edge + 1 + later]] = lower + np.tril(lower, -1).mT
        pairs = pairs + pairs.swapaxes(1, 2)
        # A state's probabilities sum to one, which gives the diagonal blocks with no subtraction.
        pairs[:, np.arange(size), np.arange(size)] = -pairs.sum(2)
        curvature = -pairs.swapaxes(2, 3).reshape(size, size * width, -1) * (
            self._free[:, None] & self._free[:, :, None]
        )
        pull = slope.reshape(size, -1) * self._free + self._bent(curvature)
        return {"start": start, "pull": pull, "curvature": curvature, "extent": prepared.extent}

    def expected(self, stats: Statistics) -> float:
        moves = (stats["pull"] - self._bent(stats["curvature"]) / 2).ravel() @ self.coefficients.ravel()
        return float(moves) + weighted_log_sum(stats["start"], self.start)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        slope = (stats["pull"] - self._bent(stats["curvature"])).reshape(self.coefficients.shape)
        return {("coefficients",): slope, ("start",): ratio(stats["start"], self.start)}

    def closed_form(self, stats: Statistics) -> Self:
        slope, curvature = stats["pull"] - self._bent(stats["curvature"]), stats["curvature"]
        # With a unit diagonal, the covariates' units have no say in which directions count as flat.
        spread = np.sqrt(np.maximum(curvature.diagonal(0, 1, 2), 0))
        unit = ratio(1.0, np.where(spread > 1e-100, spread, 0))[:, :, None]
        step = unit * (np.linalg.pinv(unit * curvature * unit.mT, 1e-14, hermitian=True) @ (unit * slope[:, :, None]))
        coefficients = self.coefficients + step.reshape(self.coefficients.shape)
        return self.with_values(coefficients=coefficients, start=self.best_law("start", stats["start"]))

    def update(self, stats: Statistics) -> Self:
        """A step that changes no log-odds by more than r changes no curvature by more than a factor e^r.

        Under that bound the safest gain comes from going log(1 + r) / r of the way.
        """
        goal, extent = super().update(stats), stats["extent"]
        step = goal.coefficients - self.coefficients
        middle, swing = step @ (extent.high + extent.low) / 2, np.abs(step) @ (extent.high - extent.low) / 2
        reach = (middle + swing).max(1) - (middle - swing).min(1)
        share = ratio(np.log1p(reach), reach, 1.0)
        return goal.with_values(coefficients=self.coefficients + share[:, None, None] * step)

    def guess(self, prepared: Covariates | None, transitions: Floats) -> Self:
        """Covariates start with no effect."""
        size, _, width = self.coefficients.shape
        constant = np.eye(width)[0] * self.formula.has_intercept
        if not self.formula.has_intercept and prepared is not None:
            sample = prepared.design[:: len(prepared.design) // 4096 + 1]
            constant = np.linalg.lstsq(sample, np.ones(len(sample)))[0]
        anchored = ~self._free.reshape(size, size, width).any(2) & self.allowed
        base = np.where(self.allowed.diagonal(), np.arange(size), anchored.argmax(1))
        odds = np.log(np.maximum(transitions, 1e-12))
        odds -= odds[np.arange(size), base][:, None]
        return self.filled(coefficients=odds[:, :, None] * constant, start=np.full(size, 1 / size))

    def permuted(self, order: Ints) -> Self:
        return super().permuted(order).with_values(allowed=self.allowed[np.ix_(order, order)])
