"""Rows cut into no more bins than a picture has pixels."""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError

MOST_BINS = 1200
# Shares of states flicker if their bins are as narrow as pixels.
SHARE_BINS = 300
# Up to this many rows are drawn as a line over their states.
MOST_LINED = 6000


class Bins(NamedTuple):
    """Runs of consecutive rows, and where they lie along the horizontal axis."""

    starts: Ints  # (B,), each one's first row
    x: Any  # (B,), its middle
    edges: Any  # (B + 1,)
    counts: Ints
    title: Any

    def means(self, values: Floats) -> Floats:
        return np.add.reduceat(values[: self.starts[-1] + self.counts[-1]], self.starts) / self.counts[:, None]

    def shares(self, codes: Ints, size: int) -> Floats:
        """(B, size): how much of each bin has each code."""
        cells = np.arange(len(self.starts)).repeat(self.counts) * size + codes[self.span]
        return np.bincount(cells, minlength=len(self.starts) * size).reshape(-1, size) / self.counts[:, None]

    @property
    def span(self) -> slice:
        return slice(self.starts[0], self.starts[-1] + self.counts[-1])


def bins_of(data: Sequences, rows: slice | None, most: int = MOST_BINS) -> Bins:
    """Along time for one sequence that has times. Several lie end to end, along their rows."""
    begin, end, stride = (rows or slice(None)).indices(data.n_rows) if isinstance(rows, slice | None) else (0, 0, 0)
    if end <= begin or stride != 1:
        raise DataError(f"rows must be a slice of the {data.n_rows:,} rows, such as slice(0, 100), not {rows!r}")
    timed = data.times is not None and len(data) == 1 and data.times[begin] < data.times[end - 1]
    x: Any = data.times[begin:end] if timed else np.arange(begin, end)
    x = x.astype("M8[us]") if x.dtype.kind == "M" else x / np.timedelta64(1, "s") if x.dtype.kind == "m" else 1.0 * x
    starts = np.arange(0, len(x), -(-len(x) // most))
    counts, half = np.diff(starts, append=len(x)), (x[-1] - x[0]) / (2 * (len(x) - 1)) if len(x) > 1 else 0.5
    inner = x[starts[1:] - 1] + (x[starts[1:]] - x[starts[1:] - 1]) / 2
    edges = np.concatenate([[x[0] - half], inner, [x[-1] + half]])
    title = (data.time or "time") if timed else "row" if len(data) == 1 else f"row ({len(data):,} sequences end to end)"
    return Bins(begin + starts, x[starts + counts // 2], edges, counts, title)


def share_bins(data: Sequences, rows: slice | None) -> Bins:
    bins = bins_of(data, rows)
    return bins if bins.counts.sum() <= MOST_LINED else bins_of(data, rows, SHARE_BINS)
