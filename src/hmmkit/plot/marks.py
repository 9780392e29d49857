"""What pictures along time are drawn with. Each column of pixels sums up the rows that fall in it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.sequences import Sequences
from hmmkit.plot.bins import SHARE_BINS, Bins, bins_of
from hmmkit.plot.rows import Variable
from hmmkit.plot.style import INK, label, name_ticks, palette

# The most cells of a cloud, across and up.
CLOUD = (600, 160)


def time_axis(ax: Axes, data: Sequences, bins: Bins) -> None:
    ax.set(xlim=bins.edges[[0, -1]], xlabel=label(bins.title, 60))
    date_ticks(ax, bins.x)
    if str(bins.title).startswith("row") and bins.x.dtype.kind == "f":
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if 1 < len(data) <= 60:
        ax.vlines(data.offsets[1:-1] - 0.5, 0, 1, INK, "dotted", linewidth=0.8, transform=ax.get_xaxis_transform())
    if data.ids is not None and len(data) == 1:
        ax.set_title(label(data.ids[0], 60), loc="left", fontsize="medium")


def date_ticks(ax: Axes, x: Any) -> None:
    if x.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif not (x % 1).any():
        ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))


def stack(ax: Axes, edges: Any, shares: Floats, bottom: float = 0, height: float = 1, **style: Any) -> None:
    """One band for each column of the (B, K) shares, in the states' colours."""
    tops = bottom + height * np.pad(shares.cumsum(1), ((0, 0), (1, 0)))
    tops = np.vstack([tops, tops[-1:]])
    style |= {"step": "post", "linewidth": 0, "snap": False, "rasterized": shares.size > 2000}
    colours = palette(shares.shape[1])
    for k in np.flatnonzero(shares.any(0)):
        ax.fill_between(edges, tops[:, k], tops[:, k + 1], facecolor=colours[k], **style)


def trace(ax: Axes, data: Sequences, bins: Bins, values: Floats, colour: str = INK) -> None:
    """A line through the values or, for many, their range and quartiles in each bin. Gaps stay gaps."""
    if bins.counts[0] == 1:
        y = values[bins.span]
        seams = data.offsets[(data.offsets > bins.starts[0]) & (data.offsets <= bins.starts[-1])] - bins.starts[0]
        marker = "." if len(y) <= 150 or np.isnan(y).mean() > 0.2 or len(seams) > len(y) / 10 else ""
        x, y = np.insert(bins.x, seams, bins.x[seams]), np.insert(y, seams, np.nan)
        ax.plot(x, y, color=colour, linewidth=0.8, marker=marker, markersize=4 if len(y) <= 150 else 2)
        return
    block = np.pad(values[bins.span], (0, bins.counts[0] - bins.counts[-1]), constant_values=np.nan)
    block = np.sort(block.reshape(len(bins.x), -1), 1)
    last, each = (~np.isnan(block)).sum(1) - 1, np.arange(len(block))
    low, lower, upper, high = (block[each, np.rint(share * last).astype(int)] for share in (0, 0.25, 0.75, 1))
    if bins.counts[0] < 12:
        ax.plot(bins.x.repeat(2), np.column_stack([low, high]).ravel(), color=colour, linewidth=0.5)
        return
    ax.fill_between(bins.x, low, high, color=colour, alpha=0.3, linewidth=0.3, rasterized=True)
    ax.fill_between(bins.x, lower, upper, color=colour, linewidth=0.3, rasterized=True)


def draw_variable(ax: Axes, data: Sequences, own: Variable, rows: slice | None) -> None:
    bins = bins_of(data, rows)
    ax.set_ylabel(label(own.title, 40))
    if (found := own.symbols()) is None:
        trace(ax, data, bins, own.numbers())
        return
    symbols, codes = found
    if bins.counts[0] == 1:
        ax.plot(bins.x, codes[bins.span], "|" if len(bins.x) > 150 else "o", color=INK, markersize=4)
        name_ticks(ax, "y", symbols, 16)
        ax.set_ylim(-0.5, len(symbols) - 0.5)
        return
    # Too many to show one by one: the share of each of the commonest.
    bins, size = bins_of(data, rows, min(SHARE_BINS, bins.counts.sum() // 200)), len(symbols)
    common = np.argsort(-np.bincount(np.nan_to_num(codes, nan=size).astype(int), minlength=size)[:size])[:4]
    for code, dashes in zip(np.sort(common), ("-", "--", ":", "-."), strict=False):
        share = bins.means((codes == code)[:, None] * 1.0)[:, 0]
        full = bins.counts > bins.counts[0] / 2
        ax.plot(bins.x[full], share[full], dashes, color=INK, linewidth=0.9, label=label(symbols[code]))
    ax.set_ylabel(f"share of each {label(own.title)}")


def cloud(ax: Axes, bins: Bins, values: Floats, path: Ints, colours: list[str]) -> None:
    """Each cell has the mean colour of the rows in it, and is stronger the more they are. A lone row still shows."""
    seen = ~np.isnan(values[bins.span])
    values, path, across = values[bins.span][seen], path[bins.span][seen], len(bins.x)
    low, high = (values.min(), values.max()) if seen.any() else (0, 0)
    tall = across * CLOUD[1] // CLOUD[0]
    half = 0.5 if high == low or (high - low < tall and not (values % 1).any()) else 0
    levels = np.linspace(low - half, high + half, (int(high - low) + 1 if half else tall) + 1)
    up = ((values - levels[0]) / (levels[1] - levels[0])).astype(int).clip(0, len(levels) - 2)
    cells, size = up * across + np.arange(across).repeat(bins.counts)[seen], across * (len(levels) - 1)
    counts = np.bincount(cells, minlength=size)
    mixed = [
        np.bincount(cells, channel[path], size) / np.maximum(counts, 1) for channel in to_rgba_array(colours).T[:3]
    ]
    strength = (counts > 0) * (0.55 + 0.45 * np.log1p(counts) / np.log1p(counts.max() or 1))
    image = np.stack([*mixed, strength], 1).reshape(-1, across, 4).clip(0, 1)
    ax.pcolormesh(as_numbers(bins.edges), levels, image, rasterized=True)
    ax.set_ylim(levels[0] - 0.02 * np.ptp(levels), levels[-1] + 0.15 * np.ptp(levels))


def as_numbers(x: Any) -> Any:
    return date2num(x) if x.dtype.kind == "M" else x
