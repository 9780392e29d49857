"""Numerically hard inference cases, with answers worked out to 60 digits."""

import json
from pathlib import Path

import numpy as np
import pytest

import hmmkit as hk

CASES = json.loads((Path(__file__).parent / "cases" / "inference.json").read_text())


def model_and_rows(case):
    given = case["emissions"]
    values, repeats = zip(*case["observations"], strict=True)
    if given["family"] == "gaussian":
        blank = [None] * len(given["means"][0])
        values = [blank if value is None else value for value in values]
        emission = (
            hk.Normal(given["means"], np.sqrt(given["variances"]))
            if "variances" in given
            else hk.MultiNormal(given["means"], given["covariances"])
        )
    else:
        emission = hk.Poisson(given["rates"]) if given["family"] == "poisson" else hk.Categorical(given["probs"])
    rows = np.repeat(np.array(values, float), repeats, axis=0)
    return hk.HMM(hk.Markov(case["transitions"], case["start"]), emission), rows


def check_case(case, place=lambda rows: rows, fetch=np.asarray):
    """`place` puts the rows where the work is to run, and `fetch` brings a result back."""
    model, rows = model_and_rows(case)
    data, expected = place(rows), case["expected"]
    loglik = float(expected["log_likelihood"])
    assert model.loglik(data) == pytest.approx(loglik, rel=1e-9, abs=1e-9)
    if loglik == -np.inf:
        for query in (model.filter, model.smooth, model.viterbi):
            with pytest.raises(hk.DataError, match=r"row \d+ is impossible"):
                query(data)
        data = place(rows[: max(map(int, expected["filtered"])) + 1])
    else:
        path = fetch(model.viterbi(data))
        assert model.path_logprob(path, rows) == pytest.approx(expected["viterbi_log_probability"], rel=1e-9, abs=1e-9)
        if "viterbi_path" in expected:
            np.testing.assert_array_equal(path, np.repeat(*zip(*expected["viterbi_path"], strict=True)))
    for name, query in (("filtered", model.filter), ("smoothed", model.smooth)):
        found = fetch(query(data))
        for row, law in expected[name].items():
            np.testing.assert_allclose(found[int(row)], law, rtol=0, atol=1e-8)
