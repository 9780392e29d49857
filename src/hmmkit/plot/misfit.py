"""Pictures of residuals, which show where a model does not fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import DataError, ModelError
from hmmkit.plot.bins import bins_of
from hmmkit.plot.marks import time_axis, trace
from hmmkit.plot.rows import InOrder, model_of, rows_of, variable, with_part
from hmmkit.plot.style import DISTINCT, FAINT, INK, axes, label


def one_for_each_step(model: Any, values: Floats, offsets: Ints) -> tuple[Floats, Ints]:
    """Where a step spans several rows, only residuals that far apart are independent under the right model."""
    if (lag := getattr(getattr(model, "chain", None), "lag", 1)) == 1:
        return values, offsets
    return values[_places(offsets) % lag == 0], np.append(0, np.cumsum(-(-np.diff(offsets) // lag)))


def _places(offsets: Ints) -> Ints:
    """Each row's number within its sequence."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def autocorrelations(values: Floats, offsets: Ints, lags: int) -> tuple[Floats, Ints]:
    """At lags 1 to `lags`, and the pairs behind each. No pair spans two sequences or holds a missing value."""
    seen = np.isfinite(values)
    centred = np.where(seen, values - values[seen].mean(), 0)
    place = _places(offsets)
    sums, pairs = np.zeros(lags), np.zeros(lags, int)
    for lag in range(1, min(lags, len(values) - 1) + 1):
        later = seen[lag:] & (place[lag:] >= lag)
        sums[lag - 1], pairs[lag - 1] = (centred[lag:] * later) @ centred[:-lag], np.count_nonzero(later & seen[:-lag])
    return sums / np.maximum(pairs, 1) / (centred @ centred / seen.sum() or 1), pairs


def residuals(
    model: Any, data: Any = None, *, kind: str = "quantiles", column: Any = None, ax: Axes | None = None
) -> Axes:
    """One column's pseudo-residuals, which are independent and standard normal if the model is right.

    `kind` is "quantiles" (against the normal's), "autocorrelation" (of them and of their sizes) or "time".
    """
    if kind not in ("quantiles", "autocorrelation", "time"):
        raise ModelError(f'kind must be "quantiles", "autocorrelation" or "time", not {kind!r}')
    with_part(model_of(model), "residuals", "a model that has residuals, or its fit")
    data, model = rows_of(model, data), model_of(model)
    own = variable(model, data, column)
    values = np.reshape(model.residuals(data), (data.n_rows, -1))[:, own.position]
    if kind == "time":
        return _along_time(values, data, own.title, axes(ax, 9, 2.8))
    values, offsets = one_for_each_step(model, values, data.offsets)
    return quantiles(values, own.title, ax) if kind == "quantiles" else correlogram(values, offsets, own.title, ax)


def _counted(values: Floats, title: Any) -> int:
    if (count := int(np.isfinite(values).sum())) < 2:
        raise DataError(f"{title!r} has fewer than two residuals")
    return count


def _along_time(values: Floats, data: InOrder, title: Any, ax: Axes) -> Axes:
    trace(ax, data, bins := bins_of(data, None), np.where(np.isfinite(values), values, np.nan))
    for level in (-1.96, 1.96):
        ax.axhline(level, color=DISTINCT[1], linewidth=1, linestyle="--")
    time_axis(ax, data, bins)
    ax.set_ylabel(f"residual of {label(title)}")
    return ax


def quantiles(values: Floats, title: Any, ax: Axes | None) -> Axes:
    from scipy.special import betaincinv, ndtri

    count, ax = _counted(values, title), axes(ax, 4.6, 3.6)
    # Every point of the tails, and an even spread of the crowd between them.
    ranks = np.unique(np.rint(np.geomspace(1, count / 2, 300)).astype(int))
    ranks = np.union1d(ranks, count + 1 - ranks) if count > 600 else np.arange(1, count + 1)
    x = ndtri((ranks - 0.5) / count)
    low, high = (ndtri(betaincinv(ranks, count + 1 - ranks, q)) for q in (0.025, 0.975))
    ax.fill_between(x, low, high, color=FAINT, alpha=0.5, linewidth=0, label="95% of points, if right")
    ax.plot(x[[0, -1]], x[[0, -1]], color=INK, linewidth=0.8)
    ax.plot(x, np.sort(values[np.isfinite(values)])[ranks - 1], ".", color=DISTINCT[0], markersize=4)
    ax.set(xlabel="standard normal quantile", ylabel=f"residual of {label(title)}")
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return ax


def correlogram(values: Floats, offsets: Ints, title: Any, ax: Axes | None) -> Axes:
    _counted(values, title)
    ax, lags = axes(ax, 4.6, 3.6), np.arange(1, int(np.clip(np.diff(offsets).max() // 4, 1, 20)) + 1)
    for shift, series, name, colour in ((-0.2, values, "residuals", 0), (0.2, abs(values), "their sizes", 1)):
        found, pairs = autocorrelations(series, offsets, len(lags))
        ax.bar(lags + shift, found, 0.4, color=DISTINCT[colour], label=name)
    edges, bound = np.append(lags, lags[-1] + 1) - 0.5, 1.96 / np.sqrt(np.maximum(pairs, 4))
    ax.stairs(bound, edges, baseline=-bound, fill=True, color=FAINT, alpha=0.5, zorder=0, label="95%, if right")
    ax.use_sticky_edges = False
    ax.set(xlabel="steps apart", ylabel=f"autocorrelation, residual of {label(title)}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="x-small", ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)
    return ax
