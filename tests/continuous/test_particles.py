import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.engine.uniforms import uniform
from hmmkit.models.particle.normals import generator
from hmmkit.models.particle.weights import Weights, drawn

EXACT = hk.LinearGaussian(0.9, 1, 1, 2, start_cov=4)


def step(x, rng):
    x *= 0.9  # in place, as users may
    x += rng.standard_normal(len(x))
    return x


FUNCTIONS = {
    "start": lambda count, rng: rng.normal(0, 2, count),
    "step": step,
    "logpdf": lambda x, y: -((y - x) ** 2) / 4 - 0.5 * np.log(4 * np.pi),
    "step_logpdf": lambda old, new: -0.5 * (new - 0.9 * old) ** 2,
    "emit": lambda x, rng: rng.normal(x, np.sqrt(2)),
}
MODEL = hk.ParticleModel(**FUNCTIONS)


@pytest.fixture(scope="module")
def y():
    values = EXACT.simulate(30, rng=0).observations
    values[[0, 10, 11]] = np.nan
    return values


def test_the_likelihood_converges_to_kalmans(y):
    errors = [[MODEL.loglik(y, particles=n, rng=seed) - EXACT.loglik(y) for seed in range(20)] for n in (100, 10_000)]
    coarse, fine = np.sqrt(np.mean(np.square(errors), 1))
    assert fine < 0.07
    assert 5 < coarse / fine < 20


def test_the_likelihood_is_unbiased_even_with_few_particles(y):
    estimates = MODEL.loglik([y[1:5]] * 3000, per="sequence", particles=5, rng=0)
    ratios = np.exp(estimates - EXACT.loglik(y[1:5]))
    assert abs(ratios.mean() - 1) < 3 * ratios.std() / np.sqrt(3000)


def test_states_paths_and_forecasts(y):
    for query in ("filter", "smooth"):
        found, truth = getattr(MODEL, query)(y, particles=20_000, rng=0), getattr(EXACT, query)(y)
        assert_allclose(found.mean, truth.mean, atol=0.08)
        assert_allclose(found.sd, truth.sd, atol=0.05)
    paths, truth = MODEL.sample_paths(y, 5000, particles=5000, rng=0), EXACT.sample_paths(y, 5000, rng=0)[:, :, 0]
    assert_allclose(np.diff(paths).std(0), np.diff(truth).std(0), atol=0.08)
    ahead, truth = MODEL.forecast(y, 3, particles=20_000, rng=0), EXACT.forecast(y, 3)
    assert_allclose(ahead.states.sd, truth.states.sd, atol=0.05)
    assert_allclose(ahead.quantile(0.8), truth.quantile(0.8), atol=0.1)


def test_backward_paths_do_not_collapse_onto_one_ancestor():
    y = EXACT.simulate(400, rng=1).observations
    assert MODEL.smooth(y, particles=300, rng=0).effective_size[:10].min() > 20


def test_a_discrete_model_agrees_with_the_hmm():
    moves, probs = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.2, 0.8, 0], [0.5, 0.1, 0.4]])
    hmm = hk.HMM(hk.Markov(moves), hk.Categorical(probs, symbols="abc"))
    with np.errstate(divide="ignore"):
        logs = dict(zip("abc", np.log(probs.T), strict=True))
    model = hk.ParticleModel(
        lambda count, rng: rng.integers(2, size=count),
        lambda x, rng: (rng.random(len(x)) < moves[x, 1]).astype(int),
        lambda x, symbol: logs[symbol][x],
        step_logpdf=lambda old, new: np.log(moves[old, new]),
        particles=30_000,
    )
    seen = [*hmm.simulate(25, rng=0).observations.tolist(), None, "c"]
    assert model.loglik(seen, rng=0) == pytest.approx(hmm.loglik(seen), abs=0.08)
    assert_allclose(model.smooth(seen, of=lambda x: np.eye(2)[x], rng=0).mean, hmm.smooth(seen), atol=0.02)


def test_time_and_inputs():
    model = hk.ParticleModel(
        lambda count, rng: np.zeros((count, 2)),
        lambda x, rng, t, inputs: x + np.array([t, inputs[0]]),
        lambda x, y: np.zeros(len(x)),
        emit=lambda x, rng: x.sum(1),
        inputs="u",
    )
    table = {"u": [9, 1, 5], "y": [0, 0, 0]}
    assert_allclose(model.filter(table).mean.to_numpy(), [[0, 0], [1, 1], [3, 6]])
    assert model.forecast(table, 1, future={"u": [4]}).mean.tolist() == [16]
    assert model.simulate(table).observations["y"].to_list() == [0, 2, 9]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=12).filter(any), st.floats(1e-6, 1 - 1e-6))
def test_systematic_resampling_rounds_each_share(sizes, offset):
    weights = Weights(len(sizes))
    with np.errstate(divide="ignore"):
        assert weights.multiply(np.log(sizes) - 2000) == pytest.approx(np.log(np.mean(sizes)) - 2000)
    counts = np.bincount(weights.systematic(offset, 20), minlength=len(sizes))
    assert (np.abs(counts - 20 * np.array(sizes) / sum(sizes)) < 1).all()


@given(st.lists(st.integers(0, 5), min_size=1, max_size=12).filter(any))
def test_draws_invert_the_cumulative_weight(sizes):
    shares, uniforms = np.array(sizes) / sum(sizes), np.random.default_rng(0).random(200)
    assert (drawn(shares, uniforms) == np.searchsorted(shares.cumsum(), uniforms, "right")).all()


def test_normal_draws_are_box_and_mullers():
    seed = int(np.random.default_rng(0).random() * 2**53)
    with np.errstate(over="ignore"):
        u, v = np.reshape([uniform(seed, 0, i) for i in range(10_000)], (2, -1))
    turned = np.sqrt(-2 * np.log(u)) * np.exp(2j * np.pi * (v - 0.5))
    truth = np.concatenate([turned.imag, turned.real])
    assert_allclose(generator(0).standard_normal(9999), truth[:-1], rtol=0, atol=1e-14)
    assert_allclose(generator(0).normal([1, 2], 3, (5000, 2)), truth.reshape(-1, 2) * 3 + [1, 2], rtol=0, atol=1e-13)
    assert_allclose(generator(0).normal(np.ones(10_000)), truth + 1, rtol=0, atol=1e-14)
    assert generator(0).normal() == np.random.default_rng(0).normal()
    with pytest.raises(ValueError, match="scale"):
        generator(0).normal(0, -1, 1000)


def test_a_row_that_no_particle_explains():
    model = hk.ParticleModel(**FUNCTIONS | {"logpdf": lambda x, y: np.where(abs(x - y) < 1, 0, -np.inf)})
    assert model.loglik([0.0, 100.0, 0.0]) == -np.inf
    with pytest.raises(hk.DataError, match="row 1 is impossible"):
        model.filter([0.0, 100.0, 0.0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": lambda x: x}, r"must take \(particles, rng\)"),
        ({"start": 3}, "start must be a function"),
        ({"start": lambda count, rng: 0.0}, "first axis"),
        ({"logpdf": lambda x, y: np.c_[x, x]}, "one log-density for each"),
        ({"logpdf": lambda x, y: x * np.nan}, "row 0: logpdf gave NaN"),
        ({"step_logpdf": None}, r"needs the function step_logpdf\(old, new\)"),
        ({"step_logpdf": lambda old, new: np.full(len(old), -np.inf)}, "must agree"),
        ({"particles": 0}, "particles must be"),
        ({"threshold": 2}, "threshold"),
    ],
)
def test_bad_models(changes, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.ParticleModel(**FUNCTIONS | changes).smooth([1.0, 2.0])


def test_user_code_is_not_saved(tmp_path):
    with pytest.raises(hk.ModelError):
        hk.save(MODEL, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
