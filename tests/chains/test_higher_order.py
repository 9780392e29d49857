from itertools import product

import numpy as np
import pytest
from enumeration import check_copies, check_learning, check_queries, gaussian_model, random_laws
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.core.parameters.space import Space

X = np.array([0.3, 1.9, np.nan, -0.4, 1.1, 0.8])


def stationary_joint(transitions):
    """By running the chain on histories until it settles."""
    joint = np.full(transitions.shape[:-1], 1 / transitions[..., 0].size)
    for _ in range(500):
        joint = (joint[..., None] * transitions).sum(0)
    return joint


def later_moves(transitions, path):
    order = transitions.ndim - 1
    return np.prod([transitions[path[t - order : t + 1]] for t in range(order, len(path))])


@pytest.mark.parametrize(("size", "order", "length"), [(2, 1, 6), (2, 2, 6), (3, 2, 5), (2, 3, 6), (2, 4, 3)])
def test_stationary_start_matches_enumeration(size, order, length):
    transitions = random_laws(np.random.default_rng(order), *[size] * (order + 1))
    joint = stationary_joint(transitions)
    model = gaussian_model(hk.HigherOrder(transitions, start="stationary"))
    check_queries(model, X[:length], lambda path: joint[path[:order]].sum() * later_moves(transitions, path))


@pytest.mark.parametrize("final", [None, [1]])
def test_first_state_stands_in_for_the_past(final):
    transitions, start = random_laws(np.random.default_rng(0), 2, 2, 2, 2), [0.3, 0.7]
    transitions[0, 1, 0] = [0, 1]
    model = gaussian_model(hk.HigherOrder(transitions, start, final=final))
    check_queries(model, X, lambda path: start[path[0]] * later_moves(transitions, path[:1] * 2 + path), final=final)


def test_opening_moves():
    rng = np.random.default_rng(1)
    transitions, opening, start = random_laws(rng, 3, 3, 3), random_laws(rng, 3, 3), random_laws(rng, 3)

    def weight(path):
        return start[path[0]] * (opening[path[:2]] if len(path) > 1 else 1) * later_moves(transitions, path)

    check_queries(gaussian_model(hk.HigherOrder(transitions, start, opening=opening)), X[:5], weight)


@pytest.mark.parametrize(("order", "start"), list(product([1, 2, 3], [None, "stationary"])))
def test_learning_and_copies(order, start, tmp_path):
    rng = np.random.default_rng(2)
    model = gaussian_model(hk.HigherOrder(random_laws(rng, *[2] * (order + 1)), start, final=[0]))
    data = [rng.normal(size=n) for n in (1, 2, 3, 30)]
    check_learning(model, [data[:2], data[2:]], data)
    check_copies(model, data[-1], tmp_path)
    assert Space(model.chain).size == 2**order + (0 if start else 2**order - 1)


def test_counting_agrees_with_the_recursions():
    rng = np.random.default_rng(3)
    model = gaussian_model(hk.HigherOrder(random_laws(rng, 3, 3, 3, 3)))
    path, weights = rng.integers(3, size=60), np.array([1, 2, 0.5, 3])
    data = hk.Sequences(rng.normal(size=60), lengths=[1, 2, 27, 30], labels=path, weights=weights)
    prepared = model.prepare(data)
    found = prepared.engine.expect(prepared.trellis(model))
    counted = model.chain.path_statistics(path, data.offsets, weights)
    for name, counts in model.chain.statistics(None, found.start, found.moves).items():
        assert_allclose(counted[name], counts, atol=1e-10)


def test_smoothing_is_witten_bell():
    chain = hk.HigherOrder(2, order=2, smoothing=1).guess(None, np.full((2, 2), 0.5))
    fitted = chain.update(chain.path_statistics(np.array([0, 0, 1, 0, 1]), np.array([0, 5])))
    alone = (np.array([3, 2]) + 2 * 0.5) / (5 + 2)
    after_0, after_1 = (np.array([1, 2]) + 2 * alone) / (3 + 2), (np.array([1, 0]) + alone) / (1 + 1)
    assert_allclose(fitted.transitions[1, 0], (np.array([0, 1]) + after_0) / 2)
    assert_allclose(fitted.transitions[0, 1], (np.array([1, 0]) + after_1) / 2)
    assert_allclose(fitted.transitions[1, 1], after_1)


@pytest.mark.parametrize("hidden", [False, True])
def test_simulation_follows_the_transitions(hidden):
    transitions = random_laws(np.random.default_rng(4), 2, 2, 2)
    chain = hk.HigherOrder(transitions)
    path = gaussian_model(chain).simulate(100_000, rng=0).states if hidden else chain.simulate(100_000, rng=0)
    counts = np.bincount(4 * path[:-2] + 2 * path[1:-1] + path[2:]).reshape(2, 2, 2)
    assert_allclose(counts / counts.sum(2, keepdims=True), transitions, atol=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.HigherOrder(2, order=10**9), "order must be"),
        (lambda: hk.HigherOrder(2, order=0), "order must be"),
        (lambda: hk.HigherOrder(1000, order=4), "the limit is"),
        (lambda: hk.HigherOrder(np.full((2, 3, 2), 0.5)), r"shape \(2, 3, 2\)"),
        (lambda: hk.HigherOrder(np.full((2, 2), 0.5), order=2), "of order 1"),
        (lambda: hk.HigherOrder(np.full((2, 2, 2), 0.6)), r"transitions\[0, 0\] sums to 1.2"),
        (lambda: hk.HigherOrder(2, smoothing=-1), "smoothing"),
        (lambda: hk.HigherOrder(2, final=["end"]), "final: 'end' is not"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()
