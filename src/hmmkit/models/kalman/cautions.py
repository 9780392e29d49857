"""What deserves a look in a fitted linear system."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, log
from hmmkit.models.continuous.data import Reading

# A row that is predicted this much more closely than the data's values differ is being interpolated.
COLLAPSED = 1e-7


def cautions(system: Any, reading: Reading, logliks: Floats) -> Iterator[str]:
    y = reading.observed.y
    changes = np.abs(np.diff(y, axis=0))
    least = np.fmin.reduce(np.where(changes > 0, changes, np.nan), initial=np.nan)
    size = np.nan_to_num(np.fmax.reduce(np.abs(y), initial=0))
    scale = np.where(np.isnan(least), np.where(size > 0, size, 1.0), least)
    sharpness = logliks + ~np.isnan(y) @ log(scale)
    if sharpness.max() > -np.log(COLLAPSED):
        yield (
            f"the noise has shrunk to nothing at {reading.data.where(int(sharpness.argmax()))}: the model runs through "
            "the data exactly, so the likelihood has no maximum; fix a variance, or use a simpler model"
        )
    anchors = ("observation", "transition_cov", "transition_offset", "transition_input")
    values = ((getattr(system, name), system.constraint(name)) for name in anchors)
    if not any(value[marks.held(value.shape)].any() or marks.prior for value, marks in values):
        yield (
            "observation and transition_cov are both free, so the states have no set scale and their parameters are "
            "not unique; hold one of them, as in observation=fixed(1)"
        )
