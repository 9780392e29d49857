"""Ids read as bytes group and number as Python's own dict does, in every layout."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk
from hmmkit.core.data import keys

# Sizes on both sides of each way to load a key, and long ones that differ only in the middle.
NAMES = ["", "a", "aa", "ab", "aaa", "aba", "é字", "a" * 8, "a" * 12, "a" * 13, "a" * 17]
NAMES += ["a" * 8 + "b" + "a" * 8, "a" * 40, "a" * 20 + "b" + "a" * 19]
RUNS = st.lists(st.tuples(st.sampled_from(NAMES), st.integers(1, 150)), min_size=2, max_size=12)


def tables(names):
    cut = len(names) // 2
    halves = names[:cut], names[cut:]
    for kind in (pa.string(), pa.large_string(), pa.string_view()):
        yield pa.table({"id": pa.chunked_array(halves, kind)})
    yield pa.table({"id": pa.chunked_array([pa.array(half, pa.string()).dictionary_encode() for half in halves])})
    for kind in (object, "str", "category"):
        yield pd.DataFrame({"id": names}, dtype=kind)
    for kind in (pl.String, pl.Categorical):
        yield pl.concat([pl.DataFrame({"id": half}, {"id": kind}) for half in halves], rechunk=False)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keys, "RUN_BLOCK", 211)
        patch.setattr(keys, "HASH_BLOCK", 3)
        yield


def check_groups(data, ids):
    rows = {}
    for row, id_ in enumerate(ids):
        rows.setdefault(id_, []).append(row)
    assert data.ids == list(rows)
    assert [part.tolist() for part in np.split(data.sorted(np.arange(len(ids))), data.offsets[1:-1])] == [
        *rows.values()
    ]
    assert (data.order is None) == (np.diff(np.concatenate(list(rows.values()))) == 1).all()


@given(RUNS)
def test_text_ids(runs):
    names = [name for name, count in runs for _ in range(count)]
    check_groups(hk.Sequences(np.zeros(len(names)), by=np.array(names)), names)
    for table in tables(names):
        check_groups(hk.Sequences(table[1:], by="id"), names[1:])


@given(st.lists(st.tuples(st.sampled_from([0, 1, -1, 127]), st.integers(1, 300)), min_size=1, max_size=12))
def test_numbers_as_ids(runs):
    ids = np.repeat(*zip(*runs, strict=True))
    signed_zeros = np.where((ids == 0) & (np.arange(len(ids)) % 2 == 0), -0.0, ids)
    for given_ids in (*map(ids.astype, ("i1", "i2", "i4", "i8", "f4", object)), signed_zeros):
        check_groups(hk.Sequences(np.zeros(len(ids)), by=given_ids), ids.tolist())


@given(st.lists(st.sampled_from([*NAMES, None]), min_size=3, max_size=30))
def test_symbols_with_nulls(names):
    for table in tables(names):
        distinct, codes = hk.Sequences(table[1:]).form.factorised("id")
        distinct = [None if pd.isna(name) else name for name in distinct]
        assert distinct == list(dict.fromkeys(names[1:])) and [distinct[code] for code in codes] == names[1:]


def test_long_decimals_as_ids():
    ids = [Decimal(10**18 + n) for n in (0, 0, 1)]
    for table in (pl.DataFrame({"id": ids}), pa.table({"id": ids})):
        check_groups(hk.Sequences(table, by="id"), ids)
