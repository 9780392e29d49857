"""The stages for ages against the log-space engine, and a cut for each state against a far deeper one for all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.chains.age_graph import Cut
from hmmkit.engine import cpu, reference

EVERY_WAY = [[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]]
STAYS = hk.Poisson([1, 4, 9])
CHAINS = {
    "plain": hk.SemiMarkov(EVERY_WAY, STAYS),
    "stationary": hk.SemiMarkov(EVERY_WAY, hk.NegativeBinomial([1, 2, 3], 20), "stationary"),
    "cycle": hk.SemiMarkov(np.roll(np.eye(3), 1, 1), STAYS, final=[0, 1]),
    "table": hk.SemiMarkov(EVERY_WAY, [[1, 0, 0, 0], [0, 0.5, 0, 0.5], [0.1, 0.2, 0.3, 0.4]]),
    "absorbing": hk.SemiMarkov([[0, 0.999, 0.001], [1, 0, 0], [0, 0, 1]], STAYS),
}
SHAPES = {"long": [7000], "ragged": np.arange(3, 120, 2), "short": [9, 1]}


def agree(model, data):
    """With the likelihood, posteriors and statistics of the log-space engine on a deep graph."""
    prepared = model.prepare(data)
    loglik, stats = prepared.expect(model)
    shallow = prepared.trellis(model)
    deep = shallow._replace(graph=model.chain.graph(Cut(70 if isinstance(model.chain.stay, hk.Scalar) else 4)))
    wanted = reference.expect(deep)
    assert_allclose([loglik, prepared.loglik(model)], prepared.total(wanted.logliks), 1e-12)
    assert_allclose(cpu.smooth(shallow), reference.smooth(deep), atol=1e-10)
    assert_allclose(cpu.filter(shallow), reference.filter(deep), atol=1e-10)
    chain = model.chain.statistics(None, wanted.start, wanted.moves)
    for name in ("start", "transitions"):
        assert_allclose(stats["chain"][name], chain[name], 1e-9, 1e-9)
    gap = stats["chain"]["stays"] + chain["stays"] * -1
    assert_allclose([gap.ended, gap.unfinished], 0, atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", CHAINS)
def test_every_query_agrees_with_a_deep_graph_in_log_space(name, shape):
    emission = hk.Poisson([1, 5, 12]) if name in ("stationary", "table") else hk.Normal([0, 2, 4], 1)
    model, lengths = hk.HMM(CHAINS[name], emission), SHAPES[shape]
    x = hk.HMM(CHAINS["plain"], emission).simulate(sum(lengths), rng=0).observations.astype(float)
    x[5::17] = np.nan
    agree(model, hk.Sequences(x, lengths=lengths, weights=np.linspace(1, 2, len(lengths))))


@pytest.mark.parametrize("name", ["plain", "stationary", "cycle"])
def test_evidence_that_underflows_and_forces_unlikely_stays(name):
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(3, size=300), rng.integers(1, 12, 300))
    agree(hk.HMM(CHAINS[name], hk.Normal([0, 30, 60], 1)), 30 * states + rng.normal(0, 8, len(states)))


@pytest.mark.parametrize("name", ["plain", "stationary"])
def test_the_spread_bounds_what_any_rows_can_make_of_two_states(name):
    graph = CHAINS[name].graph(Cut(np.array([3, 8, 5]), "favoured"))
    moves = np.zeros((graph.size, graph.size))
    np.add.at(moves, graph.edges[:2], graph.edges.probs)
    rng, widest = np.random.default_rng(0), 0
    for _ in range(100):
        beta = np.ones(graph.size)
        for state in np.repeat(rng.integers(3, size=4), rng.integers(1, 20, 4)):
            beta = moves @ (beta * (graph.column == state))
            widest = max(widest, np.ptp(np.log(beta)))
    assert 0 < widest <= graph.tracks.spread < 100
    assert CHAINS["cycle"].graph(Cut(np.array([3, 8, 5]))).tracks.spread == np.inf
