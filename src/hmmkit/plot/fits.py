"""Pictures of how a fit was reached, and how sure it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hmmkit.core.errors import ModelError
from hmmkit.plot.rows import fit_of, with_part
from hmmkit.plot.style import DISTINCT, FAINT, INK, axes, label, name_ticks, side_legend

MOST_BARS = 60


def selection(selected: Any, *, ax: Axes | None = None) -> Axes:
    """What `select` judged by, against the number of states. Lower is better, and the choice is ringed."""
    with_part(selected, "criterion", "what select() returns")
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
    fit = with_part(fit_of(fit), "history", "a fit")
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

    `source` is a fit or a posterior, of which one `parameter` is shown ("transitions" by default), or what their
    `stat` returns. For the latter, `names` name the positions along each axis, as the states do for a matrix.
    """
    if hasattr(source, "low"):
        mean, low, high = (np.ravel(getattr(source, key)) for key in ("mean", "low", "high"))
        shape = np.shape(source.mean)
        axis = [names if names is not None and len(names) == size else range(size) for size in shape]
        places = (zip(axis, index, strict=True) for index in np.ndindex(shape))
        texts, title = [", ".join(str(own[at]) for own, at in place) or "value" for place in places], parameter
    else:
        table = _estimates(fit_of(source), level)
        groups = parameter_groups(table["parameter"])
        title = _parameter_named(parameter, list(groups))
        table = table[groups[title]]
        if truth is None and "note" in table.columns and (free := table["note"] != "fixed").any():
            table = table.filter(free)
        texts = [name.removeprefix(title).strip("[]") or title for name in table["parameter"]]
        mean, low, high = table.select("estimate", "low", "high").to_numpy().T
    if truth is not None and np.size(truth) != len(mean):
        raise ModelError(f"truth has {np.size(truth):,} values, but there are {len(mean):,} estimates")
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


def _estimates(source: Any, level: float) -> Any:
    """The table of a summary, a fit or a posterior."""
    if hasattr(source, "summary"):
        source = source.summary(level)
    table = getattr(source, "table", source)
    if "parameter" not in (getattr(table, "columns", None) or ()):
        raise ModelError(f"this picture needs a fit, a posterior or what stat() returns, not a {type(source).__name__}")
    return table.rename({"mean": "estimate"}, strict=False)


def _parameter_named(name: str | None, known: list[str]) -> str:
    """Where only one column has such a parameter, "rate" will do for "count.rate"."""
    if name is None:
        return "transitions" if "transitions" in known else known[0]
    found = [name] if name in known else [own for own in known if own.endswith(f".{name}")]
    if len(found) != 1:
        raise ModelError(f"parameter must be one of {', '.join(map(repr, known)):.300}, not {name!r}")
    return found[0]


def parameter_groups(entries: Sequence[str]) -> dict[str, list[int]]:
    """The positions of a summary's entries, by the parameter that they belong to."""
    groups: dict[str, list[int]] = {}
    for position, name in enumerate(entries):
        # Names of columns and states may hold brackets of their own, so a parameter's name is known by what precedes.
        begins = (at for at, letter in enumerate(name) if letter == "[" and name[at:].partition("]")[2][:1] != ".")
        groups.setdefault(name[: next(begins, None)], []).append(position)
    return groups
