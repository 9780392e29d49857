"""Chains whose moves are set by covariates or by actions."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from enumeration import check_copies, check_learning, check_queries, gaussian_model, random_laws
from numpy.testing import assert_allclose
from scipy.special import softmax

import hmmkit as hk
from hmmkit.core.parameters.space import Space

X, Z = np.array([0.3, 1.9, np.nan, 2.4, 1.1]), np.array([0.5, -1.0, 2.0, 0.1, -0.3])
START = np.array([0.2, 0.5, 0.3])
COEFFICIENTS = np.random.default_rng(0).normal(size=(3, 3, 2))
MATRICES = dict(zip(["wait", "repair"], random_laws(np.random.default_rng(1), 2, 3, 3), strict=True))


def weight_under(matrices):
    """`matrices[t]` is for the move into row t."""
    return lambda path: START[path[0]] * np.prod([matrices[t][path[t - 1], path[t]] for t in range(1, len(path))])


def random_table(length, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame({"z": rng.normal(size=length), "action": rng.choice(list(MATRICES), length)})


@pytest.mark.parametrize(("formula", "z"), [("~ z", Z), ("~ lag(z)", np.roll(Z, 1))])
def test_input_driven_matches_enumeration(formula, z):
    matrices = [softmax(COEFFICIENTS @ [1, value], axis=1) for value in z]
    model = gaussian_model(hk.InputDriven(COEFFICIENTS, formula, START))
    table = pl.DataFrame({"z": Z, "x": X})
    check_queries(model, X, weight_under(matrices), table)
    assert_allclose(model.chain.transitions_at(table)[1:], matrices[1:])


def test_forbidden_moves_and_final_state(tmp_path):
    allowed = np.array([[0, 1, 1], [0, 1, 1], [1, 0, 1]], bool)
    matrices = [softmax(np.where(allowed, COEFFICIENTS @ [1, value], -np.inf), axis=1) for value in Z]
    model = gaussian_model(hk.InputDriven(COEFFICIENTS, "~ z", START, allowed=allowed, final=2))
    check_queries(model, X, weight_under(matrices), pl.DataFrame({"z": Z, "x": X}), final=[2])
    check_copies(model, pl.DataFrame({"z": Z, "x": X}), tmp_path)
    assert Space(model.chain).size == 3 * 2 + 2


@pytest.mark.parametrize(
    ("taken", "actions"),
    [("before", [None, "wait", "repair", "repair", "wait"]), ("after", ["wait", "repair", "repair", "wait", None])],
)
def test_controlled_matches_enumeration(taken, actions):
    model = gaussian_model(hk.Controlled(MATRICES, "action", START, taken=taken, final=[0, 1]))
    matrices = [None, *(model.chain[action] for action in ("wait", "repair", "repair", "wait"))]
    check_queries(model, X, weight_under(matrices), pl.DataFrame({"action": actions, "x": X}), final=[0, 1])
    assert_allclose(model.chain["repair"], MATRICES["repair"])


@pytest.mark.parametrize(
    "chain", [hk.InputDriven(COEFFICIENTS, "~ z", START), hk.Controlled(MATRICES, start=START)], ids=type
)
def test_learning_and_copies(chain, tmp_path):
    model = gaussian_model(chain)
    data = [model.simulate(random_table(n, n).select(chain.covariate_names()), rng=n).observations for n in (1, 5, 80)]
    check_learning(model, [data[:1], data[1:]], data)
    check_copies(model, data[-1], tmp_path)


def test_known_states_give_logistic_regression_in_any_units():
    import statsmodels.api as sm

    truth = gaussian_model(hk.InputDriven([[[0, 0], [-1, 1.5]], [[-2, -1], [0, 0]]], "~ z"))
    path, table = truth.simulate(random_table(1500).select("z"), rng=0)
    table = table.with_columns(z=5e4 + 1e3 * pl.col("z"), state=path)
    fit = hk.fit(hk.Sequences(table, labels="state"), hk.InputDriven(2, "~ z"), emission=hk.Normal())
    spread = fit.stat(lambda model: model.chain.coefficients).sd
    for state in range(2):
        rows = np.flatnonzero(path[:-1] == state) + 1
        logit = sm.Logit(path[rows] != state, sm.add_constant(table["z"].to_numpy()[rows])).fit(disp=False)
        assert_allclose(fit.model.chain.coefficients[state, 1 - state], logit.params, rtol=1e-4)
        assert_allclose(spread[state, 1 - state], logit.bse, rtol=1e-2)


def test_update_ascends_from_a_hopeless_start():
    table = gaussian_model(hk.InputDriven(COEFFICIENTS, "~ z")).simulate(random_table(200).select("z"), rng=0)[1]
    model = gaussian_model(hk.InputDriven(15 * COEFFICIENTS[::-1], "~ z"))
    prepared, history = model.prepare(table), []
    for _ in range(30):
        loglik, stats = prepared.expect(model)
        model = model.with_values(chain=model.chain.update(stats["chain"]))
        history.append(loglik)
    assert np.diff(history).min() >= 0
    assert history[-1] > history[0] + 10


def test_memory_does_not_hold_a_matrix_for_every_row():
    size, length, peaks = 16, 40_000, []
    model = gaussian_model(hk.InputDriven(np.random.default_rng(0).normal(size=(size, size, 2)), "~ z"))
    table = random_table(3 * length).select("z", x=pl.col("z"))
    model.loglik(table[:5000])
    for rows in (length, 3 * length):
        tracemalloc.start()
        model.loglik(table[:rows])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < length * size * size * 8


def test_simulation_keeps_the_table_and_its_order():
    swap = hk.Controlled({"keep": np.eye(2), "swap": 1 - np.eye(2)}, start=[1, 0], states=["a", "b"])
    model = hk.HMM(swap, {"n": hk.Poisson([0, 50]), "word": hk.Categorical(np.eye(2), symbols=["A", "B"])})
    table = pd.DataFrame(
        {"id": [1, 2, 1, 2, 1], "day": [3, 1, 1, 2, 2], "action": ["keep", "swap", "keep", "swap", "swap"]},
        index=list("vwxyz"),
    )
    states, rows = model.simulate(hk.Sequences(table, by="id", time="day"), rng=0)
    assert list(states) == ["b", "a", "a", "b", "b"]
    assert list(rows["word"]) == ["B", "A", "A", "B", "B"]
    assert rows[list(table)].equals(table)
    assert "n" not in table
    states, rows = model.simulate([table[:2], table[2:]], rng=0)
    assert [list(part["word"]) for part in rows] == [["A", "B"], ["A", "B", "A"]]
    assert list(states[1]) == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("chain", "columns", "message"),
    [
        (hk.InputDriven(COEFFICIENTS, "~ z"), {"z": [1, None, 2]}, "row 1, column 'z': the covariate is missing"),
        (hk.InputDriven(COEFFICIENTS, "~ z"), {}, "no column 'z'"),
        (hk.Controlled(MATRICES), {"action": ["wait", "wait", "sell"]}, "row 2, column 'action': 'sell' is not one"),
        (hk.Controlled(MATRICES), {"action": ["wait", None, "wait"]}, "row 1, column 'action': None is missing"),
    ],
)
def test_bad_data(chain, columns, message):
    with pytest.raises(hk.DataError, match=message):
        gaussian_model(chain).loglik(pl.DataFrame({"x": [0.0, 1, 2], **columns}))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.InputDriven(COEFFICIENTS, "~ z + w"), "has 2 for each move"),
        (lambda: hk.InputDriven(2, "~ z", "stationary"), "no stationary law"),
        (lambda: hk.InputDriven(2, "~ z", allowed=[[0, 0], [1, 1]]), "allowed must be"),
        (lambda: hk.InputDriven(2, "~ open(z)"), "open"),
        (lambda: hk.fit({"z": Z}, hk.InputDriven(2, "~ z"), emission={"z": hk.Normal()}), r"write lag\(z\)"),
        (lambda: hk.Controlled({"a": np.eye(2), "b": np.eye(3)}), r"transitions\['b'\] has shape \(3, 3\)"),
        (lambda: hk.Controlled({"a": [[0.9, 0.3], [0, 1]]}), r"transitions\['a'\] row 0 sums to 1.2"),
        (lambda: gaussian_model(hk.Controlled(MATRICES)).simulate(10), "give simulate a table"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()


def test_stationary_laws_at_covariates():
    laws = hk.InputDriven(COEFFICIENTS, "~ lag(z)").stationary_at(pl.DataFrame({"z": Z}))
    wanted = [np.linalg.matrix_power(softmax(COEFFICIENTS @ [1, z], axis=1), 2000)[0] for z in Z[:-1]]
    assert_allclose(laws, [[np.nan] * 3, *wanted], atol=1e-12)
