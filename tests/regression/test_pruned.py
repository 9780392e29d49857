import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk
from hmmkit.engine import reference
from hmmkit.models.pruned import pruned_viterbi


def model_of(rng, n_states, order, sd, zeros=False):
    transitions = rng.dirichlet([2] * n_states, (n_states,) * order)
    if zeros:
        transitions[..., 0, 1:3] = 0
    chain = hk.HigherOrder(transitions / transitions.sum(-1, keepdims=True), final=list(range(1, n_states)))
    return hk.HMM(chain, hk.Normal(np.arange(n_states), sd))


@given(st.integers(0, 10**6), st.sampled_from([(11, 2), (6, 3)]), st.booleans())
def test_pruning_keeps_the_best_path(seed, shape, zeros):
    rng = np.random.default_rng(seed)
    model = model_of(rng, *shape, 0.3, zeros)
    x = rng.uniform(0, shape[0], 2100)
    trellis = model.prepare(hk.Sequences(x, lengths=[1, 2, 97, *[20] * 100])).trellis(model)
    np.testing.assert_array_equal(pruned_viterbi(trellis), reference.viterbi(trellis))


def test_weak_evidence_is_left_to_the_engine():
    model = model_of(np.random.default_rng(0), 11, 2, 100)
    x = np.random.default_rng(1).normal(size=1500)
    trellis = model.prepare(x).trellis(model)
    assert pruned_viterbi(trellis) is None
    np.testing.assert_array_equal(model.viterbi(x), trellis.graph.shown_as[reference.viterbi(trellis)])


def test_an_impossible_row_is_named():
    rng = np.random.default_rng(0)
    model = hk.HMM(model_of(rng, 11, 2, 1).chain, hk.Categorical(np.eye(11, 12)))
    with pytest.raises(hk.DataError, match="row 1400 is impossible"):
        model.viterbi(np.insert(rng.integers(1, 11, 1500), 1400, 11))
