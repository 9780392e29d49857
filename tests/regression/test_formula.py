import json
import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

import hmmkit as hk

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": rng.normal(size=60),
        "z": rng.gamma(2, size=60),
        "g": rng.choice(["a", "b", "c"], 60),
        "h": rng.integers(2, size=60),
        "odd name": rng.normal(size=60),
    }
)
DATA = hk.Sequences(TABLE)
SAME_AS_FORMULAIC = [
    "1",
    "x + np.log(z) + I(x**2 / 3)",
    "0 + g + x",
    "g * x - 1",
    "g:C(h)",
    "(x + z + g)^2",
    "(x * z):g",
    "g / x",
    "scale(x) + center(z) + `odd name`",
    "bs(x, df=5) * g",
    "bs(x, knots=[0], degree=2, lower_bound=-9, upper_bound=9)",
    "poly(z, 3)",
]


@pytest.mark.parametrize("text", SAME_AS_FORMULAIC)
def test_design_has_the_columns_that_formulaic_gives(text):
    ours, theirs = hk.Formula(f"~ {text}").adapted(DATA), formulaic.model_matrix(text, TABLE).to_numpy()
    design = ours.design(DATA)
    assert design.shape == theirs.shape == (60, len(ours.labels))
    np.testing.assert_allclose(np.sort(design, axis=1), np.sort(theirs, axis=1), atol=1e-12)


@pytest.mark.parametrize("text", [*SAME_AS_FORMULAIC, "cr(x, df=4)", "cc(z, 3, lower_bound=0, upper_bound=24)"])
def test_saved_state_gives_the_same_design_on_one_row(text):
    formula = hk.Formula(text).adapted(DATA)
    design = formula.design(DATA)
    assert np.linalg.matrix_rank(design) == design.shape[1]
    loaded = hk.Formula(*json.loads(json.dumps([formula.text, formula.learned, formula.terms])))
    assert loaded == formula == pickle.loads(pickle.dumps(formula))
    row = hk.Sequences({name: [TABLE[name].tolist()[7]] for name in TABLE})
    np.testing.assert_allclose(loaded.design(row), design[7:8], atol=1e-12)


def test_lags_stay_within_sequences_and_follow_time():
    table = pl.DataFrame({"id": [1, 2, 1, 2, 1], "t": [3, 1, 1, 2, 2], "x": [30.0, 1, 10, 2, 20]})
    design = hk.Formula("~ 0 + I(x - lag(x))").design(hk.Sequences(table, by="id", time="t"))
    np.testing.assert_array_equal(design[:, 0], [np.nan, 10, 10, np.nan, 1])


def test_only_a_response_may_be_missing():
    y = np.array([1, np.nan, 3, 4])
    formula, data = hk.Formula("~ I(lag(y) > 2)"), hk.Sequences({"y": y})
    np.testing.assert_array_equal(formula.design(data, {"y": y})[:, 1], [np.nan, 0, np.nan, 1])
    with pytest.raises(hk.DataError, match="row 1, column 'y': the covariate is missing"):
        formula.design(data)


@pytest.mark.parametrize(
    ("text", "table", "message"),
    [
        ("g", {"g": ["a", "d"]}, "row 1, column 'g': 'd' is not one of the model's levels"),
        ("g", {"g": ["a", None]}, "row 1, column 'g': the covariate is missing"),
        ("log(z)", {"z": [1, 0]}, "row 1, column 'z': log.z. is -inf"),
        ("x", {"x": ["a"]}, "row 0, column 'x': x is 'a', which is not a number"),
        ("x", {"z": [1]}, "no column 'x'"),
    ],
)
def test_bad_data_is_named(text, table, message):
    with pytest.raises(hk.DataError, match=message):
        hk.Formula(text).adapted(DATA).design(hk.Sequences(table))


@pytest.mark.parametrize(
    "text",
    [
        "print(x)",
        "np.load(x)",
        "I(x.sum())",
        "{x + 1}",
        "I(x[0])",
        "I(lambda: 1)",
        "C(x, levels=list(x))",
        "x # z",
        "x +",
        "",
        "log(y) ~ x",
        "x^2",
        "lag(x, 0)",
        "lag(bs(x, 4))",
        "bs(x, df=100000)",
        "*".join(f"x{i}" for i in range(30)),
        "(a + b + c + d + e)^12",
        "log(" * 30 + "x" + ")" * 30,
        "x + " * 2000 + "x",
    ],
    ids=lambda text: text[:20],
)
def test_anything_outside_the_fixed_set_is_refused(text):
    with pytest.raises(hk.ModelError, match="formula"):
        hk.Formula(text)


def test_a_formula_needs_data_only_for_what_it_leaves_open():
    assert hk.Formula("~ x + C(g, levels=['b', 'a'])").labels == ("Intercept", "x", "g[a]")
    with pytest.raises(hk.ModelError, match="fit the model"):
        hk.Formula("~ scale(x)").design(DATA)
    with pytest.raises(hk.ModelError, match="do not belong"):
        hk.Formula("~ scale(x)", [], [[["scale(x)", False]]])
    ids = hk.Sequences({"id": [str(i) for i in range(3000)]})
    with pytest.raises(hk.ModelError, match="3,000 columns"):
        hk.Formula("~ id").adapted(ids)
