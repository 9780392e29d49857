import copy
import datetime
import gc
import json
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hard_cases import CASES as HARD_CASES
from hard_cases import model_and_rows
from live_cases import CASES, ONWARD, P2, ROWS, case, normal, one_by_one, whole

import hmmkit as hk
from hmmkit.models.stream.bank import Bank


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=0, atol=1e-12)


def through_json(live):
    return live.model.stream(resume=json.loads(json.dumps(live.checkpoint(), allow_nan=False)))


def open_ended(model):
    """A constraint on the last state has no meaning while rows keep coming."""
    chain = model.chain
    return model if chain.final_weights() is None else hk.HMM(hk.Markov(chain.transitions, chain.start), model.emission)


@pytest.mark.parametrize("name", CASES)
def test_updates_equal_the_batch_filter_across_checkpoints(name):
    model, rows, time = case(name)
    live, resumed = model.stream(time=time), through_json(model.stream(time=time))
    found, surprise = [], []
    for at, row in enumerate(one_by_one(rows)):
        found.append(live.update(row))
        surprise.append(live.surprise)
        np.testing.assert_array_equal(resumed.update(row), found[-1])
        if at in (0, 1, 7, 20):
            resumed = through_json(resumed)
    data = whole(rows, time)
    close(found, model.filter(data))
    close(surprise, -np.ravel(open_ended(model).loglik(data, per="step")))
    assert resumed.loglik == live.loglik == pytest.approx(open_ended(model).loglik(data), rel=1e-13)
    assert live.n_rows == ROWS


@pytest.mark.parametrize("name", CASES)
def test_blocks_with_a_lag_equal_the_smoother_of_the_rows_so_far(name):
    model, rows, time = case(name)
    live, steps = model.stream(lag=4, time=time), []
    for begin, end in ((0, 1), (1, 3), (3, 3), (3, 31), (31, ROWS)):
        steps.append(live.feed(rows[begin:end]))
        live = through_json(live)
    filtered, smoothed, _ = map(np.concatenate, zip(*steps, strict=True))
    close(filtered, model.filter(whole(rows, time)))
    assert np.isnan(smoothed[:4]).all()
    for end in (5, 32, ROWS):
        expected = np.asarray(open_ended(model).smooth(whole(rows[:end], time)))
        close(smoothed[end - 1], expected[-5])
    close(live.recent(), expected[-5:])
    close(live.smoothed, expected[-5])
    close(live.probabilities, expected[-1])


@pytest.mark.parametrize("name", CASES)
def test_interleaved_ids_are_followed_apart(name):
    model, rows, time = case(name)
    ids = np.random.default_rng(1).choice(["a", "b", "c"], ROWS)
    many = model.stream(by="id", time=time)
    found = [many.feed(rows[:20], ids=ids[:20]).filtered]
    many = through_json(many)
    found += [[many.update(row, id=id_)] for row, id_ in zip(one_by_one(rows[20:30]), ids[20:30], strict=True)]
    found.append(many.feed(rows[30:], ids=list(ids[30:])).filtered)
    for id_ in "abc":
        own = whole(rows[np.flatnonzero(ids == id_)], time)
        close(np.concatenate(found)[ids == id_], model.filter(own))
        assert many[id_].loglik == pytest.approx(open_ended(model).loglik(own))


@pytest.mark.parametrize("hard", HARD_CASES, ids=lambda hard: hard["name"])
def test_hard_cases(hard):
    model, rows = model_and_rows(hard)
    live, loglik = model.stream(), float(hard["expected"]["log_likelihood"])
    if loglik == -np.inf:
        with pytest.raises(hk.DataError, match=r"row \d+ is impossible"):
            live.extend(rows)
        assert live.n_rows == 0
        return
    found = [live.extend(rows[: len(rows) // 2])]
    live = through_json(live)
    found.append(live.extend(rows[len(rows) // 2 : -1]))
    found = np.vstack([*found, live.update(rows[-1])])
    assert live.loglik == pytest.approx(loglik, rel=1e-9, abs=1e-9)
    for row, law in hard["expected"]["filtered"].items():
        np.testing.assert_allclose(found[int(row)], law, rtol=0, atol=1e-8)


def test_a_state_comes_back_from_below_the_smallest_float():
    model = hk.HMM(hk.Markov(np.eye(2)), hk.Normal([0, 10], 1))
    live = model.stream(lag=60)
    for row in [0.0] * 30:
        assert live.update(row)[0] > 0.5
    assert live.probabilities[1] == 0  # it is exp(-1500)
    live = through_json(live)
    for row in [10.0] * 30 + [5.0]:
        law = live.update(row)
    close(law, [0.5, 0.5])
    close(live.smoothed, [0.5, 0.5])


def test_long_blocks_agree_with_single_rows():
    model = case("normal")[0]
    rows = model.simulate(50_000, rng=2).observations
    live = model.stream()
    found = np.vstack([live.extend(rows[:20_000]), live.update(rows[20_000]), live.extend(rows[20_001:])])
    close(found, model.stream(lag=1).extend(rows))
    assert live.loglik == pytest.approx(model.loglik(rows), rel=1e-13)
    assert live.surprise == pytest.approx(-model.loglik(rows, per="step")[-1])


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("normal", np.inf, "row 5.*not finite"),
        ("normal", "1.5", "row 5.*not a number"),
        ("normal", [1.0, 2.0], "2 columns"),
        ("columns", 1.0, "1 column"),
        ("columns", ["1", "2"], "not a number"),
        ("gamma", -1.0, "row 5.*not positive"),
        ("counts", -1, "row 5.*not a count"),
        ("counts", 2.5, "row 5.*not a count"),
        ("symbols", "z", "row 5.*'z'"),
        ("mixed", {"y": 1.0, "n": 2}, "no column 'word'"),
        ("autoregression", "x", "row 5.*not a number"),
    ],
)
def test_a_bad_row_changes_nothing(name, bad, message):
    model, rows, _ = case(name)
    live = model.stream(lag=2)
    live.extend(rows[:5])
    before = live.checkpoint()
    with pytest.raises(hk.DataError, match=message):
        live.update(bad)
    assert live.checkpoint() == before


def test_an_impossible_row_changes_nothing_and_opens_no_stream():
    many = hk.HMM(hk.Markov(ONWARD, [1, 0, 0]), hk.Categorical(np.eye(3))).stream(by="id", lag=1)
    many.feed([0, 0, 1], ids=["a", "b", "a"])
    before = many.checkpoint()
    with pytest.raises(hk.DataError, match="stream 'a', row 2 is impossible"):
        many.feed([0, 0, 0], ids=["b", "new", "a"])
    with pytest.raises(hk.DataError, match="stream 'b', row 1 is impossible"):
        many.update(2, id="b")
    with pytest.raises(hk.DataError, match="no id"):
        many.update(0)
    assert many.checkpoint() == before


@pytest.mark.parametrize("name", ["normal", "columns", "correlated", "counts", "symbols", "mixed", "hamilton"])
def test_none_is_a_missing_row(name):
    model, rows, _ = case(name)
    live = model.stream()
    close(live.update(None), model.chain.start)
    law = np.asarray(live.extend(rows[:5]))[-1]
    close(live.update(None), law @ model.chain.transitions)
    assert live.surprise == pytest.approx(0, abs=1e-15)


def test_partly_missing_rows_and_the_forms_of_a_row():
    model = hk.HMM(case("correlated")[0].chain, case("correlated")[0].emission, ("a", "b"))
    rows = [[1.0, 2.0], (0, 1), np.array([np.nan, 1.0]), {"b": None, "a": 2, "note": "x"}, pd.Series({"b": 1, "a": 3})]
    live = model.stream()
    close(
        [live.update(row) for row in rows], model.filter(np.array([[1, 2], [0, 1], [np.nan, 1], [2, np.nan], [3, 1]]))
    )


def test_a_bare_price_is_not_taken_for_a_return():
    model, rows, _ = case("returns")
    live = model.stream()
    live.extend(rows[:5])
    with pytest.raises(hk.DataError, match="'close'"):
        live.update(101.0)
    prices = pd.Series(rows["close"].to_numpy(), name="close")
    close(model.forecast(prices, 2).states, model.forecast(rows, 2).states)


def test_tables_come_back_as_tables():
    model = case("normal")[0]
    frame = pd.DataFrame({"id": [7, 8, 7], "y": [0.1, 2.0, 1.0]}, index=list("xyz"))
    found = model.stream(by="id").extend(frame)
    pd.testing.assert_frame_equal(found, model.filter(hk.Sequences(frame, by="id")), atol=1e-12)


@pytest.mark.parametrize("name", ["normal", "autoregression"])
def test_holes_are_crossed_as_missing_rows(name):
    model = case(name)[0]
    days = np.busday_offset("2024-01-01", np.delete(np.arange(40), [20, 21, 30]))
    frame = pl.DataFrame({"date": days, "y": np.random.default_rng(0).normal(size=len(days))})
    live = model.stream(time="date")
    found = [live.extend(frame[:20])]
    live = through_json(live)
    found += [[live.update(row)] for row in frame[20:25].to_dicts()] + [live.extend(frame[25:])]
    close(np.concatenate(found), model.filter(hk.Sequences(frame, time="date")))
    assert live.n_rows == 40
    assert live.forecast(1).times[0] == np.busday_offset("2024-01-01", 40)
    with pytest.raises(hk.DataError, match="comes before"):
        live.update({"date": datetime.date(2024, 1, 3), "y": 0.0})


@pytest.mark.parametrize("name", ["normal", "autoregression", "regression"])
@pytest.mark.parametrize("first", [5, 0.5, datetime.datetime(2024, 1, 1), np.datetime64("2024-01-01")])
def test_single_rows_with_times_need_a_table_only_at_holes(name, first, monkeypatch):
    model, steps = case(name)[0], np.delete(np.arange(30), [15, 16])
    step = 1 if isinstance(first, int | float) else datetime.timedelta(1)
    times = [
        first + int(count) * (step if type(first) is not np.datetime64 else np.timedelta64(1, "D")) for count in steps
    ]
    values = np.random.default_rng(0).normal(size=(28, 2)).tolist()
    rows = [
        {"at": at, "y": y} | ({"x": x} if name == "regression" else {})
        for at, (x, y) in zip(times, values, strict=True)
    ]
    live, by_block = (model.stream(time="at", step=step) for _ in range(2))
    truth = by_block.extend({key: np.array([row[key] for row in rows]) for key in rows[0]})
    blocks, take = [], Bank.take
    monkeypatch.setattr(Bank, "take", lambda *given: blocks.append(1) or take(*given))
    close([live.update(row) for row in rows], truth)
    assert live.n_rows == 30
    assert len(blocks) <= 6
    with pytest.raises(hk.DataError, match="comes before"):
        live.update(rows[-2])


def test_a_step_that_cannot_be_seen_must_be_given():
    model = case("normal")[0]
    with pytest.raises(hk.ModelError, match="step="):
        model.stream().update(0.5, time=3)
    live = model.stream(step=2)
    close([live.update(0.5, time=2), live.update(1.5, time=8)], model.filter([0.5, None, None, 1.5])[[0, 3]])
    with pytest.raises(hk.DataError, match="hole"):
        live.update(0.0, time=10**12)


def test_memory_stays_constant():
    model = hk.HMM(hk.Markov(P2), hk.Poisson([2, 7]))
    many = model.stream(by="id", lag=3)

    def follow(ids):
        for id_ in ids:
            many.feed([1, 2, 3], ids=[id_, "steady", id_])
            many.update(4, id="steady")
            del many[id_]

    def held():
        gc.collect()
        sys._clear_internal_caches()  # it keeps a few thousand attribute names alive
        return tracemalloc.get_traced_memory()[0]

    follow(range(50))
    tracemalloc.start()
    follow(range(50, 150))
    early = held()
    follow(range(150, 750))
    grown = held() - early
    tracemalloc.stop()
    assert grown < 5000
    assert list(many) == ["steady"]


def test_threads_pickles_and_copies():
    model, rows, _ = case("normal")
    many = model.stream(by="id")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda id_: [many.update(row, id=("site", id_)) for row in rows], range(8)))
    close(found, [model.filter(rows)] * 8)
    assert pickle.loads(pickle.dumps(many)).checkpoint() == many.checkpoint()
    alone = copy.copy(many["site", 3])
    alone.update(0.0)
    assert (alone.n_rows, many["site", 3].n_rows) == (ROWS + 1, ROWS)


def test_bad_options_and_checkpoints():
    model = case("normal")[0]
    live = model.stream(lag=2)
    live.update(0.0)
    saved = live.checkpoint()
    for options, message in [
        ({"lag": -1}, "lag must"),
        ({"lag": 10**9}, "shorter lag"),
        ({"resume": {}}, "checkpoint"),
        ({"resume": saved, "lag": 3}, "lag=2"),
        ({"resume": saved | {"lag": 5}}, "damaged"),
        ({"resume": saved | {"carried": None}}, "damaged"),
    ]:
        with pytest.raises(hk.ModelError, match=message):
            model.stream(**options)
    with pytest.raises(hk.ModelError, match="another model"):
        hk.HMM(model.chain, hk.Normal([0, 1, 2], 1)).stream(resume=saved)
    with pytest.raises(hk.DataError, match="2 sequences"):
        hk.HMM(hk.Markov(P2), normal()).stream().extend([np.zeros(2), np.zeros(3)])


def test_a_checkpoint_outlives_the_model_object(tmp_path):
    model, rows, _ = case("mixed")
    live = model.stream()
    live.extend(rows)
    hk.save(model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json").stream(resume=live.checkpoint()).loglik == live.loglik
