"""Streams against a hand-jitted dynamax step, and the speed and coverage of forecasts.

python benchmarks/live.py [updates] [blocks] [forecasts] [coverage]
"""

import sys

import numpy as np
from timing import print_table, seconds

import hmmkit as hk


def sticky(size, stay=0.8):
    return hk.Markov(stay * np.eye(size) + (1 - stay) * np.random.default_rng(0).dirichlet(np.ones(size), size))


NORMAL = hk.HMM(sticky(3), hk.Normal([0, 2, 4], [1, 0.7, 1.5]))


def dynamax_follower(model):
    """dynamax has no stream, so this is its filter's own step with the densities, compiled as one function."""
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model.inference import _condition_on, _predict

    jax.config.update("jax_enable_x64", True)
    moves, mean, sd = map(jnp.asarray, (model.chain.transitions, model.emission.mean, model.emission.sd))

    @jax.jit
    def step(predicted, row):
        filtered, _ = _condition_on(predicted, jax.scipy.stats.norm.logpdf(row, mean, sd))
        return filtered, _predict(filtered, moves)

    def follow(rows, fetch):
        predicted = jnp.asarray(model.chain.start)
        for row in rows:
            filtered, predicted = step(predicted, row)
            if fetch:
                np.asarray(filtered)
        return np.asarray(filtered)

    return follow


def follow(model, rows, **options):
    live = model.stream(**options)
    for row in rows:
        law = live.update(row)
    return law


def updates(count=20_000):
    def each(call):
        return 1e6 * seconds(call) / count

    rows, theirs = NORMAL.simulate(count, rng=0).observations.tolist(), dynamax_follower(NORMAL)
    np.testing.assert_allclose(follow(NORMAL, rows), theirs(rows, True), atol=1e-12)
    ours = each(lambda: follow(NORMAL, rows))
    peers = {
        "each answer read": each(lambda: theirs(rows, True)),
        "only the last read": each(lambda: theirs(rows, False)),
    }
    print_table(
        ["3 Normal states", "hmmkit, µs a row", "dynamax, µs a row", "ratio"],
        [[name, ours, peer, peer / ours] for name, peer in peers.items()],
    )
    rng, counts = np.random.default_rng(0), hk.Poisson([2, 5, 9])
    others = {
        "3 Normal states, lag 10": (NORMAL, {"lag": 10}),
        "3 Poisson states": (hk.HMM(sticky(3), counts), {}),
        "8 MultiNormal states, 4 columns": (
            hk.HMM(sticky(8), hk.MultiNormal(rng.normal(size=(8, 4)), [np.eye(4)] * 8)),
            {},
        ),
        "3 states, a dict of Normal and Poisson": (hk.HMM(sticky(3), {"x": NORMAL.emission, "n": counts}), {}),
        "3 Student t states": (hk.HMM(sticky(3), hk.StudentT([0, 2, 4], 1, 5)), {}),
        "3 Gamma states": (hk.HMM(sticky(3), hk.Gamma([1, 2, 4], 1)), {}),
        "3 Weibull states": (hk.HMM(sticky(3), hk.Weibull([1, 2, 4], 1)), {}),
        "3 states, mixture of 2 Normals": (
            hk.HMM(sticky(3), hk.Mixture([NORMAL.emission, hk.Normal([1, 2, 3], 3)], weights=[[0.5, 0.5]] * 3)),
            {},
        ),
        "3 semi-Markov states": (hk.HMM(hk.SemiMarkov((1 - np.eye(3)) / 2, hk.Poisson(8)), NORMAL.emission), {}),
        "Kalman filter, local level": (hk.LinearGaussian(1, 1, 1, 10), {}),
        "3 states, Normal regression on a lag": (
            hk.HMM(sticky(3), hk.Regression(hk.Normal(sd=1), mean=hk.Predictor("y ~ lag(y)", [0, 1, 2], [[0.5]] * 3))),
            {},
        ),
        "3 states, Poisson regression on a lag": (
            hk.HMM(sticky(3), hk.Regression(hk.Poisson(), rate=hk.Predictor("y ~ lag(y)", [0, 1, 2], [[-0.1]] * 3))),
            {},
        ),
        "3 states, autoregression": (hk.HMM(sticky(3), hk.Autoregression(1, [0, 1, 2], [[0.5]] * 3, 1)), {}),
    }
    found = []
    for name, (model, options) in others.items():
        drawn = model.simulate(1000, rng=0).observations
        rows = drawn.to_dicts() if hasattr(drawn, "to_dicts") else drawn.tolist()
        found.append([name, 1e6 * seconds(lambda m=model, r=rows, o=options: follow(m, r, **o), 0.2) / len(rows)])
    print_table(["update", "µs a row"], found)


def blocks(count=10**6):
    rows, ids = NORMAL.simulate(count, rng=0).observations, np.random.default_rng(0).integers(1000, size=count)
    np.testing.assert_allclose(NORMAL.stream().extend(rows), NORMAL.filter(rows), atol=1e-12)
    calls = {
        "model.filter, for comparison": lambda: NORMAL.filter(rows),
        "one stream": lambda: NORMAL.stream().feed(rows),
        "one stream, lag 10": lambda: NORMAL.stream(lag=10).feed(rows),
        "1,000 interleaved ids": lambda: NORMAL.stream(by="id").feed(rows, ids=ids),
        "OnlineEM, default options (100,000 rows)": lambda: hk.OnlineEM(NORMAL).extend(rows[: count // 10]),
    }
    print_table(
        ["a block, 3 Normal states", "ns a row"],
        [[name, 1e9 * seconds(call) / count * (10 if "EM" in name else 1)] for name, call in calls.items()],
    )


def coverage():
    """Of 90% intervals, from the true model, 1, 5 and 20 steps after 30 simulated rows."""
    models = {
        "Normal": (NORMAL, 20_000),
        "Gamma, semi-Markov": (
            hk.HMM(hk.SemiMarkov(1 - np.eye(2), hk.Poisson([3, 8])), hk.Gamma([1, 5], [1, 2])),
            5000,
        ),
        "autoregression": (hk.HMM(sticky(2), hk.Autoregression(1, [0, 1], [[0.8], [0.2]], [1, 2])), 1000),
    }
    found = []
    for name, (model, count) in models.items():
        rng = np.random.default_rng(0)
        series = np.array([model.simulate(50, rng=rng).observations for _ in range(count)])
        table = model.forecast(list(series[:, :30]), 20).table([0.05, 0.95])
        low, high = (table[end].to_numpy().reshape(count, 20) for end in ("5%", "95%"))
        covered = ((low <= series[:, 30:]) & (series[:, 30:] <= high)).mean(0)[[0, 4, 19]]
        found.append([name, f"{count:,}", *(f"{share:.1%}" for share in (*covered, (0.09 / count) ** 0.5))])
    print_table(["model", "series", "step 1", "step 5", "step 20", "standard error"], found)


def forecasts():
    semi = hk.HMM(hk.SemiMarkov(1 - np.eye(2), hk.Poisson([3, 8])), hk.Normal([0, 3], 1))
    lagged = hk.HMM(sticky(2), hk.Autoregression(2, [0, 1], [[0.5, 0.2], [0.2, 0]], [1, 2]))
    found = []
    for name, model, count, gap in (
        ("3 Normal states", NORMAL, 1000, False),
        ("3 Poisson states", hk.HMM(sticky(3), hk.Poisson([2, 5, 9])), 1000, False),
        ("semi-Markov", semi, 1000, False),
        ("semi-Markov", semi, 100_000, False),
        ("autoregression", lagged, 1000, False),
        ("autoregression, with a lag missing", lagged, 1000, True),
    ):
        rows = model.simulate(count, rng=0).observations
        rows = np.append(rows[:-2], [np.nan, rows[-1]]) if gap else rows
        calls = (lambda m=model, r=rows: m.forecast(r, 24).mean, lambda m=model, r=rows: m.forecast(r, 24).interval())
        found.append([name, f"{count:,}", *(1000 * seconds(call, 0.1) for call in calls)])
    print_table(["24 steps ahead", "rows", "mean, ms", "interval, ms"], found)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (updates, blocks, forecasts, coverage)}
    for name in sys.argv[1:] or parts:
        parts[name]()
