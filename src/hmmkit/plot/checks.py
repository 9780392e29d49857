"""Pictures of how good a fit is, and how sure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import DataError, ModelError
from hmmkit.plot.rows import InOrder, bins_of, model_of, rows_of, variable
from hmmkit.plot.series import time_axis, trace
from hmmkit.plot.style import DISTINCT, FAINT, INK, axes, label, name_ticks, palette, side_legend

MOST_BARS = 60


def autocorrelations(values: Floats, offsets: Ints, lags: int) -> tuple[Floats, Ints]:
    """At lags 1 to `lags`, and the pairs behind each. No pair spans two sequences or holds a missing value."""
    seen = np.isfinite(values)
    centred = np.where(seen, values - values[seen].mean(), 0)
    place = np.arange(len(values)) - np.repeat(offsets[:-1], np.diff(offsets))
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
    data, model = rows_of(model, data), model_of(model)
    own = variable(model, data, column)
    values = np.reshape(model.residuals(data), (data.n_rows, -1))[:, own.position]
    return draw_residuals(values, data, own.title, kind, ax)


def draw_residuals(values: Floats, data: InOrder, title: Any, kind: str, ax: Axes | None) -> Axes:
    from scipy.special import betaincinv, ndtri

    if kind not in ("quantiles", "autocorrelation", "time"):
        raise ModelError(f'kind must be "quantiles", "autocorrelation" or "time", not {kind!r}')
    if (count := int(np.isfinite(values).sum())) < 2:
        raise DataError(f"{title!r} has fewer than two residuals")
    ax, title = axes(ax, *((9, 2.8) if kind == "time" else (4.6, 3.6))), f"residual of {label(title)}"
    if kind == "time":
        trace(ax, data, bins := bins_of(data, None), np.where(np.isfinite(values), values, np.nan))
        for level in (-1.96, 1.96):
            ax.axhline(level, color=DISTINCT[1], linewidth=1, linestyle="--")
        time_axis(ax, data, bins)
        ax.set_ylabel(title)
    elif kind == "quantiles":
        # Every point of the tails, and an even spread of the crowd between them.
        ranks = np.unique(np.rint(np.geomspace(1, count / 2, 300)).astype(int))
        ranks = np.union1d(ranks, count + 1 - ranks) if count > 600 else np.arange(1, count + 1)
        x = ndtri((ranks - 0.5) / count)
        low, high = (ndtri(betaincinv(ranks, count + 1 - ranks, q)) for q in (0.025, 0.975))
        ax.fill_between(x, low, high, color=FAINT, alpha=0.5, linewidth=0, label="95% of points, if right")
        ax.plot(x[[0, -1]], x[[0, -1]], color=INK, linewidth=0.8)
        ax.plot(x, np.sort(values[np.isfinite(values)])[ranks - 1], ".", color=DISTINCT[0], markersize=4)
        ax.set(xlabel="standard normal quantile", ylabel=title)
        ax.legend(frameon=False, fontsize="small", loc="upper left")
    else:
        lags = np.arange(1, int(np.clip(np.diff(data.offsets).max() // 4, 1, 20)) + 1)
        for shift, series, name, colour in ((-0.2, values, "residuals", 0), (0.2, abs(values), "their sizes", 1)):
            found, pairs = autocorrelations(series, data.offsets, len(lags))
            ax.bar(lags + shift, found, 0.4, color=DISTINCT[colour], label=name)
        bound = np.append(bound := 1.96 / np.sqrt(np.maximum(pairs, 4)), bound[-1])
        band: Any = {
            "step": "post",
            "color": FAINT,
            "alpha": 0.5,
            "linewidth": 0,
            "zorder": 0,
            "label": "95%, if right",
        }
        ax.fill_between(np.append(lags, lags[-1] + 1) - 0.5, -bound, bound, **band)
        ax.set(xlabel="lag", ylabel=f"autocorrelation, {title}")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False, fontsize="x-small", ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderpad=0)
    return ax


def selection(selected: Any, *, ax: Axes | None = None) -> Axes:
    """What `select` judged by, against the number of states. Lower is better, and the choice is ringed."""
    ax, rows = axes(ax, 5.5, 3.4), sorted(selected.rows, key=lambda row: row["states"])
    sizes = [row["states"] for row in rows]
    curves = {"BIC": [row["bic"] for row in rows], "AIC": [row["aic"] for row in rows]}
    if selected.heldout:
        curves["-2 x held-out log-likelihood"] = [-2 * row["heldout"] for row in rows]
    for (name, values), colour, marker in zip(curves.items(), DISTINCT, "os^", strict=False):
        ax.plot(sizes, values, marker=marker, markersize=4, color=colour, label=name)
    judged = list(curves.values())[("bic", "aic", "heldout").index(selected.criterion)]
    best = next(at for at, row in enumerate(rows) if row["best"])
    ax.plot(sizes[best], judged[best], "o", color=INK, markersize=12, fillstyle="none", label="chosen")
    if flawed := [at for at, row in enumerate(rows) if row["degenerate"] or not row["converged"]]:
        ax.plot(np.take(sizes, flawed), np.take(judged, flawed), "x", color=INK, label="degenerate or not converged")
    ax.set(xlabel="states", ylabel="criterion (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize="small")
    return ax


def convergence(fit: Any, *, ax: Axes | None = None) -> Axes:
    """How far below its last value the log-likelihood was after each update. A fit that has settled falls to zero."""
    history = np.asarray(fit.history, float)
    ax, gaps = axes(ax, 5.5, 3.4), history[-1] - history
    ax.plot(gaps, color=DISTINCT[0], marker="." * (len(gaps) <= 100))
    ax.set_yscale("symlog", linthresh=1e-6, linscale=0.5)
    ax.yaxis.get_major_locator().set_params(numticks=8)  # type: ignore[call-arg]
    ax.set(xlabel="update", ylabel="log-likelihood left to gain", ylim=(min(gaps.min(), 0) * 2 - 3e-7, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title(f"{'converged' if fit.converged else 'stopped'} at {history[-1]:,.3f}", loc="left", fontsize="small")
    return ax


def intervals(
    source: Any,
    parameter: str | None = None,
    *,
    names: Sequence[Any] | None = None,
    truth: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Estimates with their intervals as error bars, and crosses at `truth` if it is given.

    `source` is a fit, of which one `parameter` is shown ("transitions" by default), or what `stat` of a fit or a
    posterior returns. For the latter, `names` name the positions along each axis, as the states do for a matrix.
    """
    if hasattr(source, "low"):
        mean, low, high = (np.ravel(getattr(source, key)) for key in ("mean", "low", "high"))
        shape = np.shape(source.mean)
        axis = [names if names is not None and len(names) == size else range(size) for size in shape]
        places = (zip(axis, index, strict=True) for index in np.ndindex(shape))
        texts, title = [", ".join(str(own[at]) for own, at in place) or "value" for place in places], parameter
    else:
        groups = parameter_groups((source if hasattr(source, "rows") else source.summary(level)).rows)
        title = parameter or ("transitions" if "transitions" in groups else next(iter(groups), ""))
        if title not in groups:
            raise ModelError(f"the fit has no parameter {title!r}; it has {', '.join(map(repr, groups))}")
        rows = [row for row in groups[title] if row.note != "fixed" or truth is not None] or groups[title]
        texts = [row.parameter.removeprefix(title).strip("[]") or title for row in rows]
        mean, low, high = np.array([(row.estimate, row.low, row.high) for row in rows], float).T
    # Of very many, the largest are shown.
    shown = np.sort(np.argsort(-abs(mean), kind="stable")[:MOST_BARS])
    ax, y = axes(ax, 5.5, min(8, 1.2 + 0.26 * len(shown))), np.arange(len(shown))
    ax.hlines(y, low[shown], high[shown], DISTINCT[0], linewidth=2)
    ax.plot(mean[shown], y, "o", color=DISTINCT[0], markersize=5, label="estimate")
    if truth is not None:
        ax.plot(np.ravel(truth)[shown], y, "x", color=DISTINCT[5], label="truth")
        side_legend(ax)
    name_ticks(ax, "y", [texts[at] for at in shown], MOST_BARS)
    some = f" (the {len(shown)} largest of {len(mean):,})" * (len(shown) < len(mean))
    ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel=label(title or "estimate", 40) + some)
    ax.grid(axis="x", color=FAINT, linewidth=0.4)
    return ax


def parameter_groups(rows: Sequence[Any]) -> dict[str, list[Any]]:
    """A summary's rows, by the parameter whose entries they are."""
    groups: dict[str, list[Any]] = {}
    for row in rows:
        name = row.parameter
        # Names of columns and states may hold brackets of their own, so a parameter's name is known by what precedes.
        begins = (at for at, letter in enumerate(name) if letter == "[" and name[at:].partition("]")[2][:1] != ".")
        groups.setdefault(name[: next(begins, None)], []).append(row)
    return groups


def timescales(implied: Any, *, ax: Axes | None = None) -> Axes:
    """What `implied_timescales` found, against the lag. Trust a lag from which they are flat, outside the grey."""
    ax, lags = axes(ax, 5.5, 3.6), np.asarray(implied.lags)
    for k, colour in enumerate(palette(implied.timescales.shape[1])):
        ax.plot(lags, implied.timescales[:, k], marker=".", color=colour, label=str(k + 1))
        if implied.low is not None:
            ax.fill_between(lags, implied.low[:, k], implied.high[:, k], color=colour, alpha=0.25, linewidth=0)
    ax.set(yscale="log", xlabel="lag (rows)", ylabel="timescale (rows)")
    limits, x = ax.get_ylim(), np.linspace(lags.min(), lags.max(), 200)
    ax.fill_between(x, limits[0], x, color=FAINT, alpha=0.5, linewidth=0, label="shorter than the lag")
    ax.set_ylim(limits)
    side_legend(ax, title="process")
    return ax


def chapman_kolmogorov(test: Any, *, ax: Axes | None = None) -> Axes:
    """The probability of being in each set again after a lag: the model's line, and the data's points."""
    ax, size = axes(ax, 5.5, 3.6), test.predicted.shape[1]
    for k, colour in enumerate(palette(size)):
        ax.plot(test.lags, test.predicted[:, k, k], color=colour, label=str(k))
        ax.plot(test.lags, test.estimated[:, k, k], "o", color=colour, markersize=4)
        if test.low is not None:
            ax.vlines(test.lags, test.low[:, k, k], test.high[:, k, k], colour)
    ax.set(xlabel="lag (rows)", ylabel="probability of the same set")
    ax.set_title("lines: predicted; points: estimated", loc="left", fontsize="small")
    side_legend(ax, title="set")
    return ax
