"""Pictures that help to choose a lag."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hmmkit.plot.rows import with_part
from hmmkit.plot.style import FAINT, axes, palette, side_legend


def timescales(implied: Any, *, ax: Axes | None = None) -> Axes:
    """What `implied_timescales` found, against the lag. Trust a lag from which they are flat, outside the grey."""
    with_part(implied, "lags", "what implied_timescales() returns")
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
    with_part(test, "predicted", "what hmmkit.chapman_kolmogorov() returns")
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
