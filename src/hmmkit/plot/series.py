"""Pictures of the states along time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from hmmkit.core.data.forms import factorise
from hmmkit.core.errors import ModelError
from hmmkit.models.prepared import state_codes
from hmmkit.plot.bins import MOST_BINS, MOST_LINED, bins_of, share_bins
from hmmkit.plot.marks import CLOUD, as_numbers, cloud, date_ticks, draw_variable, stack, time_axis
from hmmkit.plot.rows import decoded, hidden_markov, rows_of, variable, variables
from hmmkit.plot.style import DISTINCT, FAINT, INK, axes, label, name_ticks, palette, state_legend

DECODERS = {"filter": "filter", "smooth": "smoother", "viterbi": "Viterbi"}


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

    `column` may be one that is not modelled, such as the price behind a return. `sequence` picks one sequence by id or
    position, and `rows` zooms in after all rows have been decoded. Beyond 6,000 rows, the values themselves take their
    states' colours, under a strip of each state's share.
    """
    model, data = hidden_markov(model), rows_of(model, data, sequence)
    path, bins = decoded(model, data, decoder), share_bins(data, rows)
    own = variable(model, data, column, or_any=True)
    ax = axes(ax, 9, 3.2)
    if bins.counts.sum() > MOST_LINED and getattr(own.family, "symbols", None) is None:
        across = min(CLOUD[0], int(2.5 * bins.counts.sum() ** 0.5))
        cloud(ax, bins_of(data, rows, across), own.numbers(), path, palette(model.n_states))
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
    model, data = hidden_markov(model), rows_of(model, data, sequence)
    bins, title = share_bins(data, rows), f"{'filtered' if causal else 'smoothed'} probability"
    shares = bins.means((model.filter if causal else model.smooth)(data))
    ax = axes(ax, 9, 2.6 if model.n_states <= len(DISTINCT) else 4.5)
    if model.n_states <= len(DISTINCT):
        stack(ax, bins.edges, shares)
        ax.set(ylim=(0, 1), ylabel=title)
        state_legend(ax, model.states)
    else:
        levels = np.arange(model.n_states + 1) - 0.5
        mesh = ax.pcolormesh(as_numbers(bins.edges), levels, shares.T, cmap="Blues", vmin=0, rasterized=True)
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
    model, data = hidden_markov(model), rows_of(model, data, sequence)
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
    model, data = hidden_markov(model), rows_of(model, data, sequence)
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
