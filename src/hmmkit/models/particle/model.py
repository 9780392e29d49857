"""A state-space model given as functions of a whole cloud of particles."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Seed
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Part
from hmmkit.models.continuous import data as forms
from hmmkit.models.continuous.results import ParticleMoments, StateForecast, checked_size, future_inputs
from hmmkit.models.particle import normals
from hmmkit.models.particle.cloud import Call, Calls, Cloud, Rows, backward_paths, clouds, possible
from hmmkit.models.particle.weights import drawn
from hmmkit.models.simulation import Simulation

ARGUMENTS = {
    "start": ("count", "rng"),
    "step": ("particles", "rng"),
    "logpdf": ("particles", "row"),
    "step_logpdf": ("old", "new"),
    "emit": ("particles", "rng"),
}
Summary = Callable[[Any], Any] | None


def _moments(particles: Any, shares: Floats, of: Summary) -> tuple[Floats, Floats]:
    values = np.asarray(particles if of is None else of(particles))
    if values.dtype.kind not in "biuf" or values.shape[:1] != particles.shape[:1]:
        raise ModelError("a mean needs numbers for each particle; give of=, a function from the particles to numbers")
    values = values.reshape(len(values), -1)
    if not shares.all():
        values, shares = values[shares > 0], shares[shares > 0]  # a particle with no weight may be infinite
    mean = shares @ values
    gaps = values - mean
    return mean, (gaps.T * shares) @ gaps


@dataclass(frozen=True)
class ParticleModel(Part):
    """Any model that can be simulated a step at a time, with a density for each row. Inference is by Monte Carlo.

    The functions work on all the particles at once, as an array whose first axis runs over them:

        start(count, rng) -> the particles at the first row
        step(particles, rng) -> those at the next row
        logpdf(particles, row) -> the row's log-density under each; a row that is wholly missing is skipped
        step_logpdf(old, new) -> the log-density of each move, which `smooth` and `sample_paths` need
        emit(particles, rng) -> a row for each, which `simulate` and `forecast` need

    Any of them may also take `t`, the row's number in its sequence, and `inputs`, its values of the `inputs` columns.
    The bootstrap filter resamples, systematically, when the effective size falls under `threshold` times `particles`.
    """

    start: Any
    step: Any
    logpdf: Any
    _: KW_ONLY
    step_logpdf: Any = None
    emit: Any = None
    particles: int = 1000
    threshold: float = 0.5
    inputs: Any = ()
    columns: Any = None

    def settle(self) -> None:
        self.__dict__["inputs"] = forms.as_names("inputs", self.inputs) or ()
        self.__dict__["columns"] = forms.as_names("columns", self.columns)
        checked_size("particles", self.particles, 1)
        if not (isinstance(self.threshold, Real) and 0 <= self.threshold <= 1):
            raise ModelError(f"threshold must be a share of the particles, in [0, 1], not {self.threshold!r:.80}")
        self._calls  # noqa: B018  # checks the functions

    @cached_property
    def _calls(self) -> Calls:
        roles = [role for role in ARGUMENTS if role not in Calls._field_defaults or getattr(self, role) is not None]
        return Calls(**{role: Call(role, getattr(self, role), ARGUMENTS[role]) for role in roles})

    def _needed(self, role: str, purpose: str) -> Call:
        if (call := getattr(self._calls, role)) is None:
            raise ModelError(f"{purpose} needs the function {role}({', '.join(ARGUMENTS[role])}); give it to the model")
        return call

    def _runs(self, rows: Rows, particles: Any, rng: np.random.Generator, strict: bool = True) -> list[Iterator[Cloud]]:
        count = checked_size("particles", self.particles if particles is None else particles, 1)
        runs = [clouds(self._calls, rows, s, count, self.threshold, rng) for s in range(len(rows.data))]
        return [possible(run, rows, sequence) for sequence, run in enumerate(runs)] if strict else runs

    def _per_row(self, rows: Rows, found: list[tuple[Floats, Floats, float]]) -> Any:
        mean, cov, size = map(np.array, zip(*found, strict=True))
        return forms.per_row(rows.data, ParticleMoments, (range(mean.shape[1]), None, None), mean, cov, size)

    def loglik(self, data: Any, *, per: str | None = None, particles: int | None = None, rng: Seed = None) -> Any:
        """The log of an unbiased estimate of p(data), or an array of its terms with per="sequence" or per="step"."""
        rows = Rows(data, self.columns, self.inputs)
        logliks = np.full(rows.data.n_rows, -np.inf)
        runs = self._runs(rows, particles, normals.generator(rng), strict=False)
        for begin, run in zip(rows.data.offsets, runs, strict=False):
            found = [cloud.loglik for cloud in run]
            logliks[begin : begin + len(found)] = found
        return forms.summed(rows.data, logliks, per)

    def filter(self, data: Any, *, of: Summary = None, particles: int | None = None, rng: Seed = None) -> Any:
        """The `mean` and `cov` of each state, or of `of(particles)`, given the rows up to it."""
        rows = Rows(data, self.columns, self.inputs)
        runs = self._runs(rows, particles, normals.generator(rng))
        found = [
            (*_moments(cloud.particles, cloud.weights.shares, of), cloud.weights.effective_size)
            for run in runs
            for cloud in run
        ]
        return self._per_row(rows, found)

    def _backwards(self, rows: Rows, count: int, particles: Any, rng: Seed, take: Callable[..., Any]) -> list[Any]:
        """`take(particles, chosen)` for each row."""
        density, generator, found = self._needed("step_logpdf", "smoothing"), normals.generator(rng), []
        for (begin, end), run in zip(pairwise(rows.data.offsets), self._runs(rows, particles, generator), strict=True):
            paths = backward_paths(density, run, rows.inputs[begin:end], count, generator)
            found += [take(*row) for row in paths][::-1]
        return found

    def smooth(self, data: Any, *, of: Summary = None, particles: int | None = None, rng: Seed = None) -> Any:
        """The same given all the rows, from as many backward paths as there are particles."""
        rows = Rows(data, self.columns, self.inputs)
        longest = int(np.diff(rows.data.offsets).max())
        count = checked_size("particles", self.particles if particles is None else particles, longest)

        def take(cloud: Any, chosen: Any) -> tuple[Floats, Floats, float]:
            shares = np.bincount(chosen, minlength=len(cloud)) / count
            return *_moments(cloud, shares, of), 1 / float(shares @ shares)

        return self._per_row(rows, self._backwards(rows, count, particles, rng, take))

    def sample_paths(self, data: Any, count: int, *, particles: int | None = None, rng: Seed = None) -> Any:
        """(count, T, ...) paths from the particles' estimate of p(path | data), or a list for a list of sequences."""
        rows = Rows(data, self.columns, self.inputs)
        count = checked_size("count", count, rows.data.n_rows)
        paths = np.stack(self._backwards(rows, count, particles, rng, lambda cloud, chosen: cloud[chosen]))
        return forms.cut(rows.data, rows.data.unsorted(paths).swapaxes(0, 1), axis=1)

    def _walk(self, cloud: Any, count: int, t: int, inputs: Floats, rng: np.random.Generator) -> Iterator[Any]:
        for row, given in enumerate(inputs, t):
            move, source = (self._calls.step, cloud) if row else (self._calls.start, count)
            cloud = move(source, rng, row, given, count)
            yield cloud

    def _draw(self, cloud: Any, count: int, t: int, inputs: Floats, rng: np.random.Generator) -> tuple[Any, Any]:
        """(count, T, ...) states and (count, T, p) rows, from row `t` on."""
        emit, states, values = self._needed("emit", "drawing rows"), [], []
        for step, particles in enumerate(self._walk(cloud, count, t, inputs, rng)):
            states.append(particles.copy())
            values.append(emit(particles, rng, t + step, inputs[step], count).reshape(count, -1).copy())
        return np.stack(states, 1), np.stack(values, 1)

    def simulate(self, length: Any, *, rng: Seed = None) -> Simulation:
        """A path of states and the rows that it emits. Give a table of inputs in place of a length."""
        data, inputs, offsets = forms.rows_to_simulate(length, self.inputs)
        generator = normals.generator(rng)
        drawn = [self._draw(None, 1, 0, inputs[begin:end], generator) for begin, end in pairwise(offsets)]
        states, values = (np.concatenate(each, 1)[0] for each in zip(*drawn, strict=True))
        return forms.simulation(data, states, values, self.columns)

    def forecast(
        self, data: Any, steps: int, *, future: Any = None, particles: int | None = None, rng: Seed = None
    ) -> Any:
        """A StateForecast of the next `steps` rows, or one for each sequence. `future` is a table of their inputs."""
        rows, generator = Rows(data, self.columns, self.inputs), normals.generator(rng)
        coming = future_inputs(rows.data, future, self.inputs, checked_size("steps", steps, 64 * len(rows.data)))
        ends = zip(self._runs(rows, particles, generator), np.diff(rows.data.offsets).tolist(), coming, strict=True)
        found = [self._forecast(deque(run, 1)[0], length, inputs, generator) for run, length, inputs in ends]
        return rows.data.one_or_each(found)

    def _forecast(self, last: Cloud, t: int, inputs: Floats, generator: np.random.Generator) -> StateForecast:
        shares = last.weights.shares
        ahead = self._walk(last.particles.copy(), len(shares), t, inputs, generator)
        found = [(*_moments(cloud, shares, None), last.weights.effective_size) for cloud in ahead]
        states = ParticleMoments(*map(np.array, zip(*found, strict=True)))
        return StateForecast(states, None, partial(self._futures, last.particles, shares, t, inputs), self.columns)

    def _futures(
        self, cloud: Any, shares: Floats, t: int, inputs: Floats, count: int, rng: np.random.Generator
    ) -> tuple[Any, Any]:
        return self._draw(cloud[drawn(shares, rng.random(count))], count, t, inputs, rng)
