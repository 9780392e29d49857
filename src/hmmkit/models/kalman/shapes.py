"""From the shorthand that LinearGaussian accepts to full matrices, and what a fit holds by default."""

from dataclasses import replace
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.models.kalman.noise import blocks_of
from hmmkit.models.kalman.small import lower_factor

# The axes of each parameter: n states, p columns of data and k inputs.
AXES = {
    "transition": "nn",
    "transition_cov": "nn",
    "observation": "pn",
    "observation_cov": "pp",
    "start_mean": "n",
    "start_cov": "nn",
    "transition_offset": "n",
    "observation_offset": "p",
    "transition_input": "nk",
    "observation_input": "pk",
}
COVARIANCES = ("transition_cov", "observation_cov", "start_cov")
MEANINGS = {"n": "states", "p": "columns", "k": "inputs"}
MOST_DIMENSIONS = 2000


def sizes_of(model: Any) -> dict[str, int]:
    """The sizes that the parameters give. A template may leave out p, which then comes from the data."""
    known = {"n": model.n_states, "k": len(model.inputs)}
    sizes = {axis: size for axis, size in known.items() if size is not None}
    for axis, names in (("n", model.states), ("p", model.columns)):
        if names is not None:
            sizes.setdefault(axis, len(names))
    for name, axes in AXES.items():
        if (value := getattr(model, name)) is not None and value.ndim == len(axes):
            sizes = dict(zip(axes, value.shape, strict=True)) | sizes
    for name in ("transition", *COVARIANCES):
        if (value := getattr(model, name)) is not None and value.ndim == 1:
            sizes.setdefault(AXES[name][0], len(value))
    if (seen := model.observation) is not None and seen.ndim == 1:
        # A flat list is a row for one column of data, unless the model is known to have just one state.
        sizes.setdefault("n", 1 if sizes.get("p", 1) > 1 else len(seen))
        sizes.setdefault("p", len(seen) if sizes["n"] == 1 else 1)
    if seen is not None and seen.ndim == 0:
        sizes.setdefault("n", sizes.get("p", 1))
        sizes.setdefault("p", sizes["n"])
    sizes.setdefault("n", 1)
    for axis in ("n", "p"):
        if not 1 <= sizes.get(axis, 1) <= MOST_DIMENSIONS:
            raise ModelError(f"a model may have 1 to {MOST_DIMENSIONS:,} {MEANINGS[axis]}, not {sizes[axis]:,}")
    return sizes


def _expanded(name: str, value: Any, shape: tuple[int, ...], blank: Any) -> Any:
    """A number or a list fills a square matrix's diagonal. A list also gives the one row or column of a matrix."""
    value, axes = np.asarray(value), AXES[name]
    if value.shape == shape:
        return value
    square = axes in ("nn", "pp") or (axes == "pn" and shape[0] == shape[1] and not value.ndim)
    if square and value.shape in ((), shape[:1]):
        return np.where(np.eye(shape[0], dtype=bool), value, blank)
    if not value.ndim and axes != "pn":
        return np.full(shape, value)
    if value.ndim < 2 and 1 in shape and value.size == np.prod(shape):
        return value.reshape(shape)
    wanted = " x ".join(f"{size} {MEANINGS[axis]}" for axis, size in zip(axes, shape, strict=True))
    raise ModelError(f"{name} has shape {value.shape}, but it must be {wanted}")


def expand(model: Any, sizes: dict[str, int]) -> None:
    fields = model.__dict__
    for name, axes in AXES.items():
        value, marks = fields[name], model.constraints.get(name)
        if marks is not None and marks.groups is not None:
            raise ModelError(f"{name} cannot be shared(); see `proportional`, and `shared` of SwitchingLinear")
        if not set(axes) <= sizes.keys():
            continue
        shape = tuple(sizes[axis] for axis in axes)
        if value is not None and 0 in shape and value.size and value.any():
            raise ModelError(f"{name} is given, but `inputs` names no columns for it to weigh")
        if value is None or 0 in shape:
            fields[name] = np.full(shape, np.nan)
            continue
        fields[name] = _expanded(name, value, shape, 0.0)
        if marks is not None and marks.fixed is not None and marks.fixed.ndim and marks.fixed.shape == value.shape:
            model.constraints[name] = replace(marks, fixed=_expanded(name, marks.fixed, shape, True))


def find_diffuse(model: Any) -> tuple[bool, ...]:
    """An infinite variance makes a state diffuse. It is kept as a flag, with zeros in `start_cov`."""
    cov, given = model.start_cov, model.diffuse
    if given is not None and (np.shape(given) != cov.shape[:1] or np.array(given).dtype != bool):
        raise ModelError(f"diffuse must have True or False for each of {len(cov)} states, not {given!r:.80}")
    diffuse = (cov.diagonal() == np.inf) | np.array(given or False)
    model.__dict__["start_cov"] = np.where(diffuse | diffuse[:, None], 0.0, cov)
    return tuple(diffuse.tolist())


def hold_structure(model: Any) -> None:
    """Zeros stay zero. The start is a prior, which one sequence cannot estimate, so what is given of it is held."""
    for name in AXES:
        value = getattr(model, name)
        if value is None or not value.size:
            continue
        if name.startswith("start") and name not in model.constraints:
            model.constraints[name] = Constraint(fixed=~np.isnan(value))
        model.hold_zeros(name)
    if any(model.diffuse):
        model.__dict__["start_mean"] = np.where(
            np.array(model.diffuse) & np.isnan(model.start_mean), 0, model.start_mean
        )
        marks = model.constraint("start_mean")
        model.constraints["start_mean"] = replace(marks, fixed=marks.held(model.start_mean.shape) | model.diffuse)


def has_singular_block(cov: Floats | None) -> bool:
    if cov is None or cov.ndim != 2 or not np.isfinite(cov).all():
        return False
    kept = lower_factor(cov).diagonal() > 0
    return not all(kept[block].all() for block in blocks_of(cov != 0))
