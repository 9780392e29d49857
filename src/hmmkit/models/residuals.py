"""Pseudo-residuals: each value's place in the law that the model gives it, on the scale of a standard Normal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Seed
from hmmkit.core.errors import DataError, ImpossibleRow, ModelError
from hmmkit.engine.reference.outlook import outlooks
from hmmkit.models.prepared import Prepared

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# The least gap below one that a double can show. Residuals therefore lie within about 8.2 of zero.
_LEAST_TAIL = 2.0**-53
BLOCK_CELLS = 2**16


def residuals(model: "HMM", data: Any, *, given: str = "past", counts: str = "random", rng: Seed = None) -> Any:
    """One residual for each row and modelled column, NaN where the value is missing or a lag is not available.

    With `given="past"` each value is judged by its one-step forecast, and under the true model each column's residuals
    are independent and standard Normal. With `given="rest"` it is judged by all the other rows, which shows outliers
    more sharply, but neighbours are then correlated.

    A count, a symbol or an inflated zero covers an interval of probability. `counts="random"` draws a point in it,
    which keeps the residuals exactly Normal, and `counts="middle"` takes its middle. Without `rng` the draws are the
    same on every run. Residuals beyond 8.2 in size are given as 8.2, where probabilities run out of digits.
    """
    from scipy.special import ndtri

    if given not in ("past", "rest"):
        raise ModelError(f'given must be "past" or "rest", not {given!r:.80}')
    if counts not in ("random", "middle"):
        raise ModelError(f'counts must be "random" or "middle", not {counts!r:.80}')
    prepared, emission = model.prepare(data), model.emission
    own = prepared.for_emission
    try:
        width = emission.cumulative(own, np.zeros(1, np.int64))[0].shape[2]
    except NotImplementedError:
        raise ModelError(f"residuals need a distribution function, which {emission!r:.80} does not have") from None
    shape = (prepared.data.n_rows, width)
    # A stream of its own: one that shared its seed with a simulation would be correlated with the simulated rows.
    generator = np.random.default_rng([0x5EED, int(np.random.default_rng(0 if rng is None else rng).integers(2**63))])
    levels = generator.random(shape) if counts == "random" else np.full(shape, 0.5)
    try:
        for rows, laws in _outlooks(model, prepared, given == "rest"):
            below, through = (np.einsum("nc,ncd->nd", laws, bound) for bound in emission.cumulative(own, rows))
            levels[rows] = below + levels[rows] * (through - below)
    except ImpossibleRow as error:
        raise DataError(
            f"{prepared.data.where(error.row)} is impossible under the model, so it has no residual"
        ) from None
    values = ndtri(np.clip(levels, _LEAST_TAIL, 1 - _LEAST_TAIL))
    keys = prepared.columns.keys or range(width)
    return prepared.data.wrap(
        values[:, 0] if width == 1 else values, list(keys) if len(keys) == width else ["residual"]
    )


def _outlooks(model: "HMM", prepared: Prepared, later: bool) -> Iterator[tuple[Ints, Floats]]:
    """Blocks of rows with the law of their states. A plain chain's forecasts are one product away from its filter."""
    trellis, n_own = prepared.trellis(model, later), len(model.emission.terms(prepared.for_emission))
    graph, offsets = trellis.graph, trellis.offsets
    if later or len(trellis.terms) > n_own or not (graph.is_plain and isinstance(graph.moves, np.ndarray)):
        yield from outlooks(trellis, n_own, later)
        return
    filtered, first = prepared.engine.filter(trellis), np.zeros(offsets[-1], bool)
    first[offsets[:-1]] = True
    for rows in np.array_split(np.arange(len(first)), min(1 + filtered.size // BLOCK_CELLS, len(first))):
        yield rows, np.where(first[rows, None], graph.start, filtered[rows - 1] @ graph.moves)
