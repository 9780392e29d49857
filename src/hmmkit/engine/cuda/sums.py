"""The E-step's sums on the card. Each thread owns some sums of one chunk of rows, so their order never varies."""

from functools import cache
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Statistics, add_statistics
from hmmkit.core.data.devices import to_host
from hmmkit.core.term_values import term_sums
from hmmkit.core.terms import Gaussian, Linear, Quadratic, Table, Term
from hmmkit.engine.cuda.evidence import host_blocks, is_complete
from hmmkit.engine.cuda.runtime import CARD_THREADS, cuda, device, launch_over, on_card, xp
from hmmkit.engine.cuda.teams import FEW, larger
from hmmkit.engine.seams import TINY

PARTIAL_CELLS = 2**24

# Each of these adds one row, with its weight in column c, to a thread's sums for variable d of `width`.


@device
def _gaussian(term: Any, width: int, row: int, c: int, d: int, weight: float, sums: Any) -> None:
    deviation = term[0][row * width + d] - term[1][c * width + d]
    weight, deviation = (weight, deviation) if deviation == deviation else (0.0, 0.0)
    sums[0] += weight
    sums[1] += weight * deviation
    sums[2] += weight * deviation * deviation


@device
def _quadratic(term: Any, width: int, row: int, c: int, d: int, weight: float, sums: Any) -> None:
    """The last of the variables is the constant."""
    (x, mean), given = term, width - 1
    if is_complete(x, row, given):
        weight *= x[row * given + d] - mean[c * given + d] if d < given else 1.0
        for other in range(given):
            sums[other] += weight * (x[row * given + other] - mean[c * given + other])
        sums[given] += weight


@device
def _linear(term: Any, width: int, row: int, c: int, d: int, weight: float, sums: Any) -> None:
    sums[0] += weight * term[0][row * width + d] if term[0][row * width] == term[0][row * width] else 0.0


@device
def _arrivals(term: Any, width: int, row: int, c: int, d: int, weight: float, sums: Any) -> None:
    """Share the weight of state c among the states before it, whose filtered law is in `row`."""
    (alpha, matrix), size, predicted = term, len(sums), 0.0
    for i in range(size):
        predicted += alpha[row * size + i] * matrix[i * size + c]
    weight /= larger(TINY, predicted)
    for i in range(size):
        sums[i] += alpha[row * size + i] * matrix[i * size + c] * weight


@cache
def _summer(add: Any, width: int, columns: int, n_sums: int) -> Any:
    def add_up(count: int, term: Any, n_rows: int, weights: Any, partial: Any) -> None:
        sums, chunks = cuda.local.array(n_sums, np.float64), count // (width * columns)
        for cell in range(cuda.grid(1), count, cuda.gridsize(1)):
            c, d, chunk = cell % columns, cell // columns % width, cell // (columns * width)
            for position in range(n_sums):
                sums[position] = 0.0
            for row in range(chunk, n_rows, chunks):
                add(term, width, row, c, d, weights[row * columns + c], sums)
            for position in range(n_sums):
                partial[((position * columns + c) * width + d) * chunks + chunk] = sums[position]

    return add_up


def _summed(add: Any, term: tuple[Any, ...], weights: Any, width: int, n_sums: int) -> Floats:
    """(n_sums, C, width), on the host."""
    n_rows, columns = weights.shape
    chunks = max(1, min(CARD_THREADS // (width * columns), n_rows // 8))
    partial, kernel = xp.empty((n_sums, columns, width, chunks)), _summer(add, width, columns, n_sums)
    launch_over(kernel, chunks * width * columns, term, n_rows, weights.ravel(), partial.ravel())
    return to_host(partial.sum(3))


def _count_codes(count: int, codes: Any, shape: Any, n_codes: int, weights: Any, partial: Any) -> None:
    n_rows, columns = shape
    for cell in range(cuda.grid(1), count, cuda.gridsize(1)):
        chunk, c = cell // columns, cell % columns
        for row in range(chunk, n_rows, count // columns):
            partial[(chunk * n_codes + codes[row]) * columns + c] += weights[row * columns + c]


def over_rows(values: Any) -> Floats:
    """The sum along the first axis, on the host. CuPy sums along the last axis far better, if the others are short."""
    return to_host(xp.ascontiguousarray(values.reshape(len(values), -1).T).sum(1)).reshape(values.shape[1:])


def sums_of(term: Term, weights: Any) -> Statistics:
    """Under (T, C) weights on the card."""
    n_rows, columns = weights.shape
    if type(term) is Table:
        chunks = max(1, min(CARD_THREADS // columns, PARTIAL_CELLS // term.values.size, n_rows // 8))
        partial, codes = xp.zeros((chunks, *term.values.shape)), on_card(term.codes)
        arguments = (codes, weights.shape, len(term.values), weights.ravel(), partial.ravel())
        launch_over(_count_codes, chunks * columns, *arguments)
        return over_rows(partial)
    if type(term) is Gaussian:
        return _summed(_gaussian, (on_card(term.x), on_card(term.mean)), weights, term.x.shape[1], 3)
    if type(term) is Quadratic:
        width = term.x.shape[1] + 1
        return _summed(_quadratic, (on_card(term.x), on_card(term.mean)), weights, width, width).transpose(1, 2, 0)
    if type(term) is Linear:
        return _summed(_linear, (on_card(term.features),), weights, term.features.shape[1], 1)[0]
    total = None
    for block in host_blocks(n_rows, columns):
        total = add_statistics(total, term_sums(term, np.arange(block.start, block.stop), to_host(weights[block])))
    return total


def move_counts(alpha: Any, posterior: Any, matrix: Floats, model: Any) -> Floats:
    """Each row's posterior, shared among the moves into it in proportion to alpha * matrix. First rows must be zero."""
    size, before, after = len(matrix), alpha[:-1], posterior[1:]
    if not len(before):
        return np.zeros((size, size))
    if size <= FEW:
        return _summed(_arrivals, (before.ravel(), model), after, 1, size)[:, :, 0]
    ratios = before @ xp.asarray(matrix)
    xp.divide(after, xp.maximum(ratios, TINY, out=ratios), out=ratios)
    return matrix * to_host(before.T @ ratios)
