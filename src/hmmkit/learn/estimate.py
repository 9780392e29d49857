"""An estimate with its uncertainty."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.errors import ModelError
from hmmkit.kinetics.matrices import dense


def checked_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ModelError(f"level must lie between 0 and 1, as in 0.95, not {level!r}")
    return float(level)


def as_function(quantity: Any, model: Any) -> Callable[[Any], Any]:
    """A function of the model is itself, and the name of a parameter stands for the function that reads it."""
    if callable(quantity):
        return quantity
    from hmmkit.models.display import parameter_name

    paths = {parameter_name(model, path): path for path, _, _ in model.parameters() if model.at(path) is not None}
    owned = [name for name in paths if f".{name}".endswith(f".{quantity}")]
    if len(owned) == 1:  # a column's name may be left off where no other has such a parameter
        quantity = owned[0]
    if not isinstance(quantity, str) or quantity not in paths:
        raise ModelError(f"give a function of the model, or one of {list(paths)!r:.300}, not {quantity!r:.80}")
    return lambda other: dense(other.at(paths[quantity]))


def as_numbers(result: Any) -> Any:
    try:
        return np.asarray(result, float)
    except (TypeError, ValueError):
        raise ModelError(f"the function must give a number or an array of numbers, not {result!r:.80}") from None


class Estimate(NamedTuple):
    """A value, its standard error, and the ends of its interval: four floats, or four arrays of one shape."""

    mean: Any
    sd: Any
    low: Any
    high: Any

    @classmethod
    def of_draws(cls, values: Any, level: float = 0.95) -> "Estimate":
        """The mean, sd and central interval of draws that lie along the first axis."""
        draws, tail = as_numbers(values), (1 - checked_level(level)) / 2
        low, high = np.quantile(draws, [tail, 1 - tail], axis=0)
        return cls(draws.mean(0), draws.std(0, ddof=min(1, len(draws) - 1)), low, high)
