"""Names from other libraries are absent, and say what to write."""

import pickle

import numpy as np
import pytest

import hmmkit as hk
from hmmkit.core.hints import with_hints

MODEL = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Poisson([2, 9]))


@pytest.fixture(scope="module")
def holders():
    chosen = hk.select(MODEL.simulate(100, rng=0).observations, [1, 2], emission=hk.Poisson(), restarts=1)
    return {"model": chosen.model, "fit": chosen.best, "selection": chosen}


@pytest.mark.parametrize(
    ("holder", "name", "advice"),
    [
        ("model", "predict", r"model\.viterbi\(data\)"),
        ("model", "score", r"model\.loglik"),
        ("model", "fit", r"hmmkit\.fit\(data, model\)"),
        ("model", "transmat_", r"model\.chain\.transitions"),
        ("model", "bic", r"fit\.bic"),
        ("fit", "viterbi", r"fit\.model\.viterbi"),
        ("fit", "predict_proba", r"fit\.model\.smooth"),
        ("selection", "summary", r"selection\.best\.summary"),
    ],
)
def test_a_hint_leaves_the_name_absent(holders, holder, name, advice):
    own = pickle.loads(pickle.dumps(holders[holder]))
    with pytest.raises(AttributeError, match=advice):
        getattr(own, name)
    assert not hasattr(own, name) and not hasattr(type(own), name) and name not in dir(own)


def test_no_hint_hides_a_real_attribute():
    with pytest.raises(TypeError, match="start"):
        with_hints({"start": "none"})(type("Owner", (), {"start": np.ones(2)}))
