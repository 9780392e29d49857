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
        (3.0, {}, "cannot read data from a float"),
    ],
)
def test_bad_shapes(data, options, message):
    with pytest.raises(hk.DataError, match=message):
        hk.Sequences(data, **options)


@given(st.lists(st.tuples(st.sampled_from(["", "a", "aa", "ab", "é", "a long name"]), st.integers(1, 300)), min_size=2))
def test_long_columns_of_text_ids(runs):
    names = np.repeat(*zip(*runs, strict=True))
    expected = hk.Sequences(np.zeros(len(names) - 1), by=names[1:])
    cut = len(names) // 2
    chunked = (pa.chunked_array([names[:cut], names[cut:]], kind) for kind in (pa.string(), pa.large_string()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hmmkit.core.data.tables.KERNEL_ROWS", 1)
        for table in (
            *(pa.table({"id": ids}) for ids in chunked),
            pd.DataFrame({"id": names}),
            pl.DataFrame({"id": names}),
        ):
            found = hk.Sequences(table[1:], by="id")
            assert found.ids == expected.ids and np.array_equal(found.offsets, expected.offsets)
            assert np.array_equal(found.order, expected.order)
