"""Drawing from an autoregression, where each row feeds the next."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.compiling import kernel
from hmmkit.emissions.regression.line import Line


def stationary_mean(line: Line) -> Floats:
    """(K, D). A state with a unit root has none, and gets the nearest thing by least squares."""
    if line.memory:
        return line.constant
    n_states, width = line.constant.shape
    gain = np.eye(width) - line.slopes.reshape(n_states, width, -1, width).sum(2)
    return (np.linalg.pinv(gain, 1e-12) @ line.constant[:, :, None])[:, :, 0]


def simulated(line: Line, states: Ints, offsets: Ints, rng: np.random.Generator) -> Floats:
    """(T, D). Before its first row, a sequence rests at the mean of its first state."""
    n_states, width, size = line.slopes.shape
    order, lengths, rows = size // width, np.diff(offsets), np.arange(len(states))
    heads = np.repeat(offsets[:-1], lengths)
    histories = sum(states[np.maximum(rows - back, heads)] * n_states**back for back in range(line.memory + 1))
    drawn = rows + order * np.repeat(np.arange(1, len(offsets)), lengths)
    values = np.repeat(stationary_mean(line)[states[offsets[:-1]]], lengths + order, axis=0)
    return _drawn(line, values, drawn, np.asarray(histories), rng)


def continued(line: Line, histories: Ints, recent: Floats, rng: np.random.Generator) -> Floats:
    """(n H, D) for (n, H) paths that follow the (n or 1, order, D) rows `recent`."""
    (count, steps), (_, order, width) = histories.shape, recent.shape
    values = np.empty((count, order + steps, width))
    values[:, :order] = recent
    drawn = np.arange(count * (order + steps)).reshape(count, -1)[:, order:].ravel()
    return _drawn(line, values.reshape(-1, width), drawn, histories.ravel(), rng)


def _drawn(line: Line, values: Floats, rows: Ints, histories: Ints, rng: np.random.Generator) -> Floats:
    noise = rng.standard_normal((len(rows), values.shape[1]))
    fixed = tuple(map(read_only, (line.centres, line.slopes, np.linalg.cholesky(line.cov))))
    step = max(1, 2**26 // line.slopes[0].size)
    for begin in range(0, len(rows), step):
        block = slice(begin, begin + step)
        _carry(values, read_only(rows[block], np.int64), read_only(histories[block], np.int64), noise[block], *fixed)
    return values[rows]


@kernel
def _carry(
    values: Floats, rows: Ints, histories: Ints, noise: Floats, centres: Floats, slopes: Floats, factor: Floats
) -> None:
    """Fill the `rows` of `values` in order. `factor` (K, D, D) turns standard `noise` into each state's."""
    n_states, width, size = slopes.shape
    for i in range(len(rows)):
        t, column = rows[i], histories[i]
        state = column % n_states
        for d in range(width):
            total = centres[column, size + d]
            for f in range(size):
                total += slopes[state, d, f] * (values[t - 1 - f // width, f % width] - centres[column, f])
            for e in range(d + 1):
                total += factor[state, d, e] * noise[i, e]
            values[t, d] = total
