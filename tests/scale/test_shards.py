"""Data in shards gives the answers of the same data in memory."""

import json

import numpy as np
import polars as pl
import pytest

import hmmkit as hk
from hmmkit.cli import run
from hmmkit.engine import transfers
from hmmkit.files import shards

NORMAL = hk.Normal([0, 2, 5], [1, 1, 2])
MIXING = [[0.9, 0.07, 0.03], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]]
MODELS = {
    "mixing": hk.HMM(hk.Markov(MIXING), NORMAL, "x"),
    "periodic": hk.HMM(hk.Markov(np.roll(np.eye(3), 1, 1)), hk.Normal([0, 0.02, 0.04], 3), "x"),
    "left-right": hk.HMM(hk.Markov([[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]], [1, 0, 0], final=[2]), NORMAL, "x"),
    "controlled": hk.HMM(hk.Controlled({"a": MIXING, "b": np.roll(MIXING, 1, 1)}, by="action"), NORMAL, "x"),
}


@pytest.fixture(scope="module")
def table():
    lengths, rng = [3000, 40, 7, 1500], np.random.default_rng(0)
    x = hk.HMM(hk.Markov(MIXING), NORMAL).simulate(sum(lengths), rng=rng)[1]
    x[rng.random(len(x)) < 0.02] = np.nan
    times = np.concatenate([np.cumsum(1 + (rng.random(n) < 0.02)) for n in lengths])
    columns = {"id": np.repeat(list("pqrs"), lengths), "t": times, "x": x, "action": rng.choice(["a", "b"], len(x))}
    return pl.DataFrame(columns)


@pytest.fixture(autouse=True)
def a_shard_for_each_file(monkeypatch):
    monkeypatch.setattr(shards, "JOINED_ROWS", 0)
    monkeypatch.setattr(shards, "HELD_CELLS", 0)


def written(table, folder, cuts=(1400, 1401, 1430, 3020, 3020, 4000)):
    for number, (begin, end) in enumerate(zip((0, *cuts), (*cuts, len(table)), strict=True)):
        table[begin:end].write_parquet(folder / f"part-{number * 4}.parquet")
    return folder / "*.parquet"


def assert_same_answers(model, sharded, whole):
    assert model.loglik(sharded) == pytest.approx(model.loglik(whole), rel=1e-11)
    np.testing.assert_allclose(model.loglik(sharded, per="sequence"), model.loglik(whole, per="sequence"), rtol=1e-11)
    for query in (model.filter, model.smooth, lambda data: model.loglik(data, per="step")):
        np.testing.assert_allclose(query(sharded), query(whole), atol=1e-9)
    # Paths can tie, so they are compared by their probability.
    best = [model.path_logprob(model.viterbi(data), whole) for data in (sharded, whole)]
    assert best[0] == pytest.approx(best[1], rel=1e-13)
    fits = [hk.fit(data, model, method="em", max_iter=2, tol=0) for data in (sharded, whole)]
    np.testing.assert_allclose(fits[0].history, fits[1].history, rtol=1e-11)
    assert fits[0].bic == pytest.approx(fits[1].bic, rel=1e-11)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_every_query(name, interleaved, table, tmp_path):
    table = table.sort("t", maintain_order=True) if interleaved else table
    roles = {"by": "id", "time": "t"}
    assert_same_answers(MODELS[name], hk.read(written(table, tmp_path), **roles), hk.Sequences(table, **roles))


def test_lags_and_histories_reach_back_over_a_border(table, tmp_path):
    whole = hk.Sequences(table, by="id")
    template = {"emission": hk.Autoregression(order=2), "columns": "x", "restarts": 1, "max_iter": 3, "tol": 0}
    model = hk.fit(whole, hk.HigherOrder(2, order=2), method="em", **template).model
    assert_same_answers(model, hk.read(written(table, tmp_path), by="id"), whole)


def test_a_state_revives_from_1e_minus_500_in_a_later_shard(tmp_path):
    model = hk.HMM(hk.Markov([[0.9, 0.1], [0, 1]], [1, 0]), hk.Categorical([[0.5, 0.1, 0.4], [0.1, 0.9, 0]]))
    table = pl.DataFrame({"x": [0] * 5 + [1] * 500 + [2]})
    data = hk.read(written(table, tmp_path, (200, 490)))
    assert model.loglik(data) == pytest.approx(-1208.881633538899, rel=1e-12)
    assert model.smooth(data)["0"].min() == pytest.approx(1)


@pytest.mark.parametrize("best", [False, True])
def test_a_transfer_matrix_is_that_of_the_reference_engine(best, monkeypatch):
    monkeypatch.setattr(transfers, "CALL_WORK", 200)
    model = hk.HMM(hk.Markov([[1 - 1e-9, 1e-120, 1e-9], [1e-7, 1 - 1e-7, 1e-100], [0.01, 1e-30, 0.99]]), NORMAL)
    trellis = model.prepare(np.array([0, 1, 2, 60, np.nan, *np.linspace(-3, 6, 20), -70])).trellis(model)
    spans = np.array([1, 2, 9]), np.array([26, 3, 20])
    found = transfers.transfers(trellis, *spans, best)
    monkeypatch.setattr(transfers, "SAFE", 1)
    for one, other in zip(found, transfers.transfers(trellis, *spans, best), strict=True):
        np.testing.assert_allclose(one - one.max(), other - other.max(), rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("joined_rows", [0, 9000])
def test_a_panel_whose_members_come_and_go(name, joined_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "JOINED_ROWS", joined_rows)
    rng = np.random.default_rng(1)
    listed, delisted = rng.integers(-300, 500, 40).clip(0), rng.integers(520, 1000, 40)
    t, ids = np.nonzero((listed <= np.arange(800)[:, None]) & (np.arange(800)[:, None] < delisted))
    x = hk.HMM(hk.Markov(MIXING), NORMAL).simulate(40 * 800, rng=rng)[1].reshape(40, 800)[ids, t]
    table = pl.DataFrame({"id": ids, "t": t, "x": x, "action": rng.choice(["a", "b"], len(x)), "w": 1 + ids % 3})
    table = table.filter((pl.col("id") % 7 > 0) | ~pl.col("t").is_between(290, 420))
    cuts, roles = (
        table["t"].to_numpy().searchsorted([300, 301, 400, 700]).tolist(),
        {"by": "id", "time": "t", "weights": "w"},
    )
    data = hk.read(written(table, tmp_path, cuts), **roles)
    assert len(data.sizes) == (4 if joined_rows else 5)
    assert_same_answers(MODELS[name], data, hk.Sequences(table, **roles))


@pytest.mark.parametrize("interleaved", [False, True])
def test_each_sequence_keeps_its_own_week(interleaved, tmp_path):
    days = np.arange(18_000, 18_200).astype("M8[D]")
    dates = [np.delete(days, 50), np.delete(days[np.is_busday(days)], 90)]
    table = pl.DataFrame({"id": np.repeat(["coin", "share"], list(map(len, dates))), "date": np.concatenate(dates)})
    table = table.with_columns(x=np.random.default_rng(0).normal(2, 2, len(table)))
    table, roles = table.sort("date") if interleaved else table, {"by": "id", "time": "date"}
    data = hk.read(written(table, tmp_path, (3, 199, 260)), **roles)
    assert_same_answers(MODELS["mixing"], data, hk.Sequences(table, **roles))


def test_a_holiday_is_a_hole_in_a_panel_with_a_shard_for_each_date(tmp_path):
    dates = np.delete(np.busday_offset("2024-01-01", np.arange(13)), 7)
    x = np.random.default_rng(0).normal(2, 2, (12, 2))
    table = pl.DataFrame({"id": ["a", "b"] * 12, "date": dates.repeat(2), "x": x.ravel()})
    data, model = hk.read(written(table, tmp_path, range(2, 24, 2)), by="id", time="date"), MODELS["mixing"]
    assert model.loglik(data) == pytest.approx(model.loglik(list(np.insert(x, 7, np.nan, 0).T)), rel=1e-11)


@pytest.mark.parametrize(
    ("days", "roles", "message", "cure"),
    [
        (np.arange(60) // 2, {}, "each 'ticker' at each 'date'", {"by": False}),
        (np.arange(60) // 2, {"time": "date"}, "each 'ticker' at each 'date'", {"by": False}),
        (-np.arange(60), {"by": "ticker"}, "run backwards", {"time": False}),
        (np.arange(60) * 7 % 60, {}, "back and forth", {"time": False}),
    ],
)
def test_an_order_or_ids_left_unsaid_are_not_misread(days, roles, message, cure, tmp_path):
    x = np.random.default_rng(0).normal(size=60)
    table = pl.DataFrame({"ticker": ["A", "B"] * 30, "date": days.astype("M8[D]"), "x": x})
    with pytest.raises(hk.DataError, match=message):
        hk.read(pattern := written(table, tmp_path, (40,)), **roles)
    fit = hk.fit(hk.read(pattern, **roles | cure), 2, columns="x", restarts=1, max_iter=2, tol=0)
    assert fit.loglik == pytest.approx(fit.model.loglik(hk.Sequences(table, **roles | cure)), rel=1e-11)


def test_a_model_looks_back_as_far_as_it_needs(table, tmp_path):
    whole, template = hk.Sequences(table.fill_nan(0.0), by="id"), hk.Regression(hk.Normal(), mean="~ lag(x, 70)")
    model = hk.fit(whole, 2, emission=template, columns="x", restarts=1, max_iter=2, tol=0, method="em").model
    data = hk.read(written(whole.table, tmp_path), by="id")
    assert model.loglik(data) == pytest.approx(model.loglik(whole), rel=1e-11)


def test_a_pass_reads_each_shard_once(table, tmp_path, monkeypatch):
    reads, rows = [], shards._rows
    monkeypatch.setattr(shards, "_rows", lambda pieces, *rest: reads.append(pieces[0]) or rows(pieces, *rest))
    data = hk.read(written(table.select("x"), tmp_path, (1100, 2200, 3300)))
    MODELS["mixing"].prepare(data)
    reads.clear()
    MODELS["mixing"].smooth(data)
    assert len(reads) == len(set(reads)) == 4


def test_a_fit_reads_little_data_once(table, tmp_path, monkeypatch):
    reads, rows = [], shards._rows
    monkeypatch.setattr(shards, "HELD_CELLS", len(table))
    monkeypatch.setattr(shards, "_rows", lambda pieces, *rest: reads.append(pieces[0]) or rows(pieces, *rest))
    MODELS["mixing"].prepare(data := hk.read(written(table.select("x"), tmp_path, (1100, 2200, 3300))))
    reads.clear()
    hk.fit(data, MODELS["mixing"], method="em", max_iter=3, tol=0)
    assert len(reads) == 4


def test_the_first_impossible_row_is_named(tmp_path):
    model = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Categorical([[0.5, 0.5, 0], [0.1, 0.9, 0]]))
    table = pl.DataFrame({"id": [0, 0, 0, 0, 1, 1, 1], "x": [0, 1, 0, 2, 2, 0, 1]})
    with pytest.raises(hk.DataError, match=r"sequence 0, row 1 of part-4\.parquet is impossible"):
        model.viterbi(hk.read(written(table, tmp_path, (2,)), by="id"))


def test_a_default_fit_finds_the_same_maximum_and_every_symbol(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 30_000)
    truth = hk.HMM(hk.Markov([[0.95, 0.05], [0.1, 0.9]]), hk.Categorical([[0.8, 0.1, 0.1], [0.1, 0.3, 0.6]], "abc"))
    rows = truth.simulate(120_000, rng=0)[1]
    rows[61_500] = "z"
    table = pl.DataFrame({"x": rows})
    fit, whole = hk.fit(hk.read(written(table, tmp_path, (70_000,))), 2), hk.fit(table, 2)
    assert fit.loglik == pytest.approx(whole.loglik, abs=1e-4)
    assert (fit.n_params, len(fit.data.sizes)) == (whole.n_params, 5)
    assert "120,000 rows" in str(fit)


@pytest.mark.parametrize("name", ["labelled", "labelled.parquet"])
def test_the_command_line_fits_and_decodes_to_files(name, table, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    pattern, model = str(written(table, tmp_path / "in")), str(tmp_path / "model.json")
    assert run(["fit", pattern, "--by", "id", "--columns", "x", "--states", "2", "-o", model, "--json"]) == 0
    whole = hk.Sequences(table, by="id")
    assert json.loads(capsys.readouterr().out)["loglik"] == pytest.approx(hk.load(model).loglik(whole), rel=1e-11)
    assert run(["decode", model, pattern, "-o", str(tmp_path / name)]) == 0
    found = pl.read_parquet(tmp_path / name)
    assert found.columns == [*table.columns, "state", "p(0)", "p(1)"]
    assert found["state"].equals(hk.load(model).viterbi(whole)["state"])
    assert {path.name for path in tmp_path.iterdir()} == {"in", "model.json", name}


def test_mistakes_are_named(table, tmp_path):
    model = MODELS["mixing"]
    with pytest.raises(hk.DataError, match="no Parquet file matches"):
        hk.read(tmp_path / "*.parquet")
    with pytest.raises(hk.DataError, match="sequence 's' goes back in 't'"):
        hk.read(written(table.reverse(), tmp_path), by="id", time="t")
    spoiled = table.with_columns(table["x"].clone().scatter(1435, np.inf))
    data = hk.read(written(spoiled, tmp_path), by="id")
    with pytest.raises(hk.DataError, match=r"row 5 of part-12\.parquet, column 'x': inf"):
        hk.decode(model, data, tmp_path / "out")
    assert not [path for path in tmp_path.iterdir() if path.suffix != ".parquet"]
    with pytest.raises(hk.DataError, match="needs all the rows in memory"):
        model.best_paths(data, 2)
