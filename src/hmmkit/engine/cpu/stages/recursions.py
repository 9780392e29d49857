"""The recursions on a block of steps, in scaled arithmetic.

e is the evidence, at most 1; u is the forward message, and c its sum. Each step is scaled by r, the power of two that
brings the c before it into [1, 2), which costs no division and no rounding. So u = (u before @ A) * e * r, and
beta before = A @ w, where the backward message w is e * r * beta.

Most steps may instead be lean: they are not scaled, and their c is recorded as one. No step makes u grow, so the c that
ends a stretch of them shows whether any came near underflow.
"""

from typing import Any

import numpy as np

from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.moves import arriving, product
from hmmkit.engine.cpu.simd import every, exp, log, maximum, minimum, rescaler, some, twos, where
from hmmkit.engine.cpu.stages.lanes import HIGH, LOW, OPENS, PIECE, SEAM_OUT, SPAN, STEPS, in_body, inner_steps, report
from hmmkit.engine.cpu.tiles import HALF, RUN, Sized, Tile, across, half, like, prefetch
from hmmkit.engine.cpu.transposes import indices, take_rows
from hmmkit.engine.seams import DOUBT_LIMIT, SCORE_LIMIT, SEAM_DOUBT, TINY

_LN2 = float(np.log(2))
AMPLE = 1e-100
# Of this many steps, all but two may be lean.
STRETCH = 16
# How far ahead a walk back asks for memory. With more columns than this, a step is long enough to need no help.
RECALLED_STEPS, MOST_RECALLED = 12, 16
# The columns of a group's account: its log-likelihood so far but for powers of two, and those.
LOGS, TWOS, N_ACCOUNTS = range(3)


@inlined
def _r(scale: Tile, t: int) -> Any:
    """A lane that has died stays finite, and reports NaN. The first step's c before is zero, and its r one."""
    return rescaler(maximum(scale[t - 1, 0], TINY)) if scale.first + t else like(scale, 1.0)


@inlined
def _kept(value: Any) -> Any:
    return where(value > TINY, value, 0.0)


def exponentiate(evidence: Tile, shift: Sized) -> None:
    """Turn log-densities into e, and keep each row's largest in `shift`."""
    for t in range(len(evidence)):
        top = like(evidence, -1e308)
        for j in range(evidence.columns):
            top = maximum(evidence[t, j], top)
        shift[t, 0] = top
    cells = across(evidence)
    for t in range(len(evidence)):
        for j in range(0, evidence.columns, RUN if evidence.lanes == 1 else 1):
            cells[t, j] = exp(cells[t, j] - shift[t, 0])


@inlined
def _lean_steps(lanes: Tile, scale: Tile, may_be_lean: Tile) -> tuple[int, int]:
    """The ends of a block, and of every lane's body, need their c."""
    low, high = inner_steps(lanes, scale)
    return max(low, 0) + 1, min(high, len(scale)) - 1 if may_be_lean[0, 0] else 0


@inlined
def _is_lean(t: int, steps: tuple[int, int]) -> bool:
    return steps[0] <= t < steps[1] and (t + 1) & (STRETCH - 1) > 1


def forward(
    lanes: Tile,
    moves: Sized,
    start: Sized,
    evidence: Sized,
    alpha: Sized,
    scale: Sized,
    arrivals: Tile,
    may_be_lean: Tile,
) -> None:
    """Fill u and c. A lane that does not open a sequence starts from a flat guess."""
    if not alpha.first:
        whole = like(alpha, 0.0)
        for j in range(alpha.columns):
            alpha[0, j] = _kept(evidence[0, j] * where(lanes[0, OPENS] > 0.0, start[j, 0], 1.0))
            whole += alpha[0, j]
        scale[0, 0] = whole
    lean = _lean_steps(lanes, scale, may_be_lean)
    for t in range(0 if alpha.first else 1, len(alpha)):
        product(moves, alpha, t - 1, t, arrivals, False)
        if _is_lean(t, lean):
            for lane in range(0, alpha.lanes, HALF):
                u, e = half(alpha, lane), half(evidence, lane)
                for j in range(u.columns):
                    u[t, j] = _kept(arriving(moves, u, t - 1, j, half(arrivals, lane), False, False) * e[t, j])
            scale[t - 1, 0] = scale[t, 0] = 1.0
            continue
        for lane in range(0, alpha.lanes, HALF):
            u, e, c = half(alpha, lane), half(evidence, lane), half(scale, lane)
            r, total = rescaler(maximum(c[t - 1, 0], TINY)), like(u, -0.0)
            for j in range(u.columns):
                value = _kept(arriving(moves, u, t - 1, j, half(arrivals, lane), False, False) * (e[t, j] * r))
                u[t, j] = value
                total += value
            c[t, 0] = total


def add_logliks(
    lanes: Tile, scale: Sized, shift: Tile, least: Tile, may_be_lean: Tile, account: Tile, logliks: Tile
) -> None:
    """The steps' likelihoods, c / (r * c before), cancel down to the body's powers of two and its two ends.

    A piece with a c under `least` reports NaN. `shift` has no columns if the evidence was not shifted.
    """
    low, high = inner_steps(lanes, scale)
    lowest, doublings, logs = like(scale, 1.0), like(scale, 0.0), like(scale, 0.0)
    inner = range(max(low, 0), min(high - 1, len(scale)))
    lean = _lean_steps(lanes, scale, may_be_lean)
    for t in inner:
        if not _is_lean(t, lean):
            lowest = minimum(lowest, scale[t, 0])
            doublings += twos(scale[t, 0])
    for t in inner if shift.columns else range(0):
        logs += shift[t, 0]
    for t in range(len(scale) if low > 0 or high <= len(scale) else 0):
        if not low <= t < high - 1:
            step, c = scale.first + t, scale[t, 0]
            inside = in_body(lanes, step)
            lowest = minimum(lowest, where(inside, c, 1.0))
            doublings += where(inside, twos(c), 0.0)
            if shift.columns:
                logs += where(inside, shift[t, 0], 0.0)
            closes, precedes = lanes[0, HIGH] == step + 1, lanes[0, LOW] == step + 1
            if some(closes | precedes):
                rest = log(c * rescaler(c))
                logs += where(closes, rest, where(precedes, 0.0 - rest, 0.0))
    account[0, LOGS] += where(lowest >= least[0, 0], logs, np.nan)
    account[0, TWOS] += doublings
    if scale.first + len(scale) == lanes[0, SPAN, 0]:
        account[0, LOGS] += account[0, TWOS] * _LN2
        report(lanes, account, logliks)


def step_logliks(scale: Sized, shift: Tile, values: Sized) -> None:
    for t in range(len(scale)):
        before = scale[t - 1, 0] * _r(scale, t) if scale.first + t else like(scale, 1.0)
        values[t, 0] = log(scale[t, 0] / before)
        if shift.columns:
            values[t, 0] += shift[t, 0]


@inlined
def _is_ample(alpha: Tile, t: int) -> bool:
    least = alpha[t, 0]
    for j in range(1, alpha.columns):
        least = minimum(least, alpha[t, j])
    return every(least > AMPLE)


def bound_losses(
    lanes: Tile, moves: Sized, evidence: Sized, alpha: Sized, scale: Sized, doubt: Sized, arrivals: Tile, account: Tile
) -> None:
    """Carry an upper bound on what underflow took from each state, in units of TINY, and give NaN where it matters.

    The bound also covers the backward pass: no beta can exceed it, and a beta that underflows weighs under TINY.
    """
    low, high = inner_steps(lanes, alpha)
    for t in range(len(alpha)):
        step = alpha.first + t
        now = step & 1
        # While every state has always held plenty, what underflow could take is far below the rounding of each.
        if not doubt[1 - now, 0, 0] and _is_ample(alpha, t):
            continue
        product(moves, doubt, 1 - now, t, arrivals, False)
        for lane in range(0, alpha.lanes, HALF):
            own, bound, e, c = half(lanes, lane), half(doubt, lane), half(evidence, lane), half(scale, lane)
            r, total = _r(c, t), like(e, 0.0)
            for j in range(e.columns):
                # A step can lose TINY in the evidence, in the message and in the bound, and a little in the product.
                carried = arriving(moves, bound, 1 - now, j, half(arrivals, lane), False, False)
                value = (carried + 1e-25) * (e[t, j] * r) + 3.0
                bound[now, j] = value
                total += value
            failed = where(total <= c[t, 0] * DOUBT_LIMIT, 0.0, np.nan)
            half(account, lane)[0, LOGS] += failed if low <= t < high else where(in_body(own, step), failed, 0.0)
        if t < low:
            for j in range(alpha.columns):
                doubt[now, j] = where(lanes[0, LOW] > step, scale[t, 0] * SEAM_DOUBT, doubt[now, j])
        if t >= high - 1:
            hands_on = (lanes[0, HIGH] == step + 1) & (lanes[0, SEAM_OUT] > 0.0)
            # What the next piece does not assume must be lost in the rounding of the message itself.
            for j in range(alpha.columns if some(hands_on) else 0):
                excess = doubt[now, j] - alpha[t, j] * (10 * DOUBT_LIMIT)
                account[0, LOGS] += where(hands_on & (excess > scale[t, 0] * (SEAM_DOUBT / 2)), np.nan, 0.0)


@inlined
def piece_weights(lanes: Tile, weights: Tile, spare: Tile) -> Any:
    """Ones if none are given. `spare` is a tile of one column."""
    if not len(weights):
        return like(lanes, 1.0)
    take_rows(weights, indices(lanes, 0, PIECE), spare, 0)
    return spare[0, 0]


@inlined
def recall(tile: Tile, t: int) -> None:
    """Ask for what a walk back will soon read. Steps fall while columns rise, which the processor cannot foresee."""
    for j in range(tile.columns if tile.lanes > 1 and tile.columns <= MOST_RECALLED else 0):
        for lane in range(0, tile.lanes, HALF):
            prefetch(half(tile, lane), t - RECALLED_STEPS, j)


def backward(
    lanes: Tile,
    moves: Sized,
    ending: Sized,
    evidence: Sized,
    alpha: Sized,
    scale: Sized,
    message: Sized,
    posterior: Sized,
    arrivals: Tile,
) -> None:
    """Fill w and the posteriors, from the beta in `ending` at each lane's last step. They are zero after that."""
    high = inner_steps(lanes, alpha)[1]
    for t in range(len(alpha) - 1, -1, -1):
        recall(alpha, t)
        recall(scale, t)
        recall(evidence, t)
        product(moves, message, t + 1, t + 1, arrivals, False)
        for lane in range(0, alpha.lanes, HALF):
            w, r = half(message, lane), _r(half(scale, lane), t)
            for j in range(w.columns):
                beta = arriving(moves, w, t + 1, j, half(arrivals, lane), False, True)
                half(posterior, lane)[t, j] = beta * half(alpha, lane)[t, j]
                w[t, j] = beta * (half(evidence, lane)[t, j] * r)
        if t >= high - 1:
            ends = lanes[0, STEPS] == alpha.first + t + 1
            for j in range(alpha.columns if some(ends) else 0):
                posterior[t, j] = where(ends, ending[0, j] * alpha[t, j], posterior[t, j])
                message[t, j] = where(ends, ending[0, j] * (evidence[t, j] * _r(scale, t)), message[t, j])


def find_endings(
    lanes: Tile, weights: Tile, given: Tile, alpha: Tile, scale: Sized, ending: Tile, spare: Sized
) -> None:
    """Each lane's last beta: flat and such that the posteriors add up to the piece's weight, or from a given seam."""
    weight = piece_weights(lanes, weights, spare)
    for t in range(max(inner_steps(lanes, alpha)[1] - 1, 0), len(alpha)):
        ends = lanes[0, STEPS] == alpha.first + t + 1
        if some(ends):
            live = (scale[t, 0] > 0.0) & (weight > 0.0)
            flat = where(live, weight / scale[t, 0], 0.0)
            for j in range(alpha.columns):
                ending[0, j] = where(ends, flat, ending[0, j])
            for lane in range(alpha.lanes if len(given) else 0):
                seam = int(lanes[0, SEAM_OUT, lane])
                if seam and lanes[0, STEPS, lane] == alpha.first + t + 1 and ending[0, 0, lane]:
                    for j in range(alpha.columns):
                        reached = alpha[t, j, lane]
                        ending[0, j, lane] = given[seam, j] / reached if reached else 0.0


def forward_best(
    lanes: Tile, moves: Sized, start: Sized, evidence: Sized, scores: Sized, tops: Sized, arrivals: Tile
) -> None:
    """Viterbi's recursion, in logs. Each step's scores are lowered by the best of the step before."""
    if not scores.first:
        best = like(scores, -1e308)
        for j in range(scores.columns):
            scores[0, j] = evidence[0, j] + where(lanes[0, OPENS] > 0.0, start[j, 0], 0.0)
            best = maximum(scores[0, j], best)
        tops[0, 0] = best
    for t in range(0 if scores.first else 1, len(scores)):
        product(moves, scores, t - 1, t, arrivals, True)
        for lane in range(0, scores.lanes, HALF):
            own, e, before = half(scores, lane), half(evidence, lane), half(tops, lane)[t - 1, 0]
            top = like(own, -1e308)
            for j in range(own.columns):
                value = (e[t, j] - before) + arriving(moves, own, t - 1, j, half(arrivals, lane), True, False)
                own[t, j] = value
                top = maximum(value, top)
            half(tops, lane)[t, 0] = top


def judge_scores(lanes: Tile, tops: Sized, account: Tile, verdicts: Tile) -> None:
    """A piece whose best score has strayed so far that it may have rounded differences away reports NaN."""
    (low, high), largest = inner_steps(lanes, tops), like(tops, 0.0)
    for t in range(max(low, 0), min(high, len(tops))):
        largest = maximum(maximum(tops[t, 0], 0.0 - tops[t, 0]), largest)
    for t in range(len(tops) if low > 0 or high < len(tops) else 0):
        top = where(in_body(lanes, tops.first + t), tops[t, 0], 0.0)
        largest = maximum(maximum(top, 0.0 - top), largest)
    account[0, LOGS] += where(largest < SCORE_LIMIT, 0.0, np.nan)
    if tops.first + len(tops) == lanes[0, SPAN, 0]:
        report(lanes, account, verdicts)
