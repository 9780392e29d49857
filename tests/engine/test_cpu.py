"""The vector engine against the reference, at sizes that straddle a vector, a tile and a seam."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trellises import assert_matches_reference, random_trellis

from hmmkit.core.terms import Table
from hmmkit.core.trellis import Graph
from hmmkit.engine import cpu, reference
from hmmkit.engine.cpu import cutting, queries, sweep, tasks
from hmmkit.engine.cpu.costs import costs_of

GRAPHS = ["dense", "sticky", "periodic", "left-right", "zeros", "edges", "mapped", "varying"]
TERMS = ["table", "gaussian", "quadratic", "linear", "computed"]
LENGTHS = {
    "one-row": [1],
    "short": [5, 1, 40],
    "ragged": [*range(1, 70), 300],
    "long": [6001],
    "mixed": [4000, 1, 17, 2500],
}


@pytest.fixture(autouse=True)
def small_problems_take_the_paths_of_large_ones(monkeypatch):
    monkeypatch.setattr(cutting, "PLAN_TIME", 0)
    monkeypatch.setattr(sweep, "PLAN_TIME", 1000)
    monkeypatch.setattr(tasks, "LEAST_CELLS", 0)


def swept(trellis, query):
    task = tasks.Task(trellis, query, np.empty((trellis.offsets[-1], trellis.graph.n_visible)))
    return sweep.Sweep(task, costs_of(task.problem))


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("graph", GRAPHS)
def test_every_graph_and_layout(graph, lengths):
    seed = GRAPHS.index(graph) + len(lengths)
    assert_matches_reference(cpu, random_trellis(seed, graph, [TERMS[seed % 5]], [3, 9][seed % 2], LENGTHS[lengths]))


@given(
    st.integers(0, 1000),
    st.sampled_from(GRAPHS),
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=2),
    st.sampled_from([1, 2, 4, 5, 7, 16, 17]),
    st.lists(st.integers(1, 60) | st.integers(1400, 2000), min_size=1, max_size=4) | st.just([30] * 33),
)
def test_random_problems(seed, graph, terms, size, lengths):
    assert_matches_reference(cpu, random_trellis(seed, graph, terms, size, lengths))


@pytest.mark.parametrize(("graph", "lengths"), [("dense", [2500]), ("dense", [40] * 9), ("edges", [300] * 7)])
def test_few_lanes_for_many_states(graph, lengths):
    trellis = random_trellis(1, graph, ["table"], 37, lengths)
    assert_matches_reference(cpu, trellis)


@pytest.mark.parametrize(("size", "lengths"), [(131, [3] * 32), (515, [2] * 8)])
def test_more_states_than_one_cache_block(size, lengths):
    assert_matches_reference(cpu, random_trellis(0, "dense", ["table"], size, lengths))


@pytest.mark.parametrize("graph", ["dense", "sticky", "periodic", "left-right", "varying"])
def test_too_short_an_overlap_is_repaired(graph, monkeypatch):
    monkeypatch.setattr(cutting, "_forgetting", lambda task, lanes, most: [1])
    monkeypatch.setattr(cutting, "_overlap", lambda met, n_seams: 3)
    trellis = random_trellis(1, graph, ["table"], 3, [3000, 10, 2000])
    assert swept(trellis, queries.SMOOTH).stale.any()
    assert_matches_reference(cpu, trellis)


@pytest.mark.parametrize("lengths", [[900], [700] * 9 + [3]])
def test_pieces_in_order_when_a_sequence_outgrows_a_tile(lengths, monkeypatch):
    monkeypatch.setattr(cutting, "GROUP_LIMIT", 2**13)
    trellis = random_trellis(1, "periodic", ["gaussian"], 3, lengths)
    assert swept(trellis, queries.SMOOTH).pieces.n_seams
    assert_matches_reference(cpu, trellis)


def test_harmless_underflow_stays_on_the_fast_path():
    trellis = random_trellis(0, "left-right", [], 4, [4000] * 20)
    codes = np.tile(np.repeat(np.arange(4), 1000), 20)
    trellis = trellis._replace(terms=[Table(codes, np.log(np.eye(4) * 0.96 + 0.01))])
    assert (cpu.filter(trellis)[-1, :3] == 0).all()
    assert not np.isnan(swept(trellis, queries.EXPECT).logliks).any()


@pytest.mark.parametrize("lengths", [[60], [5000], [90] * 40])
@pytest.mark.parametrize(("move", "evidence"), [(1e-40, 0), (0.1, -60)])
def test_runs_of_unlikely_rows_stay_on_the_fast_path(lengths, move, evidence):
    trellis = random_trellis(0, "dense", [], 2, lengths)
    rows = np.arange(sum(lengths))
    codes = np.where(rows % 50 > 30, rows % 2, 0)
    graph = Graph(trellis.graph.start, np.array([[1 - move, move], [move, 1 - move]]))
    trellis = trellis._replace(graph=graph, terms=[Table(codes, evidence - 150 * np.eye(2))])
    assert not np.isnan(sweep.swept(tasks.Task(trellis, queries.LIKELIHOOD))[0]).any()
    assert_matches_reference(cpu, trellis)


def test_an_impossible_sequence_leaves_the_others_alone():
    trellis = random_trellis(1, "dense", ["gaussian"], 3, [3000, *[20] * 40])
    codes = np.isin(np.arange(3800), [1700, 3105]).astype(int)
    trellis.terms.append(Table(codes, np.array([[0.0] * 3, [-np.inf] * 3])))
    found, wanted = cpu.expect(trellis), reference.expect(trellis)
    assert np.flatnonzero(np.isinf(found.logliks)).tolist() == [0, 6]
    np.testing.assert_allclose(found.moves, wanted.moves)
    np.testing.assert_allclose(found.sums[0], wanted.sums[0])


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    trellis = random_trellis(0, "dense", ["gaussian"], 5, [150_000])
    results = []
    for threads in "137":
        monkeypatch.setenv("HMMKIT_THREADS", threads)
        found = cpu.expect(trellis)
        results.append([array.tobytes() for array in (*found[:3], *found.sums, cpu.smooth(trellis))])
    assert results[0] == results[1] == results[2]
