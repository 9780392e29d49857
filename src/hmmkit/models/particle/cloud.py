"""The bootstrap filter, and paths drawn backwards through its history."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.data.forms import is_missing
from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.continuous.data import input_values, modelled, sequences_of
from hmmkit.models.particle.weights import Weights, drawn, metropolis

# Metropolis steps for each path at each row of the backward pass.
BACKWARD_MOVES = 4


class Rows:
    """The data as a user's density wants it: whole numbers and symbols stay what they are."""

    def __init__(self, data: Any, names: tuple[Any, ...] | None, inputs: tuple[Any, ...]) -> None:
        self.data = sequences_of(data)
        self.inputs, columns = input_values(self.data, inputs), modelled(self.data, names, inputs)
        values = columns.raw()
        if values.dtype.kind == "f" or (values.dtype == object and values.ndim == 2 and _all_numbers(values)):
            values = columns.numbers().reshape(values.shape)
        cells = values.reshape(len(values), -1)
        self.blank = (np.frompyfunc(is_missing, 1, 1)(cells) if cells.dtype == object else cells != cells).all(1)
        self.values = read_only(values, values.dtype)


def _all_numbers(values: Any) -> bool:
    return all(value is None or isinstance(value, int | float) for value in values.flat)


class Call:
    """A user's function, which is also given the row's number `t` and its `inputs` if it asks for them by name."""

    def __init__(self, role: str, function: Callable[..., Any], arguments: tuple[str, ...]) -> None:
        self.role, self.function = role, function
        if not callable(function):
            raise ModelError(f"{role} must be a function ({', '.join(arguments)}), not {function!r:.80}")
        try:
            signature = inspect.signature(function)
        except ValueError:  # compiled functions may have none
            self.extras = []
            return
        self.extras = [name for name in list(signature.parameters)[len(arguments) :] if name in ("t", "inputs")]
        try:
            signature.bind(*arguments, **dict.fromkeys(self.extras))
        except TypeError:
            wanted = ", ".join(arguments)
            raise ModelError(f"{role} takes {signature}; it must take ({wanted}), and may add t and inputs") from None

    def __call__(self, one: Any, other: Any, t: int, inputs: Floats, count: int) -> Any:
        extras = {name: t if name == "t" else inputs for name in self.extras} if self.extras else {}
        result = np.asarray(self.function(one, other, **extras))
        if result.shape[:1] != (count,):
            raise ModelError(
                f"{self.role} returned shape {result.shape}; its first axis must run over {count} particles"
            )
        return result

    def logs(self, one: Any, other: Any, t: int, inputs: Floats, count: int) -> Floats:
        result = self(one, other, t, inputs, count)
        if result.size != count or result.dtype.kind not in "fiu":
            raise ModelError(
                f"{self.role} returned shape {result.shape}; it must give one log-density for each particle"
            )
        return read_only(result.reshape(count))


class Calls(NamedTuple):
    start: Call
    step: Call
    logpdf: Call
    step_logpdf: Call | None = None
    emit: Call | None = None


class Cloud(NamedTuple):
    """The filter at one row, good until the next is asked for."""

    particles: Any
    weights: Weights
    parents: Ints | None  # None where the particles were not resampled
    loglik: float


def clouds(
    calls: Calls, rows: Rows, sequence: int, count: int, threshold: float, rng: np.random.Generator
) -> Iterator[Cloud]:
    """One sequence's clouds. They end early, with a loglik of minus infinity, at a row that no particle explains."""
    begin, end = rows.data.offsets[sequence : sequence + 2].tolist()
    weights, particles = Weights(count), np.empty(0)
    for row in range(begin, end):
        t, inputs, parents, loglik = row - begin, rows.inputs[row], None, 0.0
        if t and weights.effective_size < threshold * count:
            parents = weights.systematic(rng.random(), count)
            particles = particles.take(parents, axis=0)
            weights.reset()
        particles = calls.step(particles, rng, t, inputs, count) if t else calls.start(count, rng, t, inputs, count)
        if not rows.blank[row]:
            loglik = weights.multiply(calls.logpdf.logs(particles, rows.values[row], t, inputs, count))
        if math.isnan(loglik):
            raise ModelError(
                f"{rows.data.where(row)}: logpdf gave NaN or plus infinity for the row {rows.values[row]!s:.80}; "
                "it must leave out any value that is missing, and step must keep the particles finite"
            )
        yield Cloud(particles, weights, parents, loglik)
        if loglik == -math.inf:
            return


def possible(found: Iterator[Cloud], rows: Rows, sequence: int) -> Iterator[Cloud]:
    for row, cloud in enumerate(found, rows.data.offsets[sequence]):
        if cloud.loglik == -math.inf:
            place = rows.data.where(row)
            raise DataError(f"{place} is impossible under the model, or so unlikely that no particle emits it")
        yield cloud


def backward_paths(
    step_logpdf: Call, found: Iterator[Cloud], inputs: Floats, count: int, rng: np.random.Generator
) -> Iterator[tuple[Any, Ints]]:
    """From the last row back, the particles and which of them each of `count` paths goes through.

    A path starts each row at its true parent, which is already a draw from the right law, and Metropolis steps then
    free it from the filter's few surviving lines (Bunch and Godsill, 2013). The cost is linear in the particles.
    """
    # A user's step may change the particles in place.
    history = [(cloud.particles.copy(), cloud.weights.shares, cloud.parents) for cloud in found]
    particles, shares, parents = history.pop()
    chosen, n_tries = drawn(shares, rng.random(count)), 1 + BACKWARD_MOVES
    while history:
        yield particles, chosen
        t, later = len(history), np.concatenate([particles.take(chosen, axis=0)] * n_tries)
        chosen = chosen if parents is None else parents[chosen]
        particles, shares, parents = history.pop()
        # What is offered does not depend on what was taken, so one call weighs all the offers.
        uniforms = rng.random((2, BACKWARD_MOVES * count))
        tried = np.concatenate([chosen, drawn(shares, uniforms[0])])
        heights = step_logpdf.logs(particles.take(tried, axis=0), later, t, inputs[t], len(tried))
        if not np.isfinite(heights[:count]).all():
            raise ModelError(f"step_logpdf is not finite for a move that step made into row {t}; they must agree")
        chosen = metropolis(tried, heights, uniforms[1])
    yield particles, chosen
