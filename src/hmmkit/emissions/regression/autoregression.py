"""Switching autoregressions, of one column or several."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.formula.inputs import places
from hmmkit.core.parameters.constraints import Marked, shared
from hmmkit.core.parameters.domains import Covariance, Positive, Real
from hmmkit.core.parameters.parts import Path
from hmmkit.core.parameters.priors import has_priors
from hmmkit.core.protocols import Chain, Emission
from hmmkit.emissions.base.spread import rough_moments
from hmmkit.emissions.regression.autoregression_paths import continued, simulated, stationary_mean
from hmmkit.emissions.regression.line import Line, Rows, Ties, line_features, mean_of_rows, rough_line
from hmmkit.emissions.regression.paths import last_rows, observed
from hmmkit.emissions.regression.steps import checked_origin, is_free, repeat_for_states, slots, states_for

MAX_REGRESSORS = 2000
# Histories times the entries of each one's sums of squares.
MAX_SUMS = 2**22


class _Lagged(Emission):
    """What the scalar and the vector forms share. `noise` names the last parameter."""

    order: Any
    constant: Any
    coefficients: Any
    deviations: bool
    origin: Any
    noise: ClassVar[str]

    def _shapes(self, width: int) -> Mapping[str, tuple[int, ...]]:
        """Of each parameter, for one state."""
        raise NotImplementedError

    @property
    def _width(self) -> int | None:
        raise NotImplementedError

    def settle(self) -> None:
        if self.order is None:
            axis, given = len(self._shapes(1)["coefficients"]), np.shape(self.coefficients)
            self.__dict__["order"] = given[-axis] if len(given) >= axis else 1
        if not isinstance(self.order, int | np.integer) or not 1 <= self.order * (self._width or 1) <= MAX_REGRESSORS:
            raise ModelError(
                f"order is {self.order!r}; order x columns must be a whole number, 1 to {MAX_REGRESSORS:,}"
            )
        if not isinstance(self.deviations, bool):
            raise ModelError(f"deviations must be True or False, not {self.deviations!r:.80}")
        self.__dict__["order"] = int(self.order)
        self.__dict__["origin"] = checked_origin(self.origin, self._width)
        repeat_for_states(self, self._shapes(self._width or 1))
        self._check_size(self.n_states or 1, self._width or 1)

    def _check_size(self, n_states: int, width: int) -> None:
        if self.order * width > MAX_REGRESSORS:
            raise ModelError(f"order {self.order} with {width} columns makes more than {MAX_REGRESSORS:,} regressors")
        if self.deviations and n_states ** (self.order + 1) * ((self.order + 1) * width + 1) ** 2 > MAX_SUMS:
            raise ModelError(
                f"deviations=True follows all {n_states}^{self.order + 1} histories of the states, which is too many; "
                "lower the order, or leave deviations off"
            )

    def for_chain(self, chain: Chain) -> Self:
        self._check_size(chain.n_states, self._width or 1)
        copy = self.with_values()
        if self._width:
            repeat_for_states(copy, self._shapes(self._width), states_for(self, chain))
        return copy

    @cached_property
    def look_back(self) -> int:
        return int(self.order)

    @cached_property
    def memory(self) -> int:
        return int(self.order) * self.deviations

    def adapted(self, columns: Columns) -> Self:
        if (longest := np.diff(columns.data.offsets).max()) <= self.order:
            raise DataError(f"order {self.order} needs more rows than that, but the longest sequence has {longest}")
        if self.origin is not None or self.deviations:
            return self
        return self.with_values(origin=tuple(mean_of_rows(columns.numbers(self._width)).tolist()))

    def prepare(self, columns: Columns) -> Rows:
        y, order = columns.numbers(self._width), self.order
        width = y.shape[1]
        self._check_size(self.n_states or 1, width)
        z = np.empty((len(y), (order + 1) * width))
        z[:, -width:] = y
        earlier = observed(columns)
        for lag in range(1, order + 1):
            z[lag:, (lag - 1) * width : lag * width] = earlier[:-lag]
        z[places(columns.data.offsets) < order, :-width] = np.nan
        if width == 1 or columns.complete:
            return Rows(read_only(z))
        absent = np.isnan(y)
        partly: Any = absent.any(1) & ~absent.all(1) & ~np.isnan(z[:, :-width]).any(1)
        return Rows(read_only(z), partly if partly.any() else None)

    def usable(self, prepared: Rows) -> Bools:
        lags = prepared.z[:, : prepared.z.shape[1] // (self.order + 1) * self.order]
        return np.asarray(~np.isnan(lags).any(1))[:, None]

    def _as_slopes(self, coefficients: Any) -> Any:
        """From (K, order, D, D) to (K, D, order D)."""
        width = self.constant[0].size
        return coefficients.reshape(-1, self.order, width, width).swapaxes(1, 2).reshape(-1, width, self.order * width)

    def _shaped(self, constant: Floats, slopes: Floats, noise: Floats) -> dict[str, Floats]:
        n_states, width = constant.shape
        values = (constant, slopes.reshape(n_states, width, self.order, width).swapaxes(1, 2), noise)
        shapes = zip(self._shapes(width).items(), values, strict=True)
        return {name: np.ascontiguousarray(value).reshape(n_states, *shape) for (name, shape), value in shapes}

    def _values_of(self, line: Line) -> dict[str, Floats]:
        return self._shaped(line.constant, line.slopes, np.sqrt(line.cov) if self.noise == "sd" else line.cov)

    @cached_property
    def _line(self) -> Line:
        constant, noise = self.constant.reshape(len(self.constant), -1), getattr(self, self.noise)
        origin = np.tile(self.origin or np.zeros(constant.shape[1]), self.order)
        cov = noise[:, None, None] ** 2 if self.noise == "sd" else noise
        return Line(constant, self._as_slopes(self.coefficients), cov, origin, self.memory)

    @cached_property
    def _ties(self) -> Ties:
        constant, noise = (slots(self, name).reshape(len(self.constant), -1) for name in ("constant", self.noise))
        return Ties(constant, self._as_slopes(slots(self, "coefficients")), noise[:, 0])

    def terms(self, prepared: Rows) -> list[Any]:
        return self._line.terms(prepared)

    def statistics(self, prepared: Rows, sums: list[Statistics]) -> Statistics:
        return self._line.statistics(sums)

    def expected(self, stats: Statistics) -> float:
        return self._line.expected(stats)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        by_constant, by_slopes, by_cov = self._line.gradient(stats)
        by_noise = 2 * np.sqrt(self._line.cov) * by_cov if self.noise == "sd" else by_cov
        return {(name,): value for name, value in self._shaped(by_constant, by_slopes, by_noise).items()}

    def closed_form(self, stats: Statistics) -> Self | None:
        exact = not self.memory and is_free(self._ties.constant) and is_free(self._ties.slopes)
        return self._stepped(stats) if exact else None

    def update(self, stats: Statistics) -> Self:
        return super().update(stats) if has_priors(self) else self._stepped(stats)

    def _stepped(self, stats: Statistics) -> Self:
        stepped = self.with_values(**self._values_of(self._line.updated(stats, self._ties)))
        stepped.__dict__["_ties"] = self._ties  # they stay the same throughout a fit
        return stepped

    def collapsed(self, stats: Statistics) -> Bools:
        return self._line.collapsed(stats, self._ties)

    @property
    def own_coefficients(self) -> int:
        return self._ties.own_coefficients

    def features(self, prepared: Rows, rows: Ints) -> Floats:
        return line_features(prepared.z[rows], prepared.z.shape[1] // (self.order + 1))

    def guess(self, prepared: Rows, rows: Ints, weights: Floats) -> Self:
        z, width = prepared.z[rows], prepared.z.shape[1] // (self.order + 1)
        line = rough_line(z, width, weights)
        if self.deviations:
            return self.filled(**self._values_of(replace(line, constant=rough_moments(z[:, -width:], weights)[0])))
        # Coefficients that are given or tied differ from those just fitted, and the constants must make up for it.
        settled = self.filled(**self._values_of(line))._line
        constant = line.constant + (line.slopes - settled.slopes) @ line.origin
        return self.filled(**self._values_of(replace(line, constant=constant)))

    def average(self) -> Floats:
        """The level that the series would settle at if it stayed in each state."""
        return stationary_mean(self._line).reshape(self.constant.shape)

    def sort_key(self) -> Floats:
        return self._line.centres[: len(self.constant), -self.constant[0].size]

    def average_given(self, prepared: Rows, rows: Ints) -> Floats:
        return self._line.predicted(prepared.z[rows, : -self.constant[0].size])

    @cached_property
    def _sd(self) -> Floats:
        return self._line.by_column(np.sqrt(self._line.cov.diagonal(0, 1, 2)))

    def quantile_given(self, prepared: Rows, rows: Ints, q: float) -> Floats:
        from scipy.special import ndtri

        return self.average_given(prepared, rows) + self._sd * ndtri(q)

    def cumulative(self, prepared: Rows, rows: Ints) -> tuple[Floats, Floats]:
        from scipy.special import ndtr

        mean, sd = self.average_given(prepared, rows), self._sd
        below = ndtr((prepared.z[rows, None, -sd.shape[1] :] - mean) / sd)
        return below, below

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        """The states are taken as one path."""
        return self.draw_given(states, rng, None)

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> Floats:
        offsets = np.array([0, len(states)]) if data is None else data.offsets
        return simulated(self._line, states, offsets, rng).reshape(len(states), *self.constant.shape[1:])

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Floats:
        recent = last_rows(past.data, observed(past), self.order, len(states))
        return continued(self._line, states, recent, rng).reshape(*states.shape, *self.constant.shape[1:])


@dataclass(frozen=True)
class Autoregression(_Lagged):
    """y[t] = constant[k] + the sum over j of coefficients[k, j - 1] y[t - j] + Normal noise of size sd[k], in state k.

    With `deviations=True` (Hamilton's form), `constant` is the state's mean, and it is each row's deviation from the
    mean of its own state that is autoregressive. A row gives no evidence unless the `order` rows before it are there.
    A template that is fitted to several columns becomes a `VectorAutoregression`. Fitting sets `origin`, a point near
    the data that sums are taken about; it has no effect on the law.
    """

    order: Any = None
    constant: Real = None
    coefficients: Real = None
    sd: Positive = None
    deviations: bool = False
    origin: Any = None

    noise: ClassVar[str] = "sd"

    @classmethod
    def hamilton(cls, order: int) -> "Autoregression":
        """The template of Hamilton (1989): only the mean switches."""
        return cls(order, coefficients=shared(), sd=shared(), deviations=True)

    def _shapes(self, width: int) -> Mapping[str, tuple[int, ...]]:
        return {"constant": (), "coefficients": (self.order,), "sd": ()}

    @property
    def _width(self) -> int:
        return 1

    @property
    def terms_named(self) -> list[str]:
        return [f"lag {lag}" for lag in range(1, self.order + 1)]

    def adapted(self, columns: Columns) -> Any:
        if columns.width == 1 or any(getattr(self, name) is not None for name in self.parameter_names()):
            return super().adapted(columns)
        marks = (Marked(None, self.constraints[n]) if n in self.constraints else None for n in self.parameter_names())
        vector: Any = VectorAutoregression
        return vector(self.order, *marks, deviations=self.deviations).adapted(columns)


@dataclass(frozen=True)
class VectorAutoregression(_Lagged):
    """An `Autoregression` of D columns. `constant` is (K, D), `coefficients` (K, order, D, D) and `cov` (K, D, D).

    `coefficients[k, j - 1] @ y[t - j]` is the part that lag j plays in state k.
    """

    order: Any = None
    constant: Real = None
    coefficients: Real = None
    cov: Covariance = None
    deviations: bool = False
    origin: Any = None

    noise: ClassVar[str] = "cov"

    def settle(self) -> None:
        if self.cov is not None and self.cov.ndim < 2:
            raise ModelError(f"cov has shape {self.cov.shape}; it must be states x columns x columns")
        super().settle()

    def _shapes(self, width: int) -> Mapping[str, tuple[int, ...]]:
        return {"constant": (width,), "coefficients": (self.order, width, width), "cov": (width, width)}

    @property
    def _width(self) -> int | None:
        values = (self.cov, self.coefficients, self.constant)
        return next((value.shape[-1] for value in values if value is not None and value.ndim), None)
