"""Results as tables, beside the input's own columns or its ids."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import hmmkit as hk
from hmmkit.files.labels import beside
from hmmkit.files.writing import format_for


def after_input(data: Any, added: pl.DataFrame, output: Path | None) -> pl.DataFrame:
    as_text = output is None or format_for(output)[0] in ("csv", "tsv")
    return beside(data.form.written if as_text else data.form.typed_without_loss(), added)


def ids_of(data: Any) -> pl.DataFrame:
    """A row for each sequence."""
    keys = list(data.by) if isinstance(data.by, list | tuple) else [data.by or "sequence"]
    return pl.DataFrame([id_ if len(keys) > 1 else (id_,) for id_ in data.ids or [1]], keys, orient="row")


def sequence_scores(model: Any, data: Any) -> pl.DataFrame:
    logliks, lag = model.loglik(data, per="sequence"), getattr(getattr(model, "chain", None), "lag", 1)
    if lag > 1:
        # Each sequence was scored as several interleaved ones.
        pieces = np.minimum(np.diff(hk.Sequences.of(data).offsets), lag)
        logliks = np.add.reduceat(logliks, np.cumsum(pieces) - pieces)
    return beside(ids_of(data), pl.DataFrame({"rows": np.diff(data.offsets), "loglik": logliks}))


def runs_of(data: Any, states: pl.Series) -> pl.DataFrame:
    """A row for each unbroken run of a state."""
    rows = data.sorted(np.arange(data.n_rows))
    starts = np.union1d(np.flatnonzero(np.diff(states.gather(rows).rle_id().to_numpy())) + 1, data.offsets[:-1])
    ends, table = np.append(starts[1:], data.n_rows) - 1, data.table
    sequence = np.searchsorted(data.offsets, starts, side="right") - 1
    if clock := data.time or ("position" if "position" in table.columns else None):
        first, last = table[clock].gather(rows[starts]), table[clock].gather(rows[ends])
    else:
        first, last = starts - data.offsets[sequence] + 1, ends - data.offsets[sequence] + 1
    runs = pl.DataFrame({"first": first, "last": last, "rows": ends - starts + 1}).hstack([states.gather(rows[starts])])
    return beside(ids_of(data)[sequence], runs) if data.by else runs
