"""The functions of a formula that take something from the training data: a flat tuple of numbers for each."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.formula.syntax import MAX_BASIS, Node

LEARNING = ("center", "scale", "poly", "bs", "cr", "cc")


def is_spelled_out(node: Node) -> bool:
    """Whether a function's options leave nothing to learn."""
    return {"knots", "lower_bound", "upper_bound"} <= set(node.value)


def learn(node: Node, x: Floats) -> tuple[float, ...]:
    options = node.value
    if node.kind == "center":
        return (float(x.mean()),)
    if not is_spelled_out(node) and len(distinct := np.unique(x)) <= options.get("df", options.get("degree", 1)):
        raise DataError(f"{node.label} needs more than the {len(distinct)} distinct values that the data has")
    if node.kind == "scale":
        return float(x.mean()), float(x.std(ddof=1))
    if node.kind == "poly":
        from formulaic.transforms import poly

        state: dict[str, Any] = {}
        poly(x, options.get("degree", 1), _state=state)
        return tuple(float(state[key][k]) for key in ("alpha", "norms2") for k in sorted(state[key]))
    low = options["lower_bound"] if "lower_bound" in options else x.min()
    high = options["upper_bound"] if "upper_bound" in options else x.max()
    if (inner := options.get("knots")) is None:
        count = options["df"] - {"bs": options.get("degree", 3), "cr": 1, "cc": 0}[node.kind]
        if count < 0:
            raise ModelError(f"{node.label}: df must be at least the degree, {options.get('degree', 3)}")
        levels, inside = np.arange(1, count + 1) / (count + 1), x[(x >= low) & (x <= high)]
        inner = np.quantile(inside, levels) if len(inside) else levels * np.nan
        if len(inside) and not (np.diff([low, *inner, high]) > 0).all():  # ties put two knots in one place
            inner = np.quantile(np.unique(inside), levels)
    knots = tuple(map(float, (low, *sorted(inner), high)))
    check(node, knots)
    return knots


def check(node: Node, state: tuple[Any, ...]) -> None:
    sizes = {"center": [1], "scale": [2], "poly": [2 * node.value.get("degree", 1) + 1]}
    numbers = all(type(value) in (int, float) for value in state) and np.isfinite(np.array(state, float)).all()
    if not numbers or len(state) not in sizes.get(node.kind, range(2, MAX_BASIS + 3)):
        raise ModelError(f"{node.label} cannot be built from {state!r:.120}")
    if node.kind not in sizes and (np.diff(state) <= 0).any():
        raise ModelError(f"{node.label}: the knots must differ, and lie between the bounds; they are {state!r:.120}")


def width(node: Node, state: tuple[float, ...]) -> int:
    if node.kind == "poly":
        return int(node.value.get("degree", 1))
    return len(state) - 2 + int({"bs": node.value.get("degree", 3), "cr": 1, "cc": 0}[node.kind])


def apply(node: Node, state: tuple[float, ...], x: Floats) -> Floats:
    """(n,), or (n, width) for a basis. A spline leaves out its first function, which the intercept stands for."""
    if node.kind in ("center", "scale"):
        return (x - state[0]) / (*state, 1.0)[1]
    from formulaic import transforms

    if node.kind == "poly":
        degree = width(node, state)
        known = {"alpha": dict(enumerate(state[:degree])), "norms2": dict(enumerate(state[degree:]))}
        return np.asarray(transforms.poly(x, degree, _state=known))
    options = {"knots": list(state[1:-1]), "lower_bound": state[0], "upper_bound": state[-1], "_state": {}}
    if node.kind == "bs":
        basis = transforms.basis_spline(x, degree=node.value.get("degree", 3), extrapolation="extend", **options)
    else:
        spline = transforms.natural_cubic_spline if node.kind == "cr" else transforms.cyclic_cubic_spline
        basis = spline(x, **options)
    return np.stack(list(basis.values())[-width(node, state) :], axis=1)
