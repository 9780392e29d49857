"""Pictures of models whose hidden state is a vector of numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hmmkit.core.errors import ModelError
from hmmkit.models.hmm import HMM
from hmmkit.plot.bins import bins_of, share_bins
from hmmkit.plot.marks import draw_variable, stack, time_axis
from hmmkit.plot.rows import InOrder, Variable, model_of, rows_of, with_part
from hmmkit.plot.style import DISTINCT, axes, label, side_legend, state_legend


def smoothed(model: Any, rows: InOrder) -> Any:
    if isinstance(model, HMM):
        raise ModelError("this picture is for continuous states; for a hidden Markov model, see shaded()")
    return with_part(model, "smooth", "a model or a fit").smooth(rows)


def values_alone(rows: InOrder, own: Variable, ax: Axes | None = None) -> Axes:
    draw_variable(ax := axes(ax, 9, 2.6), rows, own, None)
    time_axis(ax, rows, bins_of(rows, None))
    return ax


def tracked(
    model: Any,
    data: Any = None,
    *,
    state: Any = 0,
    sequence: Any = None,
    rows: slice | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One entry of a continuous state, by name or position: its smoothed mean, within two standard errors."""
    data, model = rows_of(model, data, sequence), model_of(model)
    found, bins = smoothed(model, data), bins_of(data, rows)
    mean, sd = (np.reshape(values, (data.n_rows, -1)) for values in (found.mean, found.sd))
    names = list(getattr(model, "state_labels", range(mean.shape[1])))
    if state not in (*names, *range(len(names))):
        raise ModelError(f"the model has no state {state!r}; it has {names!r:.200}")
    at, ax = names.index(state) if state in names else state, axes(ax, 9, 2.8)
    mean, sd = bins.means(np.column_stack([mean[:, at], sd[:, at]])).T
    ax.plot(bins.x, mean, color=DISTINCT[0], linewidth=1.2, label="mean")
    ax.fill_between(bins.x, mean - 2 * sd, mean + 2 * sd, color=DISTINCT[0], alpha=0.25, linewidth=0, label="± 2 sd")
    ax.set_ylabel(label(names[at] if isinstance(names[at], str) else f"state {names[at]}"))
    time_axis(ax, data, bins)
    side_legend(ax)
    return ax


def regimes(
    model: Any, data: Any = None, *, sequence: Any = None, rows: slice | None = None, ax: Axes | None = None
) -> Axes:
    """The smoothed probability of each regime of a SwitchingLinear, stacked."""
    data, model = rows_of(model, data, sequence), model_of(model)
    if not hasattr(model, "regime_labels"):
        raise ModelError(f"a {type(model).__name__} has no regimes; see probabilities() or tracked()")
    bins, ax = share_bins(data, rows), axes(ax, 9, 2.6)
    stack(ax, bins.edges, bins.means(model.smooth(data).regimes))
    ax.set(ylim=(0, 1), ylabel="smoothed probability")
    time_axis(ax, data, bins)
    state_legend(ax, model.regime_labels, "regime")
    return ax
