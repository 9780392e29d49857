"""Every form of data gives the answer that plain arrays give."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk
from hmmkit.core.data.values import MANY, factorise

CHAIN = hk.Markov([[0.8, 0.2], [0.3, 0.7]], start=[0.9, 0.1], states=["low", "high"])
COUNTS = hk.HMM(CHAIN, hk.Poisson([1, 5]))
LEVELS = hk.HMM(CHAIN, hk.Normal([1, 5], [1, 2]))
WORDS = hk.HMM(CHAIN, hk.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], symbols=["a", "b", "c"]))
CODES = hk.HMM(CHAIN, hk.Categorical(WORDS.emission.probs))
PAIR = hk.HMM(CHAIN, {"x": LEVELS.emission, "word": WORDS.emission})
TABLES = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])

GAPPY = [0, 2, None, 1]
GAPPY_NUMBERS = [
    GAPPY,
    tuple(GAPPY),
    [0, 2.0, float("nan"), 1],
    [0, 2, pd.NA, 1],
    [[0], [2], None, [1]],
    np.array(GAPPY, object),
    np.array(GAPPY, np.float32),
    np.ma.masked_equal([0, 2, 99, 1], 99),
    *(pd.Series(GAPPY, dtype=kind) for kind in (float, object, "Int64", "Float32", "category", "int64[pyarrow]")),
    pd.DataFrame({"x": pd.array(GAPPY, "Int8")}),
    pl.Series(GAPPY),
    pl.DataFrame({"x": GAPPY}).lazy(),
    pl.Series(GAPPY).cast(pl.Decimal(5, 1)),
    pa.array(GAPPY),
    pa.chunked_array([GAPPY[:2], GAPPY[2:]]),
    pa.table({"x": GAPPY}),
    {"x": GAPPY},
    {"x": pd.Series(GAPPY, dtype="Int64")},
    [{"x": value} for value in GAPPY],
    np.array([(0,), (2,), (np.nan,), (1,)], [("x", float)]),
]


@pytest.mark.parametrize("data", GAPPY_NUMBERS, ids=range(len(GAPPY_NUMBERS)))
def test_missing_numbers_of_every_kind(data):
    for model in (COUNTS, LEVELS, CODES):
        assert model.loglik(data) == pytest.approx(model.loglik(np.array(GAPPY, float)), rel=1e-14)


TOKENS = ["a", "c", None, "b"]
GAPPY_TOKENS = [
    TOKENS,
    ["a", "c", np.nan, "b"],
    np.ma.masked_equal(list("acxb"), "x"),
    *(pd.Series(TOKENS, dtype=kind) for kind in (object, "str", "string", "category")),
    *(pd.DataFrame({"w": TOKENS}, dtype=kind) for kind in (object, "str", "string", "category")),
    *(pl.DataFrame({"w": TOKENS}, {"w": kind}) for kind in (pl.String, pl.Categorical, pl.Enum(["c", "b", "a"]))),
    pl.Series(TOKENS, dtype=pl.Categorical),
    pa.table({"w": TOKENS}),
    pa.table({"w": pa.array(TOKENS).dictionary_encode()}),
    pa.chunked_array([pa.array(TOKENS).dictionary_encode()]),
    pa.array(TOKENS).dictionary_encode(),
]


@pytest.mark.parametrize("data", GAPPY_TOKENS, ids=range(len(GAPPY_TOKENS)))
def test_missing_symbols_of_every_kind(data):
    assert WORDS.loglik(data) == pytest.approx(CODES.loglik(GAPPY), rel=1e-14)


def test_unusual_arrays_work_and_are_not_changed(tmp_path):
    x = np.array([0.0, 2, 1, 1, 2, 0])
    np.save(tmp_path / "x.npy", x)
    frozen = x.copy()
    frozen.setflags(write=False)
    typed = [x.astype(kind) for kind in (np.float16, np.float32, np.uint8, np.int16, np.uint64, ">f8", ">i4")]
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for model in (COUNTS, LEVELS, CODES):
        for data in (frozen, np.repeat(x, 2)[::2], x[::-1].copy()[::-1], x[:, None], mapped, *typed):
            writable = data.flags.writeable
            np.testing.assert_allclose(model.smooth(data), model.smooth(x), rtol=1e-14)
            assert np.array_equal(data.ravel(), x) and data.flags.writeable == writable


@pytest.mark.parametrize("data", [[0, -1], np.int8([0, -1]), pd.Categorical(["a", None]).codes, pl.Series([0, -1])])
def test_code_minus_one_is_never_the_last_symbol(data):
    with pytest.raises(hk.DataError, match=r"row 1.*-1"):
        CODES.loglik(data)


def test_lists_of_sequences():
    expected = [CODES.smooth([0, 2]), CODES.smooth([1, 1, 0])]
    for model, data in (
        (WORDS, [["a", "c"], ["b", "b", "a"]]),
        (WORDS, [np.array(["a", "c"]), ["b", "b", "a"]]),
        (CODES, [[0, 2], [1, 1, 0]]),
        (CODES, (np.array(part) for part in ([0, 2], [1.0, 1, 0]))),
        (CODES, [pd.Series([0, 2]), pl.Series([1, 1, 0])]),
        (CODES, [pl.DataFrame({"x": [0, 2]}), pl.DataFrame({"x": [1.0, 1, 0]})]),
    ):
        for found, wanted in zip(model.smooth(data), expected, strict=True):
            np.testing.assert_allclose(np.asarray(found), wanted)
    assert WORDS.loglik([["a", "c"], ["b", "b"]], per="sequence").shape == (2,)
    assert WORDS.loglik("acb") == WORDS.loglik(["a", "c", "b"])


@TABLES
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6), st.sampled_from("abc")), min_size=1, max_size=12))
def test_interleaved_ids_come_back_in_the_inputs_order(table, rows):
    ids, x, words = map(np.array, zip(*rows, strict=True))
    expected = np.empty((len(x), 2))
    for id_ in set(ids):
        own = ids == id_
        expected[own] = PAIR.smooth(np.array([x[own].tolist(), words[own].tolist()], object).T)
    for names in (ids, np.char.add("id", ids.astype(str)).tolist()):
        data = table({"word": words.tolist(), "id": names, "x": x, "other": x})
        found = PAIR.smooth(hk.Sequences(data, by="id"))
        assert type(found) is type(data)
        np.testing.assert_allclose(np.stack([found["low"], found["high"]], 1), expected)


def test_ids_in_several_columns_an_index_or_an_array():
    table = pd.DataFrame({"a": list("ppqpq"), "b": [1, 2, 1, 1, 1], "x": [0, 1, 7, 3, 5]})
    expected = COUNTS.loglik([[0, 3], [1], [7, 5]], per="sequence")
    for data in (
        hk.Sequences(table, by=["a", "b"]),
        hk.Sequences(table.set_index(["a", "b"]), by=("a", "b")),
        hk.Sequences(table["x"].to_numpy(), by=["u", "v", "w", "u", "w"]),
    ):
        np.testing.assert_allclose(COUNTS.loglik(pickle.loads(pickle.dumps(data)), per="sequence"), expected)
    assert hk.Sequences(table, by=["a", "b"]).ids == [("p", 1), ("p", 2), ("q", 1)]


def test_pandas_results_keep_the_index():
    series = pd.Series([0, 7, 6], index=list("xyz"))
    assert COUNTS.viterbi(series).to_dict() == {"x": "low", "y": "high", "z": "high"}
    assert list(COUNTS.filter(series.to_frame()).index) == list("xyz")


def test_empty_labels_are_unknown():
    blank, absent = (hk.Sequences([0, 7, 6], labels=["high", unknown, unknown]) for unknown in ("", None))
    assert COUNTS.loglik(blank) == COUNTS.loglik(absent) < COUNTS.loglik([0, 7, 6])


@TABLES
def test_faults_in_tables_are_placed(table):
    with pytest.raises(hk.DataError, match="no column 'word'"):
        PAIR.loglik(table({"x": [1.0]}))
    with pytest.raises(hk.DataError, match=r"sequence 'b', row 1, column 'x': -3"):
        COUNTS.loglik(hk.Sequences(table({"id": list("aba"), "x": [1, -3, 2]}), by="id"))
    with pytest.raises(hk.DataError, match=r"row 2, column 'x': 'oops' is not a number"):
        LEVELS.loglik(table({"x": ["1", "2", "oops"]}))
    for ids in (["a", None, "a"], [1, None, 1]):
        with pytest.raises(hk.DataError, match=r"row 1, column 'id': the sequence id is missing"):
            hk.Sequences(table({"id": ids, "x": [1, 2, 3]}), by="id")
    with pytest.raises(hk.DataError, match=r"row 1, column 'w'.*one weight"):
        hk.Sequences(table({"w": [1, 2], "x": [1, 2]}), weights="w")
    with pytest.raises(hk.DataError, match="is not a number"):
        LEVELS.loglik(table({"x": np.array(["2020-01-01"], "M8[ns]")}))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no rows"),
        (np.zeros((2, 2, 2)), {}, "shape"),
        ([np.zeros(2), np.zeros((2, 2))], {}, "sequence 1 has shape"),
        ([[1, 2], []], {}, "sequence 1 needs at least one row"),
        (np.zeros(6), {"lengths": [2, 2]}, "sum to 4"),
        (np.zeros(6), {"lengths": [8, -2]}, r"lengths\[1\] is -2"),
        (np.zeros(2), {"by": "id"}, "no column names"),
        (np.zeros(2), {"labels": [1]}, "1 values"),
        ({"a": [1], "b": [1, 2]}, {}, "one length"),
        ("quakes.csv", {}, r"names a file: use hk\.read"),
        (__file__, {}, "names a file"),
        (pd.DataFrame({"id": [1]}).groupby("id"), {}, r"Sequences\(table, by="),
        (pl.DataFrame({"id": [1]}).group_by("id"), {}, r"Sequences\(table, by="),
        (3.0, {}, "cannot read data of type float"),
    ],
)
def test_bad_shapes(data, options, message):
    with pytest.raises(hk.DataError, match=message):
        hk.Sequences(data, **options)


def test_long_lists_are_read_as_short_ones_are():
    for odd in (2.5, None, True, np.float32(0.5), 2**60):
        for usual in (1, 1.5):
            found = hk.Sequences([usual] * MANY + [odd]).form.values.astype(float)
            np.testing.assert_array_equal(found[-2:], np.array([usual, odd], float))
    for last in ([2.5, 3], [None, 3]):
        np.testing.assert_array_equal(
            hk.Sequences([[1, 2]] * MANY + [last]).form.values[-1].astype(float), np.array(last, float)
        )
    for usual in (1, 1.5):
        with pytest.raises(hk.DataError, match=f"row {MANY}.*'2' is not a number"):
            LEVELS.loglik([usual] * MANY + ["2"])
    words = " ".join(f"w{n % 950}" for n in range(MANY)).split()
    for tokens in (words, [*words, None], [*words, 7, "7", "\ud800"], ["a", 1, 1.0, ("a",), None] * MANY):
        distinct, codes = factorise(hk.Sequences(tokens).form.values)
        assert distinct == list(dict.fromkeys(tokens)) and [distinct[code] for code in codes] == tokens


def test_text_in_the_middle_of_a_list_does_not_turn_numbers_into_text():
    with pytest.raises(hk.DataError, match=r"sequence 1, row 0.*'a' is not a number"):
        LEVELS.loglik([np.ones(2), np.array(["a"]), np.ones(2)])


@TABLES
def test_large_tables_agree_with_arrays(table, monkeypatch):
    """Blocks are made small, so that every threaded copy has seams."""
    monkeypatch.setattr("hmmkit.core.data.copying.JOB_CELLS", 300)
    monkeypatch.setattr("hmmkit.core.data.libraries.JOB_CELLS", 300)
    rng, days = np.random.default_rng(0), np.busday_offset("2020-01-01", np.arange(700))
    x = rng.poisson(3, (3, 700, 2)).astype(float)
    x[:, 1:-1][rng.random((3, 698)) < 0.04] = np.nan
    model = hk.HMM(CHAIN, hk.Normal([[1, 2], [5, 4]], np.ones((2, 2))), columns=("a", "b"))
    ids, rows = rng.permutation(np.argwhere(~np.isnan(x[..., 0]))).T
    columns = {"id": ids, "day": days[rows], "a": x[ids, rows, 0], "b": x[ids, rows, 1].astype(np.int32)}
    data = hk.Sequences(table(columns), by="id", time="day")
    np.testing.assert_allclose(np.asarray(model.smooth(data)), np.array(model.smooth(list(x)))[ids, rows])
    assert np.asarray(model.viterbi(data)["state"]).tolist() == np.array(model.viterbi(list(x)))[ids, rows].tolist()
    in_order = hk.Sequences(table({k: v[np.lexsort((rows, ids))] for k, v in columns.items()}), by="id", time="day")
    assert model.loglik(in_order) == pytest.approx(model.loglik(list(x)), rel=1e-12)
    np.testing.assert_array_equal(hk.Sequences.of(in_order).times, np.tile(days, 3))
    assert in_order.times_after(2, 1) == np.busday_offset(days[-1], 1)
    assert model.loglik(np.asfortranarray(x[0])) == model.loglik(x[0])


def test_columns_of_several_levels_get_plain_names():
    def names(*levels):
        return hk.Sequences(pd.DataFrame(0, [0], pd.MultiIndex.from_product(levels))).names

    assert names(["Open", "Close"], ["SPY"]) == ("Open", "Close") and names(["Close"], ["SPY"]) == ("Close",)
    assert names(["Open", "Close"], ["A", "B"])[1:3] == ("Open_B", "Close_A")
