"""A family whose parameters follow covariates and earlier rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.formula.inputs import Inputs
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.parameters.priors import has_priors
from hmmkit.core.protocols import Chain
from hmmkit.core.terms import Term
from hmmkit.emissions.base.links import interval
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.regression import paths
from hmmkit.emissions.regression.columns import ReadsColumns
from hmmkit.emissions.regression.line import Line, Rows, Ties, line_features, mean_of_rows, rough_line
from hmmkit.emissions.regression.linked import Design, Linked
from hmmkit.emissions.regression.predictor import Predictor, predictors_for
from hmmkit.emissions.regression.steps import is_free, repeat_for_states, side_by_side, slots, states_for, unshared


@dataclass(frozen=True, init=False)
class Regression(ReadsColumns):
    """A scalar family with a formula for any of its parameters, as in `Regression(Poisson(), rate="~ lag(count) + x")`.

    Each formula is linear on its parameter's link scale: the log of a positive one, the logit of a probability, and a
    real one as it is. Give a `Predictor` in place of a formula to set, fix or share coefficients, or a list of them to
    add up. `regression["rate"]` is a parameter's predictor, and `regression.family` holds the other parameters.

    A row whose lagged values are unavailable, at the start of a sequence or after a gap in a modelled column, gives no
    evidence. A missing value in any other column is an error.
    """

    family: Any
    predictors: tuple[Predictor, ...]
    response: Any  # the name of its column, once that is known
    modelled: tuple[Any, ...]  # those of all the model's columns, if it has several

    def __init__(self, family: Any, **formulas: Any) -> None:
        if not isinstance(family, Scalar):
            raise ModelError(
                f"Regression needs a family for one number, such as Normal(), not {family!r:.80}. "
                "A mixture or zero inflation goes outside it, as in ZeroInflated(Regression(...))"
            )
        predictors = tuple(each for name, given in formulas.items() for each in predictors_for(family, name, given))
        marks = {name: mark for name, mark in family.constraints.items() if name not in formulas}
        family = family.with_values(**dict.fromkeys(formulas), constraints=marks)
        self.__dict__.update(family=family, predictors=predictors, response=None, modelled=())
        self.__post_init__()

    def settle(self) -> None:
        if not isinstance(self.family, Scalar) or not self.predictors:
            raise ModelError("Regression needs a family and a formula, as in Regression(Normal(), mean='~ x')")
        names = self.family.parameter_names()
        if any(p.parameter not in names or getattr(self.family, p.parameter) is not None for p in self.predictors):
            raise ModelError(f"each predictor must stand in for one of the family's parameters, {', '.join(names)}")
        if any(np.ndim(getattr(self.family, name)) > 1 for name in names):
            raise ModelError("Regression models one column, so each parameter must have one value for each state")
        for name in self._regressed:
            if sum(p.formula.has_intercept for p in self.predictors if p.parameter == name) > 1:
                raise ModelError(f"{name} has two intercepts; begin all but one of its formulas with '~ 0 +'")
        sizes = {size for size in (self.family.n_states, *(p.n_states for p in self.predictors)) if size}
        if len(sizes - {1}) > 1:
            raise ModelError(f"the family and the predictors differ in their number of states: {sorted(sizes)}")
        if len(named := {self.response, *(p.formula.response for p in self.predictors)} - {None}) > 1:
            raise ModelError(f"the regression is given more than one response: {sorted(named, key=str)}")
        self.__dict__["response"] = next(iter(named), None)
        self.check_response(self.response)
        if sizes:
            self.__dict__.update(self._for_states(max(sizes)))

    def _for_states(self, n_states: int) -> dict[str, Any]:
        family = self.family.with_values()
        repeat_for_states(family, dict.fromkeys(family.parameter_names(), ()), n_states)
        return {"family": family, "predictors": tuple(p.for_states(n_states) for p in self.predictors)}

    def __getitem__(self, parameter: str) -> Any:
        """A parameter's predictor, or a tuple if it has several."""
        found = tuple(p for p in self.predictors if p.parameter == parameter)
        if not found:
            raise KeyError(f"{parameter!r} has no formula; those with one are {', '.join(self._regressed)}")
        return found if len(found) > 1 else found[0]

    def __repr__(self) -> str:
        return f"Regression({self.family!r}, {', '.join(f'{name}={self[name]!r}' for name in self._regressed)})"

    @cached_property
    def _regressed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(p.parameter) for p in self.predictors))

    def parameters(self) -> Iterator[tuple[Path, Part, str]]:
        return (each for each in super().parameters() if each[1] is not self.family or each[2] not in self._regressed)

    def open_parameters(self) -> list[str]:
        return [name for name in super().open_parameters() if name not in self._regressed]

    @property
    def n_states(self) -> int | None:
        return next(filter(None, (part.n_states for part in (*self.predictors, self.family))), None)

    def for_chain(self, chain: Chain) -> Self:
        return self.with_values(**self._for_states(states_for(self, chain)))

    # The two ways of lowering

    def _leading(self, name: str) -> Predictor:
        """The predictor whose intercept is the parameter's."""
        return max((p for p in self.predictors if p.parameter == name), key=lambda p: p.formula.has_intercept)

    @cached_property
    def _linked(self) -> Linked:
        family, names, ps = self.family, self.family.parameter_names(), self.predictors
        intercepts = [
            self._leading(name).intercept
            if name in self._regressed
            else interval(family, name).link(getattr(family, name))
            for name in names
        ]
        owner = np.repeat([names.index(p.parameter) for p in ps], [p.slopes.shape[1] for p in ps])
        origin = np.concatenate([p.origin or np.zeros(p.slopes.shape[1]) for p in ps])
        regressed = tuple(map(names.index, self._regressed))
        return Linked(family, regressed, np.stack(intercepts, 1), np.hstack([p.slopes for p in ps]), owner, origin)

    @cached_property
    def _slots(self) -> Ints:
        """Of all the slopes, and then of each parameter's intercept."""
        holders = (
            (self._leading(name), "intercept") if name in self._regressed else (self.family, name)
            for name in self.family.parameter_names()
        )
        return side_by_side(*(slots(p, "slopes") for p in self.predictors), *(slots(*h)[:, None] for h in holders))

    @cached_property
    def _line(self) -> Line | None:
        """A Normal mean has sufficient statistics, and a closed form."""
        if type(self.family) is not Normal or self._regressed != ("mean",):
            return None
        linked = self._linked
        return Line(linked.intercepts[:, :1], linked.slopes[:, None], self.family.sd[:, None, None] ** 2, linked.origin)

    @cached_property
    def _ties(self) -> Ties:
        return Ties(self._slots[:, -2:-1], self._slots[:, None, :-2], self._slots[:, -1])

    def _by_path(self, intercepts: Floats, slopes: Floats) -> dict[Path, Any]:
        """(K, P) and (K, F) numbers, dealt out to the predictors."""
        names, values = self.family.parameter_names(), dict[Path, Any]()
        blocks = np.split(slopes, np.cumsum([len(p.labels) for p in self.predictors])[:-1], axis=1)
        for position, (p, block) in enumerate(zip(self.predictors, blocks, strict=True)):
            own = intercepts[:, names.index(p.parameter)]
            values["predictors", position, "intercept"] = own.copy() if p.formula.has_intercept else np.zeros(len(own))
            values["predictors", position, "slopes"] = block.copy()
        return values

    def terms(self, prepared: Design) -> list[Term]:
        return self._line.terms(Rows(prepared.z)) if self._line else self._linked.terms(prepared)

    def statistics(self, prepared: Design, sums: list[Statistics]) -> Statistics:
        return (self._line or self._linked).statistics(sums)

    def expected(self, stats: Statistics) -> float:
        return (self._line or self._linked).expected(stats)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        family = self.family
        if self._line:
            by_intercept, by_slope, by_cov = self._line.gradient(stats)
            return self._by_path(by_intercept, by_slope[:, 0]) | {("family", "sd"): 2 * family.sd * by_cov[:, 0, 0]}
        by_intercept, by_slope = self._linked.gradient(stats)
        return self._by_path(by_intercept, by_slope) | {
            ("family", name): ratio(by_link, interval(family, name).slope(getattr(family, name)))
            for name, by_link in zip(family.parameter_names(), by_intercept.T, strict=True)
            if name not in self._regressed
        }

    def closed_form(self, stats: Statistics) -> Self | None:
        exact = self._line and (is_free(self._slots[:, :-1]) or len(set(self._ties.cov.tolist()) - {-1}) == 1)
        return self._stepped(stats) if exact else None

    def update(self, stats: Statistics) -> Self:
        return super().update(stats) if has_priors(self) else self._stepped(stats)

    def _stepped(self, stats: Statistics) -> Self:
        if self._line:
            line = self._line.updated(stats, self._ties)
            sd = np.sqrt(line.cov[:, 0, 0])
            return self.with_paths(self._by_path(line.constant, line.slopes[:, 0]) | {("family", "sd"): sd})
        linked = self._linked.updated(stats, self._slots)
        return self.with_values(family=linked.family).with_paths(self._by_path(linked.intercepts, linked.slopes))

    def collapsed(self, stats: Statistics) -> Bools:
        return self._line.collapsed(stats, self._ties) if self._line else self._linked.collapsed(stats)

    @property
    def own_coefficients(self) -> int:
        """How many rows a state's curve can pass through exactly. The probability of a count cannot run away."""
        if self._line:
            return self._ties.own_coefficients
        owned, owner = np.asarray(unshared(self._slots).any(0)), self._linked.owner
        counts = np.bincount(owner, owned[: len(owner)], len(owned) - len(owner)) + owned[len(owner) :]
        return 1 if self.family.discrete else int(counts.max())

    # Starting values

    def features(self, prepared: Design, rows: Ints) -> Floats:
        z = prepared.z[rows]
        if prepared.trials is not None:
            z[:, -1] = ratio(z[:, -1], prepared.trials[rows], np.nan)
        return line_features(z, 1)

    def guess(self, prepared: Design, rows: Ints, weights: Floats) -> Self:
        names, n_states = self.family.parameter_names(), weights.shape[1]
        if type(self.family) is Normal and self._regressed == ("mean",):
            line = rough_line(prepared.z[rows], 1, weights)
            levels, slopes = line.centres[:, -1:], line.slopes[:, 0]
            return self._filled(self.family.filled(sd=np.sqrt(line.cov[:, 0, 0])), levels, slopes, line.origin)
        rough = self.family.guess(prepared.own, rows, weights)
        levels = np.stack([interval(rough, name).link(getattr(rough, name)) for name in names], 1)
        family, slopes = (
            rough.with_values(**dict.fromkeys(self._regressed)),
            np.zeros((n_states, prepared.z[0].size - 1)),
        )
        return self._filled(family, levels, slopes, mean_of_rows(prepared.z[rows, :-1]))

    def _filled(self, family: Scalar, levels: Floats, slopes: Floats, centre: Floats) -> Self:
        """Complete the predictors, so that each link is at its level where the regressors are at `centre`."""

        def with_intercepts(intercepts: Floats) -> Any:
            values = self._by_path(intercepts, slopes)
            predictors = tuple(
                p.filled(**{name: values["predictors", i, name] for name in ("intercept", "slopes")})
                for i, p in enumerate(self.predictors)
            )
            return self.with_values(family=family, predictors=predictors)

        settled = with_intercepts(levels)._linked
        shifts = [(settled.slopes * centre)[:, settled.owner == j].sum(1) for j in range(levels.shape[1])]
        return with_intercepts(levels - np.stack(shifts, 1))

    # The law of a row

    def average(self) -> Floats:
        """Where the regressors are at their training means."""
        return self._linked.typical.average()

    def sort_key(self) -> Floats | None:
        return self._linked.typical.sort_key()

    def row_logpdf(self, z: Floats) -> Floats:
        """(K,), for one row of finite regressors and then the response. NaN if `prepare` might refuse the row."""
        return self._linked.row_logpdf(z)

    def _each_row(self, prepared: Design, rows: Ints, needed: slice, method: str, *arguments: Any) -> Floats:
        """(n, K, 1): a method of each row's own family, NaN where the `needed` values of the row are not all there."""
        whole = ~np.isnan(prepared.z[rows, needed]).any(1)
        result = np.full((len(rows), self.n_states or 0, 1), np.nan)
        if whole.any():
            arguments = tuple(a[whole] if np.ndim(a) else a for a in arguments)
            result[whole, :, 0] = self._linked.each_row(prepared, rows[whole], method, *arguments)
        return result

    def average_given(self, prepared: Design, rows: Ints) -> Floats:
        return self._each_row(prepared, rows, slice(-1), "average")

    def quantile_given(self, prepared: Design, rows: Ints, q: float) -> Floats:
        return self._each_row(prepared, rows, slice(-1), "quantile", q)

    def cumulative(self, prepared: Design, rows: Ints) -> tuple[Floats, Floats]:
        y = prepared.z[rows, -1:]
        through = self._each_row(prepared, rows, slice(None), "cdf", y)
        return self._each_row(prepared, rows, slice(None), "cdf", y - 1) if self.family.discrete else through, through

    def draw(self, states: Ints, rng: np.random.Generator) -> Any:
        """The states are taken as one path."""
        return self.draw_given(states, rng, None)

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> Any:
        # With no response named, a lagged column that the data holds is a covariate.
        given = data is not None and self.response is None and self.own_name in (data.names or ())
        name: Any = None if given else self.own_name
        return paths.simulated({name: self}, {}, states, rng, data)[name]

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Any:
        name = self.read(past)[0]
        return paths.continued({name: self}, {}, states, rng, past, future)[name]

    def branches(self, states: Ints, rng: np.random.Generator, leaves: list[Any]) -> Floats:
        """(n, 2): for each row a value that is ready, or else the number, from 1, of the one of `leaves` to draw it."""
        leaves.append(self)
        return np.tile([0.0, len(leaves)], (len(states), 1))

    def draw_at(self, inputs: Inputs | None, states: Ints, trials: Any, rng: np.random.Generator) -> Any:
        """One value for each state, with the regressors that the `inputs` give, or else with those of the origin."""
        if inputs is None:
            return self._linked.draw(np.tile(self._linked.origin, (len(states), 1)), states, trials, rng)
        x = np.hstack([p.regressors(p.formula.evaluate(inputs)) for p in self.predictors])
        return self._linked.draw(x, states, trials, rng)
