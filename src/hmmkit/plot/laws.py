"""Pictures of what each state emits."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hmmkit.core.arrays import Floats, ratio
from hmmkit.core.errors import DataError, ModelError
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.normal import Normal
from hmmkit.plot.rows import Variable, hidden_markov, rows_of, variable
from hmmkit.plot.style import DISTINCT, INK, MOST_NAMED, axes, heat_map, label, name_ticks, palette, state_legend

BARS: Any = {"color": "#dddddd", "label": "data"}


def emissions(model: Any, *, column: Any = None, ax: Axes | None = None) -> Axes:
    """A heat map of each state's symbol probabilities, or of its mean in each column, coloured within the column.

    With a family for each column, `column` picks one. Of many symbols, the likeliest are shown.
    """
    model = hidden_markov(model)
    family, names = model.emission, model.emission.column_names or model.columns
    if isinstance(family, ByColumn) and (column is not None or all(hasattr(own, "symbols") for own in family.values())):
        if column is not None and column not in family.names:
            raise DataError(f"the model has no family for {column!r}; it has them for {list(family.names)!r:.200}")
        column = family.names[0] if column is None else column
        family, names = family[column], column if isinstance(column, tuple) else (column,)
    tall = 1.6 + min(0.4 * model.n_states, 4)
    if hasattr(family, "symbols") and isinstance(getattr(family, "probs", None), np.ndarray):
        shown = np.sort(np.argsort(-family.probs.max(0), kind="stable")[:MOST_NAMED])
        ax = axes(ax, min(9, 2.5 + 0.6 * len(shown)), tall)
        heat_map(ax, family.probs[:, shown], model.states, [family.symbols[m] for m in shown], "probability")
        some = f" (the {len(shown)} likeliest of {len(family.symbols):,})" * (len(shown) < len(family.symbols))
        ax.set(xlabel=label(names[0] if names else "symbol") + some, ylabel="state")
        return ax
    try:
        means = np.reshape(family.average(), (model.n_states, -1))
    except NotImplementedError:
        raise ModelError(f"{type(family).__name__} has no mean for each state; see densities()") from None
    numeric = np.flatnonzero(np.isfinite(means).any(0))
    if not len(numeric):
        raise ModelError("no state has a finite mean; see densities()")
    names, means = [names[at] if names and len(names) == means.shape[1] else at for at in numeric], means[:, numeric]
    finite = np.where(np.isfinite(means), means, np.nan)
    ax = axes(ax, min(9, 2.5 + 0.8 * len(names)), tall)
    scores = ratio(finite - np.nanmean(finite, 0), np.nanstd(finite, 0))
    heat_map(ax, scores, model.states, names, "mean, in sds across the states", means)
    ax.set(xlabel="mean of each column", ylabel="state")
    return ax


def densities(model: Any, data: Any = None, *, column: Any = None, ax: Axes | None = None) -> Axes:
    """A histogram of one column, under each state's law, weighed by the state's share of the rows, and their sum.

    Where the law depends on covariates or lags, each state's curve is instead the histogram of its own rows.
    """
    model, data = hidden_markov(model), rows_of(model, data)
    own, laws = variable(model, data, column), model.smooth(data)
    symbols, values = own.symbols() or (None, own.numbers())
    seen = ~np.isnan(values)
    if not seen.any():
        raise DataError(f"every value of {own.title!r} is missing")
    ax, values, laws = axes(ax, 7, 3.6), values[seen], laws if seen.all() else laws[seen]
    family, title = _plain_family(own), label(own.title, 40)
    x: Any
    if symbols is not None:
        counts = np.bincount(values.astype(int), minlength=len(symbols))
        shown: Any = np.sort(np.argsort(-counts, kind="stable")[:MOST_NAMED])
        x, edges, counted = np.arange(len(shown)), np.arange(len(symbols) + 1) - 0.5, True
        heights, fitted = counts[shown] / len(values), None if family is None else family.probs.T[shown]
        ax.bar(x, heights, **BARS)
        name_ticks(ax, "x", [symbols[m] for m in shown])
    else:
        edges, counted, shown = *_edges(values, getattr(family, "discrete", False)), slice(None)
        heights = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
        ax.stairs(heights, edges, fill=True, **BARS)
        x = (edges[1:] + edges[:-1]) / 2 if counted or family is None else _grid(edges, family)
        with np.errstate(all="ignore"):
            fitted = None if family is None else np.nan_to_num(np.exp(family.logpdf(x[:, None])), posinf=0)
        outside = np.count_nonzero((values < edges[0]) | (values > edges[-1]))
        title += f" ({outside:,} far out, not shown)" * bool(outside)
    if fitted is None:
        parts = np.stack([np.histogram(values, edges, weights=law)[0] for law in laws.T], 1)
        parts = (parts / len(values) / np.diff(edges)[:, None])[shown]
    else:
        parts = fitted * laws.mean(0)
    dots: Any = {"marker": "o", "markersize": 3} if counted and len(x) <= 60 else {}
    for part, top, colour in zip(parts.T, parts.cumsum(1).T, palette(model.n_states), strict=True):
        if symbols is not None:
            ax.bar(x, part, 0.45, top - part, color=colour)
        else:
            ax.plot(x, part, color=colour, linewidth=1.6 if model.n_states <= len(DISTINCT) else 1, **dots)
    if fitted is not None and symbols is None:
        ax.plot(x, parts.sum(1), "--", color=INK, linewidth=1, label="all states")
    top = np.clip(parts.sum(1).max(), heights.max(), 1.5 * heights.max())
    ax.set(xlabel=title, ylabel="share of rows" if counted else "density", ylim=(0, 1.05 * top))
    state_legend(
        ax, model.states, "state" if fitted is not None else "rows in state", more=ax.get_legend_handles_labels()[0]
    )
    return ax


def _plain_family(own: Variable) -> Any:
    """The law of this column alone in each state, or None if it has none that holds for every row."""
    family = own.family
    if family.covariate_names() or family.look_back:
        return None
    if isinstance(family, MultiNormal):
        return Normal(family.mean[:, own.within], np.sqrt(family.cov[:, own.within, own.within]))
    if isinstance(family, Normal) and family.mean.ndim == 2:
        return Normal(family.mean[:, own.within], family.sd[:, own.within])
    if hasattr(family, "symbols"):
        return family if isinstance(getattr(family, "probs", None), np.ndarray) else None
    try:
        # A Custom function takes whole rows, and a mixture of vectors has no density for one column.
        with np.errstate(all="ignore"):
            return (
                family
                if hasattr(family, "cdf") and family.logpdf(np.ones((3, 1))).shape == (3, family.n_states)
                else None
            )
    except (AttributeError, NotImplementedError, ValueError):
        return None


def _edges(values: Floats, discrete: bool) -> tuple[Floats, bool]:
    """Bins that a few outliers do not stretch, and whether each holds one whole number."""
    least, low, high, most = np.quantile(values, [0, 0.01, 0.99, 1])
    margin = 0.6 * (high - low) or most - least
    low, high = max(least, low - margin), min(most, high + margin)
    count = int(np.clip(2 * len(values) ** (1 / 3) + 8, 10, 100))
    if (values % 1 == 0).all() and high - low < 2**40:
        # Whole numbers fall unevenly into bins of any other width.
        width = 1 if high - low <= (100 if discrete else count) else np.ceil((high - low) / count)
        return np.arange(np.floor(low) - 0.5, high + width, width), discrete and width == 1
    return np.histogram_bin_edges([low, high], count), False


def _grid(edges: Floats, family: Any) -> Floats:
    x = np.linspace(edges[0], edges[-1], 602)[1:-1]
    return np.unique(np.rint(x)) if getattr(family, "discrete", False) else x
