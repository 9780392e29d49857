"""Draws of a part's parameters given the statistics of one hidden path, for the parts that have a formula."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from hmmkit.chains.higher_order import HigherOrder
from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Floats, Statistics, ratio, weighted_log_sum
from hmmkit.core.parameters.domains import stored_entries, with_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.parameters.row_laws import row_laws
from hmmkit.emissions.base.ties import pooled, unless_fixed
from hmmkit.emissions.binomial import Bernoulli, Binomial
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.categorical import Categorical
from hmmkit.emissions.multinomial import Multinomial
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.poisson import Poisson
from hmmkit.kinetics.reversible_draws import ReversibleDraws, log_gammas

# The part, its statistics and the random numbers give a new part.
type Draw = Callable[[Any, Statistics, Generator], Any]


def dirichlet_rows(value: Any, shapes: Floats, rng: Generator) -> Any:
    """Redraw the entries of `value` with a positive shape, within the share of their row that they hold now."""
    if isinstance(value, np.ndarray) and np.count_nonzero(shapes) == shapes.size:
        # A row's sum is independent of its shares, so a row that underflows whole may just stay as it is.
        return row_laws(rng.standard_gamma(shapes.reshape(value.shape)), value)
    (entries, rows), shapes = stored_entries(value), shapes.ravel()
    free = np.flatnonzero(shapes)
    rows, logs, top = rows[free], log_gammas(shapes[free], rng), np.full(rows[-1] + 1, -np.inf)
    np.maximum.at(top, rows, logs)
    gammas, drawn = np.exp(logs - top[rows]), entries.copy()
    drawn[free] = gammas * ratio(np.bincount(rows, entries[free]), np.bincount(rows, gammas))[rows]
    return with_entries(value, drawn)


def _settled(part: Part, name: str, drawn: Floats) -> Floats:
    """Tied states take their leader's draw, and fixed entries stay."""
    marks = part.constraint(name)
    return unless_fixed(part, name, drawn if marks.groups is None else drawn[marks.leaders(len(drawn))])


def _shapes(part: Part, name: str, counts: Floats) -> Floats:
    marks = part.constraint(name)
    shapes = pooled(part, name, counts) + marks.first
    return shapes if marks.fixed is None else np.where(marks.fixed, 0.0, shapes)


def _law(part: Part, name: str, counts: Floats, rng: Generator) -> Any:
    drawn = dirichlet_rows(getattr(part, name), _shapes(part, name, counts), rng)
    return drawn if part.constraint(name).groups is None else _settled(part, name, drawn)


def _shares(part: Any, stats: Statistics, rng: Generator) -> Any:
    return part.with_values(probs=_law(part, "probs", np.ascontiguousarray(stats), rng))


def _higher_order(part: HigherOrder, stats: Statistics, rng: Generator) -> HigherOrder:
    return part.with_values(**{name: _law(part, name, stats[name], rng) for name in part.parameter_names()})


def _moves(part: Markov, stats: Statistics, rng: Generator) -> Any:
    # Two states are in balance whatever their moves, and their reversible law is the Dirichlet one.
    if not part.reversible or part.n_states < 3 or not (shapes := _shapes(part, "transitions", stats["moves"])).any():
        return _law(part, "transitions", stats["moves"], rng)
    return ReversibleDraws(with_entries(part.transitions, shapes.ravel())).after(part.transitions, rng)


def _markov(part: Markov, stats: Statistics, rng: Generator) -> Markov:
    if not part.stationary_start:
        return part.with_values(transitions=_moves(part, stats, rng), start=_law(part, "start", stats["start"], rng))
    # The draw ignores the first states, so it is a proposal that they accept or refuse.
    proposal = part.with_values(transitions=_moves(part, stats, rng))
    loss = weighted_log_sum(stats["start"], part.start) - weighted_log_sum(stats["start"], proposal.start)
    return proposal if loss < rng.standard_exponential() else part


def _first_states_refuse(part: Markov, stats: Statistics) -> bool:
    """Whether the first states say so much about the transitions that few proposals would pass."""
    if not part.stationary_start or stats["start"].sum() < 2.5:
        return False
    rng, heights = np.random.default_rng(0), []
    for _ in range(30):
        part = part.with_values(transitions=_moves(part, stats, rng))
        heights.append(weighted_log_sum(stats["start"], part.start))
    return not np.std(heights) < 1


def _poisson(part: Poisson, stats: Statistics, rng: Generator) -> Poisson:
    prior = part.constraint("rate")
    shape, rate = (
        prior.first + pooled(part, "rate", stats["total"]),
        prior.second + pooled(part, "rate", stats["weight"]),
    )
    return part.with_values(rate=_settled(part, "rate", rng.standard_gamma(shape) / rate))


def _successes(part: Any, stats: Statistics, rng: Generator) -> Any:
    prior = part.constraint("p")
    a, b = prior.first + pooled(part, "p", stats["successes"]), prior.second + pooled(part, "p", stats["failures"])
    return part.with_values(p=_settled(part, "p", rng.beta(a, b)))


def _normal(part: Normal, stats: Statistics, rng: Generator) -> Normal:
    """The sds given the means, and then the means given the sds."""
    weight, first, second = (moment.reshape(part.mean.shape) for moment in part._about_mean(stats))
    prior = part.constraint("sd")
    shape, scale = prior.first + pooled(part, "sd", weight) / 2, prior.second + pooled(part, "sd", second) / 2
    sd = _settled(part, "sd", np.sqrt(scale / np.maximum(rng.standard_gamma(shape), 1e-100)))
    prior = part.constraint("mean")
    precision = prior.second**-2.0 + pooled(part, "mean", weight / sd**2)
    pull = (prior.first - part.mean) / prior.second**2 + pooled(part, "mean", first / sd**2)
    mean = part.mean + (pull + np.sqrt(precision) * rng.standard_normal(sd.shape)) / precision
    return part.with_values(mean=_settled(part, "mean", mean), sd=sd)


def _multinormal(part: MultiNormal, stats: Statistics, rng: Generator) -> MultiNormal:
    """The covariances given the means, by Bartlett's decomposition, and then the means given the covariances."""
    weight, first, second = part._about_mean(stats)
    prior, size = part.constraint("cov"), part.mean.shape[1]
    df = np.broadcast_to(prior.first, second.shape)[:, 0, :1] + pooled(part, "cov", weight)
    bartlett = np.tril(rng.standard_normal(second.shape), -1)
    bartlett[:, range(size), range(size)] = np.sqrt(rng.chisquare(df - np.arange(size)))
    root = np.linalg.cholesky(prior.second + pooled(part, "cov", second)) @ np.linalg.inv(bartlett).mT
    cov = _settled(part, "cov", root @ root.mT)
    prior, inverse = part.constraint("mean"), np.linalg.inv(cov)
    own = np.broadcast_to(prior.second**-2.0, first.shape)[:, None] * np.eye(size)
    precision = own + pooled(part, "mean", weight[:, :, None] * inverse)
    pull = (prior.first - part.mean) / prior.second**2 + pooled(part, "mean", np.einsum("kij,kj->ki", inverse, first))
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*first.shape, 1))
    mean = part.mean + np.linalg.solve(precision, pull[:, :, None] + noise)[:, :, 0]
    return part.with_values(mean=_settled(part, "mean", mean), cov=cov)


def _has_plain_vectors(part: MultiNormal, packed: Any) -> bool:
    """The statistics of a partly missing row are expected ones, and not those of a draw."""
    held = part.constraint("mean").held(part.mean.shape)
    proper = np.min(part.constraint("cov").first) > part.mean.shape[1] - 1
    return packed.partial is None and part.structure == "full" and proper and (held.any(1) == held.all(1)).all()


# Each kind of part's draw, and the priors that it needs. Rows of probabilities can only have Dirichlet ones.
_DRAWS: dict[type, tuple[Draw, dict[str, str]]] = {
    Markov: (_markov, {}),
    HigherOrder: (_higher_order, {}),
    Categorical: (_shares, {}),
    Multinomial: (_shares, {}),
    Bernoulli: (_successes, {"p": "beta"}),
    Binomial: (_successes, {"p": "beta"}),
    Poisson: (_poisson, {"rate": "gamma"}),
    Normal: (_normal, {"mean": "normal", "sd": "variance"}),
    MultiNormal: (_multinormal, {"mean": "normal", "cov": "inverse_wishart"}),
}


def _draw_for(part: Any, stats: Statistics, packed: Any) -> Draw | None:
    draw, priors = _DRAWS.get(kind := type(part), (None, {}))
    if any(part.constraint(name).prior != law for name, law in priors.items()):
        return None
    if (
        (kind is Markov and _first_states_refuse(part, stats))
        or (kind is HigherOrder and part.stationary_start)
        or (kind is MultiNormal and not _has_plain_vectors(part, packed))
    ):
        return None
    return draw


class Conjugates:
    """The draws for those parts of an HMM that have one. `paths` lead to the parts."""

    def __init__(self, model: Any, stats: Statistics, packed: Any) -> None:
        def parts(path: Path, stats: Statistics, packed: Any) -> Iterator[tuple[Path, Statistics, Any]]:
            if isinstance(model.at(path), ByColumn):
                for position, own in enumerate(zip(stats, packed, strict=True)):
                    yield from parts((*path, "families", position), *own)
            else:
                yield path, stats, packed

        found = [(("chain",), stats["chain"], None), *parts(("emission",), stats["emission"], packed)]
        self.draws = {path: draw for path, own, rows in found if (draw := _draw_for(model.at(path), own, rows))}

    def covers(self, parameter: Path) -> bool:
        return parameter[:-1] in self.draws

    def drawn(self, model: Any, stats: Statistics, rng: Generator) -> Any:
        def redrawn(part: Any, path: Path, stats: Statistics) -> Any:
            if path in self.draws:
                return self.draws[path](part, stats, rng)
            if not isinstance(part, ByColumn):
                return part
            paired = enumerate(zip(part.families, stats, strict=True))
            return part.with_values(families=tuple(redrawn(own, (*path, "families", i), s) for i, (own, s) in paired))

        return model.with_values(**{name: redrawn(getattr(model, name), (name,), stats[name]) for name in stats})
