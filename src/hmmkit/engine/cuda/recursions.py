"""The recursions on the card, compiled for each team and each source of evidence.

The notation is that of the CPU's recursions, except that alpha is normalised at once. All arrays are flat. `model` is
the padded matrix and then the start. `seams` is (2, n_seams, N): what was guessed at each seam, and what was found.
A team whose piece has ended stays on its last row and writes nothing, so that it still reaches every barrier.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from hmmkit.engine.cuda.plans import FIRST, LEAD, N_FIELDS, PIECE, SEAM_IN, SEAM_OUT, SEQUENCE, STEPS
from hmmkit.engine.cuda.runtime import cuda, device
from hmmkit.engine.cuda.teams import Team, larger, multiplier, own_thread, reducer, writer
from hmmkit.engine.seams import DOUBT_LIMIT, SAFE, SCORE_LIMIT, SEAM_DOUBT, TINY, seam_holds

# What a forward pass writes for each row.
NOTHING, STEP_LOGLIKS, LAWS = range(3)
_LOG_TINY, _ROUNDER = math.log(TINY), 1.5 * 2**52
# log(2) in two parts, the first so short that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_seam_holds = device(seam_holds)


@device
def scaled_exp(x: float) -> float:
    """exp(x) for x <= 0, or zero below TINY. The library's has a branch, which makes each state wait for the last."""
    rounded = x * (1 / _LN2_HIGH) + _ROUNDER
    twos = rounded - _ROUNDER
    r = x - twos * _LN2_HIGH - twos * _LN2_LOW
    # Taylor's series is written out, since Numba turns a loop over a tuple into a chain of comparisons.
    series = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * (1 / 479001600))))
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * series)))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * series)))
    result = series * np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return result if x > _LOG_TINY else 0.0


@cache
def _helpers(value: Any, team: Team) -> tuple[Any, Any, Any]:
    size, lanes, held = team[:3]
    largest = reducer(lanes, True)

    @device
    def log_evidence(term: Any, row: int, logs: Any, thread: int) -> None:
        for q in range(held):
            state = thread % lanes + q * lanes
            found = value(term, row, min(state, size - 1))
            logs[q] = found if state < size else -math.inf

    @device
    def evidence(term: Any, row: int, e: Any, shared: Any, thread: int) -> float:
        """Returns the largest log-density, by which `e` is scaled."""
        log_evidence(term, row, e, thread)
        shift = -1e308
        for q in range(held):
            shift = larger(shift, e[q])
        shift = largest(shift, shared, thread)
        for q in range(held):
            e[q] = scaled_exp(e[q] - shift)
        return shift

    @device
    def record(seams: Any, seam: int, values: Any, thread: int) -> None:
        for q in range(held):
            state = thread % lanes + q * lanes
            if state < size:
                seams[seam * size + state] = values[q]

    return log_evidence, evidence, record


@cache
def forward_kernel(value: Any, team: Team, guarded: bool) -> Any:
    """Each piece's log-likelihood, or NaN. If `guarded`, a second recursion bounds what underflow has taken."""
    size, lanes, held, pieces = team[:4]
    width, cells, least = team.width, team.cells, TINY if guarded else SAFE
    (_, evidence, record), (begin, product) = _helpers(value, team), multiplier(team, False)
    total, write = reducer(lanes, False), writer(team)

    def forward(table: Any, seams: Any, n_seams: int, model: Any, term: Any, logliks: Any, goal: int, out: Any) -> None:
        shared, thread, block = cuda.shared.array(cells, np.float64), own_thread(), cuda.blockIdx.x
        predicted, law = cuda.local.array(held, np.float64), cuda.local.array(held, np.float64)
        carried, doubt = cuda.local.array(held, np.float64), cuda.local.array(held, np.float64)
        own, lane = (block * pieces + thread // lanes) * N_FIELDS, thread % lanes
        first, lead, steps = table[own + FIRST], table[own + LEAD], table[own + STEPS]
        begin(model, shared, thread)
        for q in range(held):
            predicted[q], carried[q] = 1.0 if lead else model[width * width + lane + q * lanes], 0.0
        loglik, running, failures = 0.0, 1.0, 0.0
        for t in range(table[block * pieces * N_FIELDS + STEPS]):
            row, counts = first + min(t, max(steps - 1, 0)), lead <= t < steps
            shift = evidence(term, row, law, shared, thread)
            c = doubted = 0.0
            for q in range(held):
                if guarded:
                    doubt[q] = (carried[q] + 1e-25) * law[q] + 3.0 if lane + q * lanes < size else 0.0
                    doubted += doubt[q]
                message = predicted[q] * law[q]
                law[q] = message if message > TINY else 0.0
                c += law[q]
            c = total(c, shared, thread)
            if guarded:
                doubted = total(doubted, shared, thread)
            inverse = 1.0 / larger(TINY, c)
            for q in range(held):
                law[q] *= inverse
                doubt[q] = SEAM_DOUBT if t < lead else doubt[q] * inverse if guarded else 0.0
            if counts:
                loglik += shift
                if c < least or not doubted <= c * DOUBT_LIMIT:
                    failures = 1.0
                elif c < 1e-100 or running < 1e-200:
                    loglik, running = loglik + math.log(running) + math.log(c), 1.0
                else:
                    running *= c
                if goal == STEP_LOGLIKS and lane == 0:
                    out[row] = shift + math.log(larger(TINY, c))
            if t == lead - 1:
                record(seams, table[own + SEAM_IN], law, thread)
            if t == steps - 1 and table[own + SEAM_OUT]:
                record(seams, n_seams + table[own + SEAM_OUT], law, thread)
                # What the next piece does not assume must be lost in the rounding of the message itself.
                for q in range(held):
                    if guarded and doubt[q] > law[q] * (10 * DOUBT_LIMIT) + SEAM_DOUBT / 2:
                        failures = 1.0
            if goal == LAWS:
                write(out, row if counts else -1, law, shared, thread)
            product(model, law, predicted, shared, thread, t)
            if guarded:
                product(model, doubt, carried, shared, thread, t + 1)
        failures = total(failures, shared, thread)
        if steps and lane == 0:
            logliks[table[own + PIECE]] = math.nan if failures else loglik + math.log(running)

    return forward


@cache
def backward_kernel(value: Any, team: Team) -> Any:
    """The posteriors, times each sequence's weight if there are any. `model` holds the transposed matrix.

    Beta is scaled so that each posterior sums to one. That finds the forward pass's c again, so it need not be stored.
    """
    size, lanes, held, pieces = team[:4]
    (_, evidence, record), (begin, product) = _helpers(value, team), multiplier(team, False)
    cells, total, write = team.cells, reducer(lanes, False), writer(team)

    def backward(
        table: Any, seams: Any, n_seams: int, model: Any, term: Any, alpha: Any, weighted: int, weights: Any, out: Any
    ) -> None:
        shared, thread, block = cuda.shared.array(cells, np.float64), own_thread(), cuda.blockIdx.x
        beta, message, share = (
            cuda.local.array(held, np.float64),
            cuda.local.array(held, np.float64),
            cuda.local.array(held, np.float64),
        )
        own, lane = (block * pieces + thread // lanes) * N_FIELDS, thread % lanes
        first, lead, steps = table[own + FIRST], table[own + LEAD], table[own + STEPS]
        weight = weights[table[own + SEQUENCE]] if weighted else 1.0
        begin(model, shared, thread)
        for q in range(held):
            beta[q] = 1.0
        for t in range(table[block * pieces * N_FIELDS + STEPS]):
            row, c = first - min(t, max(steps - 1, 0)), 0.0
            for q in range(held):
                share[q] = alpha[row * size + lane + q * lanes] if lane + q * lanes < size else 0.0
            evidence(term, row, message, shared, thread)
            for q in range(held):
                c += share[q] * beta[q]
            inverse = 1.0 / larger(TINY, total(c, shared, thread))
            for q in range(held):
                share[q] *= beta[q] * inverse
                message[q] *= beta[q] * inverse
            if t == lead - 1:
                record(seams, table[own + SEAM_IN], share, thread)
            if t == steps - 1 and table[own + SEAM_OUT]:
                record(seams, n_seams + table[own + SEAM_OUT], share, thread)
            for q in range(held):
                # A sequence with no weight may be untrusted, and hold anything.
                share[q] = share[q] * weight if weight else 0.0
            write(out, row if lead <= t < steps else -1, share, shared, thread)
            product(model, message, beta, shared, thread, t)

    return backward


@cache
def best_kernel(value: Any, team: Team) -> Any:
    """Viterbi's scores, less each row's best, and for each piece zero or NaN. `model` is in logs."""
    lanes, held, pieces = team[1:4]
    (log_evidence, _, record), (begin, product) = _helpers(value, team), multiplier(team, True)
    width, cells, largest, write = team.width, team.cells, reducer(lanes, True), writer(team)

    def best(table: Any, seams: Any, n_seams: int, model: Any, term: Any, verdicts: Any, out: Any) -> None:
        shared, thread, block = cuda.shared.array(cells, np.float64), own_thread(), cuda.blockIdx.x
        predicted, scores = cuda.local.array(held, np.float64), cuda.local.array(held, np.float64)
        own, lane = (block * pieces + thread // lanes) * N_FIELDS, thread % lanes
        first, lead, steps = table[own + FIRST], table[own + LEAD], table[own + STEPS]
        begin(model, shared, thread)
        for q in range(held):
            predicted[q] = 0.0 if lead else model[width * width + lane + q * lanes]
        verdict = 0.0
        for t in range(table[block * pieces * N_FIELDS + STEPS]):
            row, counts, top = first + min(t, max(steps - 1, 0)), lead <= t < steps, -1e308
            log_evidence(term, row, scores, thread)
            for q in range(held):
                scores[q] += predicted[q]
                top = larger(top, scores[q])
            top = largest(top, shared, thread)
            for q in range(held):
                scores[q] -= top
            if counts and not abs(top) < SCORE_LIMIT:
                verdict = math.nan
            if t == lead - 1:
                record(seams, table[own + SEAM_IN], scores, thread)
            if t == steps - 1 and table[own + SEAM_OUT]:
                record(seams, n_seams + table[own + SEAM_OUT], scores, thread)
            write(out, row if counts else -1, scores, shared, thread)
            product(model, scores, predicted, shared, thread, t)
        if steps and lane == 0:
            verdicts[table[own + PIECE]] = verdict

    return best


def check_seams(count: int, guessed: Any, found: Any, kind: int, held: Any) -> None:
    for seam in range(cuda.grid(1), count, cuda.gridsize(1)):
        held[seam] = _seam_holds(guessed, found, seam + 1, kind)
