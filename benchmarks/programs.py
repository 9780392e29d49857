"""Programs against FlipPy, and continuous states against statsmodels, `particles` and exact enumeration.

python benchmarks/programs.py [umbrella] [kalman] [gaps] [particles] [switching]

`particles` pins an old NumPy, so install it with --no-deps.
"""

import sys
from pathlib import Path

import numpy as np
from timing import print_table, seconds

import hmmkit as hk

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from joint_normal import manoeuvring_target, random_system, structural, switching_posterior

SEEN = ("umbrella", "umbrella", "umbrella", "umbrella", "no umbrella") * 3
HEADER = ["Job", "hmmkit, ms", "Peer, ms", "Ratio"]


def compared(job, ours, theirs):
    return [job, 1000 * ours, 1000 * theirs, theirs / ours]


def umbrella_model():
    def step(weather):
        return "rainy" if hk.flip(0.7 if weather == "rainy" else 0.3) else "sunny"

    def emit(weather):
        return "umbrella" if hk.flip(0.9 if weather == "rainy" else 0.2) else "no umbrella"

    return hk.from_program(lambda: hk.draw_from(["rainy", "sunny"]), step, emit)


def flippy_marginals():
    """FlipPy's efficient form returns one day's weather, so that it can merge runs. Its cache of results is off."""
    from flippy import condition, draw_from, flip, infer

    def step(weather):
        return "rainy" if flip(0.7 if weather == "rainy" else 0.3) else "sunny"

    def emit(weather):
        return "umbrella" if flip(0.9 if weather == "rainy" else 0.2) else "no umbrella"

    def weather_on(day, seen):
        weather, asked = draw_from(["rainy", "sunny"]), None
        for t in range(len(seen)):
            if t == day:
                asked = weather
            condition(emit(weather) == seen[t])
            weather = step(weather)
        return asked

    law = infer(weather_on, cache_size=0)
    return lambda: [law(day, SEEN).prob("rainy") for day in range(len(SEEN))]


def umbrella():
    peer, model = flippy_marginals(), umbrella_model()
    np.testing.assert_allclose(model.smooth(SEEN)[:, 0], peer(), atol=1e-9)
    rows = [compared("15 marginals, against FlipPy", seconds(lambda: umbrella_model().smooth(SEEN)), seconds(peer))]
    emission = hk.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["umbrella", "no umbrella"])
    matrices = hk.HMM(hk.Markov([[0.7, 0.3], [0.3, 0.7]]), emission)
    seen = model.simulate(1_000_000, rng=0).observations
    np.testing.assert_allclose(model.smooth(seen), matrices.smooth(seen), atol=1e-12)
    times = (seconds(lambda each=each: each.smooth(seen), 1.5) for each in (model, matrices))
    print_table(HEADER, [*rows, compared("smooth 1,000,000 rows, against the same matrices", *times)])


def statsmodels_twin(model, y):
    """Its smoother is asked for the states and their covariances alone."""
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    peer = KalmanSmoother(len(model.observation), model.n_states, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV)
    peer.bind(y.reshape(len(y), -1).copy())
    peer["transition"], peer["state_cov"] = model.transition, model.transition_cov
    peer["design"], peer["obs_cov"], peer["selection"] = (
        model.observation,
        model.observation_cov,
        np.eye(model.n_states),
    )
    peer["state_intercept"], peer["obs_intercept"] = model.transition_offset, model.observation_offset
    peer.initialize_known(model.start_mean.copy(), model.start_cov.copy())
    return peer


def kalman_rows(name, model, length, gaps):
    y = model.simulate(length, rng=0).observations
    y[np.random.default_rng(1).random(y.shape) < gaps] = np.nan
    peer = statsmodels_twin(model, y)
    # Its compiled smoother is timed without the results object, which copies every array.
    peer._filter()
    np.testing.assert_allclose(model.smooth(y).mean, np.asarray(peer._smooth().smoothed_state).T, rtol=1e-6, atol=1e-6)
    smoothing = seconds(lambda: (peer._filter(), peer._smooth()), warm=False)
    np.testing.assert_allclose(model.loglik(y), peer.loglike(), rtol=1e-9)
    yield compared(f"{name}: loglik", seconds(lambda: model.loglik(y)), seconds(peer.loglike, warm=False))
    yield compared(f"{name}: smooth", seconds(lambda: model.smooth(y)), smoothing)


def kalman(gaps=0.0):
    rng = np.random.default_rng(0)
    cases = [
        ("local level, 1,000,000 rows", hk.LinearGaussian(1, 1469.1, 1, 15099, 0, 1e7), 1_000_000),
        ("10 states, 3 columns, 100,000 rows", random_system(rng, 10, 3), 100_000),
        ("ARMA(1, 1), 100,000 rows", hk.LinearGaussian([[0.8, 0], [1, 0]], [1, 0], [1, 0.5], 0, 0, 1), 100_000),
        ("3 states, 12 columns, 20,000 rows", random_system(rng, 3, 12), 20_000),
        ("30 states, 6 columns, 10,000 rows", random_system(rng, 30, 6), 10_000),
        ("trend and season, 13 states, 2,000 rows", structural(), 2000),
        ("trend and season, 13 states, 144 rows", structural(), 144),
        ("trend and season, 53 states, 1,000 rows", structural(52), 1000),
    ]
    print_table(HEADER, [row for case in cases for row in kalman_rows(*case, gaps)])


def gaps():
    kalman(0.1)


def particles():
    import particles as peer
    from particles import kalman, state_space_models

    exact = hk.LinearGaussian(0.9, 1, 1, 1, 0, 1)
    model = hk.ParticleModel(
        start=lambda count, rng: rng.standard_normal(count),
        step=lambda x, rng: 0.9 * x + rng.standard_normal(len(x)),
        logpdf=lambda x, y: -0.5 * (y - x) ** 2 - 0.5 * np.log(2 * np.pi),
    )

    class Lean(peer.FeynmanKac):
        """The very same functions, in place of the package's distributions."""

        def M0(self, count):
            return model.start(count, generator)

        def M(self, t, x):
            return model.step(x, generator)

        def logG(self, t, before, x):
            return model.logpdf(x, y[t])

    def run(fk, count):
        smc = peer.SMC(fk=fk, N=count, resampling="systematic", ESSrmin=0.5, collect="off")
        smc.run()
        return smc.logLt

    y, generator, rows = exact.simulate(200, rng=0).observations, np.random.default_rng(0), []
    usual = state_space_models.Bootstrap(ssm=kalman.LinearGauss(rho=0.9, sigmaX=1, sigmaY=1, sigma0=1), data=y)
    for count in (1000, 10_000, 100_000):
        errors = np.array([model.loglik(y, particles=count, rng=seed) for seed in range(10)]) - exact.loglik(y)
        assert all(abs(run(fk, count) - exact.loglik(y)) < 100 / count**0.5 for fk in (usual, Lean(len(y))))
        ours = seconds(lambda count=count: model.loglik(y, particles=count))
        theirs = [seconds(lambda fk=fk, count=count: run(fk, count)) for fk in (usual, Lean(len(y)))]
        rows.append([*compared(f"{count:,}", ours, theirs[0]), theirs[1] / ours, float(np.sqrt(np.mean(errors**2)))])
    print_table(["Particles", *HEADER[1:], "Ratio, same functions", "RMS error against Kalman"], rows)


def switching():
    rng, rows = np.random.default_rng(0), []
    random = hk.SwitchingLinear(hk.Markov([[0.8, 0.2], [0.3, 0.7]]), [random_system(rng, 2, 2) for _ in range(2)])
    for name, model in (("random systems", random), ("manoeuvring target", manoeuvring_target(stay=(0.9, 0.8)))):
        series = [model.simulate(8, rng=seed).observations.reshape(8, -1) for seed in range(20)]
        truths = [switching_posterior(model, y) for y in series]
        for memory in (1, 2, 3):
            near, errors = hk.SwitchingLinear(model.chain, model.systems, memory=memory), []
            for y, (loglik, regimes, mean, _) in zip(series, truths, strict=True):
                found = near.smooth(y)
                gaps = near.loglik(y) - loglik, found.regimes - regimes, (found.mean - mean) / found.sd
                errors.append([np.abs(gap).max() for gap in gaps])
            rows.append([name, memory, *(f"{np.mean(each):.3f} / {np.max(each):.3f}" for each in np.array(errors).T)])
    print_table(["Model", "memory", "Log-likelihood", "Regime probability", "State mean, in sds"], rows)


if __name__ == "__main__":
    for part in (umbrella, kalman, gaps, particles, switching):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
            print()
