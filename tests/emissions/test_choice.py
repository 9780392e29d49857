import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hmmkit as hk
from hmmkit.emissions.choice import FAMILY_NAMES, choose_emission, family_named

RNG = np.random.default_rng(0)
Z = np.cumsum(RNG.random(600) < 0.05) % 2
X = RNG.normal(5.0 * Z)
COLUMNS = {
    "level": (X, hk.Normal()),
    "pulse": (np.round(RNG.normal(60 + 60 * Z, 3)), hk.Normal()),
    "visits": (RNG.poisson(2 + 20 * Z), hk.Poisson()),
    "rare": (RNG.poisson(0.05 + 0.4 * Z), hk.Poisson()),
    "bursts": (RNG.negative_binomial(2, 2 / (7 + 30 * Z)), hk.NegativeBinomial()),
    "correct": (RNG.random(600) < 0.2 + 0.6 * Z, hk.Bernoulli()),
    "die": (np.where(RNG.random(600) < 0.5 * Z, 6, RNG.integers(1, 7, 600)), hk.Categorical()),
    "weather": (np.array(["sun", "rain", "fog"])[Z + RNG.integers(0, 2, 600)], hk.Categorical()),
    "step": (RNG.gamma(1.2, 1 + 9 * Z), hk.Gamma()),
    "rain": (RNG.gamma(0.8, 1 + 9 * Z) * (RNG.random(600) < 0.5), hk.ZeroInflated(hk.Gamma())),
    "turn_angle": (RNG.vonmises(np.pi * Z, 1), hk.VonMises()),
}
BOOKKEEPING = {
    "year": 1400 + np.arange(600),
    "n": np.tile(np.arange(100), 6),
    "t": np.arange(600) / 10,
    "elapsed": RNG.exponential(size=600).cumsum(),
    "month": RNG.integers(1, 13, 600),
    "when": [datetime.date(2020, 1, 1) + datetime.timedelta(days=2 * i) for i in range(600)],
    "stamp": [f"2020-01-{1 + i % 28:02} 10:00" for i in range(600)],
    "animalId": RNG.integers(1, 9, 600),
    "bird": np.repeat(["a", "b", "c"], 200),
    "key": [f"k{i * 7919 % 1000}" for i in range(600)],
    "site": np.full(600, 3.5),
    "blank": np.full(600, np.nan),
}


def chosen(data, names=None, **options):
    return choose_emission(hk.Sequences.of(data), names, **options)


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_each_column_gets_its_family_or_a_reason(frame):
    choice = chosen(frame(BOOKKEEPING | {name: values for name, (values, _) in COLUMNS.items()}))
    assert dict(choice.emission.items()) == {name: family for name, (_, family) in COLUMNS.items()}
    assert list(choice.reasons) == list(COLUMNS) and list(choice.left_out) == list(BOOKKEEPING)


def test_named_and_excluded_columns_are_obeyed():
    table = pl.DataFrame({"year": BOOKKEEPING["year"], "level": X, "z": -X, "when": BOOKKEEPING["when"]})
    assert chosen(table, ("year",)).emission.keys() == ("year",)
    assert chosen(table, exclude=("z",)).emission.keys() == ("level",)
    with pytest.raises(hk.DataError, match="'when' holds dates"):
        chosen(table, ("when",))
    with pytest.raises(hk.DataError, match="no column is left to model; 'year' counts"):
        chosen(table.select("year", "when"))


def test_arrays():
    assert chosen(np.c_[X, -X]).emission == hk.Normal()
    mixed = np.c_[X, COLUMNS["visits"][0]]
    assert chosen(mixed).emission.values() == (hk.Normal(), hk.Poisson())
    assert (hk.fit(mixed, 2).model.viterbi(mixed) == Z).mean() > 0.99
    with pytest.warns(hk.FitWarning, match="column 0 counts the rows"):
        chosen(np.c_[np.arange(600), X])


def test_gaps_do_not_change_the_choice():
    for values, family in (COLUMNS[name] for name in ("visits", "correct", "die", "weather")):
        assert chosen([None if i % 9 == 0 else value for i, value in enumerate(values.tolist())]).emission == family


def test_text_among_numbers_is_an_error():
    cells = [f"{value:.2f}" for value in X]
    cells[41] = "oops"
    for data in (pl.DataFrame({"v": cells, "w": X}), [*X[:41], "oops", *X[42:]]):
        with pytest.raises(hk.DataError, match=r"row 41, column .*'oops' is not a number"):
            chosen(data)


@pytest.mark.parametrize("decimals", [1, 12])
def test_units_change_no_label(decimals):
    x = np.round(X + 20, decimals)
    labels = hk.fit(x, 2).model.viterbi(x)
    for moved in (x * 1e-6, x * 1e9, x + 1e9):
        assert chosen(moved).emission == hk.Normal()
        assert (hk.fit(moved, 2).model.viterbi(moved) == labels).all()
    for name in ("step", "rain"):
        assert {chosen(COLUMNS[name][0] * scale).emission for scale in (1e-6, 1e9)} == {COLUMNS[name][1]}


def test_a_large_column_is_judged_with_its_odd_value():
    x = np.random.default_rng(0).poisson(4, 400_000).astype(float)
    assert chosen(x).emission == hk.Poisson()
    x[2_000] = 2.5
    assert chosen(x).emission == hk.Normal()


def test_real_tables(shared_data):
    def families(name):
        emission = chosen(pl.read_csv(shared_data / f"{name}.csv")).emission
        return {column: type(family).__name__ for column, family in emission.items()}

    assert families("earthquakes") == families("fetal_lamb") == {"count": "Poisson"}
    assert families("geyser") == {"waiting": "Normal", "duration": "Normal", "long": "Bernoulli"}
    assert families("nile") == {"volume": "Normal"}


def test_families_by_name():
    assert [type(family_named(name)).__name__.lower() for name in FAMILY_NAMES] == list(FAMILY_NAMES)
    assert family_named("Student-t") == hk.StudentT()
    assert family_named("zero-inflated-binomial:20") == hk.ZeroInflated(hk.Binomial(trials=20))
    with pytest.raises(hk.ModelError, match=r"no family 'poison'.*poisson"):
        family_named("poison")


def test_angles_in_degrees_are_never_modelled_as_a_line():
    rng = np.random.default_rng(0)
    data = hk.Sequences({"heading": rng.uniform(0, 360, 200), "y": rng.normal(size=200)})
    assert "degrees" in choose_emission(data).left_out["heading"]
    with pytest.raises(hk.DataError, match="radians"):
        choose_emission(data, ("heading",))


def test_whole_numbers_that_never_repeat_are_no_id():
    volume = np.random.default_rng(0).lognormal(18, 0.3, 600).astype(int)
    assert not chosen(pl.DataFrame({"level": X, "Volume": volume})).left_out


def test_columns_that_move_together_within_a_state_are_pointed_out():
    noise = np.random.default_rng(1).normal(size=600)
    assert "MultiNormal" in chosen(pl.DataFrame({"a": X, "b": X + noise})).reasons["a"]
    assert "MultiNormal" not in chosen(pl.DataFrame({"a": X, "b": 5 * Z + noise})).reasons["a"]


def test_a_labelled_open_vocabulary_takes_new_words_but_not_unsplit_text():
    sentences = [["the", f"noun{n % 150}", "barks"] for n in range(200)]
    tagger = hk.fit(hk.Sequences(sentences, labels=[["det", "noun", "verb"]] * 200)).model
    assert list(tagger.viterbi(["the", "new dog", "barks"])) == ["det", "noun", "verb"]
    for tokens in (["New York"], ["New York", "the Isle of Man"], ["the dog barks"], [" "]):
        assert len(tagger.viterbi(tokens)) == len(tokens)
        assert tagger.stream().update(tokens[0]).sum() == pytest.approx(1)
    for text in ("the dog barks", ["the noun1 barks at the noun2", "the noun3 barks and barks"]):
        with pytest.raises(hk.DataError, match="list of words"):
            tagger.viterbi(text)
