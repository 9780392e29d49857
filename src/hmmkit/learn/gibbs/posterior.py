"""Draws from a posterior, and what can be asked of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.arrays import Floats, Seed
from hmmkit.core.parameters.domains import with_entries
from hmmkit.core.parameters.parts import Path
from hmmkit.learn.estimate import Estimate, as_function, as_numbers, checked_level
from hmmkit.learn.gibbs.convergence import Convergence, convergence
from hmmkit.models.display import Grid, axis_labels, entry_names, page_html, page_text, parameter_name

# Chains with a larger R-hat are said to disagree.
MOST_R_HAT = 1.05
MOST_SHOWN = 60
COLUMNS = ("parameter", "mean", "sd", "low", "high", "r_hat", "ess")


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A sequence of drawn models, chain after chain: `len(post)`, `post[i]`, `for model in post`.

    `model` is the one that sampling started from, whose numbering of the states the draws share. `priors` gives each
    parameter's prior, default or not.
    """

    model: Any
    values: dict[Path, Floats]  # (chains, draws, ...) for each free parameter; the stored entries of a sparse one
    chains: int
    draws: int
    priors: dict[str, Any]

    def __len__(self) -> int:
        return self.chains * self.draws

    def __getitem__(self, index: int) -> Any:
        chain, draw = divmod(range(len(self))[index], self.draws)
        drawn = {
            path: with_entries(self.model.at(path), all_[chain, draw].ravel()) for path, all_ in self.values.items()
        }
        return self.model.with_paths(drawn)

    @cached_property
    def samples(self) -> dict[str, Floats]:
        """(chains, draws, ...) for each free parameter, by name."""
        return {parameter_name(self.model, path): values for path, values in self.values.items()}

    def trace(self, function: Callable[[Any], Any]) -> Floats:
        """(chains, draws, ...): any function of the model, or a parameter by name, at every draw."""
        function = as_function(function, self.model)
        values = np.array([as_numbers(function(self[index])) for index in range(len(self))])
        return values.reshape(self.chains, self.draws, *values.shape[1:])

    def stat(self, function: Callable[[Any], Any], level: float = 0.95) -> Estimate:
        """The posterior mean, sd and central credible interval of any function of the model."""
        level = checked_level(level)
        return Estimate.of_draws(np.concatenate(self.trace(function)), level)

    def convergence(self, function: Callable[[Any], Any]) -> Convergence:
        """`.r_hat` and `.ess` of any function of the model."""
        return convergence(self.trace(function))

    @cached_property
    def _convergence(self) -> dict[str, Convergence]:
        return {name: convergence(values) for name, values in self.samples.items()}

    @property
    def r_hat(self) -> dict[str, Floats]:
        """For each parameter, rank-normalised split R-hat: near 1 where the chains agree."""
        return {name: found.r_hat for name, found in self._convergence.items()}

    @property
    def ess(self) -> dict[str, Floats]:
        """For each parameter, how many independent draws the draws are worth."""
        return {name: found.ess for name, found in self._convergence.items()}

    @property
    def warnings(self) -> tuple[str, ...]:
        worst = {name: np.fmax.reduce(r_hat, None, initial=0) for name, r_hat in self.r_hat.items()}
        if not (bad := [f"{name} ({r_hat:.2f})" for name, r_hat in worst.items() if r_hat > MOST_R_HAT]):
            return ()
        return (
            f"the chains disagree, so the intervals cannot be trusted: R-hat is above {MOST_R_HAT} for "
            f"{', '.join(bad)}. Take more draws or a longer burn-in; spare states or components also cause this",
        )

    def _rows(self, level: float) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        for (path, values), found in zip(self.values.items(), self._convergence.values(), strict=True):
            columns = (
                np.ravel(column).tolist() for column in (*Estimate.of_draws(np.concatenate(values), level), *found)
            )
            rows += zip(entry_names(self.model, path), *columns, strict=True)
        return rows

    def summary(self, level: float = 0.95) -> Any:
        """A Polars table with each entry's mean, sd, interval, R-hat and effective sample size."""
        import polars

        schema = {name: str if name == "parameter" else float for name in COLUMNS}
        return polars.DataFrame(self._rows(level), schema=schema, orient="row")

    def _some(self, count: int, rng: np.random.Generator) -> list[Any]:
        count = whole_number("count", count)
        return [self[index] for index in rng.choice(len(self), count, replace=count > len(self)).tolist()]

    def simulate(self, length: Any, count: int = 100, *, rng: Seed = None) -> list[Any]:
        """Posterior predictive draws: `model.simulate(length)` for each of `count` drawn models."""
        generator = np.random.default_rng(rng)
        return [model.simulate(length, rng=generator) for model in self._some(count, generator)]

    def forecast(self, data: Any, steps: int, count: int = 1000, *, rng: Seed = None, **options: Any) -> Any:
        """(count, steps, ...) posterior predictive draws of the rows after `data`, each from another drawn model.

        Several sequences give a list, with such draws for each.
        """
        generator, futures = np.random.default_rng(rng), []
        for model in self._some(count, generator):
            several = isinstance(ahead := model.forecast(data, steps, **options), list)
            futures.append([own.sample(1, rng=generator) for own in (ahead if several else [ahead])])
        joined = [_joined(own) for own in zip(*futures, strict=True)]
        return joined if several else joined[0]

    def to_arviz(self) -> Any:
        """The draws as a DataTree for ArviZ, with states and symbols as coordinates. It needs the `arviz` extra."""
        import arviz

        dims: dict[str, list[str]] = {}
        coords: dict[str, list[str]] = {}
        for path, name in zip(self.values, self.samples, strict=True):
            if isinstance(self.model.at(path), np.ndarray):
                axes = axis_labels(self.model, path, self.model.at(path[:-1]), str(path[-1]))
            else:
                axes = [[entry[len(name) + 1 : -1] for entry in entry_names(self.model, path)]]
            dims[name] = [f"{name}_dim_{axis}" for axis in range(len(axes))]
            coords.update(zip(dims[name], ([str(label) for label in axis] for axis in axes), strict=True))
        return arviz.from_dict({"posterior": self.samples}, dims=dims, coords=coords)

    def _page(self) -> tuple[list[str], list[Grid], list[str]]:
        rows = self._rows(0.95)
        notes = [f"{len(rows) - MOST_SHOWN:,} more rows are in .summary()"] * (len(rows) > MOST_SHOWN)
        heading = f"Posterior: {self.chains:,} x {self.draws:,} draws, with 95% intervals"
        shown = [(*row[:5], round(row[5], 3), round(row[6], 0)) for row in rows[:MOST_SHOWN]]
        return [heading], [Grid("", COLUMNS, shown)], notes + [f"Warning: {message}" for message in self.warnings]

    def __repr__(self) -> str:
        return page_text(*self._page())

    def _repr_html_(self) -> str:
        return page_html(*self._page())


def _joined(futures: tuple[Any, ...]) -> Any:
    if isinstance(futures[0], dict):
        return {name: np.concatenate([future[name] for future in futures]) for name in futures[0]}
    return np.concatenate(futures)
