"""Pictures along time. Beyond about a thousand rows, each column of pixels sums up the rows that fall in it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.forms import factorise
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.models.prepared import state_codes
from hmmkit.plot.rows import MOST_BINS, Bins, Variable, bins_of, decoded, hidden_markov, rows_of, variable, variables
from hmmkit.plot.style import DISTINCT, FAINT, INK, axes, label, name_ticks, palette, state_legend

DECODERS = {"filter": "filter", "smooth": "smoother", "viterbi": "Viterbi"}
# Shares of states flicker if their bins are as narrow as pixels.
SHARE_BINS = 300
# More rows than this are drawn as a cloud, which has at most so many cells across and up.
MOST_LINED, CLOUD = 6000, (600, 160)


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


def share_bins(data: Sequences, rows: slice | None) -> Bins:
    bins = bins_of(data, rows)
    return bins if bins.counts.sum() <= MOST_LINED else bins_of(data, rows, SHARE_BINS)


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


def _cloud(ax: Axes, bins: Bins, values: Floats, path: Ints, colours: list[str]) -> None:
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
    ax.pcolormesh(_as_numbers(bins.edges), levels, image, rasterized=True)
    ax.set_ylim(levels[0] - 0.02 * np.ptp(levels), levels[-1] + 0.15 * np.ptp(levels))


def _as_numbers(x: Any) -> Any:
    return date2num(x) if x.dtype.kind == "M" else x


def shaded(
    model: Any,
    data: Any = None,
    *,
    column: Any = None,
    sequence: Any = None,
    rows: slice | None = None,
    decoder: str = "viterbi",
    ax: Axes | None = None,
) -> Axes:
    """One column of the data over the colour of its state, by "viterbi", "smooth" or the causal "filter".

    `sequence` picks one sequence by id or position, and `rows` zooms in after all rows have been decoded. Beyond 6,000
    rows, the values themselves take their states' colours, under a strip of each state's share.
    """
    data, model = rows_of(model, data, sequence), hidden_markov(model)
    path, bins, own = decoded(model, data, decoder), share_bins(data, rows), variable(model, data, column)
    ax = axes(ax, 9, 3.2)
    if bins.counts.sum() > MOST_LINED and getattr(own.family, "symbols", None) is None:
        _cloud(
            ax,
            bins_of(data, rows, min(CLOUD[0], int(2.5 * bins.counts.sum() ** 0.5))),
            own.numbers(),
            path,
            palette(model.n_states),
        )
        stack(ax, bins.edges, bins.shares(path, model.n_states), 0.9, 0.1, transform=ax.get_xaxis_transform())
        ax.set_ylabel(label(own.title, 40))
        time_axis(ax, data, bins)
        state_legend(ax, model.states)
        return ax
    draw_variable(ax, data, own, rows)
    lines, limits = ax.get_legend_handles_labels()[0], ax.get_ylim()
    stack(ax, bins.edges, bins.shares(path, model.n_states), transform=ax.get_xaxis_transform(), alpha=0.45, zorder=0)
    ax.set_ylim(limits)
    time_axis(ax, data, bins)
    state_legend(ax, model.states, alpha=0.45, more=lines)
    return ax


def probabilities(
    model: Any,
    data: Any = None,
    *,
    sequence: Any = None,
    rows: slice | None = None,
    causal: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each state's probability given all rows or, if `causal`, the rows so far: stacked, or as a heat map."""
    data, model = rows_of(model, data, sequence), hidden_markov(model)
    bins, title = share_bins(data, rows), f"{'filtered' if causal else 'smoothed'} probability"
    shares = bins.means((model.filter if causal else model.smooth)(data))
    ax = axes(ax, 9, 2.6 if model.n_states <= len(DISTINCT) else 4.5)
    if model.n_states <= len(DISTINCT):
        stack(ax, bins.edges, shares)
        ax.set(ylim=(0, 1), ylabel=title)
        state_legend(ax, model.states)
    else:
        levels = np.arange(model.n_states + 1) - 0.5
        mesh = ax.pcolormesh(_as_numbers(bins.edges), levels, shares.T, cmap="Blues", vmin=0, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label=title, pad=0.01)
        name_ticks(ax, "y", model.states, 30)
        ax.set_ylabel("state")
    time_axis(ax, data, bins)
    return ax


def decoders(
    model: Any,
    data: Any = None,
    *,
    truth: Any = None,
    sequence: Any = None,
    rows: slice | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The filter's best state, the smoother's and the Viterbi path, in strips, under the true path if it is given.

    A mark above a strip shows a move that the chain forbids, which only a path put together row by row can make.
    """
    data, model = rows_of(model, data, sequence), hidden_markov(model)
    paths, bins = {name: decoded(model, data, decoder) for decoder, name in DECODERS.items()}, share_bins(data, rows)
    if truth is not None:
        known = data.whole.sorted(data.whole.checked_rows("truth", truth))[data.rows]
        paths = {"truth": state_codes(model.chain, *factorise(known), data)} | paths
    ax, allowed, names = axes(ax, 9, 2.8), _allowed(model), []
    standard, marks = paths.get("truth", paths["Viterbi"]), []
    for level, (name, path) in enumerate(paths.items()):
        stack(ax, bins.edges, bins.shares(path, model.n_states + 1)[:, :-1], level + 0.35, -0.7)
        judged = standard < model.n_states
        agreed = f"\n{(path == standard)[judged].mean():.1%} {'agree' if truth is None else 'right'}"
        names.append(name + agreed * (path is not standard))
        if allowed is not None and name != "truth":
            forbidden = np.append(False, ~allowed[path[:-1], path[1:]])
            forbidden[data.offsets[:-1]] = False
            fine = bins_of(data, rows)
            if len(x := fine.x[fine.means(forbidden[:, None] * 1.0)[:, 0] > 0]):
                marks = ax.plot(x, np.full(len(x), level - 0.44), "v", color=INK, markersize=4, label="forbidden move")
    ax.set_yticks(range(len(paths)), names, fontsize="small")
    ax.set_ylim(len(paths) - 0.55, -0.55)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    time_axis(ax, data, bins)
    state_legend(ax, model.states, more=marks)
    return ax


def _allowed(model: Any) -> Any:
    """(K, K): the moves that can ever happen, if the chain can say so without data."""
    if model.chain.covariate_names() or getattr(model.chain, "uses_times", False) or model.n_states > 2000:
        return None
    graph = model.chain.graph(None)
    source, target, probs = graph.edges
    allowed = np.zeros((model.n_states, model.n_states), bool)
    allowed[graph.shown_as[source[probs > 0]], graph.shown_as[target[probs > 0]]] = True
    return allowed


def trellis(
    model: Any, data: Any = None, *, sequence: Any = 0, rows: slice = slice(0, 20), ax: Axes | None = None
) -> Axes:
    """A node for each state and row, sized by its smoothed probability, with the possible moves and the best path."""
    data, model = rows_of(model, data, sequence), hidden_markov(model)
    size, span = model.n_states, bins_of(data, rows, data.n_rows).span
    x = np.arange(span.start, span.stop)
    if len(x) * size > 50 * MOST_BINS:
        raise ModelError(f"a trellis of {len(x):,} rows and {size:,} states cannot be read; choose fewer with rows=")
    law, path, allowed = model.smooth(data)[span], decoded(model, data, "viterbi")[span], _allowed(model)
    ax = axes(ax, min(10, 2.5 + 0.6 * len(x)), min(6.5, 1.6 + 0.5 * size))
    if allowed is not None and allowed.sum() * len(x) <= 2000:
        moves = [[(t, i), (t + 1, j)] for t in x[:-1] for i, j in np.argwhere(allowed)]
        ax.add_collection(LineCollection(moves, colors=FAINT, linewidths=0.6, zorder=1))
    best = ax.plot(x, path, color=INK, linewidth=2, zorder=2, label="best path")
    area = min(420, 9e4 / max(size, len(x)) ** 2 + 20)
    colours = np.tile(palette(size), len(x))
    ax.scatter(x.repeat(size), np.tile(range(size), len(x)), 4 + area * law.ravel(), colours, zorder=3, linewidths=0)
    name_ticks(ax, "y", model.states)
    ax.set(xlim=(x[0] - 0.5, x[-1] + 0.5), ylim=(size - 0.5, -0.5), xlabel="row", ylabel="state")
    shown = variables(model, data)
    if len(x) <= 25 and len(shown) == 1:
        values = (f"{v:.3g}" if isinstance(v, float) else v for v in shown[0].columns.raw()[span].tolist())
        texts = [f"{t}\n{label('' if v in (None, 'nan') else v, 6)}" for t, v in zip(x, values, strict=True)]
        ax.set_xticks(x, texts, fontsize="small" if len(x) <= 12 else "x-small")
        ax.set_xlabel(f"row and {label(shown[0].title)}")
    else:
        date_ticks(ax, x)
    ax.legend(handles=best, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", borderpad=0)
    return ax
