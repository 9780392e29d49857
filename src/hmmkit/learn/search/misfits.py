"""Starts for a rare state. A search reads only some of a long series, and can miss a short burst altogether."""

from typing import Any

import numpy as np

from hmmkit.learn.problem import Problem
from hmmkit.learn.search.flaws import step_logliks
from hmmkit.learn.search.portion import can_be_cut, pieces, spread_rows
from hmmkit.learn.search.starts import Starts, posterior, rows_to_pick

BLOCK, MOST_BLOCKS = 10, 30
# A block is a misfit if its log-likelihood is below the median by this many times the usual spread, and by this much.
SPREADS, MARGIN = 6, 10.0


def starts_for_misfits(problem: Problem, model: Any, rng: np.random.Generator) -> list[Any]:
    """Changes to `model` that give a state to the rows that it explains worst, if any are far worse than the rest."""
    data, size = problem.data, model.n_states
    picked = rows_to_pick(size)
    if data.in_shards or data.device != "cpu" or data.n_rows <= picked or size < 2 or not can_be_cut(model.chain):
        return []
    model = model.loosened(1e-4)
    steps = step_logliks(problem, model)
    blocks = steps[: len(steps) // BLOCK * BLOCK].reshape(-1, BLOCK).sum(1)
    low, median = np.quantile(blocks, [0.16, 0.5])
    misfits = np.flatnonzero(blocks < median - SPREADS * (median - low) - MARGIN)
    if not len(misfits):
        return []
    misfits = misfits[np.argsort(blocks[misfits], kind="stable")[:MOST_BLOCKS]]
    odd = (BLOCK * misfits[:, None] + np.arange(BLOCK)).ravel()
    rows = np.union1d(odd, spread_rows(data.n_rows, picked - BLOCK * MOST_BLOCKS, 50))
    sample = problem.on(pieces(data, rows))
    chosen = np.isin(rows, odd) & (steps[rows] < np.median(steps[rows]) - 2)
    starts, weights = Starts(sample, rng), posterior(sample, model)
    return [starts.towards(weights, chosen) for _ in range(1 if size == 2 else 2)]
