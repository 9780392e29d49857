import numpy as np
import pandas as pd
import pytest

import hmmkit as hk

MOVES = pd.DataFrame([[0.9, 0.1], [0.3, 0.7]], index=["a", "b"], columns=["a", "b"])


@pytest.mark.parametrize("names", [("a", "b"), (0, 1), (1, 2)])
def test_a_matrix_is_matched_by_its_labels(names):
    moves = pd.DataFrame(MOVES.to_numpy(), index=names, columns=names)
    for given in (moves.iloc[:, ::-1], moves.iloc[::-1], moves.iloc[::-1, ::-1]):
        chain = hk.Markov(given, states=names)
        np.testing.assert_array_equal(chain.transitions, MOVES)
        unnamed = hk.Markov(given)
        np.testing.assert_array_equal(unnamed.transitions, moves.loc[list(unnamed.states), list(unnamed.states)])


@pytest.mark.parametrize("start", [pd.Series({"b": 1, "a": 0}), {"b": 1}])
def test_a_start_is_matched_by_its_labels(start):
    assert hk.Markov(MOVES.to_numpy(), start, states=["a", "b"]).start.tolist() == [0, 1]


def test_the_matrices_of_actions_are_matched_by_their_labels():
    chain = hk.Controlled({"wait": MOVES, "act": MOVES.iloc[::-1, ::-1]}, by="action")
    assert chain.states == ("a", "b")
    np.testing.assert_array_equal(chain.transitions, [MOVES, MOVES])


def test_columns_name_the_symbols():
    probs = pd.DataFrame([[0.2, 0.8], [0.6, 0.4]], columns=["tails", "heads"])
    assert hk.Categorical(probs).symbols == ("tails", "heads")
    assert hk.Categorical(probs, symbols=["heads", "tails"]).probs[0].tolist() == [0.8, 0.2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: hk.Markov(MOVES, states=["a", "c"]),
        lambda: hk.Markov(MOVES, start={"c": 1}),
        lambda: hk.HMM(hk.Markov(MOVES), hk.Poisson(pd.Series({"b": 1, "a": 5}))),
        lambda: hk.HMM(
            hk.Markov(MOVES.to_numpy()), hk.Normal(pd.Series({"a": 0, "b": 1}), pd.Series({"b": 1, "a": 2}))
        ),
        lambda: hk.fit([1, 2, 3], hk.Markov(MOVES), emission=hk.Poisson(pd.Series({"b": 1, "a": 5}))),
    ],
)
def test_labels_that_disagree_are_refused(make):
    with pytest.raises(hk.ModelError, match="labelled"):
        make()
