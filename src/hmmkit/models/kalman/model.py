"""The linear Gaussian state-space model."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Seed, Statistics
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.parameters.domains import Domain, Real
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.models.continuous import data as forms
from hmmkit.models.continuous.results import Moments, checked_size
from hmmkit.models.kalman import queries, shapes
from hmmkit.models.kalman.cautions import cautions
from hmmkit.models.kalman.drawing import draw_paths
from hmmkit.models.kalman.equations import EQUATIONS
from hmmkit.models.kalman.expectation import LinearReading
from hmmkit.models.kalman.noise import Noise, Noises
from hmmkit.models.kalman.running import Query
from hmmkit.models.kalman.small import lower_factor
from hmmkit.models.kalman.starts import data_scales, guessed
from hmmkit.models.kalman.stream import LinearStream
from hmmkit.models.simulation import Simulation


def require_complete(model: Part) -> None:
    if missing := list(dict.fromkeys(model.open_parameters())):
        raise ModelError(f"a model needs values for {', '.join(missing)}; to estimate them, pass it to fit()")


@dataclass(frozen=True)
class LinearGaussian(Part):
    """A hidden vector that moves linearly and is seen linearly, with Gaussian noise. Inference is exact.

        x[0] ~ N(start_mean, start_cov)
        x[t] = transition @ x[t - 1] + transition_offset + transition_input @ u[t] + N(0, transition_cov)
        y[t] = observation @ x[t] + observation_offset + observation_input @ u[t] + N(0, observation_cov)

    A number or a list fills a square matrix's diagonal. Covariances may be singular. `inputs` names the columns that
    hold u, `columns` those that hold y, and `states` the entries of x.

    An infinite variance in `start_cov` makes that state diffuse, and "diffuse", the default, makes all of them so. The
    likelihood is then conditional on the first values, as many as it takes to pin those states down.

    For `fit`, None leaves a parameter or an entry open. Values given are starting values unless they are `fixed`, but
    zeros stay zero and what is given of the start is held. A covariance named in `proportional` keeps the shape of each
    of its blocks and is fitted in size alone; one that is given with a singular block always is.
    """

    transition: Real = None
    transition_cov: Noise = None
    observation: Real = None
    observation_cov: Noise = None
    start_mean: Real = 0
    start_cov: Noise = "diffuse"
    _: KW_ONLY
    transition_offset: Real = 0
    observation_offset: Real = 0
    transition_input: Real = 0
    observation_input: Real = 0
    inputs: Any = ()
    columns: Any = None
    states: Any = None
    n_states: Any = None
    proportional: Any = None
    diffuse: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.start_cov, str):
            if self.start_cov != "diffuse":
                raise ModelError(f'start_cov must be a covariance or "diffuse", not {self.start_cov!r:.80}')
            self.__dict__["start_cov"] = np.inf if self.diffuse is None else 0
        super().__post_init__()

    def settle(self) -> None:
        fields = self.__dict__
        for name in ("inputs", "columns", "states", "proportional"):
            fields[name] = forms.as_names(name, fields[name])
        fields["inputs"] = self.inputs or ()
        if not isinstance(self.n_states, int | np.integer | None):
            raise ModelError(f"n_states must be a whole number, not {self.n_states!r:.80}")
        for name in self.parameter_names():
            if hasattr(fields[name], "toarray"):
                raise ModelError(f"{name} must be a dense array")
        sizes = shapes.sizes_of(self)
        shapes.expand(self, sizes)
        for name, axis in (("states", "n"), ("columns", "p")):
            if fields[name] is not None and len(fields[name]) != sizes[axis]:
                raise ModelError(f"{name} has {len(fields[name])} names, but the matrices call for {sizes[axis]}")
        if self.inputs and not (np.any(self.transition_input) or np.any(self.observation_input) or "p" not in sizes):
            raise ModelError("`inputs` needs transition_input or observation_input: their weights, or None to fit them")
        fields["n_states"], fields["diffuse"] = int(sizes["n"]), shapes.find_diffuse(self)
        shapes.hold_structure(self)
        if self.proportional is None:
            fields["proportional"] = tuple(n for n in shapes.COVARIANCES if shapes.has_singular_block(fields[n]))
        for name in shapes.COVARIANCES:
            singular = np.ndim(fields[name]) == 2 and not lower_factor(fields[name]).diagonal().all()
            if singular and self.constraint(name).prior:
                raise ModelError(f"{name} is singular, so it cannot have a prior")
        for name in self.proportional:
            if name not in shapes.COVARIANCES or fields[name] is None or np.isnan(fields[name]).any():
                raise ModelError(f"proportional must name covariances that are given in full, not {name!r}")

    def domain(self, name: str) -> Domain:
        if name in shapes.COVARIANCES and np.ndim(getattr(self, name)) < 2:
            return super().domain("transition")  # a template's shorthand, until the data gives its size
        return Noises(proportional=True) if name in (self.proportional or ()) else super().domain(name)

    def __repr__(self) -> str:
        hidden = [
            name for name, value in vars(self).items() if name.endswith(("offset", "input")) and not np.any(value)
        ]
        hidden += ["n_states", *(name for name in ("inputs", "proportional") if not getattr(self, name))]
        hidden += (
            ["start_mean", "start_cov", "diffuse"] if all(self.diffuse) else [] if any(self.diffuse) else ["diffuse"]
        )
        return Part.__repr__(self.with_values(**dict.fromkeys(hidden)))

    @property
    def state_labels(self) -> Sequence[Hashable]:
        return self.states or range(self.n_states)

    def prepare(self, data: Any) -> LinearReading:
        """The data checked and packed, as a fit does once."""
        known = np.ndim(self.observation) == 2
        return LinearReading(data, self.columns, self.inputs, len(self.observation) if known else None)

    def _read(self, data: Any) -> LinearReading:
        require_complete(self)
        return self.prepare(data)

    def _query(self, data: Any, **wanted: Any) -> tuple[LinearReading, Query]:
        reading = self._read(data)
        query = Query(self, reading.observed, **wanted)
        forms.refuse_impossible(reading.data, query.logliks)
        return reading, query

    def loglik(self, data: Any, *, per: str | None = None) -> Any:
        """log p(data), or an array of its terms with per="sequence" or per="step"."""
        reading = self._read(data)
        logliks = Query(self, reading.observed).logliks
        forms.refuse_overflow(reading.data, logliks)
        return forms.summed(reading.data, logliks, per)

    def filter(self, data: Any) -> Any:
        """The `mean` and `cov` of each state given the rows up to it. One that is still diffuse has variance inf."""
        reading, query = self._query(data, means=True, covs=True)
        return forms.per_row(reading.data, Moments, (self.state_labels, None), query.means, query.covs)

    def smooth(self, data: Any) -> Any:
        """The `mean` and `cov` of each state given all the rows."""
        reading, query = self._query(data, smoothed=True, means=True, covs=True, errors=any(self.diffuse))
        if (unknown := queries.unknown_states(query)) is not None:
            queries.mark_unknown(query.covs, unknown)
        return forms.per_row(reading.data, Moments, (self.state_labels, None), query.means, query.covs)

    def viterbi(self, data: Any) -> Any:
        """(T, n): the most probable path, which is the smoothed mean."""
        reading, query = self._query(data, smoothed=True, means=True)
        return reading.data.wrap(query.means, self.state_labels)

    def sample_paths(self, data: Any, count: int, *, rng: Seed = None) -> Any:
        """(count, T, n) paths drawn from p(path | data), or a list of such arrays for a list of sequences."""
        reading, query = self._query(data, smoothed=True, means=True, errors=any(self.diffuse))
        count = checked_size("count", count, reading.data.n_rows * self.n_states)
        if (unknown := queries.unknown_states(query)) is not None:
            row, state = np.argwhere(unknown)[0]
            place, name = reading.data.where(row), self.state_labels[state]
            raise DataError(f"{place}: the data does not pin down the diffuse state {name!r}, so it cannot be drawn")
        paths = queries.deviations(query, count, np.random.default_rng(rng))
        paths += query.means[:, None]
        return forms.cut(reading.data, reading.data.unsorted(paths).swapaxes(0, 1), axis=1)

    def residuals(self, data: Any) -> Any:
        """One-step errors, each given the columns before it. If the model is right they are independent and N(0, 1)."""
        reading, query = self._query(data, errors=True)
        errors, p = np.where(np.isinf(query.errors), np.nan, query.errors), len(self.observation)
        return reading.data.wrap(errors[:, 0] if p == 1 else errors, reading.names or range(p))

    def forecast(self, data: Any, steps: int, *, future: Any = None) -> Any:
        """A StateForecast of the next `steps` rows, or one for each sequence. `future` is a table of their inputs."""
        return queries.forecasts(self, self._read(data), steps, future)

    def stream(self) -> LinearStream:
        """A live filter in constant memory, with `update`, `extend`, `loglik` and `forecast`."""
        require_complete(self)
        return LinearStream(self)

    def simulate(self, length: Any, *, rng: Seed = None) -> Simulation:
        """(T, n) states and their rows. `length` may be a table of inputs. Diffuse states start at their mean."""
        require_complete(self)
        data, inputs, offsets = forms.rows_to_simulate(length, self.inputs)
        return forms.simulation(data, *self._drawn(inputs, offsets, np.random.default_rng(rng)), self.columns)

    def _drawn(self, inputs: Floats, offsets: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
        which = np.zeros((1, len(inputs)), int)
        (states,), (values,) = draw_paths([self], which, inputs, forms.firsts(offsets), None, rng)
        return states, values

    def simulated_like(self, data: Any, rng: np.random.Generator) -> Sequences:
        """New values for the data's own sequences, inputs and gaps, as a bootstrap needs."""
        reading = self._read(data)
        return reading.replaced(self._drawn(reading.observed.inputs, reading.data.offsets, rng)[1])

    def sized(self, reading: forms.Reading) -> Self:
        """The template with every shape known, and with the names of the columns that it is fitted to."""
        model = self.with_values(columns=reading.names, constraints=dict(self.constraints))
        shapes.expand(model, shapes.sizes_of(model) | {"p": reading.observed.y.shape[1]})
        if np.ndim(self.observation) < 2:
            shapes.hold_structure(model)
            model.domain("observation_cov").checked("observation_cov", model.observation_cov, str)
        return model

    def opened(self) -> Self:
        """A covariance that is fitted in size alone keeps its value, which holds its shape."""
        return super().opened().with_values(**{name: getattr(self, name) for name in self.proportional})

    def starts(self, data: Any, rng: np.random.Generator) -> list[Self]:
        """Complete models for a fit to start from."""
        reading = self.prepare(data)
        template, scales = self.sized(reading), data_scales(reading.observed)
        count = 8 if {"transition", "observation"} & set(template.open_parameters()) else 2 + min(self.n_states, 2)
        return [guessed(template, scales, rng, plain=number == 0) for number in range(count)]

    def _repr_html_(self) -> str:
        from hmmkit.models.display import model_html

        return model_html(self)

    def cautions(self, data: Any) -> Iterator[str]:
        """The warnings for a fit that ends at this model."""
        reading = self.prepare(data)
        return cautions(self, reading, Query(self, reading.observed).logliks)

    def expected(self, stats: Statistics) -> float:
        return sum(equation.expected(self, sums) for equation, sums in zip(EQUATIONS, stats, strict=True))

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        slopes = (equation.gradient(self, sums) for equation, sums in zip(EQUATIONS, stats, strict=True))
        return {(name,): slope for each in slopes for name, slope in each.items()}

    def closed_form(self, stats: Statistics) -> Self:
        best = (equation.best(self, sums) for equation, sums in zip(EQUATIONS, stats, strict=True))
        return self.with_values(**{name: value for each in best for name, value in each.items()})
