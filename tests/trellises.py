"""Random lowered problems, and the comparison of an engine with the reference."""

import numpy as np

from hmmkit.core.terms import Computed, Gaussian, Linear, Quadratic, Table
from hmmkit.core.trellis import Edges, Graph, Trellis
from hmmkit.engine import reference


def laws(rng, *shape):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


def random_graph(rng, kind, size, n_rows):
    start, matrix = laws(rng, size), 0.7 * np.eye(size) + 0.3 * laws(rng, size, size)
    ring = np.roll(np.eye(size), 1, axis=1)
    if kind == "sticky":
        matrix = (1 - 1e-5) * np.eye(size) + 1e-5 * matrix
    elif kind == "periodic":
        matrix = ring
    elif kind == "left-right":
        matrix, start = np.triu(0.99 * np.eye(size) + 0.01 * ring), np.eye(size)[0]
    elif kind in ("zeros", "edges", "mapped", "varying"):
        matrix = matrix * ((rng.random((size, size)) < 0.1) + np.eye(size) + ring > 0)
    matrix = matrix / matrix.sum(1, keepdims=True)
    source, target = (index[::-1] for index in np.nonzero(matrix))
    if kind == "edges":
        return Graph(start, Edges(source, target, matrix[source, target]))
    if kind == "mapped":
        columns = max(1, size // 2)
        column, visible = np.arange(size) % columns, np.arange(columns) % 2
        return Graph(start, Edges(source, target, matrix[source, target]), column, visible)
    if kind == "varying":
        choices = (matrix > 0) * laws(rng, 3, size, size)
        choices /= choices.sum(2, keepdims=True)
        return Graph(start, Edges(source, target, Table(rng.integers(3, size=n_rows), choices[:, source, target])))
    return Graph(start, matrix)


def random_term(rng, kind, columns, n_rows):
    width = int(rng.integers(1, 8))
    x = rng.normal(size=(n_rows, width))
    x[rng.random(x.shape) < rng.choice([0, 0.02])] = np.nan
    mean = rng.normal(size=(columns, width))
    if kind == "table":
        return Table(rng.integers(5, size=n_rows), np.log(laws(rng, columns, 5).T))
    if kind == "gaussian":
        return Gaussian(x, mean, rng.uniform(0.5, 2, mean.shape), rng.normal(size=mean.shape))
    if kind == "quadratic":
        whiten = np.tril(rng.normal(size=(columns, width, width)))[:, rng.integers(width) :] / 2
        return Quadratic(x, mean, whiten, rng.normal(size=columns))
    if kind == "linear":
        x[:, 1:] = np.nan_to_num(x[:, 1:])
        return Linear(x, mean)
    values = rng.normal(size=(n_rows, columns))
    return Computed(lambda rows: values[rows], lambda rows, weights: (weights * values[rows]).sum(0))


def random_trellis(seed, graph_kind, term_kinds, size, lengths):
    rng, offsets = np.random.default_rng(seed), np.concatenate([[0], np.cumsum(lengths)])
    graph = random_graph(rng, graph_kind, size, offsets[-1])
    terms = [random_term(rng, kind, graph.n_columns, offsets[-1]) for kind in term_kinds]
    return Trellis(graph, terms, offsets, rng.uniform(0.5, 2, len(lengths)) if seed % 2 else None)


def assert_same_expectation(found, wanted):
    for mine, theirs in zip([*found[:3], *found.sums], [*wanted[:3], *wanted.sums], strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-9, atol=1e-9)


def assert_matches_reference(engine, trellis, fetch=np.asarray):
    for query in ("logliks", "step_logliks", "filter", "smooth"):
        found, wanted = fetch(getattr(engine, query)(trellis)), getattr(reference, query)(trellis)
        np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-11, err_msg=query)
    # Paths can tie, so they are compared by their probability.
    best = [reference.expect(trellis, path=fetch(each.viterbi(trellis))).logliks for each in (engine, reference)]
    np.testing.assert_allclose(*best, rtol=1e-12, atol=1e-10)
    np.testing.assert_array_equal(fetch(engine.sample_paths(trellis, 2, 7)), reference.sample_paths(trellis, 2, 7))
    assert_same_expectation(engine.expect(trellis), reference.expect(trellis))
    assert_same_expectation(engine.expect_sampled(trellis, 3), reference.expect_sampled(trellis, 3))
