"""Pseudo-residuals: each value's place in the law that the model gives it, on the scale of a standard Normal."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Seed, log
from hmmkit.core.errors import DataError, ImpossibleRow, ModelError
from hmmkit.core.term_values import term_values
from hmmkit.core.threads import in_parallel
from hmmkit.core.trellis import Trellis
from hmmkit.emissions.by_column import ByColumn
from hmmkit.engine.reference.outlook import outlooks
from hmmkit.models.prepared import Prepared
from hmmkit.models.same_row import in_turn, readers

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# The least gap below one that a double can show. Residuals therefore lie within about 8.2 of zero.
_LEAST_TAIL = 2.0**-53
BLOCK_CELLS = 2**15
# A filter keeps all the digits of a state whose evidence is no further than this below the best, in logs.
DEEPEST = 500.0
# Smoothed probabilities are divided by forecasts, which are no smaller than the least likely move.
LEAST_MOVE = 1e-7


def residuals(model: "HMM", data: Any, *, given: str = "past", counts: str = "random", rng: Seed = None) -> Any:
    """One residual for each row and modelled column, NaN where the value is missing or a lag is not available.

    With `given="past"` each value is judged by its one-step forecast, and under the true model each column's residuals
    are independent and standard Normal. With `given="rest"` it is judged by all the other rows, which shows outliers
    more sharply, but neighbours are then correlated.

    A count, a symbol or an inflated zero covers an interval of probability. `counts="random"` draws a point in it,
    which keeps the residuals exactly Normal, and `counts="middle"` takes its middle. Without `rng` the draws are the
    same on every run. An angle is measured from the direction opposite its forecast.

    A column that is regressed on another in the same row is judged given that row's other columns too.

    Residuals beyond 8.2 in size are given as 8.2, where probabilities run out of digits.
    """
    from scipy.special import ndtri, softmax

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
    values, angles = np.empty(shape), _angle_columns(emission)
    reading = readers(emission, emission.column_names or ())

    def judge(rows: Ints, laws: Floats) -> None:
        if reading:
            lower, upper, logs = in_turn(emission, own, rows, reading)
            weights = softmax(logs + log(laws)[:, :, None], 1)
        else:
            lower, upper = emission.cumulative(own, rows)
            weights = np.broadcast_to(laws[:, :, None], lower.shape)
        found = np.einsum("ncd,ncd->nd", weights, lower)
        if upper is not lower:
            found += levels[rows] * (np.einsum("ncd,ncd->nd", weights, upper) - found)
        for column, family in angles:
            found[:, column] = (found[:, column] - _opposite(family, laws)) % 1
        values[rows] = ndtri(np.clip(found, _LEAST_TAIL, 1 - _LEAST_TAIL))

    trellis, n_own = prepared.trellis(model, given == "rest"), len(emission.terms(own))
    try:
        if not _from_engine(prepared, trellis, n_own, given == "rest", judge):
            for rows, laws in outlooks(trellis, n_own, given == "rest"):
                judge(rows, laws)
    except ImpossibleRow as error:
        raise DataError(
            f"{prepared.data.where(error.row)} is impossible under the model, so it has no residual"
        ) from None
    keys = prepared.columns.keys or range(width)
    return prepared.data.wrap(
        values[:, 0] if width == 1 else values, list(keys) if len(keys) == width else ["residual"]
    )


def _angle_columns(emission: Any) -> list[tuple[int, Any]]:
    if not isinstance(emission, ByColumn):
        return [(0, emission)] if hasattr(emission, "resultant") else []
    keys = [(key[0] if isinstance(key, tuple) else key, family) for key, family in emission.items()]
    return [(emission.column_names.index(key), family) for key, family in keys if hasattr(family, "resultant")]


def _opposite(family: Any, laws: Floats) -> Floats:
    """The probability between -pi and the direction opposite each row's forecast, which is where the circle is cut."""
    laws = laws.reshape(len(laws), -1, family.n_states).sum(1)
    return np.einsum("nk,nk->n", laws, family.cdf(np.angle(-(laws @ family.resultant))[:, None]))


def _from_engine(
    prepared: Prepared, trellis: Trellis, n_own: int, later: bool, judge: Callable[[Ints, Floats], None]
) -> bool:
    """What `outlooks` gives, from the fast engine's filter. False if that does not hold enough digits.

    A plain chain's forecast is one product away from its filter. Any other's is its filter without the row's evidence.
    """
    graph, n_rows = trellis.graph, prepared.data.n_rows
    moves: Any = graph.moves
    plain = graph.is_plain and isinstance(moves, np.ndarray) and len(trellis.terms) == n_own
    if later and not (plain and moves.min() > LEAST_MOVE):
        return False
    smoothed: Any = prepared.engine.smooth(trellis) if later else None
    by_column = graph if graph.visible is None else replace(graph, visible=np.arange(graph.n_columns))
    filtered, first = prepared.engine.filter(trellis._replace(graph=by_column)), np.zeros(n_rows, bool)
    first[trellis.offsets[:-1]] = True

    def judged(rows: Ints) -> bool:
        if plain:
            laws = filtered.take(rows - 1, 0) @ moves
            laws[first[rows]] = graph.start
            if later:
                after = (rows + 1) % n_rows
                gains = smoothed.take(after, 0) / (filtered.take(rows, 0) @ moves)
                gains[first[after]] = 1
                laws *= gains @ moves.T
        else:
            evidence = np.asfortranarray(sum(term_values(term, rows) for term in trellis.terms[:n_own]))
            depth = evidence.max(1, keepdims=True) - evidence
            if not depth.max() < DEEPEST:
                return False
            laws = np.exp(depth) * filtered[rows[0] : rows[-1] + 1]
        judge(rows, laws / (laws @ np.ones((graph.n_columns, 1))))
        return True

    return all(in_parallel(judged, np.array_split(np.arange(n_rows), min(1 + filtered.size // BLOCK_CELLS, n_rows))))
