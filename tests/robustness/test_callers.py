"""The same answers for any number of threads, from many threads, in other processes, and from awkward arrays."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pairings import CHAINS, EMISSIONS, paired

import hmmkit as hk

MODEL = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Normal([0, 3], [1, 2]))
LEVEL = hk.LinearGaussian(transition=1, transition_cov=1, observation=1, observation_cov=2, start_mean=0, start_cov=9)
PAIRS = [(list(CHAINS)[i % len(CHAINS)], emission) for i, emission in enumerate(EMISSIONS)]


def answers(model, data):
    refit = hk.fit(data, model, method="em", max_iter=2, tol=0)
    found = [refit.history, model.smooth(data), model.viterbi(data), model.sample_paths(data, 2, rng=0)]
    return [np.asarray(each).tolist() for each in found]


def long_answers():
    """On enough rows for the work to be shared among threads."""
    data = MODEL.simulate(200_000, rng=0).observations
    return MODEL.loglik(data), MODEL.smooth(data).tobytes()


@pytest.mark.parametrize(("chain", "emission"), PAIRS)
def test_any_thread_count_gives_the_same_bits(chain, emission, monkeypatch):
    table, fit = paired(chain, emission)
    rows = table[np.tile(np.arange(30), 1000)].with_columns(t=np.arange(30_000.0))
    data, found = hk.Sequences(rows.drop("id"), lengths=[20_000, *[100] * 100]), []
    for count in ("1", "3"):
        monkeypatch.setenv("HMMKIT_THREADS", count)
        loglik, stats = fit.model.prepare(data).expect(fit.model)
        found.append((loglik, fit.model.update(stats), np.asarray(fit.model.smooth(data)).tobytes()))
    assert found[0] == found[1]


def test_many_threads_share_models_and_data():
    jobs = [(fit.model, fit.data) for fit in (paired(*pair)[1] for pair in PAIRS)]
    # Copies have cached nothing yet, so the threads race to fill the caches too.
    fresh = [job for job in pickle.loads(pickle.dumps(jobs)) for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda job: answers(*job), fresh))
    assert found == [expected for job in jobs for expected in [answers(*job)] * 3]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_of_a_threaded_parent(monkeypatch):
    monkeypatch.setenv("HMMKIT_THREADS", "2")
    expected = long_answers()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(long_answers).get(60) == expected


def test_joblib_workers_with_memory_mapped_arguments():
    data = MODEL.simulate(90, rng=0).observations
    jobs = [joblib.delayed(hk.fit)(data, MODEL), joblib.delayed(MODEL.smooth)(data)]
    fit, smoothed = joblib.Parallel(2, max_nbytes=1)(jobs)
    assert fit.model == hk.fit(data, MODEL).model
    assert fit.summary().rows == hk.fit(data, MODEL).summary().rows
    assert_array_equal(smoothed, MODEL.smooth(data))


def awkward(values, folder):
    frozen = values.copy()
    frozen.flags.writeable = False
    np.save(folder / "rows.npy", values)
    yield from (values.copy(), frozen, values.repeat(2, 0)[::2], values[::-1].copy()[::-1], np.asfortranarray(values))
    yield from (values.astype(np.float32), values.astype(">f8"), np.load(folder / "rows.npy", mmap_mode="r"))
    yield np.ma.masked_array(np.nan_to_num(values, nan=7), np.isnan(values))


@pytest.mark.parametrize("emission", [name for name in EMISSIONS if name not in ("by column", "Words")])
def test_awkward_arrays_give_the_same_answers_and_are_left_alone(emission, tmp_path):
    family, columns = EMISSIONS[emission]
    if family.covariate_names():
        family = hk.Regression(family.family, **{family.predictors[0].parameter: "~ lag(y)"})
    table = paired("dense", emission)[0].select(["count"] if emission == "Categorical" else columns)
    values = table.to_numpy().astype(np.float32).astype(float).squeeze()
    values[5] = np.nan
    options = {"emission": family, "restarts": 1, "method": "em", "max_iter": 1, "tol": 0}
    model = hk.fit(values, 2, **options).model
    expected = answers(model, values.copy())
    for array in awkward(values, tmp_path):
        before = np.asarray(array).tobytes(), array.flags.writeable
        assert hk.fit(array, 2, **options).loglik == model.loglik(values)
        assert answers(model, array) == expected
        assert_array_equal(model.stream().extend(array), model.stream().extend(values))
        assert (np.asarray(array).tobytes(), array.flags.writeable) == before


def test_kalman_takes_awkward_arrays(tmp_path):
    values = np.array([1, 2.5, np.nan, 4, 3])
    for array in awkward(values, tmp_path):
        assert_array_equal(LEVEL.smooth(array).mean, LEVEL.smooth(values).mean)
        assert_array_equal(array, values)


def test_a_model_does_not_follow_the_arrays_that_built_it():
    transitions, mean = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0.0, 3.0])
    model = hk.HMM(hk.Markov(transitions), hk.Normal(mean, [1, 2]))
    transitions[:], mean[:] = 0.5, 9
    assert model == MODEL
