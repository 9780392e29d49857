import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import hmmkit as hk

# The classes have the same values, and differ only in how long they stay.
STAYS = {"calm": 0.95, "restless": 0.3}
LABELS = np.array(list(STAYS) * 15)
SIGNALS = [
    hk.HMM(hk.Markov([[p, 1 - p], [1 - p, p]]), hk.Normal([0, 4], 1)).simulate(40 + i, rng=i).observations
    for i, p in enumerate(map(STAYS.get, LABELS))
]


def classifier(**options):
    return hk.SequenceClassifier(2, **{"emission": hk.Normal(), "restarts": 2} | options)


def test_probabilities_follow_bayes_rule():
    fitted = classifier(priors=[0.9, 0.1]).fit(SIGNALS, LABELS)
    short = [signal[:3] for signal in SIGNALS[:4]]
    joint = np.exp([[model.loglik(signal) for model in fitted.models_] for signal in short]) * [0.9, 0.1]
    np.testing.assert_allclose(fitted.predict_proba(short), joint / joint.sum(1, keepdims=True))
    assert pickle.loads(pickle.dumps(fitted)).predict(SIGNALS).tolist() == LABELS.tolist()


def test_works_with_scikit_learns_tools():
    assert clone(classifier()).get_params() == classifier().get_params()
    assert cross_val_score(classifier(), SIGNALS, LABELS, cv=2).min() == 1
    pipeline = make_pipeline(FunctionTransformer(lambda signals: [2 * s for s in signals]), classifier())
    search = GridSearchCV(pipeline, {"sequenceclassifier__chain": [1, 2]}, cv=2, scoring="neg_log_loss")
    assert search.fit(SIGNALS, LABELS).best_params_ == {"sequenceclassifier__chain": 2}
    matrix = np.array([signal[:40] for signal in SIGNALS])
    assert make_pipeline(StandardScaler(), classifier()).fit(matrix, LABELS).score(matrix, LABELS) > 0.9


@pytest.mark.parametrize(
    "form",
    [lambda s: s[:40].tolist(), lambda s: pl.DataFrame({"level": s}), lambda s: "".join(np.where(s > 2, "H", "L"))],
    ids=["lists of one length", "tables", "strings"],
)
def test_forms_of_sequence_with_families_chosen(form):
    X = list(map(form, SIGNALS))
    assert classifier(emission=None).fit(X, LABELS).score(X, LABELS) > 0.9


def test_a_symbol_that_a_class_never_saw_does_not_rule_it_out():
    fitted = hk.SequenceClassifier(1, hk.Categorical()).fit(["aaab", "cccb"], [0, 1])
    assert fitted.predict(["aaac", "accc"]).tolist() == [0, 1]


def test_bad_input():
    with pytest.raises(NotFittedError):
        classifier().predict(SIGNALS)
    with pytest.raises(hk.DataError, match="30 sequences but 2 labels"):
        classifier().fit(SIGNALS, [0, 1])
    with pytest.raises(hk.DataError, match="one sequence for each label"):
        classifier().fit([1.0, 2.0], [0, 1])
    with pytest.raises(hk.ModelError, match="priors"):
        classifier(priors=[1]).fit(SIGNALS, LABELS)
