"""Pictures of a chain's moves."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch

from hmmkit.core.arrays import Floats, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.protocols import Chain
from hmmkit.kinetics.matrices import dense
from hmmkit.plot.rows import hidden_markov, model_of, rows_of
from hmmkit.plot.style import FAINT, INK, axes, heat_map, ink_on, label, palette, short

MOST_NODES, MOST_NUMBERED, MOST_CELLS = 60, 12, 2000


class Moves(NamedTuple):
    matrix: Floats  # (K, K)
    names: Any
    meaning: str


def _chain_of(source: Any, most: int) -> Any:
    model = model_of(source)
    chain = model if isinstance(model, Chain) else getattr(model, "chain", None)
    if chain is None or chain.open_parameters():
        raise ModelError(f"this picture needs a complete chain, a model or a fit, not {source!r:.60}")
    if chain.n_states > most:
        raise ModelError(f"this picture cannot be read with {chain.n_states:,} states; the limit is {most:,}")
    return chain


def moves_of(source: Any, data: Any, action: Any, most: int) -> Moves:
    """One matrix that stands for any chain's moves."""
    chain = _chain_of(source, most)
    names, matrix = chain.states or range(chain.n_states), getattr(chain, "transitions", None)
    if action is not None:
        if action not in getattr(chain, "actions", ()):
            raise ModelError(f"the chain has no action {action!r}")
        return Moves(chain[action], names, f"probability under {label(action)}")
    if hasattr(chain, "rates"):
        return Moves(chain.rates, names, "rate")
    if matrix is not None and matrix.ndim == 2:
        return Moves(dense(matrix), names, "probability when a stay ends" if hasattr(chain, "stay") else "probability")
    if chain.covariate_names():
        rows = rows_of(source, data, most_rows=max(2, 2**22 // chain.n_states**2))
        pairs = hidden_markov(source).pair_probabilities(rows)
        counts = (np.concatenate(pairs) if isinstance(pairs, list) else pairs).sum(0)
    else:
        graph, counts = chain.graph(None), np.zeros((chain.n_states, chain.n_states))
        (origin, target, probs), law, flows = graph.edges, graph.start, 0.0
        for _ in range(1000):
            flows = flows + (flow := law[origin] * probs)
            law = np.bincount(target, flow, graph.size)
        np.add.at(counts, (graph.shown_as[origin], graph.shown_as[target]), flows)
    return Moves(ratio(counts, counts.sum(1, keepdims=True)), names, "average probability")


def transitions(model: Any, data: Any = None, *, action: Any = None, ax: Axes | None = None) -> Axes:
    """A heat map of the moves of a chain, a model or a fit.

    Moves that depend on covariates are averaged over `data`, unless an `action` picks a controlled chain's matrix. A
    chain of higher order has a row for each history, if there are few.
    """
    chain, (matrix, names, meaning) = _chain_of(model, MOST_CELLS), moves_of(model, data, action, MOST_CELLS)
    rows = names
    if getattr(chain, "order", 1) > 1 and len(names) ** chain.order <= 40:
        rows = [", ".join(map(str, history)) for history in product(names, repeat=chain.order)]
        matrix, meaning = chain.transitions.reshape(len(rows), -1), "probability"
    ax = axes(ax, *((4.4, 3.6) if len(rows) <= 8 else (6.5, 5.4)))
    heat_map(ax, matrix, rows, names, meaning)
    ax.set(xlabel="to", ylabel="from")
    ax.set_title(meaning, loc="left", fontsize="small")
    return ax


def diagram(model: Any, data: Any = None, *, action: Any = None, ax: Axes | None = None) -> Axes:
    """The states in a ring, with arrows as thick as their moves are likely. Options are those of `transitions`.

    Beyond six states only the likeliest moves are drawn, two to a state on average, and without their numbers.
    """
    matrix, names, meaning = moves_of(model, data, action, MOST_NODES)
    size, colours = len(names), palette(len(names))
    few, radius = size <= 6, min(0.34 if size <= 3 else 0.24, 0.55 * np.sin(np.pi / max(size, 2)))
    angles = np.pi * (1 if size <= 2 else 0.5) - 2 * np.pi * np.arange(size) / size
    places: Any = np.column_stack([np.cos(angles), np.sin(angles)])
    ax = axes(ax, *((5.2, 2.4) if size <= 2 else (4.8, 4.2) if size == 3 else (5.8, 5.6) if few else (6.5, 6.2)))
    nodes = [Circle(place, radius, facecolor=colour, zorder=3) for place, colour in zip(places, colours, strict=True)]
    for k, node in enumerate(nodes):
        ax.add_patch(node)
        x, y = places[k]
        if few:
            text = label(names[k], 16)
            font = min(11, (230 if size <= 3 else 300) * radius / max(len(text), 1))
            ax.text(x, y, text, ha="center", va="center", color=ink_on(colours[k]), fontsize=font, zorder=4)
            if matrix[k, k] > 0:
                _loop(ax, node, angles[k], matrix[k, k])
        else:
            text, left = label(names[k], 16) + f" ({short(matrix[k, k])})" * bool(matrix[k, k]), x < 0
            style: Any = {"rotation": np.degrees(angles[k]) + 180 * left, "ha": "right" if left else "left"}
            ax.text(
                x * (1.04 + radius),
                y * (1.04 + radius),
                text,
                va="center",
                rotation_mode="anchor",
                fontsize="x-small",
                **style,
            )
    # A fit leaves specks such as 1e-20 where it finds no move.
    leaving = matrix * (1 - np.eye(size)) * (matrix > 1e-9 * matrix.max())
    drawn = np.argsort(-leaving, None)[: min(np.count_nonzero(leaving), size * (size if few else 2))]
    for rank, (i, j) in enumerate(zip(*np.unravel_index(drawn, leaving.shape), strict=True)):
        weight = leaving[i, j] / (max(matrix.max(), 1e-300) if few else 3 * leaving.max())
        # Neighbours in a crowded ring are joined by a deep curve inside it, since there is no room between them.
        bend = 0.18 if few else _inward_bend(places[i], places[j])
        ink = colours[i] if not few else INK if rank < MOST_NUMBERED else FAINT
        _arrow(ax, places[i], places[j], nodes[i], nodes[j], bend, weight, ink)
        if few and rank < MOST_NUMBERED:
            along = places[j] - places[i]
            share = 0.5 if size <= 3 or (j - i) % size in (1, size - 1) else 0.3
            spot = places[i] + share * along + 2 * share * (1 - share) * bend * np.array([along[1], -along[0]])
            _number(ax, spot, leaving[i, j])
    reach = 1.9 if size <= 3 else 1.65 if few else 1.25 + 0.03 * min(max(len(str(n)) for n in names) + 8, 24)
    ax.set(aspect="equal", xlim=(-reach, reach if size > 1 else 0), ylim=(-0.6, 0.6) if size <= 2 else (-reach, reach))
    if size == 3:
        ax.set_ylim(-1.15, reach)
    notes = [meaning] * (meaning != "probability")
    notes += [f"the {MOST_NUMBERED} likeliest moves are numbered"] * (few and len(drawn) > MOST_NUMBERED)
    if not few:
        notes += [f"the {len(drawn)} likeliest moves"] * bool(len(drawn) < np.count_nonzero(leaving))
        notes += ["in brackets, the probability of staying"] * bool(matrix.trace())
    ax.set_title("; ".join(notes), loc="left", fontsize="small")
    ax.set_axis_off()
    return ax


def _inward_bend(begin: Floats, end: Floats) -> float:
    turn, length = begin[0] * end[1] - begin[1] * end[0], np.hypot(*(end - begin))
    depth = min(0.3, 0.12 / length + 0.04) * (1.5 if turn > 0 else 0.9) / length
    return float(-depth if turn > 0 else depth)


def _arrow(ax: Axes, begin: Any, end: Any, left: Any, entered: Any, bend: float, weight: float, colour: str) -> None:
    style: Any = {"arrowstyle": "-|>", "mutation_scale": 11, "shrinkA": 0, "shrinkB": 1, "color": colour, "zorder": 2}
    path = f"arc3,rad={bend}"
    width = 0.4 + 2.2 * np.sqrt(weight)
    ax.add_patch(FancyArrowPatch(begin, end, patchA=left, patchB=entered, connectionstyle=path, lw=width, **style))


def _loop(ax: Axes, node: Circle, angle: float, weight: float) -> None:
    def at(turn: float, distance: float) -> Floats:
        return np.array(node.center) + distance * np.array([np.cos(angle + turn), np.sin(angle + turn)])

    _arrow(ax, at(-0.5, node.radius), at(0.5, node.radius), None, None, 1.6, weight, INK)
    _number(ax, at(0, 1.65 * node.radius + 0.17), weight)


def _number(ax: Axes, place: Floats, value: float) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(place[0], place[1], short(value), ha="center", va="center", fontsize="small", bbox=box, zorder=4)
