"""The picture of a forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.forecast.ahead import Forecast
from hmmkit.plot.bins import bins_of
from hmmkit.plot.marks import date_ticks, stack, trace
from hmmkit.plot.rows import rows_of, variable, with_part
from hmmkit.plot.style import DISTINCT, axes, label, side_legend, state_legend


def forecast(
    ahead: Any,
    data: Any = None,
    *,
    column: Any = None,
    levels: float | Sequence[float] = (0.5, 0.8, 0.95),
    past: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A fan of central intervals around the mean, after the last `past` rows of `data` if that is given.

    For a column of symbols, their probabilities are stacked instead.
    """
    if isinstance(ahead, list):
        raise ModelError("this picture shows the forecast of one sequence; pick it by position or from .by_id")
    with_part(ahead, "sample", "what a model's forecast() returns")
    widest_first = np.sort(np.ravel(levels))[::-1]
    if not ((widest_first > 0) & (widest_first < 1)).all():
        raise ModelError(f"levels must lie between 0 and 1, as in 0.95, not {levels!r}")
    if isinstance(ahead, Forecast):
        if column is not None and column not in ahead.columns:
            raise DataError(f"the forecast has no column {column!r}; it has {list(ahead.columns)!r:.200}")
        ahead = ahead[ahead.columns[0] if column is None else column]
        column = ahead.columns[0]
        if ahead.symbols is not None:
            return _symbols(axes(ax, 7, 3), ahead)
    ax, times = axes(ax, 9, 3.4), getattr(ahead, "times", None)

    def own(values: Any) -> Any:
        return np.reshape(values, (len(values), -1))[:, 0 if isinstance(ahead, Forecast) else column or 0]

    mean = own(ahead.mean)
    x, names = np.arange(1, len(mean) + 1), ("steps ahead", column if isinstance(column, str) else "value")
    if data is not None:
        source = ahead if isinstance(ahead, Forecast) else None
        rows = rows_of(source, data, 0 if source is None or source.id is None else source.id)
        times = rows.times_after(0, len(mean)) if times is None else times
        if times is None or rows.times is None or times.dtype.kind == "m":
            rows.times, times, x = None, None, rows.n_rows + np.arange(len(mean))
        bins = bins_of(rows, slice(-(past or max(60, 4 * len(mean))), None))
        shown = variable(getattr(source, "model", None), rows, column)
        trace(ax, rows, bins, shown.numbers())
        names = (bins.title, shown.title)
    if times is not None and times.dtype.kind != "m":
        x = times.astype("M8[us]") if times.dtype.kind == "M" else times
        names = ("time", names[1]) if data is None else names
    # One step has no width to fill, so it is drawn as bars.
    band, handles = ax.fill_between if len(x) > 1 else ax.vlines, []
    for depth, level in enumerate(widest_first):
        low, high = own(ahead.quantile((1 - level) / 2)), own(ahead.quantile((1 + level) / 2))
        band(x, low, high, color=DISTINCT[0], alpha=0.2, linewidth=0 if len(x) > 1 else 8)
        handles.append(Patch(facecolor=DISTINCT[0], alpha=1 - 0.8 ** (depth + 1), label=f"{100 * level:g}%"))
    line = ax.plot(x, mean, color=DISTINCT[0], label="mean", marker="o" * (len(x) == 1))
    ax.set(xlabel=label(names[0], 40), ylabel=label(names[1], 40))
    ax.margins(x=0.01)
    date_ticks(ax, x)
    side_legend(ax, [*line, *handles[::-1]], "forecast")
    return ax


def _symbols(ax: Axes, ahead: Forecast) -> Axes:
    shares, names = ahead.probabilities, list(ahead.symbols or ())
    if len(names) > len(DISTINCT):
        likeliest = np.argsort(-shares.sum(0))[: len(DISTINCT) - 1]
        shares, names = shares[:, likeliest], [*(names[m] for m in likeliest), "others"]
        shares = np.column_stack([shares, 1 - shares.sum(1)])
    stack(ax, np.arange(ahead.steps + 1) + 0.5, shares)
    ax.set(xlim=(0.5, ahead.steps + 0.5), ylim=(0, 1), xlabel="steps ahead", ylabel="probability")
    date_ticks(ax, np.arange(2))
    state_legend(ax, names, label(ahead.columns[0] or "symbol"))
    return ax
