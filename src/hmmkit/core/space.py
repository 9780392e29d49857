"""A part's free parameters as one unconstrained vector, and the numerical M-step that this allows."""

from typing import Generic, TypeVar

import numpy as np

from hmmkit.core.arrays import Floats, Statistics
from hmmkit.core.parts import Part, Path

P = TypeVar("P", bound=Part)
DIFFERENCE_STEP = 1e-3


class Space(Generic[P]):
    """Coordinates around a complete part. Fixed entries have none, and tied entries share one."""

    def __init__(self, anchor: P) -> None:
        self.anchor = anchor
        self.blocks = {}
        self.slices: dict[Path, slice] = {}
        self.size = 0
        for path, owner, name in anchor.parameters():
            block = owner.domain(name).coordinates(getattr(owner, name), owner.constraint(name))
            if block.size:
                self.blocks[path], self.slices[path] = block, slice(self.size, self.size + block.size)
                self.size += block.size

    def encode(self, part: P) -> Floats:
        """Infinite where a parameter is on its boundary."""
        return np.concatenate([np.empty(0), *(block.encode(part.at(path)) for path, block in self.blocks.items())])

    def decode(self, vector: Floats) -> P:
        values = {path: block.decode(vector[self.slices[path]]) for path, block in self.blocks.items()}
        return self.anchor.with_paths(values)

    def gradient(self, part: P, stats: Statistics) -> Floats:
        """Of `part.expected(stats)`. By Fisher's identity it is the log-likelihood's, if `part` gave the statistics."""
        known = part.gradient(stats)
        result = np.empty(self.size)
        for path, block in self.blocks.items():
            exact = path in known
            result[self.slices[path]] = (
                block.pull(part.at(path), known[path]) if exact else self._differences(part, stats, path)
            )
        return result

    def _differences(self, part: P, stats: Statistics, path: Path) -> Floats:
        """Fourth-order central differences. They touch the statistics alone, never the data."""
        block = self.blocks[path]
        centre = block.encode(part.at(path))
        slopes = np.zeros(block.size)
        for i in np.flatnonzero(np.isfinite(centre)):
            for steps, weight in ((-2, 1), (-1, -8), (1, 8), (2, -1)):
                moved = centre.copy()
                moved[i] += steps * DIFFERENCE_STEP
                slopes[i] += weight * part.with_paths({path: block.decode(moved)}).expected(stats)
        return slopes / (12 * DIFFERENCE_STEP)


def maximise(part: P, stats: Statistics) -> P:
    """Raise `part.expected(stats)` numerically. The result is never worse than `part`."""
    from scipy.optimize import minimize

    space = Space(part)
    origin = space.encode(part)
    inside = np.flatnonzero(np.isfinite(origin))
    if not len(inside):
        return part
    baseline = part.expected(stats)

    def moved(step: Floats) -> P:
        vector = origin.copy()
        vector[inside] += step
        return space.decode(vector)

    def loss(step: Floats) -> tuple[float, Floats]:
        candidate = moved(step)
        gain = candidate.expected(stats) - baseline
        return (-gain, -space.gradient(candidate, stats)[inside]) if np.isfinite(gain) else (1e300, np.zeros_like(step))

    with np.errstate(all="ignore"):
        options = {"maxiter": 100, "ftol": 1e-14, "gtol": 1e-9}
        found = minimize(loss, np.zeros(len(inside)), jac=True, method="L-BFGS-B", options=options)
    return moved(found.x) if found.fun < 0 else part
