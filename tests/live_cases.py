"""One small model of every kind, each with simulated rows, for the tests of streams, forecasts and pictures."""

from functools import cache

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import hmmkit as hk

P2 = [[0.9, 0.1], [0.25, 0.75]]
P3 = [[0.8, 0.15, 0.05], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]
ONWARD = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
ROWS = 60


def normal(size=2):
    return hk.Normal(np.arange(size) * 1.5, 1.0)


def table(seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(0.7, 1.3, ROWS)
    y[[7, 30]] = np.nan
    return pl.DataFrame(
        {
            "y": y,
            "x": rng.normal(size=ROWS),
            "n": rng.poisson(3, ROWS),
            "word": rng.choice(["a", "b"], ROWS),
            "close": np.exp(rng.normal(size=ROWS).cumsum()),
            "t": rng.exponential(size=ROWS).cumsum(),
        }
    )


def simulated(chain, emission):
    model = hk.HMM(chain, emission)
    return model, model.simulate(ROWS, rng=0).observations


def on_table(chain, emission, columns=("y",)):
    return hk.HMM(chain, emission, columns), table()


def mixed():
    words = hk.Categorical([[0.7, 0.3], [0.2, 0.8]], symbols=["a", "b"])
    return {"y": normal(), "n": hk.Poisson([2, 4]), "word": words}


def autoregression(**options):
    return hk.Autoregression(2, [0, 1], [[0.5, -0.2], [0.1, 0.3]], [1, 0.7], **options)


CASES = {
    "normal": lambda: simulated(hk.Markov(P3, states=["low", "middle", "high"]), normal(3)),
    "columns": lambda: simulated(hk.Markov(P2), hk.Normal([[0, 1], [2, 0]], [[1, 2], [1, 0.5]])),
    "correlated": lambda: simulated(
        hk.Markov(P2), hk.MultiNormal([[0, 1], [2, 0]], [[[1, 0.5], [0.5, 2]], [[1, -0.3], [-0.3, 1]]])
    ),
    "counts": lambda: simulated(hk.Markov(P2, "stationary"), hk.Poisson([2, 7])),
    "symbols": lambda: simulated(hk.Markov(P2), mixed()["word"]),
    "mixed": lambda: on_table(hk.Markov(P2), mixed(), None),
    "left to right": lambda: simulated(hk.Markov(ONWARD, [1, 0, 0], final=[2]), normal(3)),
    "sparse": lambda: simulated(hk.Markov(csr_array(ONWARD), [1, 0, 0]), normal(3)),
    "second order": lambda: simulated(hk.HigherOrder([P2, P2[::-1]], order=2), normal()),
    "semi-Markov": lambda: simulated(hk.SemiMarkov([[0, 1], [1, 0]], hk.Poisson([3, 6]), "stationary"), normal()),
    "input-driven": lambda: on_table(hk.InputDriven([[[0, 0], [-1, 1]], [[-2, 0.5], [0, 0]]], "~ x"), normal()),
    "lagged input": lambda: on_table(hk.InputDriven([[[0, 0], [-1, 1]], [[-2, 0.5], [0, 0]]], "~ lag(x)"), normal()),
    "controlled": lambda: on_table(hk.Controlled({"a": P2, "b": P2[::-1]}, by="word", taken="after"), normal()),
    "continuous": lambda: on_table(hk.ContinuousTime([[0, 0.5], [0.2, 0]]), normal()),
    "named time": lambda: on_table(hk.ContinuousTime([[0, 0.5], [0.2, 0]], time="t"), normal()),
    "gamma": lambda: simulated(hk.Markov(P2), hk.Gamma([1, 4], [1, 2])),
    "heavy tails": lambda: simulated(hk.Markov(P2), hk.StudentT([0, 2], [1, 2], [3, 8])),
    "others": lambda: simulated(
        hk.Markov(P2), {"wait": hk.Weibull([1, 2], [1, 3]), "share": hk.Beta([0.3, 0.6], [4, 9]), "y": autoregression()}
    ),
    "vector autoregression": lambda: simulated(
        hk.Markov(P2), hk.VectorAutoregression(2, [[0, 0], [1, 2]], np.arange(16).reshape(2, 2, 2, 2) / 60, np.eye(2))
    ),
    "autoregression of returns": lambda: on_table(hk.Markov(P2), autoregression(), ("log_return(close)",)),
    "mixture": lambda: simulated(hk.Markov(P2), hk.Mixture([normal(), hk.StudentT([3, -2], 1, 5)], weights=P2)),
    "track": lambda: simulated(
        hk.Markov(P2),
        {"step": hk.ZeroInflated(hk.Gamma([1, 5], [1, 2]), [0.2, 0.01]), "turn": hk.VonMises([3, 0], [1, 4])},
    ),
    "regression": lambda: (
        hk.fit(table(), 2, emission=hk.Regression(hk.Normal(), mean="~ x + lag(y)"), columns="y", restarts=4).model,
        table(),
    ),
    "count regression": lambda: (
        hk.fit(table(), 2, emission=hk.Regression(hk.Poisson(), rate="~ x"), columns="n", restarts=1).model,
        table(),
    ),
    "returns": lambda: on_table(hk.Markov(P2), normal(), ("log_return(close)",)),
    "autoregression": lambda: (hk.HMM(hk.Markov(P2), autoregression()), table()["y"].to_numpy()),
    "hamilton": lambda: on_table(hk.Markov(P2), autoregression(deviations=True)),
}


@cache
def case(name):
    """The model, its rows, and the name of their time column if the chain reads one."""
    model, rows = CASES[name]()
    return model, rows, "t" if getattr(model.chain, "uses_times", False) else None


def whole(rows, time):
    return rows if time is None else hk.Sequences(rows, time=time)


def one_by_one(rows):
    return rows.to_dicts() if isinstance(rows, pl.DataFrame) else list(rows)
