"""Every kind of chain and emission as a template, and a small simulated table that any pairing of them can read."""

from functools import cache

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import hmmkit as hk

CHAINS = {
    "dense": hk.Markov(2, states=["calm", "wild"]),
    "sparse": hk.Markov(csr_array([[0.8, 0.2, 0], [0, 0.8, 0.2], [0.2, 0, 0.8]])),
    "stationary": hk.Markov(2, "stationary"),
    "reversible": hk.Markov(3, reversible=True),
    "left-to-right": hk.Markov.left_to_right(2, final=[1]),
    "higher order": hk.HigherOrder(2, order=2),
    "semi-Markov": hk.SemiMarkov(2, stay=hk.Poisson()),
    "input-driven": hk.InputDriven(2, "~ z"),
    "controlled": hk.Controlled(2, by="act"),
    "continuous time": hk.ContinuousTime(2, time="t"),
}
# An emission and the columns that it models.
EMISSIONS = {
    "Normal": (hk.Normal(), ["x"]),
    "Gamma": (hk.Gamma(), ["amount"]),
    "StudentT": (hk.StudentT(), ["x"]),
    "Poisson": (hk.Poisson(), ["count"]),
    "Categorical": (hk.Categorical(), ["word"]),
    "MultiNormal": (hk.MultiNormal(), ["x", "y"]),
    "by column": ({"x": hk.Autoregression(1), "count": hk.Poisson(), "word": hk.Categorical()}, ["x", "count", "word"]),
    "Mixture": (hk.Mixture(hk.Normal(sd=hk.shared()), components=2), ["x"]),
    "ZeroInflated": (hk.ZeroInflated(hk.Poisson()), ["count"]),
    "Normal regression": (hk.Regression(hk.Normal(), mean="~ lag(x) + z"), ["x"]),
    "Poisson regression": (hk.Regression(hk.Poisson(), rate="~ z"), ["count"]),
    "Autoregression": (hk.Autoregression(1, deviations=True), ["x"]),
    "VectorAutoregression": (hk.Autoregression(1), ["x", "y"]),
    "Words": (hk.Words(), ["word"]),
}
LENGTHS = [41, 1, 30]
INPUTS = ["id", "t", "z", "act"]


def simulated_table(seed, gaps):
    """Three sequences in order. `gaps` is "none", "rows" or "cells"; the last two rows are among the gaps."""
    rng, n = np.random.default_rng(seed), sum(LENGTHS)
    state = np.cumsum(rng.random(n) < 0.2) % 2
    inputs = {
        "id": np.repeat(["a", "b", "c"], LENGTHS),
        "t": rng.uniform(0.5, 2, n).cumsum(),
        "z": rng.normal(size=n),
        "act": rng.choice(["go", "wait"], n),
    }
    responses = {
        "x": rng.normal(3 * state),
        "y": rng.normal(-state),
        "amount": rng.gamma(4, 1 + 3 * state),
        "count": rng.poisson(2 + 6 * state) * (rng.random(n) < 0.85),
        "word": np.array(["the", "cat", "sat", "Rome"])[rng.integers(3, size=n) + state],
    }
    missing = rng.random((n, len(responses) if gaps == "cells" else 1)) < 0.1
    missing[-3], missing[-2:] = False, True
    missing = np.broadcast_to(missing & (gaps != "none"), (n, len(responses)))
    holed = (
        pl.Series(k, v).scatter(np.flatnonzero(m), None) for (k, v), m in zip(responses.items(), missing.T, strict=True)
    )
    return pl.DataFrame(inputs).with_columns(*holed)


@cache
def paired(chain, emission):
    """A table and three plain EM updates on it. Each chain, and each emission, meets every kind of gap."""
    i, j = list(CHAINS).index(chain), list(EMISSIONS).index(emission)
    table = simulated_table([i, j], ("none", "rows", "cells")[(i + j) % 3])
    if chain == "left-to-right":
        table = table.filter(pl.col("id") != "b")  # one row cannot reach the final state
    family, columns = EMISSIONS[emission]
    options = {"columns": None if isinstance(family, dict) else columns, "method": "em", "restarts": 1}
    return table, hk.fit(hk.Sequences(table, by="id"), CHAINS[chain], emission=family, max_iter=3, tol=0, **options)
