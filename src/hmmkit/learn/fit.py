"""The `fit` function."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Floats, Seed
from hmmkit.core.protocols import Chain
from hmmkit.core.sequences import Sequences
from hmmkit.core.space import Space
from hmmkit.emissions.by_column import as_emission
from hmmkit.learn.em import climb
from hmmkit.models.hmm import HMM
from hmmkit.models.prepared import Prepared, modelled_columns


@dataclass(frozen=True)
class Fit:
    model: Any
    loglik: float
    n_rows: int
    converged: bool
    history: Floats

    @property
    def n_params(self) -> int:
        return Space(self.model).size

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.n_rows) * self.n_params - 2 * self.loglik)


def fit(
    data: Any,
    model: Any,
    *,
    emission: Any = None,
    columns: Any = None,
    method: str = "em",
    restarts: int = 10,
    max_iter: int = 1000,
    tol: float = 1e-8,
    rng: Seed = None,
) -> Fit:
    """Fit by maximum likelihood. `model` is a number of states, a chain, or a whole model to start from."""
    data, generator = Sequences.of(data), np.random.default_rng(0 if rng is None else rng)
    if isinstance(model, HMM):
        prepared, starts = model.prepare(data), [model]
    else:
        chain = (model if isinstance(model, Chain) else Markov(model)).adapted(data)
        emission = as_emission(emission).for_chain(chain)
        modelled = modelled_columns(data, chain, emission, columns)
        emission, names = emission.adapted(modelled), modelled.keys
        prepared = Prepared(data, chain, emission, names)
        size, rows = chain.n_states, np.arange(data.n_rows)
        features = np.nan_to_num(emission.features(prepared.for_emission, rows))
        starts = []
        for _ in range(restarts):
            centres = features[generator.choice(rows, size)]
            weights = np.eye(size)[((features[:, None] - centres) ** 2).sum(2).argmin(1)] + 0.05
            moves = chain.guess(prepared.for_chain, 0.8 * np.eye(size) + 0.2 / size)
            starts.append(HMM(moves, emission.guess(prepared.for_emission, rows, weights), names))
    best = max((climb(prepared.expect, start, max_iter, tol) for start in starts), key=lambda c: c.history[-1])
    return Fit(best.model, best.history[-1], data.n_rows, best.converged, np.array(best.history))
