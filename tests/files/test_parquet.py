"""Parquet as other programs write it, in one file and in shards."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hmmkit as hk
from hmmkit.files import shards

MODEL = hk.HMM(hk.Markov([[0.9, 0.1], [0.3, 0.7]]), hk.Normal([0, 2], [1, 1]), "x")
# Working days with a holiday, across the start of summer time. Quarters are exact in every type of number.
DAYS = pd.bdate_range("2024-02-19", periods=41).delete(20)
X = np.random.default_rng(0).integers(-8, 16, 80) / 4
TABLE = pd.DataFrame({"id": ["a", "b"] * 40, "t": DAYS.repeat(2), "x": X})
EXPECTED = MODEL.loglik([np.insert(own, 20, np.nan) for own in X.reshape(40, 2).T], per="sequence")


def cast(name, kind):
    def write(part, path):
        table = pa.Table.from_pandas(part, preserve_index=False)
        pq.write_table(table.set_column(table.column_names.index(name), name, table[name].cast(kind)), path)

    return write


def plain(part, path):
    part.to_parquet(path, index=False)


WRITERS = {
    "categories": lambda part, path: part.astype({"id": "category"}).to_parquet(path),
    "decimal": lambda part, path: part.assign(x=part.x.map(Decimal)).to_parquet(path),
    "float32": cast("x", pa.float32()),
    "float16": cast("x", pa.float16()),
    "date": cast("t", pa.date32()),
    "milliseconds": cast("t", pa.timestamp("ms")),
    "int96": lambda part, path: part.to_parquet(path, use_deprecated_int96_timestamps=True, store_schema=False),
    "zone": lambda part, path: part.assign(t=part.t.dt.tz_localize("Europe/Berlin")).to_parquet(path),
    "text dates": lambda part, path: part.astype({"t": str}).to_parquet(path),
    "index": lambda part, path: part.set_index(["t", "id"]).to_parquet(path),
    "unnamed index": lambda part, path: part.set_axis(part.index.to_numpy() ** 2).to_parquet(path),
    "column order": lambda part, path: part[["x", "t", "id"]].to_parquet(path),
    "row groups": lambda part, path: part.to_parquet(path, row_group_size=7, compression="gzip"),
}


def check(path):
    data = hk.read(path, by="id", time="t")
    assert (data.names, data.ids) == (("x",), ["a", "b"])
    np.testing.assert_allclose(MODEL.loglik(data, per="sequence"), EXPECTED, rtol=1e-11)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("joined_rows", [0, 100])
def test_ways_to_write_one_table(kind, joined_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "JOINED_ROWS", joined_rows)
    WRITERS[kind](TABLE, tmp_path / "whole.pq")
    check(tmp_path / "whole.pq")
    pd.DataFrame().to_parquet(tmp_path / "0.parquet")
    TABLE[:0].astype(object).to_parquet(tmp_path / "2.parquet")
    WRITERS[kind](TABLE[:39], tmp_path / "1.parquet")
    # Most kinds can be mixed with the usual one.
    (WRITERS[kind] if kind in ("zone", "text dates") else plain)(TABLE[39:], tmp_path / "3.parquet")
    check(tmp_path)


def test_folders_named_for_the_ids(tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["id"], index=False)
    check(tmp_path)


def test_a_shard_with_no_values_or_with_whole_numbers(tmp_path):
    for number, values in enumerate([[None, None], [1, 2], [0.5]]):
        pl.DataFrame({"x": values}).write_parquet(tmp_path / f"{number}.parquet")
    assert MODEL.loglik(hk.read(tmp_path)) == pytest.approx(MODEL.loglik([None, None, 1, 2, 0.5]))


@pytest.mark.parametrize("other", [TABLE.assign(id=[1, 2] * 40), TABLE.assign(t=TABLE.t.dt.tz_localize("UTC"))])
def test_types_that_cannot_be_mixed_are_named(other, tmp_path):
    plain(TABLE[:40], tmp_path / "0.parquet")
    plain(other[40:], tmp_path / "1.parquet")
    with pytest.raises(hk.DataError, match=r"is of type .* in .*1\.parquet"):
        hk.read(tmp_path, by="id", time="t")
