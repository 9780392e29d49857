"""The filter's step for streams: exact at any magnitude, and cheap enough to call for a single row.

N counts the graph's states, C the emission's columns, K the user's states, E edges and D numeric values in a row.
Numba spends about 0.1 microseconds on each array that it is handed and far more on a record, so the graph travels as
one array of integers and one of floats, and all that a stream carries as one row of floats:

    loglik, its rounding error, rows seen, the last surprise | N log-probabilities | N probabilities | lag x E ratios

The logs are kept only for probabilities that are too small to trust, and let a state come back from 1e-500. The ratios
are p(source | target, rows before the target) for each edge into each of the last `lag` rows, in a ring. Smoothing is a
product of them, which cannot underflow to any effect.
"""

from math import exp, inf, log
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import inlined, kernel

LOGLIK, ROUNDING, COUNT, SURPRISE, LOGS = range(5)
# What comes of a step. Before an OVERDUE one, a semi-Markov graph must count more ages.
TAKEN, IMPOSSIBLE, OVERDUE = range(3)
# A sum above this has lost nothing that matters to underflow. Below it, the sum is taken again from the logs.
TRUSTED = 1e-280
# A stay whose log-probability is lower is not followed past the cut. One that cannot recur would deepen it for ever.
FORGOTTEN = -5000.0
# Numba allows for a negative index unless its type rules that out.
index = np.uint64


@inlined
def _unpacked(ints: Ints) -> Any:
    """bounds, column, shown_as and source. The edges into state j are bounds[j] to bounds[j + 1].

    Before them come N, the lag, the first state of the oldest age, and the log of a share that is negligible there.
    """
    size = ints[0]
    return ints[4 : size + 5], ints[size + 5 : 2 * size + 5], ints[2 * size + 5 : 3 * size + 5], ints[3 * size + 5 :]


@inlined
def _log_of(logs: Floats, law: Floats, j: int) -> float:
    return log(law[j]) if law[j] > TRUSTED / 2 else logs[j]


@inlined
def _log_arriving(logs: Floats, law: Floats, source: Ints, moves: Floats, begin: int, end: int) -> float:
    top, total = -inf, 1.0
    for e in range(begin, end):
        term = _log_of(logs, law, source[e])
        if moves[e] > 0 and term > -inf:
            term += log(moves[e])
            if term <= top:
                total += exp(term - top)
            elif top > -inf:
                total = total * exp(top - term) + 1.0
            top = max(top, term)
    return top + log(total) if total > 1 else top


@inlined
def _is_overdue(ints: Ints, column: Ints, logs: Floats, law: Floats) -> bool:
    """Whether the oldest age has any weight beside the younger ones, which will meet the same evidence."""
    for oldest in range(ints[2], ints[0]):
        weight = _log_of(logs, law, oldest)
        outweighed = weight < FORGOTTEN
        for j in range(0 if outweighed else ints[2]):
            if column[j] == column[oldest] and _log_of(logs, law, j) + ints[3] > weight:
                outweighed = True
                break
        if not outweighed:
            return True
    return False


@inlined
def _weigh(column: Ints, evidence: Floats, shift: float, work: Floats, logs: Floats, law: Floats) -> float:
    """From what arrives, in `work`, to the new law. Returns the log of the total that it was divided by."""
    size = len(law)
    arriving, weights, plain, top = work[size:], work[2 * size :], 0.0, -inf
    for c in range(len(evidence)):
        weights[c] = exp(evidence[c] - shift)
    for j in range(size):
        law[j] = arriving[j] * weights[index(column[j])]
        if law[j] > TRUSTED:
            plain += law[j]
            continue
        before = log(arriving[j]) if arriving[j] > TRUSTED else work[j]
        law[j] = 0.0
        logs[j] = before + (evidence[column[j]] - shift) if before > -inf else -inf
        top = max(top, logs[j])
    if plain > TRUSTED * 1e30:
        top, total, scale = 0.0, plain, 1 / plain
    else:
        top = max(top, log(plain))
        total = exp(log(plain) - top)
        for j in range(size):
            total += 0.0 if law[j] else exp(logs[j] - top)
        scale = exp(-top) / total
    log_total = log(total)
    for j in range(size):
        if law[j]:
            law[j] *= scale
        else:
            logs[j] = (logs[j] - top) - log_total
            law[j] = exp(logs[j]) if logs[j] > -700 else 0.0
    return top + log_total


@inlined
def _step(ints: Ints, start: Floats, moves: Floats, evidence: Floats, carried: Floats, work: Floats) -> int:
    """`carried` is untouched unless the row is TAKEN. `work` holds 2N + C floats."""
    size, lag, count = ints[0], ints[1], int(carried[COUNT])
    bounds, column, _, source = _unpacked(ints)
    logs, law, arriving = carried[LOGS : LOGS + size], carried[LOGS + size : LOGS + 2 * size], work[size:]
    if count and _is_overdue(ints, column, logs, law):
        return OVERDUE
    shift = -inf
    for j in range(size):
        total = 0.0 if count else start[j]
        for e in range(index(bounds[j]), index(bounds[index(j + 1)] if count else 0)):
            total += law[index(source[e])] * moves[e]
        arriving[j] = total
        if total <= TRUSTED:
            arriving[j] = 0.0
            work[j] = _log_arriving(logs, law, source, moves, bounds[j], bounds[j + 1]) if count else log(total)
            if work[j] == -inf:
                continue
        own = evidence[index(column[j])]
        if not own < inf:
            return IMPOSSIBLE
        # Shifting by the best state that can be reached keeps an outlier from wiping out the digits of the rest.
        shift = own if own > shift else shift
    if shift == -inf:
        return IMPOSSIBLE
    if lag > 0 and count > 0:
        ratios = carried[LOGS + 2 * size + (count % lag) * len(source) :]
        for j in range(size):
            for e in range(index(bounds[j]), index(bounds[j + 1])):
                if arriving[j]:
                    ratios[e] = law[index(source[e])] * moves[e] / arriving[j]
                else:
                    ratios[e] = exp(_log_of(logs, law, source[e]) + log(moves[e]) - work[j]) if work[j] > -inf else 0.0
    gain = shift + _weigh(column, evidence, shift, work, logs, law)
    # A compensated sum, so that the log-likelihood does not drift over billions of rows.
    corrected = gain - carried[ROUNDING]
    loglik = carried[LOGLIK] + corrected
    carried[ROUNDING] = (loglik - carried[LOGLIK]) - corrected if loglik > -inf else 0.0
    carried[LOGLIK], carried[COUNT], carried[SURPRISE] = loglik, count + 1, 0.0 - gain
    return TAKEN


@inlined
def _show(ints: Ints, law: Floats, out: Floats) -> None:
    shown_as = _unpacked(ints)[2]
    for k in range(len(out)):
        out[k] = 0.0
    for j in range(ints[0]):
        out[index(shown_as[j])] += law[j]


@inlined
def _look_back(ints: Ints, carried: Floats, rows: int, work: Floats, out: Floats) -> None:
    """The law of the state `rows` rows before the last, given all rows. If `out` has room, those in between too."""
    size, lag, count = ints[0], ints[1], int(carried[COUNT])
    bounds, _, _, source = _unpacked(ints)
    later, ratios, turn = work[size:], carried[LOGS + 2 * size :], count % max(lag, 1)
    for j in range(size):
        work[j] = carried[LOGS + size + j]
    for back in range(rows):
        if len(out) > 1:
            _show(ints, work, out[rows - back])
        turn = (turn if turn else lag) - 1
        for j in range(size):
            later[j], work[j] = work[j], 0.0
        for j in range(size):
            for e in range(index(bounds[j]), index(bounds[index(j + 1)])):
                work[index(source[e])] += later[j] * ratios[index(turn * len(source)) + e]
    _show(ints, work, out[0])


@kernel
def look_back(ints: Ints, carried: Floats, out: Floats) -> None:
    """Fill `out` with the smoothed laws of the last len(out) rows, oldest first."""
    _look_back(ints, carried, len(out) - 1, np.empty(2 * ints[0]), out)


@kernel
def take_block(
    ints: Ints, start: Floats, moves: Floats, evidence: Floats, slots: Ints, carried: Floats, laws: Floats, gain: Floats
) -> tuple[int, int]:
    """Row t goes to carried[slots[t]]. Returns how many rows were taken, and what came of the last that was tried.

    `moves` is (n, E), or (1, E) for all rows. laws[t, 0] gets the filter and, with a lag, laws[t, 1] the smoother.
    """
    size, lag = ints[0], ints[1]
    work = np.empty(2 * size + evidence.shape[1])
    for t in range(len(slots)):
        own = carried[slots[t]]
        outcome = _step(ints, start, moves[min(t, len(moves) - 1)], evidence[t], own, work)
        if outcome != TAKEN:
            return t, outcome
        gain[t] = -own[SURPRISE]
        _show(ints, own[LOGS + size :], laws[t, 0])
        if lag > 0 and own[COUNT] > lag:
            _look_back(ints, own, lag, work, laws[t, 1:])
        elif lag > 0:
            for k in range(laws.shape[2]):
                laws[t, 1, k] = np.nan
    return len(slots), TAKEN


@kernel
def take_row(ints: Ints, floats: Floats, row: Floats, carried: Floats, out: Floats) -> bool:
    """Add independent Normal columns to one row's evidence and take it in, or return False with `carried` untouched.

    `row` holds C, D | D values | C log-densities known already | C x D each of means, inverse sds and constants |
    2C + 2N spare.
    """
    size, n_columns, width = ints[0], int(row[0]), int(row[1])
    x, known, mean, cells = row[2:], row[2 + width :], row[2 + width + n_columns :], n_columns * width
    evidence, work = mean[3 * cells : 3 * cells + n_columns], mean[3 * cells + n_columns :]
    for c in range(n_columns):
        evidence[c] = known[c]
        for d in range(width):
            if not np.isnan(x[d]):
                at = c * width + d
                evidence[c] += mean[2 * cells + at] - 0.5 * ((x[d] - mean[at]) * mean[cells + at]) ** 2
    if _step(ints, floats, floats[size:], evidence, carried, work):
        return False
    _show(ints, carried[LOGS + size :], out)
    return True
