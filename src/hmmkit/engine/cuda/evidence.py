"""Evidence on the card. A source is a term's flat arrays, with a device function for its value in a row and column."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.term_values import term_values
from hmmkit.core.terms import Gaussian, Linear, Quadratic, Table, Term
from hmmkit.core.trellis import Graph
from hmmkit.engine.cuda.runtime import cuda, device, launch_over, on_card, xp

HOST_CELLS = 2**20
# A lone term with at most this many variables is computed inside the recursions.
FEW_VARIABLES = 4


class Source(NamedTuple):
    value: Any
    arrays: tuple[Any, ...]


@cache
def _stored(columns: int) -> Any:
    return device(lambda term, row, c: term[0][row * columns + c])


@cache
def _table(columns: int) -> Any:
    return device(lambda term, row, c: term[1][term[0][row] * columns + c])


@cache
def _gaussian(width: int) -> Any:
    def value(term: Any, row: int, c: int) -> float:
        x, mean, inverse_sd, constant = term
        total = -0.0  # unlike 0.0, the compiler may leave out adding this
        for d in range(width):
            seen = x[row * width + d]
            z = (seen - mean[c * width + d]) * inverse_sd[c * width + d]
            part = constant[c * width + d] - 0.5 * z * z
            total += part if seen == seen else 0.0
        return total

    return device(value)


@device
def is_complete(x: Any, row: int, width: int) -> bool:
    complete = True
    for d in range(width):
        complete &= x[row * width + d] == x[row * width + d]
    return complete


@cache
def _quadratic(rank: int, width: int) -> Any:
    def value(term: Any, row: int, c: int) -> float:
        x, mean, whiten, constant = term
        total = 0.0
        for r in range(rank):
            z = 0.0
            for d in range(width - rank + r + 1):
                z += whiten[(c * rank + r) * width + d] * (x[row * width + d] - mean[c * width + d])
            total += z * z
        return constant[c] - 0.5 * total if is_complete(x, row, width) else 0.0

    return device(value)


@cache
def _linear(width: int) -> Any:
    def value(term: Any, row: int, c: int) -> float:
        features, coefficients = term
        total = 0.0
        for d in range(width):
            total += coefficients[c * width + d] * features[row * width + d]
        return total if features[row * width] == features[row * width] else 0.0

    return device(value)


def _source(term: Any) -> Source | None:
    make: Any = {Table: _table, Gaussian: _gaussian, Quadratic: _quadratic, Linear: _linear}.get(type(term))
    if make is None:
        return None
    return Source(make(*term[2 if type(term) is Quadratic else 1].shape[1:]), tuple(map(on_card, term)))


@cache
def _adder(value: Any, columns: int) -> Any:
    def add(count: int, term: Any, out: Any) -> None:
        for cell in range(cuda.grid(1), count, cuda.gridsize(1)):
            out[cell] += value(term, cell // columns, cell % columns)

    return add


def host_blocks(n_rows: int, columns: int) -> list[slice]:
    step = max(1, HOST_CELLS // columns)
    return [slice(begin, min(begin + step, n_rows)) for begin in range(0, n_rows, step)]


def _by_state(term: Any, column: Any) -> Any:
    if column is None:
        return term
    return type(term)(term[0], *(np.take(values, column, int(type(term) is Table)) for values in term[1:]))


def source_of(terms: list[Term], n_rows: int, graph: Graph) -> Source:
    """With a column for each of the graph's states. Unless one cheap term is all, they are added up in an array."""
    lone: Any = terms[0] if len(terms) == 1 else None
    cheap = type(lone) is Table or (type(lone) in (Gaussian, Linear) and lone[0].shape[1] <= FEW_VARIABLES)
    if cheap and (source := _source(_by_state(lone, graph.column))):
        return source
    total = xp.zeros((n_rows, graph.n_columns))
    for term in terms:
        if source := _source(term):
            launch_over(_adder(source.value, graph.n_columns), total.size, source.arrays, total.ravel())
            continue
        for block in host_blocks(n_rows, graph.n_columns):
            total[block] += xp.asarray(term_values(term, np.arange(block.start, block.stop)))
    total = total if graph.column is None else total.take(xp.asarray(graph.column), axis=1)
    return Source(_stored(graph.size), (total.ravel(),))
