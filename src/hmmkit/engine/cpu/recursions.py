"""The recursions on a tile, in scaled arithmetic. N counts states.

e is the evidence, at most 1; u is the forward message, left unnormalised so that the division is off the critical
path; c is its sum. With e' = e / (the c before): u = (u before @ A) * e', and beta before = A @ (e' * beta).
"""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.engine.cpu.access import Tile, get, like, load, put, scratch, size_of, store, width
from hmmkit.engine.cpu.lanes import HIGH, LOW, PIECE, SEAM_IN, SEAM_OUT, STEPS, extent, interior, record_seams
from hmmkit.engine.cpu.moves import Moves, product
from hmmkit.engine.cpu.simd import LANES, exp, fraction, log, maximum, minimum, twos, where
from hmmkit.engine.seams import DOUBT_LIMIT, SCORE_LIMIT, SEAM_DOUBT, TINY

_LN2 = float(np.log(2))


class Seams(NamedTuple):
    """Messages at the seams, each (seams + 1, N), as found by the pieces on either side."""

    before: Floats
    after: Floats


@kernel
def exponentiate(evidence: Tile, shift: Tile) -> None:
    """Turn log-densities into e, and keep each row's largest in `shift`."""
    for t in range(len(evidence)):
        top = like(evidence, -1e308)
        for j in range(size_of(evidence)):
            top = maximum(load(evidence, t, j), top)
        store(shift, t, 0, top)
        for j in range(size_of(evidence)):
            store(evidence, t, j, exp(load(evidence, t, j) - top))


@inlined
def _enter(lanes: Ints, group: int, start: Floats, given: Floats, evidence: Tile, logs: bool) -> None:
    """Make the first step's evidence the first message: times the start, or the given message, or left as a guess."""
    base, _ = extent(lanes, group)
    for lane in range(width(evidence)):
        seam = get(lanes, group, SEAM_IN, lane)
        for j in range(len(start)):
            if not seam:
                value = get(evidence, base, j, lane)
                put(evidence, base, j, lane, value + start[j] if logs else value * start[j])
            elif len(given):
                put(evidence, base, j, lane, given[seam, j])


@inlined
def _report(lanes: Ints, group: int, values: Tile, results: Floats) -> None:
    for lane in range(width(values)):
        if get(lanes, group, STEPS, lane):
            results[get(lanes, group, PIECE, lane)] = get(values, 0, 0, lane)


@inlined
def _in_body(lanes: Ints, group: int, step: int, inside: Any, outside: float) -> Any:
    return where(load(lanes, group, LOW) <= step, where(load(lanes, group, HIGH) > step, inside, outside), outside)


@inlined
def _piece_logliks(lanes: Ints, group: int, scale: Tile, shift: Tile, least: float) -> Any:
    """One logarithm serves a whole piece, as the powers of two in the product of its c are counted apart."""
    base, span = extent(lanes, group)
    inner_low, inner_high = interior(lanes, group, scale)
    running = lowest = like(scale, 1.0)
    doublings = shifts = like(scale, 0.0)
    for t in range(base, base + span):
        c = load(scale, t, 0)
        if not inner_low <= t < inner_high:
            c = _in_body(lanes, group, t - base, c, 1.0)
        lowest = minimum(lowest, c)
        running *= c
        doublings += twos(running)
        running = fraction(running)
    for t in range(base, base + span if len(shift) else base):
        if inner_low <= t < inner_high:
            shifts += load(shift, t, 0)
        else:
            shifts += _in_body(lanes, group, t - base, load(shift, t, 0), 0.0)
    return where(lowest >= least, shifts + doublings * _LN2 + log(running), np.nan)


@kernel
def forward(
    lanes: Ints,
    moves: Moves,
    start: Floats,
    given: Floats,
    tiles: tuple[Tile, Tile, Tile, Tile],
    seams: Seams,
    logliks: Floats,
    least: float,
) -> None:
    """Fill u and c, and turn e into e'. u may be the same tile as e. A piece with a c under `least` reports NaN."""
    evidence, shift, alpha, scale = tiles
    size = size_of(alpha)
    predicted = scratch(alpha, 1, size + LANES)
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        _enter(lanes, group, start, given, evidence, False)
        for j in range(size):
            store(predicted, 0, j, 1.0)
        total = like(alpha, 1.0)
        for t in range(base, base + span):
            # A lane that has died stays finite, and reports NaN below.
            inverse = 1.0 / maximum(total, TINY)
            if t > base:
                product(moves, alpha, t - 1, t, predicted, False)
            total = like(alpha, 0.0)
            for j in range(size):
                scaled = load(evidence, t, j) * inverse
                store(evidence, t, j, scaled)
                value = load(predicted, 0, j) * scaled
                value = where(value > TINY, value, 0.0)
                store(alpha, t, j, value)
                total += value
            store(scale, t, 0, total)
        store(predicted, 0, 0, _piece_logliks(lanes, group, scale, shift, least))
        _report(lanes, group, predicted, logliks)
        record_seams(lanes, group, alpha, -1, seams.before, seams.after)


@kernel
def bound_losses(lanes: Ints, moves: Moves, tiles: tuple[Tile, Tile, Tile, Tile], logliks: Floats) -> None:
    """Carry an upper bound on what underflow took from each state, in units of TINY, and give NaN where it matters.

    The bound also covers the backward pass: no beta can exceed it, and a beta that underflows weighs under TINY.
    """
    evidence, _, alpha, scale = tiles
    size = size_of(alpha)
    doubt, carried, verdict = np.empty_like(alpha[:1]), scratch(alpha, 1, size + LANES), scratch(alpha, 1, 1)
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        inner_low, inner_high = interior(lanes, group, alpha)
        for j in range(size):
            store(carried, 0, j, 0.0)
        failed = like(alpha, 0.0)
        for t in range(base, base + span):
            if t > base:
                product(moves, doubt, 0, t, carried, False)
            total = like(alpha, 0.0)
            for j in range(size):
                # A step can lose TINY in the evidence, in the message and in the bound, and a little in the product.
                value = (load(carried, 0, j) + 1e-25) * load(evidence, t, j) + 3.0
                store(doubt, 0, j, value)
                total += value
            c = load(scale, t, 0)
            failed += _in_body(lanes, group, t - base, where(total <= c * DOUBT_LIMIT, 0.0, 1.0), 0.0)
            if t < inner_low:
                for j in range(size):
                    store(doubt, 0, j, where(load(lanes, group, LOW) > t - base, c * SEAM_DOUBT, load(doubt, 0, j)))
            if t >= inner_high - 1:
                # What the next piece does not assume must be lost in the rounding of the message itself.
                excess = like(alpha, 0.0)
                for j in range(size):
                    excess = maximum(load(doubt, 0, j) - load(alpha, t, j) * (10 * DOUBT_LIMIT), excess)
                seam = where(load(lanes, group, HIGH) == t - base + 1, load(lanes, group, SEAM_OUT), 0.0)
                failed += where(excess > c * (SEAM_DOUBT / 2), seam, 0.0)
        store(verdict, 0, 0, failed)
        for lane in range(width(alpha)):
            if get(verdict, 0, 0, lane):
                logliks[get(lanes, group, PIECE, lane)] = np.nan


@kernel
def backward(
    lanes: Ints,
    moves: Moves,
    weights: Floats,
    given: Floats,
    tiles: tuple[Tile, Tile, Tile, Tile],
    posterior: Tile,
    seams: Seams,
) -> None:
    """Fill the posteriors, times each piece's weight and zero outside its body. They may overwrite u.

    e' becomes e' * beta where the move into the step is the piece's to count, and zero elsewhere.
    """
    evidence, _, alpha, scale = tiles
    size = size_of(alpha)
    beta, ending = scratch(alpha, 1, size + LANES), scratch(alpha, 1, size)
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        inner_low, inner_high = interior(lanes, group, alpha)
        for lane in range(width(alpha)):
            last, seam = base + get(lanes, group, STEPS, lane) - 1, get(lanes, group, SEAM_OUT, lane)
            live = last >= base and get(scale, last, 0, lane) > 0
            weight = weights[get(lanes, group, PIECE, lane)] if live else 0.0
            flat = weight / get(scale, last, 0, lane) if weight else 0.0
            for j in range(size):
                put(ending, 0, j, lane, flat)
                if weight and seam and len(given):
                    reached = get(alpha, last, j, lane)
                    put(ending, 0, j, lane, given[seam, j] / reached if reached else 0.0)
        for j in range(size):
            store(beta, 0, j, 0.0)
        for t in range(base + span - 1, base - 1, -1):
            if t >= inner_high - 1:
                for j in range(size):
                    is_last = load(lanes, group, STEPS) == t - base + 1
                    store(beta, 0, j, where(is_last, load(ending, 0, j), load(beta, 0, j)))
            for j in range(size):
                value = load(beta, 0, j)
                store(posterior, t, j, value * load(alpha, t, j))
                store(evidence, t, j, value * load(evidence, t, j))
            product(moves, evidence, t, t, beta, False)
        record_seams(lanes, group, posterior, 0, seams.before, seams.after)
        for t in range(base, base + span):
            if not inner_low < t < inner_high:
                for j in range(size):
                    store(posterior, t, j, _in_body(lanes, group, t - base, load(posterior, t, j), 0.0))
                    store(evidence, t, j, _in_body(lanes, group, t - base - 1, load(evidence, t, j), 0.0))


@kernel
def forward_best(
    lanes: Ints, moves: Moves, start: Floats, given: Floats, scores: Tile, seams: Seams, verdicts: Floats
) -> None:
    """Viterbi's recursion, in logs: turn the evidence into the best scores. A piece that is in doubt reports NaN."""
    size = size_of(scores)
    predicted, largest = scratch(scores, 1, size + LANES), scratch(scores, 1, 1)
    for group in range(len(lanes)):
        base, span = extent(lanes, group)
        inner_low, inner_high = interior(lanes, group, scores)
        _enter(lanes, group, start, given, scores, True)
        for j in range(size):
            store(predicted, 0, j, 0.0)
        before = like(scores, 0.0)
        store(largest, 0, 0, 0.0)
        for t in range(base, base + span):
            if t > base:
                product(moves, scores, t - 1, t, predicted, True)
            top = like(scores, -1e308)
            for j in range(size):
                value = (load(scores, t, j) - before) + load(predicted, 0, j)
                store(scores, t, j, value)
                top = maximum(value, top)
            before, top = top, maximum(top, 0.0 - top)
            if not inner_low <= t < inner_high:
                top = _in_body(lanes, group, t - base, top, 0.0)
            store(largest, 0, 0, maximum(load(largest, 0, 0), top))
        store(predicted, 0, 0, where(load(largest, 0, 0) < SCORE_LIMIT, 0.0, np.nan))
        _report(lanes, group, predicted, verdicts)
        record_seams(lanes, group, scores, -1, seams.before, seams.after)
