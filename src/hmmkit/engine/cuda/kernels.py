"""The recursions on the card, compiled for each number of states.

A team of N threads, one for each state, runs `depth` pieces side by side; a block holds one team or several. At each
step a team puts its messages in shared memory, and every thread then takes its own column of the matrix product.
The notation is that of `engine.cpu.recursions`, except that alpha is stored normalised.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.engine.cuda.runtime import SIMULATED, cuda
from hmmkit.engine.seams import DOUBT_LIMIT, SAFE, SCORE_LIMIT, SEAM_DOUBT, TINY, seam_holds
from hmmkit.engine.uniforms import uniform

# The rows of the table of pieces. FIRST and STOP bound the overlap; a seam of zero is the end of a sequence.
FIRST, BEGIN, END, STOP, SEAM_IN, SEAM_OUT, PIECE = range(7)
# Up to this many states, a thread counts its row of the moves in registers.
FEW = 32
_uniform, _seam_holds = (cuda.jit(device=True)(function) for function in (uniform, seam_holds))


class Team(NamedTuple):
    size: int  # N
    depth: int
    per_block: int


def _compiled(team: Team) -> Any:
    # A block of 1,024 threads has 64 registers for each.
    return cuda.jit(max_registers=64) if team.size > 256 and not SIMULATED else cuda.jit


@cache
def shifter(value: Any) -> Any:
    @cuda.jit
    def find_shifts(term: Any, columns: int, shift: Any) -> None:
        for row in range(cuda.grid(1), len(shift), cuda.gridsize(1)):
            top = -1e308
            for c in range(columns):
                found = value(term, row, c)
                top = found if found > top else top
            shift[row] = top

    return find_shifts


@cuda.jit(device=True)
def _scaled(log_density: float, shift: float) -> float:
    evidence = math.exp(log_density - shift)
    return evidence if evidence > TINY else 0.0


@cache
def forward_kernel(value: Any, team: Team, guarded: bool) -> Any:
    """`model` is (N + 2, N): the matrix, the start and each state's column. An empty `alpha` is not filled."""
    size, depth, per_block = team
    cells, least = per_block * depth * size, TINY if guarded else SAFE
    doubt_cells = cells if guarded else 1

    def forward(
        table: Any, model: Any, term: Any, shift: Any, alpha: Any, scale: Any, seams: Any, logliks: Any
    ) -> None:
        messages = cuda.shared.array(cells, np.float64)
        doubts = cuda.shared.array(doubt_cells, np.float64)
        predicted, carried = cuda.local.array(depth, np.float64), cuda.local.array(depth, np.float64)
        total, doubt_total = cuda.local.array(depth, np.float64), cuda.local.array(depth, np.float64)
        loglik, running = cuda.local.array(depth, np.float64), cuda.local.array(depth, np.float64)
        slot = cuda.threadIdx.x // size
        j, base, own = cuda.threadIdx.x - slot * size, slot * depth * size, (cuda.blockIdx.x * per_block + slot) * depth
        column, longest = np.int64(model[size + 1, j]), cuda.blockIdx.x * per_block * depth
        for r in range(depth):
            predicted[r] = 1.0 if table[SEAM_IN, own + r] else model[size, j]
            carried[r], loglik[r], running[r] = 0.0, 0.0, 1.0
        for t in range(table[STOP, longest] - table[FIRST, longest]):
            for r in range(depth):
                row, evidence = table[FIRST, own + r] + t, 0.0
                if row < table[END, own + r]:
                    evidence = _scaled(value(term, row, column), shift[row])
                message = predicted[r] * evidence
                messages[base + j * depth + r] = message if message > TINY else 0.0
                if guarded:
                    doubts[base + j * depth + r] = (carried[r] + 1e-25) * evidence + 3.0
                predicted[r] = total[r] = carried[r] = doubt_total[r] = 0.0
            cuda.syncthreads()
            for i in range(size):
                weight = model[i, j]
                for r in range(depth):
                    message = messages[base + i * depth + r]
                    predicted[r] += weight * message
                    total[r] += message
                    if guarded:
                        doubt = doubts[base + i * depth + r]
                        leading = table[FIRST, own + r] + t < table[BEGIN, own + r]
                        carried[r] += weight * (SEAM_DOUBT if leading else doubt)
                        doubt_total[r] += doubt
            for r in range(depth):
                row, begin, end, c = table[FIRST, own + r] + t, table[BEGIN, own + r], table[END, own + r], total[r]
                inverse = 1.0 / (c if c > TINY else TINY)
                law = messages[base + j * depth + r] * inverse
                predicted[r] *= inverse
                if row == begin - 1:
                    seams[1, table[SEAM_IN, own + r], j] = law
                if not begin <= row < end:
                    continue
                carried[r] *= inverse
                if len(alpha):
                    alpha[row, j] = law
                    if j == 0:
                        scale[row] = c
                loglik[r] += shift[row]
                if c < least or (guarded and not doubt_total[r] <= c * DOUBT_LIMIT):
                    loglik[r] = math.nan
                elif c < 1e-100 or running[r] < 1e-200:
                    loglik[r] += math.log(running[r]) + math.log(c)
                    running[r] = 1.0
                else:
                    running[r] *= c
                if row == end - 1 and table[SEAM_OUT, own + r]:
                    seams[0, table[SEAM_OUT, own + r], j] = law
                    for i in range(size if guarded else 0):
                        allowed = messages[base + i * depth + r] * (10 * DOUBT_LIMIT) + c * (SEAM_DOUBT / 2)
                        if doubts[base + i * depth + r] > allowed:
                            loglik[r] = math.nan
            cuda.syncthreads()
        for r in range(depth):
            if j == 0 and table[END, own + r]:
                logliks[table[PIECE, own + r]] = loglik[r] + math.log(running[r])

    return _compiled(team)(forward)


@cache
def backward_kernel(value: Any, team: Team, counting: bool) -> Any:
    """Fills the weighted posteriors. `model` holds the transposed matrix.

    When counting, `pairs` gets each piece's sums of alpha * e' beta if states are few, and else each row's e' beta.
    """
    size, depth, per_block = team
    cells, in_registers = per_block * depth * size, counting and size <= FEW
    n_sums = size if in_registers else 1

    def backward(
        table: Any, model: Any, term: Any, found: Any, weights: Any, posterior: Any, pairs: Any, seams: Any
    ) -> None:
        shift, alpha, scale = found
        messages = cuda.shared.array(cells, np.float64)
        beta, sums = cuda.local.array(depth, np.float64), cuda.local.array(n_sums, np.float64)
        slot = cuda.threadIdx.x // size
        j, base, own = cuda.threadIdx.x - slot * size, slot * depth * size, (cuda.blockIdx.x * per_block + slot) * depth
        column, longest = np.int64(model[size + 1, j]), cuda.blockIdx.x * per_block * depth
        for i in range(n_sums):
            sums[i] = 0.0
        for r in range(depth):
            beta[r] = weights[table[PIECE, own + r]]
        for t in range(table[STOP, longest] - table[FIRST, longest]):
            for r in range(depth):
                row, begin, end = table[STOP, own + r] - 1 - t, table[BEGIN, own + r], table[END, own + r]
                message = 0.0
                if row >= begin:
                    # A sequence with no weight may hold anything, so it is not multiplied by zero but skipped.
                    share = alpha[row, j] * beta[r] if beta[r] else 0.0
                    if beta[r]:
                        message = _scaled(value(term, row, column), shift[row]) / scale[row] * beta[r]
                    if row < end:
                        posterior[row, j] = share
                        if counting and not in_registers:
                            pairs[row, j, 0] = message if row > begin or table[SEAM_IN, own + r] else 0.0
                    if row == end:
                        seams[0, table[SEAM_OUT, own + r], j] = share
                    if row == begin:
                        seams[1, table[SEAM_IN, own + r], j] = share
                messages[base + j * depth + r], beta[r] = message, 0.0
            cuda.syncthreads()
            before = 0.0
            if in_registers and table[BEGIN, own] < table[STOP, own] - 1 - t <= table[END, own]:
                before = alpha[table[STOP, own] - 2 - t, j]
            for i in range(size):
                weight = model[i, j]
                for r in range(depth):
                    beta[r] += weight * messages[base + i * depth + r]
                if in_registers and before:
                    sums[i] += before * messages[base + i]
            cuda.syncthreads()
        if in_registers and table[END, own]:
            for i in range(size):
                pairs[table[PIECE, own], j, i] = sums[i]

    return _compiled(team)(backward)


@cache
def best_kernel(value: Any, team: Team) -> Any:
    """Viterbi's recursion. `model` is in logs. came_from[row, j] is the best state at `row` if the next is j.

    At the last row of a sequence it is the best state outright.
    """
    size, depth, per_block = team
    cells = per_block * depth * size

    def best(table: Any, model: Any, term: Any, came_from: Any, seams: Any, verdicts: Any) -> None:
        scores = cuda.shared.array(cells, np.float64)
        predicted, top = cuda.local.array(depth, np.float64), cuda.local.array(depth, np.float64)
        choice = cuda.local.array(depth, np.int32)
        slot = cuda.threadIdx.x // size
        j, base, own = cuda.threadIdx.x - slot * size, slot * depth * size, (cuda.blockIdx.x * per_block + slot) * depth
        column, longest = np.int64(model[size + 1, j]), cuda.blockIdx.x * per_block * depth
        for r in range(depth):
            predicted[r] = 0.0 if table[SEAM_IN, own + r] else model[size, j]
        for t in range(table[STOP, longest] - table[FIRST, longest]):
            for r in range(depth):
                row = table[FIRST, own + r] + t
                scores[base + j * depth + r] = (
                    predicted[r] + value(term, row, column) if row < table[END, own + r] else 0.0
                )
                predicted[r], top[r], choice[r] = -math.inf, -1e308, 0
            cuda.syncthreads()
            for i in range(size):
                weight = model[i, j]
                for r in range(depth):
                    score = scores[base + i * depth + r]
                    top[r] = score if score > top[r] else top[r]
                    if score + weight > predicted[r]:
                        predicted[r], choice[r] = score + weight, i
            for r in range(depth):
                row, begin, end = table[FIRST, own + r] + t, table[BEGIN, own + r], table[END, own + r]
                predicted[r] -= top[r]
                if row == begin - 1:
                    seams[1, table[SEAM_IN, own + r], j] = scores[base + j * depth + r]
                if not begin <= row < end:
                    continue
                if not abs(top[r]) < SCORE_LIMIT:
                    verdicts[table[PIECE, own + r]] = math.nan
                if row == end - 1 and table[SEAM_OUT, own + r]:
                    seams[0, table[SEAM_OUT, own + r], j] = scores[base + j * depth + r]
                elif row == end - 1:
                    for i in range(size - 1, -1, -1):
                        choice[r] = i if scores[base + i * depth + r] == top[r] else choice[r]
                came_from[row, j] = choice[r]
            cuda.syncthreads()

    return _compiled(team)(best)


@cuda.jit
def check_seams(before: Any, after: Any, kind: int, held: Any) -> None:
    for seam in range(cuda.grid(1), len(held), cuda.gridsize(1)):
        held[seam] = _seam_holds(before, after, seam + 1, kind)


@cuda.jit
def trace_best(table: Any, came_from: Any, paths: Any, seams: Any) -> None:
    for own in range(cuda.grid(1), table.shape[1], cuda.gridsize(1)):
        state, begin, end = 0, table[BEGIN, own], table[END, own]
        for row in range(table[STOP, own] - 1, begin - 1, -1):
            state = came_from[row, state]
            if row < end:
                paths[0, row] = state
            elif row == end:
                seams[0, table[SEAM_OUT, own], 0] = state
        seams[1, table[SEAM_IN, own], 0] = state


@cuda.jit
def trace_random(table: Any, model: Any, alpha: Any, seed: int, paths: Any, seams: Any) -> None:
    """`model` holds the transposed matrix."""
    size = alpha.shape[1]
    for item in range(cuda.grid(1), table.shape[1] * len(paths), cuda.gridsize(1)):
        own, draw = item // len(paths), item % len(paths)
        state, begin, end = -1, table[BEGIN, own], table[END, own]
        for row in range(table[STOP, own] - 1, begin - 1, -1):
            total = 0.0
            for i in range(size):
                total += alpha[row, i] * (1.0 if state < 0 else model[state, i])
            mark, total, choice = total * _uniform(seed, draw, row), 0.0, 0
            for i in range(size - 1):
                total += alpha[row, i] * (1.0 if state < 0 else model[state, i])
                choice += total <= mark
            state = choice
            if row < end:
                paths[draw, row] = state
            elif row == end:
                seams[0, table[SEAM_OUT, own], draw] = state
        seams[1, table[SEAM_IN, own], draw] = state
