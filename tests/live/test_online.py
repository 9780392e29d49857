import json
import pickle

import numpy as np
import pytest
from live_cases import CASES, P2, case, one_by_one

import hmmkit as hk


def normal_model(means, transitions=P2):
    return hk.HMM(hk.Markov(transitions), hk.Normal(means, [1.0, 0.7]))


def test_it_reaches_the_maximum_likelihood_of_its_window_and_follows_a_change():
    online = hk.OnlineEM(normal_model([1, 2], [[0.6, 0.4], [0.4, 0.6]]), memory=3000, every=200)
    rows = normal_model([0, 3]).simulate(8000, rng=0).observations
    online.extend(rows)
    best = hk.fit(rows[-3000:], normal_model([0, 3])).model
    np.testing.assert_allclose(online.model.emission.mean, best.emission.mean, atol=0.02)
    np.testing.assert_allclose(online.model.chain.transitions, best.chain.transitions, atol=0.01)
    settled, before = online.model, online.loglik
    rows = normal_model([0.5, 5]).simulate(6000, rng=1).observations
    online.extend(rows)
    np.testing.assert_allclose(online.model.emission.mean, [0.5, 5], atol=0.1)
    assert online.loglik - before > settled.loglik(rows) + 1000


def test_a_state_that_is_away_for_long_is_known_again():
    rng = np.random.default_rng(0)
    online = hk.OnlineEM(normal_model([0, 8]), memory=300, every=50)
    online.extend(np.append(rng.normal(size=2000), 4.5))
    online.extend(rng.normal(size=199))
    assert online.model.emission.mean[1] == 8
    assert online.extend(rng.normal(8, 0.7, 3))[-1, 1] > 0.99


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("left to right", "continuous")])
def test_rows_blocks_and_checkpoints_agree(name):
    model, rows, _ = case(name)
    by_row, by_block = (hk.OnlineEM(model, memory=40, every=25) for _ in range(2))
    found = []
    for at, row in enumerate(one_by_one(rows)):
        found.append(by_row.update(row))
        if at in (3, 44, 52):
            by_row = hk.OnlineEM(by_row.model, resume=json.loads(json.dumps(by_row.checkpoint(), allow_nan=False)))
    np.testing.assert_allclose(found, np.asarray(by_block.extend(rows)), atol=1e-10)
    np.testing.assert_allclose(found[:25], np.asarray(model.filter(rows[:25])), atol=1e-12)
    assert by_row.model != model
    assert pickle.loads(pickle.dumps(by_row)).loglik == pytest.approx(by_block.loglik)


def test_a_bad_block_changes_nothing():
    model, rows, _ = case("counts")
    online = hk.OnlineEM(model, memory=40, every=10)
    online.extend(hk.Sequences(rows[:5]))
    before = online.checkpoint()
    with pytest.raises(hk.DataError, match="not a count"):
        online.extend([*rows, -1])
    assert online.checkpoint() == before
    with pytest.raises(hk.ModelError, match="memory"):
        hk.OnlineEM(model, memory=10, every=20)
