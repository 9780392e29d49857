"""The commands give for saved continuous-state models what the library gives."""

import numpy as np
import polars as pl
import pytest

import hmmkit as hk


def level(noise):
    return hk.LinearGaussian(
        transition=1, transition_cov=noise, observation=1, observation_cov=4, start_mean=0, start_cov=100
    )


LEVEL = level(1).with_values(columns=("y",))
SWITCHING = hk.SwitchingLinear(
    hk.Markov([[0.9, 0.1], [0.2, 0.8]], states=["calm", "wild"]), [level(0.1), level(30)], columns="y"
)
Y = np.random.default_rng(0).normal(size=(2, 12)).cumsum(1) * 3


@pytest.fixture(autouse=True)
def files(hmmkit):
    hk.save(LEVEL, "level.json")
    hk.save(SWITCHING, "switching.json")
    pl.DataFrame({"id": ["a", "b"] * 12, "year": np.repeat(np.arange(2000, 2012), 2), "y": Y.T.ravel()}).write_csv(
        "y.csv"
    )


def of_b(result):
    return result.table.filter(id="b")


@pytest.mark.parametrize(("name", "model"), [("level.json", LEVEL), ("switching.json", SWITCHING)])
def test_queries(hmmkit, name, model):
    given = f"{name} y.csv --by id"
    assert float(hmmkit(f"score {given}").out) == pytest.approx(model.loglik(list(Y)))
    assert of_b(hmmkit(f"score {given} --per sequence"))["loglik"][0] == pytest.approx(model.loglik(Y[1]))
    for flag, query in (("", model.smooth), ("--causal", model.filter)):
        found, expected = of_b(hmmkit(f"decode {given} {flag}")), query(Y[1])
        np.testing.assert_allclose(found.select("state", "sd(state)"), np.hstack([expected.mean, expected.sd]))
    found, expected = of_b(hmmkit(f"forecast {given} -n 3")), model.forecast(Y[1], 3)
    assert found["time"].to_list() == [2012, 2013, 2014]
    np.testing.assert_allclose(found.select("mean", "95%"), np.transpose([expected.mean, expected.quantile(0.95)]))
    drawn = hmmkit(f"simulate {name} -n 1000 --sequences 2 --seed 1").table
    assert (drawn["y"] - drawn["state"]).std() == pytest.approx(2, rel=0.06)


def test_regimes(hmmkit):
    found = of_b(hmmkit("decode switching.json y.csv --by id"))
    assert found["regime"].to_list() == SWITCHING.viterbi(Y[1]).tolist()
    np.testing.assert_allclose(found["p(wild)"], SWITCHING.smooth(Y[1]).regimes[:, 1])
    runs = of_b(hmmkit("decode switching.json y.csv --by id --segments"))
    assert np.repeat(runs["regime"], runs["rows"]).tolist() == found["regime"].to_list()
    assert set(hmmkit("simulate switching.json --seed 1").table["regime"]) == {"calm", "wild"}


def test_what_makes_no_sense_is_refused(hmmkit):
    hk.save(SWITCHING.chain, "chain.json")
    for line, message in (
        ("decode level.json y.csv --by id --segments", "no runs"),
        ("watch level.json", "works with decode, score, forecast and simulate only"),
        ("report switching.json y.csv", "works with decode"),
        ("score chain.json y.csv", "only a part of a model"),
    ):
        assert message in hmmkit(line, status=2).err
