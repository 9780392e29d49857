"""A chain's own queries, against deeptime, closed forms and exact fractions."""

import numpy as np
import pytest
from deeptime.markov.msm import MarkovStateModel
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import block_diag, csr_array, diags_array

import hmmkit as hk


def wells(size, n_wells, seed=0, reversible=True):
    """Blocks of states with weak links between them."""
    rng, block = np.random.default_rng(seed), np.arange(size) * n_wells // size
    flows = rng.random((size, size)) * np.where(block[:, None] == block, 1, 0.01 / (1 + np.add.outer(block, block)))
    flows = flows + flows.T * reversible
    return flows / flows.sum(1, keepdims=True)


def line(size, up, down):
    stay = np.full(size, 1 - up - down) + np.append(down, np.zeros(size - 1)) + np.append(np.zeros(size - 1), up)
    return diags_array([np.full(size - 1, down), stay, np.full(size - 1, up)], offsets=[-1, 0, 1]).tocsr()


def scattered(size, reversible):
    rng = np.random.default_rng(0)
    source = np.repeat(np.arange(size), 4)
    target = np.where(np.arange(4 * size) % 4, rng.integers(size, size=4 * size), (source + 1) % size)
    flows = csr_array((rng.random(4 * size) + 0.1, (source, target)))
    flows = flows + flows.T if reversible else flows + diags_array(np.arange(size) < 5, dtype=float) * 99
    return csr_array(flows / flows.sum(1)[:, None])


@pytest.mark.parametrize(
    "matrix",
    [wells(7, 2), wells(130, 3), wells(320, 4, reversible=False), line(400, 0.45, 0.44), line(400, 0.2, 0.2)]
    + [scattered(1010, reversible) for reversible in (True, False)],
)
def test_analysis_agrees_with_deeptime(matrix):
    chain, peer = hk.Markov(matrix, lag=5), MarkovStateModel(csr_array(matrix).toarray(), lagtime=5)
    a, b = [0, 1], [chain.n_states - 1]
    assert chain.stationary == pytest.approx(peer.stationary_distribution, rel=1e-7)
    assert chain.timescales(3) == pytest.approx(peer.timescales(3), rel=1e-7)
    assert chain.mean_passage_time(a, b) == pytest.approx(peer.mfpt(a, b), rel=1e-7)
    assert chain.committor(a, b) == pytest.approx(peer.committor_forward(a, b), abs=1e-9)
    assert chain.committor(a, b, backward=True) == pytest.approx(peer.committor_backward(a, b), abs=1e-9)
    assert chain.law_after(9) == pytest.approx(chain.start @ np.linalg.matrix_power(peer.transition_matrix, 9))
    assert chain.start @ chain.n_step(9) == pytest.approx(chain.law_after(9))


@pytest.mark.parametrize("reversible", [False, True])
def test_repeated_eigenvalues_are_all_found(reversible):
    rng, near = np.random.default_rng(0), abs(np.arange(200) - np.arange(200)[:, None]) <= 3
    flows = rng.random((4, 200, 200)) * near + 9 * np.eye(200)
    flows = flows + flows.mT * reversible
    blocks = flows / flows.sum(2, keepdims=True)
    chain = hk.Markov(block_diag(list(map(csr_array, blocks))))
    moduli = np.sort(np.abs(np.linalg.eigvals(blocks)), None)[::-1]
    assert np.abs(chain.eigenvalues(8)) == pytest.approx(moduli[:8], abs=1e-10)
    assert np.isinf(chain.timescales(4)).tolist() == [True, True, True, False]


@pytest.mark.parametrize("size", [200, 1000])
def test_a_steep_walk_has_its_textbook_eigenvalues(size):
    """Its stationary law spans more than floats do."""
    up, down = 0.5, 0.005
    exact = 1 - up - down + 2 * np.sqrt(up * down) * np.cos(np.pi * np.arange(1, 4) / size)
    chain = hk.Markov(line(size, up, down))
    assert chain.eigenvalues(4) == pytest.approx([1, *exact], abs=1e-12)
    assert chain.stationary[::-1][:150] == pytest.approx(0.99 * 0.01 ** np.arange(150), rel=1e-11, abs=0)


def test_a_slow_process_that_alternates_is_found():
    matrix = 0.001 * np.eye(400) + 0.999 * line(400, 0.5, 0.5).toarray()
    values = np.linalg.eigvalsh(matrix)
    assert hk.Markov(matrix).eigenvalues(12) == pytest.approx(values[np.argsort(-abs(values))[:12]])


def test_a_chain_that_is_almost_in_balance_gets_its_own_stationary_law():
    matrix = wells(120, 2)
    matrix[0, [0, 119]] += np.array([-1, 1]) * 1e-7 * matrix[0, 119]
    law = hk.Markov(matrix).stationary
    assert law @ matrix == pytest.approx(law, rel=1e-14, abs=0)


@pytest.mark.parametrize("n_sets", [2, 3, 4])
def test_memberships_agree_with_deeptime(n_sets):
    matrix = wells(40, n_sets)
    ours, theirs = hk.Markov(matrix).pcca(n_sets), MarkovStateModel(matrix).pcca(n_sets)
    order = (ours.memberships.T @ theirs.memberships).argmax(1)
    assert ours.memberships == pytest.approx(theirs.memberships[:, order], abs=1e-9 if n_sets == 2 else 5e-3)
    assert ours.transitions == pytest.approx(theirs.coarse_grained_transition_matrix[order][:, order], abs=1e-4)
    assert np.array_equal(ours.assignments, np.arange(40) * n_sets // 40)

    def crispness(shares):
        return (hk.Markov(matrix).stationary @ shares**2 / (hk.Markov(matrix).stationary @ shares)).sum()

    assert crispness(ours.memberships) >= crispness(theirs.memberships) - 1e-6


@pytest.mark.parametrize("matrix", [wells(30, 3, reversible=False), line(2000, 0.3, 0.3)])
def test_coarse_chain_keeps_the_slow_eigenvalues(matrix):
    chain = hk.Markov(matrix)
    found = chain.pcca(3)
    assert np.sort(np.linalg.eigvals(found.transitions).real)[::-1] == pytest.approx(chain.eigenvalues(3), abs=1e-9)
    assert found.memberships.min() >= 0
    assert found.stationary @ found.distributions == pytest.approx(chain.stationary)


@pytest.mark.parametrize("size", [20, 150, 600])
def test_tiny_probabilities_keep_their_digits(size):
    odds = 10 ** (-120 / size)
    law = hk.Markov(line(size, 0.5 * odds, 0.5)).stationary
    assert law == pytest.approx((1 - odds) * odds ** np.arange(size), rel=1e-9, abs=0)


@pytest.mark.parametrize("size", [20, 200])
def test_tiny_committors_and_huge_times_keep_their_digits(size):
    odds = 10 ** (100 / size)
    chain, rises = hk.Markov(line(size, 0.4 / odds, 0.4).toarray()), odds ** np.arange(size)
    assert chain.committor(0, size - 1) == pytest.approx((rises - 1) / (rises[-1] - 1), rel=1e-9, abs=0)
    assert chain.mean_passage_time(0, size - 1) == pytest.approx(np.cumsum(rises[1:]).sum() / 0.4, rel=1e-9)


def test_rare_moves_keep_their_digits():
    chain = hk.Markov([[1, 1e-20], [3e-20, 1]])
    assert chain.stationary == pytest.approx([0.75, 0.25])
    assert chain.lifetimes == pytest.approx([1e20, 1e20 / 3])
    assert hk.Markov([[0.75, 0.25], [0, 1]], lag=2).mean_stays.tolist() == [8, np.inf]
    assert chain.mean_passage_time(0, 1) == pytest.approx(1e20)
    assert hk.Markov([[0.9, 0.1], [0.3, 0.7]]).n_step(10**18) == pytest.approx(np.array([[0.75, 0.25]] * 2))


@pytest.mark.parametrize("size", [5, 401])
def test_gamblers_ruin(size):
    matrix = line(size, 0.5, 0.5).toarray()
    matrix[[0, -1]] = np.eye(size)[[0, -1]]
    chain, stake = hk.Markov(matrix), np.arange(size)
    assert chain.committor(0, size - 1) == pytest.approx(stake / (size - 1))
    assert chain.passage_times([0, size - 1]) == pytest.approx(stake * stake[::-1])
    assert chain.passage_times(0).tolist() == [0] + [np.inf] * (size - 1)
    assert [states.tolist() for states in chain.closed_classes] == [[0], [size - 1]]
    assert chain.timescales(1) == np.inf
    with pytest.raises(hk.ModelError, match="not unique: the chain has 2 closed classes"):
        _ = chain.stationary


@given(st.integers(1, 7), st.integers(0, 10**6))
def test_classes_and_passage_on_random_patterns(size, seed):
    rng = np.random.default_rng(seed)
    flows = (rng.random((size, size)) < 0.2) + np.eye(size)[rng.integers(size, size=size)]
    chain = hk.Markov(flows / flows.sum(1, keepdims=True))
    reach = np.linalg.matrix_power(flows + np.eye(size), size) > 0
    assert {tuple(states) for states in chain.classes} == {tuple(np.flatnonzero(row)) for row in reach & reach.T}
    if len(chain.closed_classes) == 1:
        assert chain.stationary @ chain.transitions == pytest.approx(chain.stationary)
    times = chain.passage_times(0)
    avoiding = np.linalg.matrix_power(chain.transitions[1:, 1:], 2**16).sum(1)
    assert np.array_equal(np.isinf(times[1:]), avoiding > 1e-9)
    sure = np.flatnonzero(np.isfinite(times))[1:]
    assert times[sure] == pytest.approx(1 + chain.transitions[sure][:, sure] @ times[sure])


def test_simulation_follows_the_transitions():
    chain = hk.Markov([[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0.7, 0, 0.3]], states=list("abc"))
    path = chain.simulate(100_000, start="c", rng=0)
    codes = np.searchsorted(list("abc"), path)
    counts = np.bincount(3 * codes[:-1] + codes[1:], minlength=9).reshape(3, 3)
    assert path[0] == "c"
    assert np.array_equal(counts == 0, chain.transitions == 0)
    assert counts / counts.sum(1, keepdims=True) == pytest.approx(chain.transitions, abs=0.01)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: hk.Markov(wells(4, 2)).pcca(5), r"more metastable sets \(5\) than states \(4\)"),
        (lambda: hk.Markov(np.eye(3)).pcca(2), "3 disconnected classes"),
        (lambda: hk.Markov(0.7 * np.eye(3) + 0.3 * np.eye(3)[[1, 2, 0]]).pcca(2), "complex eigenvalues"),
        (lambda: hk.Markov(wells(4, 2)).timescales(4), "has 3 timescales"),
        (lambda: hk.Markov(wells(4, 2)).committor([0, 1], [1]), "state 1 is in both"),
        (lambda: hk.Markov(wells(2, 2), states=[5, 7]).passage_times(0), "target: 0 is not one of"),
        (lambda: hk.Markov(3).stationary, "template"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(hk.ModelError, match=message):
        ask()


@pytest.mark.parametrize(("n_wells", "leak"), [(2, 1e-3), (4, 1e-3), (3, 1e-9), (10, 1e-10), (200, 1e-3)])
def test_a_few_timescales_of_a_large_dense_chain(n_wells, leak):
    """The wells' slow eigenvalues are fewer than those asked for, or more, or crowded against 1."""
    rng, well = np.random.default_rng(0), np.arange(400) % n_wells
    flows = rng.random((400, 400)) * np.where(well == well[:, None], 1, leak)
    chain = hk.Markov((flows + flows.T) / (flows + flows.T).sum(1, keepdims=True))
    moduli = np.sort(np.abs(np.linalg.eigvals(chain.transitions)))[::-1]
    assert np.abs(chain.eigenvalues(4)) == pytest.approx(moduli[:4], rel=0, abs=1e-14)
