"""Terms on the card. A source is a term's arrays with a device function for its value in one row and column."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Statistics, add_statistics
from hmmkit.core.data.devices import to_host
from hmmkit.core.term_values import term_sums, term_values
from hmmkit.core.terms import Gaussian, Linear, Quadratic, Table, Term
from hmmkit.engine.cuda.runtime import CARD_THREADS, cuda, launch_over, on_card, xp

HOST_CELLS = 2**20
PARTIAL_CELLS = 2**24


@cuda.jit(device=True)
def _stored_value(term: Any, row: int, c: int) -> Any:
    return term[0][row, c]


@cuda.jit(device=True)
def _table_value(term: Any, row: int, c: int) -> Any:
    return term[1][term[0][row], c]


@cuda.jit(device=True)
def _gaussian_value(term: Any, row: int, c: int) -> Any:
    x, mean, inverse_sd, constant = term
    total = 0.0
    for d in range(x.shape[1]):
        z = (x[row, d] - mean[c, d]) * inverse_sd[c, d]
        if z == z:
            total += constant[c, d] - 0.5 * z * z
    return total


@cuda.jit(device=True)
def _is_complete(x: Any, row: int) -> bool:
    total = 0.0
    for d in range(x.shape[1]):
        total += x[row, d]
    return total == total


@cuda.jit(device=True)
def _quadratic_value(term: Any, row: int, c: int) -> Any:
    x, mean, whiten, constant = term
    total, rank = 0.0, whiten.shape[1]
    for r in range(rank):
        z = 0.0
        for d in range(x.shape[1] - rank + r + 1):
            z += whiten[c, r, d] * (x[row, d] - mean[c, d])
        total += z * z
    return constant[c] - 0.5 * total if _is_complete(x, row) else 0.0


@cuda.jit(device=True)
def _linear_value(term: Any, row: int, c: int) -> Any:
    features, coefficients = term
    total = 0.0
    for d in range(features.shape[1]):
        total += coefficients[c, d] * features[row, d]
    return total if features[row, 0] == features[row, 0] else 0.0


# What one row adds to entry (a, b) of a column's sums, before weighting.


@cuda.jit(device=True)
def _gaussian_part(term: Any, row: int, c: int, power: int, d: int) -> Any:
    deviation = term[0][row, d] - term[1][c, d]
    if deviation != deviation:
        return 0.0
    return 1.0 if power == 0 else deviation if power == 1 else deviation * deviation


@cuda.jit(device=True)
def _quadratic_part(term: Any, row: int, c: int, a: int, b: int) -> Any:
    x, mean = term[0], term[1]
    left = x[row, a] - mean[c, a] if a < x.shape[1] else 1.0
    right = x[row, b] - mean[c, b] if b < x.shape[1] else 1.0
    return left * right if _is_complete(x, row) else 0.0


@cuda.jit(device=True)
def _linear_part(term: Any, row: int, c: int, _: int, d: int) -> Any:
    return term[0][row, d] if term[0][row, 0] == term[0][row, 0] else 0.0


_VALUES = {Table: _table_value, Gaussian: _gaussian_value, Quadratic: _quadratic_value, Linear: _linear_value}


class Source(NamedTuple):
    value: Any
    arrays: tuple[Any, ...]


@cache
def _adder(value: Any) -> Any:
    @cuda.jit
    def add(term: Any, out: Any) -> None:
        for cell in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            row = cell // out.shape[1]
            out[row, cell - row * out.shape[1]] += value(term, row, cell - row * out.shape[1])

    return add


def _host_blocks(n_rows: int, columns: int) -> list[Any]:
    step = max(1, HOST_CELLS // columns)
    return [slice(begin, min(begin + step, n_rows)) for begin in range(0, n_rows, step)]


def source_of(terms: list[Term], n_rows: int, columns: int) -> Source:
    """A lone cheap term is computed where it is used. Otherwise all are added up in a (T, C) array."""
    if len(terms) == 1 and (type(terms[0]) is Table or (type(terms[0]) is Gaussian and terms[0].x.shape[1] <= 2)):
        return Source(_VALUES[type(terms[0])], tuple(map(on_card, terms[0])))
    total = xp.zeros((n_rows, columns))
    for term in terms:
        if type(term) in _VALUES:
            launch_over(_adder(_VALUES[type(term)]), total.size, tuple(map(on_card, term)), total)
            continue
        for block in _host_blocks(n_rows, columns):
            total[block] += xp.asarray(term_values(term, np.arange(block.start, block.stop)))
    return Source(_stored_value, (total,))


@cache
def _summer(part: Any) -> Any:
    """Each thread owns one entry of one chunk's sums, so no atomic addition makes the order vary."""

    @cuda.jit
    def add_up(term: Any, weights: Any, partial: Any) -> None:
        chunks, height, width, columns = partial.shape
        for cell in range(cuda.grid(1), partial.size, cuda.gridsize(1)):
            c, b = cell % columns, cell // columns % width
            a, chunk = cell // (columns * width) % height, cell // (columns * width * height)
            total = 0.0
            for row in range(chunk, len(weights), chunks):
                total += weights[row, c] * part(term, row, c, a, b)
            partial[chunk, a, b, c] = total

    return add_up


@cuda.jit
def _count_codes(codes: Any, weights: Any, partial: Any) -> None:
    chunks, _, columns = partial.shape
    for cell in range(cuda.grid(1), chunks * columns, cuda.gridsize(1)):
        chunk, c = cell // columns, cell % columns
        for row in range(chunk, len(weights), chunks):
            partial[chunk, codes[row], c] += weights[row, c]


def over_chunks(partial: Any) -> Any:
    """The sum along the first axis, on the host. As a matrix product it uses the whole card however narrow it is."""
    return to_host(xp.ones(len(partial)) @ partial.reshape(len(partial), -1)).reshape(partial.shape[1:])


def sums_of(term: Term, weights: Any) -> Statistics:
    """Under (T, C) weights on the card."""
    n_rows, columns = weights.shape

    def summed(part: Any, height: int, width: int) -> Any:
        chunks = max(1, min(CARD_THREADS // (height * width * columns), n_rows // 8))
        partial = xp.empty((chunks, height, width, columns))
        launch_over(_summer(part), partial.size, tuple(map(on_card, term[:2])), weights, partial)
        return over_chunks(partial)

    if type(term) is Table:
        chunks = max(1, min(CARD_THREADS // columns, PARTIAL_CELLS // term.values.size, n_rows // 8))
        partial = xp.zeros((chunks, *term.values.shape))
        launch_over(_count_codes, chunks * columns, on_card(term.codes), weights, partial)
        return over_chunks(partial)
    if type(term) is Gaussian:
        return summed(_gaussian_part, 3, term.x.shape[1]).transpose(0, 2, 1)
    if type(term) is Quadratic:
        return summed(_quadratic_part, term.x.shape[1] + 1, term.x.shape[1] + 1).transpose(2, 0, 1)
    if type(term) is Linear:
        return summed(_linear_part, 1, term.features.shape[1])[0].T
    total = None
    for block in _host_blocks(n_rows, columns):
        total = add_statistics(total, term_sums(term, np.arange(block.start, block.stop), to_host(weights[block])))
    return total
