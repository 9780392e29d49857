"""Adds to saved/ a file for each kind of model that has none yet. Files already there stand for earlier releases."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import hmmkit as hk

SAVED = Path(__file__).with_name("saved")


def simulated_table():
    rng, n = np.random.default_rng(0), 60
    state = np.arange(n) // 10 % 2
    columns = {
        "t": np.arange(n),
        "x": rng.normal(3 * state),
        "z": rng.normal(size=n),
        "amount": rng.gamma(4, 1 + state),
        "share": rng.beta(2 + 5 * state, 3),
        "angle": rng.vonmises(state, 2),
        "count": rng.negative_binomial(3, 0.7 - 0.4 * state),
        "hits": rng.binomial(5, 0.3 + 0.4 * state),
        "ok": rng.binomial(1, 0.3 + 0.4 * state),
        "word": np.array(["the", "cat", "sat", "Rome", "naps"])[rng.integers(3, size=n) + 2 * state],
        "act": rng.choice(["go", "wait"], n),
    }
    return pl.DataFrame(columns).with_columns(pl.col(pl.Float64).round(3))


def templates():
    """For each name: a chain, an emission and the columns that it models."""
    positive = (hk.Gamma, hk.Exponential, hk.LogNormal, hk.Weibull)
    emissions = {family.__name__: (family(), "amount") for family in positive} | {
        "Normal": (hk.Normal(mean=hk.fixed([0, None]), sd=hk.shared()), "x"),
        "StudentT": (hk.StudentT(), "x"),
        "MultiNormal": (hk.MultiNormal(), ["x", "z"]),
        "Poisson": (hk.Poisson(hk.prior(gamma=(2, 1))), "count"),
        "NegativeBinomial": (hk.NegativeBinomial(), "count"),
        "ZeroInflated": (hk.ZeroInflated(hk.Poisson()), "count"),
        "Bernoulli": (hk.Bernoulli(), "ok"),
        "Binomial": (hk.Binomial(trials=5), "hits"),
        "Multinomial": (hk.Multinomial(), ["hits", "count"]),
        "Beta": (hk.Beta(), "share"),
        "VonMises": (hk.VonMises(), "angle"),
        "WrappedCauchy": (hk.WrappedCauchy(), "angle"),
        "Categorical": (hk.Categorical(), ["act", "ok"]),
        "Words": (hk.Words(), "word"),
        "Mixture": (hk.Mixture(hk.Normal(), components=2), "x"),
        "ByColumn": ({"change(x)": hk.Normal(), "word": hk.Categorical()}, None),
        "Regression": (hk.Regression(hk.Normal(), mean="~ lag(x) + C(act) + bs(z, df=4)"), "x"),
        "Autoregression": (hk.Autoregression(order=2, deviations=True), "x"),
        "VectorAutoregression": (hk.Autoregression(order=1), ["x", "z"]),
    }
    chains = {
        "Markov-stationary": hk.Markov(2, "stationary", states=["low", ("high", 1)], reversible=True),
        "Markov-left-to-right": hk.Markov.left_to_right(3, final=[2]),
        "Markov-sparse": hk.Markov(csr_array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])),
        "HigherOrder": hk.HigherOrder(2, order=2),
        "SemiMarkov": hk.SemiMarkov(2, stay=hk.Poisson()),
        "SemiMarkov-table": hk.SemiMarkov(2, stay=12),
        "InputDriven": hk.InputDriven(2, "~ z"),
        "Controlled": hk.Controlled(2, by="act"),
        "ContinuousTime": hk.ContinuousTime(2),
    }
    return {name: (2, *rest) for name, rest in emissions.items()} | {
        n: (c, hk.Normal(), "x") for n, c in chains.items()
    }


def models(data):
    for name, (chain, emission, columns) in templates().items():
        if not (SAVED / f"{name}.json").exists():
            yield name, hk.fit(data, chain, emission=emission, columns=columns, restarts=1, max_iter=3).model
    levels = [
        hk.LinearGaussian(
            transition=0.9,
            transition_cov=noise,
            observation=1,
            observation_cov=1,
            start_mean=0,
            start_cov=9,
            columns=("x",),
        )
        for noise in (0.1, 4)
    ]
    yield "LinearGaussian", levels[0]
    yield "SwitchingLinear", hk.SwitchingLinear(hk.Markov([[0.9, 0.1], [0.5, 0.5]]), levels, columns=("x",))


if __name__ == "__main__":
    warnings.simplefilter("ignore", hk.FitWarning)
    table, index = SAVED / "simulated.csv", SAVED / "logliks.tsv"
    if not table.exists():
        simulated_table().write_csv(table)
    data = hk.read(table, time="t")
    for name, model in models(data):
        if not (SAVED / f"{name}.json").exists():
            line = f"{name}\t{float(model.loglik(data))!r}\n"
            hk.save(model, SAVED / f"{name}.json")
            with index.open("a") as file:
                file.write(line)
