import numpy as np
import pytest

import hmmkit as hk
from hmmkit.engine import reference
from hmmkit.models.labelled import counted

rng = np.random.default_rng(0)
MODELS = {
    "dense": hk.HMM(hk.Markov(rng.dirichlet([1] * 12, 12)), hk.Poisson(np.arange(1, 13))),
    "higher order": hk.HMM(hk.HigherOrder(rng.dirichlet([1] * 5, (5, 5))), hk.Normal(np.arange(5), 1)),
    "histories": hk.HMM(
        hk.Markov(rng.dirichlet([1] * 3, 3)), hk.Autoregression(3, [0, 1, 2], [0.2, 0.1, -0.1], 1, deviations=True)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_counting_along_labels_is_the_e_step(name):
    model = MODELS[name]
    path, y = model.simulate(60, rng=1)
    prepared = model.prepare(hk.Sequences(y, lengths=[1, 39, 20], labels=path, weights=[1, 0.5, 2]))
    trellis = prepared.trellis(model)
    ours, theirs = counted(trellis, prepared.labels), reference.expect(trellis)
    for found, expected in zip([*ours[:3], *ours.sums], [*theirs[:3], *theirs.sums], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_labels_that_the_chain_forbids_are_impossible():
    model = hk.HMM(hk.Markov(np.triu(np.ones((20, 20))) / np.arange(20, 0, -1)[:, None]), hk.Normal(np.arange(20), 1))
    assert model.prepare(hk.Sequences([0.0, 1.0], labels=[3, 2])).expect(model)[0] == -np.inf


def test_a_seeded_e_step_counts_one_path():
    model = MODELS["dense"]
    moves = model.prepare([1, 5, 9, 2]).expect(model, seed=0)[1]["chain"]["moves"]
    np.testing.assert_allclose(moves, moves.round(), atol=1e-12)
    assert moves.sum() == pytest.approx(3)
