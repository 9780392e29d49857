"""Markov as a part: sparse and reversible forms, a stationary start, and a constraint on the final state."""

import itertools
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array

import hmmkit as hk
from hmmkit.core.parameters.space import Space, maximise

RING = np.eye(5) + np.eye(5, k=1) + np.eye(5, k=-1) + np.eye(5, k=4) + np.eye(5, k=-4)


def balanced(pattern, seed):
    flows = np.random.default_rng(seed).random(pattern.shape) * pattern
    flows = flows + flows.T
    return flows / flows.sum(1, keepdims=True)


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("start", [None, "stationary"])
@pytest.mark.parametrize("reversible", [False, True])
@pytest.mark.parametrize("n_moves", [2, 300])
def test_update_is_the_optimum_and_gradient_matches_differences(form, start, reversible, n_moves):
    rng = np.random.default_rng(1)
    chain = hk.Markov(form(balanced(RING, 0)), start, reversible=reversible)
    moves = rng.random((5, 5)) * RING * n_moves + 20 * np.eye(5)
    stats = {"start": 8 * rng.random(5), "moves": moves if form is np.array else moves[RING > 0]}
    space = Space(chain)
    assert space.size == (9 if reversible else 10) + (0 if start else 4)
    centre = space.encode(chain)
    steps = 1e-6 * np.eye(space.size)
    slopes = [
        (space.decode(centre + h).expected(stats) - space.decode(centre - h).expected(stats)) / 2e-6 for h in steps
    ]
    assert space.gradient(chain, stats) == pytest.approx(slopes, abs=1e-5)
    best = chain.update(stats)
    assert best.expected(stats) == pytest.approx(maximise(chain, stats).expected(stats), abs=1e-7)
    hk.Markov(best.transitions, reversible=reversible)
    assert pickle.loads(pickle.dumps(best)) == best


@pytest.mark.parametrize("reversible", [False, True])
@pytest.mark.parametrize("start", [None, "stationary"])
@pytest.mark.parametrize(
    "moves", [np.zeros((3, 3)), np.diag([50.0, 70, 0]), np.triu(np.ones((3, 3))), np.eye(3)[[1, 2, 0]] * 1e9]
)
def test_update_never_falls_on_degenerate_counts(reversible, start, moves):
    chain, stats = hk.Markov(balanced(np.ones((3, 3)), 2), start, reversible=reversible), {"moves": moves}
    stats["start"] = np.array([3.0, 1, 0])
    for _ in range(30):
        before, chain = chain.expected(stats), chain.update(stats)
        assert chain.expected(stats) >= before - 1e-9 * (1 - before)
        assert chain.transitions.sum(1) == pytest.approx(1)


def test_sparse_fit_matches_dense():
    matrix, emission = balanced(RING, 3), hk.Poisson([1.0, 4, 9, 16, 25])
    dense, sparse = (hk.HMM(hk.Markov(form(matrix)), emission) for form in (np.array, csr_array))
    x = sparse.simulate(300, rng=0).observations
    fits = [hk.fit(x, model, method="em", max_iter=3, tol=0) for model in (dense, sparse)]
    assert fits[1].model.chain.transitions.toarray() == pytest.approx(fits[0].model.chain.transitions)
    assert fits[1].n_params == fits[0].n_params
    order = np.array([3, 0, 4, 1, 2])
    assert np.array_equal(sparse.chain.permuted(order).transitions.toarray(), dense.chain.permuted(order).transitions)


def test_final_state_matches_enumeration():
    matrix, probs, x = balanced(np.ones((3, 3)), 4), balanced(np.ones((3, 3)), 5), [0, 2, 1, 1]
    chain = hk.Markov(matrix, states=["a", "b", "c"], final=["c", 0])
    paths = [p for p in itertools.product(range(3), repeat=4) if p[-1] != 1]
    total = sum(matrix[p[:-1], p[1:]].prod() * probs[p, x].prod() / 3 for p in paths)
    assert hk.HMM(chain, hk.Categorical(probs)).loglik(x) == pytest.approx(np.log(total))
    assert chain.permuted(np.array([1, 2, 0])).final == (1, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hk.Markov(np.eye(2), "stationary"), r"not unique.*\{0\}, \{1\}"),
        (lambda: hk.Markov([[0.5, 0.5], [0, 1]], reversible=True), "move back is impossible"),
        (lambda: hk.Markov(csr_array([[0.5, 0.5], [0, 1]]), reversible=True), "move back is impossible"),
        (lambda: hk.Markov([[0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]], reversible=True), "flow back"),
        (lambda: hk.Markov([[0.5, None], [None, None]], reversible=True), "whole or left open"),
        (lambda: hk.Markov(2, final=["end"]), "final: 'end' is not one of"),
        (lambda: hk.Markov(2, lag=0), "lag must be"),
        (lambda: hk.Markov(csr_array([[0.5, 0.5], [0, 0]])), "row 1 sums to 0"),
    ],
)
def test_bad_chains(make, message):
    with pytest.raises(hk.ModelError, match=message):
        make()
