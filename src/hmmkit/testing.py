"""One kit of checks for any family, built in or your own: `hmmkit.testing.check_family(Rayleigh([1.0, 3.0]))`."""

import copy
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Floats, Seed, Statistics, add_statistics
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.space import Space, maximise
from hmmkit.core.protocols import Emission
from hmmkit.emissions.base import quadrature
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.files.models import load, save
from hmmkit.learn.fit import fit
from hmmkit.models.hmm import HMM

# Draws are refused at this level of significance, so that a sound family practically never is.
FALSE_ALARM = 1e-6
DRAWS = 4000


class Trial:
    """A family inside a sticky chain, with rows simulated from it."""

    def __init__(self, family: Any, rows: int, rng: Seed) -> None:
        size = getattr(family, "n_states", None)
        if not isinstance(family, Emission) or not size or family.open_parameters():
            raise ModelError(f"the checks need a family with a value for every parameter and state, not {family!r:.80}")
        self.family: Any = family
        self.size, self.rng = size, np.random.default_rng(rng)
        self.model = HMM(Markov(0.8 * np.eye(size) + 0.2 / size), family)
        self.rows = self.model.simulate(rows, rng=self.rng).observations

    @cached_property
    def prepared(self) -> Any:
        return self.model.prepare(self.rows)

    @cached_property
    def stats(self) -> Statistics:
        return self.prepared.expect(self.model)[1]["emission"]

    def loglik(self, family: Emission) -> float:
        return self.prepared.loglik(self.model.with_values(emission=family))


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def density_integrates_to_one(trial: Trial) -> None:
    """For Scalars. It also holds `logpdf` to the evidence that the engine uses, and to `cdf`, `quantile`, `average`."""
    family = trial.family
    if not isinstance(family, Scalar) or np.ndim(family.average()) != 1:
        return
    x = np.asarray(trial.rows[:50], float)[:, None]
    values = family.logpdf(x)
    _require(np.shape(values) == (len(x), trial.size), f"logpdf of (n, 1) values has shape {np.shape(values)}")
    used = trial.model.loglik(list(x), per="sequence")
    wanted = np.logaddexp.reduce(np.fmax(values, -np.inf), 1) - np.log(trial.size)
    _require(np.allclose(used, wanted, 1e-9, 1e-9), "logpdf is not the density that the likelihood uses")
    mass = quadrature.mass(family)
    _require(np.allclose(mass, 1, 0, 1e-4), f"the density integrates to {mass}, not to 1")
    _require(np.allclose(family.cdf(x), quadrature.cdf(family, x), 0, 1e-4), "cdf is not the integral of the density")
    levels = np.array([[0.01], [0.3], [0.5], [0.99]])
    points = family.quantile(levels)
    reached = (family.cdf(points) >= levels - 1e-7) & (family.cdf(points - family.discrete) <= levels + 1e-7)
    _require(reached.all(), "quantile is not the inverse of cdf")


def draws_match_the_density(trial: Trial) -> None:
    """Each state's draws, passed through its own distribution function, must be uniform."""
    from scipy.stats import kstest

    for state in range(trial.size):
        drawn = trial.family.draw(np.full(DRAWS, state), trial.rng)
        own = trial.model.prepare(drawn).for_emission
        below, through = (bound[:, state] for bound in trial.family.cumulative(own, np.arange(DRAWS)))
        levels = below + trial.rng.random(below.shape) * (through - below)
        _require(
            (kstest(levels, "uniform").pvalue > FALSE_ALARM).all(), f"state {state}'s draws do not fit its density"
        )


def missing_rows_say_nothing(trial: Trial) -> None:
    rows = trial.rows[:20]
    if isinstance(rows, np.ndarray):
        blank = np.full((2, *rows.shape[1:]), np.nan if rows.dtype.kind in "biuf" else None)
        same = np.isclose(trial.model.loglik(np.concatenate([rows, blank])), trial.model.loglik(rows), 1e-12, 1e-12)
        _require(same, "missing rows change the likelihood")


def _leaves(stats: Statistics) -> Floats:
    if isinstance(stats, dict | list | tuple):
        return np.concatenate([np.empty(0), *map(_leaves, stats.values() if isinstance(stats, dict) else stats)])
    return np.ravel(0.0 if stats is None else stats)


def statistics_add(trial: Trial) -> None:
    """Two sequences must give the same gradient and update, whether they are taken together or apart."""
    halves = [trial.rows[: len(trial.rows) // 3], trial.rows[len(trial.rows) // 3 :]]
    together, *apart = (trial.model.prepare(data).expect(trial.model)[1]["emission"] for data in (halves, *halves))
    _require(len(_leaves(apart[0])) == len(_leaves(together)), "the statistics grow with the number of rows")
    space, family = Space(trial.family), trial.family
    for name, result in (
        ("gradient", lambda stats: space.gradient(family, stats) * _scales(trial)),
        ("update", lambda stats: (space.encode(family.update(stats)) - space.encode(family)) / _scales(trial)),
    ):
        with np.errstate(invalid="ignore"):
            same = np.allclose(result(add_statistics(*apart)), result(together), 1e-4, 1e-4, equal_nan=True)
        _require(same, f"statistics that are added up give another {name} than those of the whole")


def _scales(trial: Trial) -> Floats:
    """About one standard error of each coordinate."""
    return np.minimum(Space(trial.family).scales(trial.family, trial.stats), 1e300)


def gradient_matches_differences(trial: Trial) -> None:
    """Fisher's identity: the gradient from one E-step must be that of the log-likelihood itself."""
    space, scales = Space(trial.family), _scales(trial)
    origin, exact = space.encode(trial.family), space.gradient(trial.family, trial.stats)
    for path, span in space.slices.items():
        for i in np.arange(space.size)[span][np.isfinite(origin[span])]:
            step = np.where(np.arange(space.size) == i, 1e-3 * scales[i], 0.0)
            found = (trial.loglik(space.decode(origin + step)) - trial.loglik(space.decode(origin - step))) / 2e-3
            fault = f"the gradient in {path[-1]} is {exact[i]:.6g}, but differences give {found / scales[i]:.6g}"
            _require(np.isclose(exact[i] * scales[i], found, 1e-3, 1e-3), fault)


def update_is_the_optimum(trial: Trial) -> None:
    """The M-step, repeated on the same statistics, must do as well as a numerical search, and keep the constraints."""
    best = trial.family
    for _ in range(20):
        best = best.update(trial.stats)
    shortfall = maximise(trial.family, trial.stats).expected(trial.stats) - best.expected(trial.stats)
    _require(shortfall < 1e-5, f"a numerical search beats the update by {shortfall:.3g}")
    for path, owner, name in trial.family.parameters():
        old, new, constraint = trial.family.at(path), best.at(path), owner.constraint(name)
        _require((new == old)[constraint.held(old.shape)].all(), f"the update moves a fixed entry of {name}")
        _require((new == new[constraint.leaders(len(new))]).all(), f"the update parts the states that share {name}")


def fit_finds_the_parameters(trial: Trial) -> None:
    """From no starting values, a fit must be at least as likely as the parameters that made the data."""
    found, truth = fit(trial.rows, trial.size, emission=trial.family.opened()).loglik, trial.loglik(trial.family)
    _require(found >= truth - 1e-6, f"a fit reaches {found:.4f}, but the true parameters give {truth:.4f}")


def saves_and_loads(trial: Trial) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save(trial.model, Path(folder, "model.json"))
        _require(load(Path(folder, "model.json")) == trial.model, "the model changes when it is saved and loaded")
    # The same protocol as pickling, without its need to import the class by name.
    _require(copy.deepcopy(trial.model) == trial.model, "the model changes when it is copied")


CHECKS: tuple[Callable[[Trial], None], ...] = (
    density_integrates_to_one,
    draws_match_the_density,
    missing_rows_say_nothing,
    statistics_add,
    gradient_matches_differences,
    update_is_the_optimum,
    fit_finds_the_parameters,
    saves_and_loads,
)


def check_family(family: Emission, *, rows: int = 600, rng: Seed = 0, skip: tuple[Any, ...] = ()) -> None:
    """Run `CHECKS`, but for those in `skip`, on a complete family. The first fault raises an AssertionError.

    Give states that differ clearly, and parameters away from their bounds.
    """
    trial = Trial(family, rows, rng)
    for check in CHECKS:
        if check not in skip:
            check(trial)
