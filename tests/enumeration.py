"""Every query, checked against a sum over all paths. A chain enters only through its own definition."""

from itertools import product

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import norm

import hmmkit as hk
from hmmkit.core.arrays import add_statistics
from hmmkit.core.parameters.space import Space


def random_laws(rng, *shape):
    return rng.dirichlet(np.full(shape[-1], 2.0), shape[:-1])


def gaussian_model(chain):
    size = chain.n_states
    return hk.HMM(chain, hk.Normal(np.arange(size) * 1.0, np.linspace(0.8, 1.3, size)))


def joint_law(model, x, path_weight):
    paths = np.array(list(product(range(model.n_states), repeat=len(x))))
    density = np.where(np.isnan(x)[:, None], 1, norm.pdf(x[:, None], model.emission.mean, model.emission.sd))
    prior = np.array([path_weight(tuple(path)) for path in paths.tolist()])
    return paths, prior * density[np.arange(len(x)), paths].prod(1)


def check_queries(model, x, path_weight, data=None, final=None):
    """`path_weight(path)` is the chain's probability of a path through the first rows. `data` holds `x`."""
    data, size = x if data is None else data, model.n_states
    paths, joint = joint_law(model, x, path_weight)
    if final is not None:
        joint *= np.isin(paths[:, -1], final)
    posterior, chosen = joint / joint.sum(), np.eye(size)[paths]
    smoothed = np.einsum("p,ptk->tk", posterior, chosen)
    assert_allclose(model.loglik(data), np.log(joint.sum()), rtol=1e-10, atol=1e-12)
    assert_allclose(np.sum(np.asarray(model.loglik(data, per="step"))), np.log(joint.sum()), rtol=1e-10, atol=1e-12)
    assert_allclose(np.asarray(model.smooth(data)), smoothed, atol=1e-10)
    pairs = np.einsum("p,pti,ptj->tij", posterior, chosen[:, :-1], chosen[:, 1:])
    assert_allclose(model.pair_probabilities(data), pairs, atol=1e-10)

    filtered = np.asarray(model.filter(data))
    for t in range(len(x)):
        heads, weights = joint_law(model, x[: t + 1], path_weight)
        assert_allclose(filtered[t], np.bincount(heads[:, -1], weights, size) / weights.sum(), atol=1e-10)
    alpha, beta, scale = model.messages(data)
    assert_allclose(alpha[:-1], filtered[:-1], atol=1e-10)
    assert_allclose(alpha * beta, smoothed, atol=1e-10)
    assert_allclose(scale.prod(), joint.sum(), rtol=1e-10)

    weight_of = dict(zip(map(tuple, paths.tolist()), joint, strict=True))
    ranked = np.sort(joint[joint > 0])[::-1][:6]
    assert_allclose(weight_of[tuple(np.ravel(model.viterbi(data)))], ranked[0], rtol=1e-10)
    best = model.best_paths(data, 6)
    assert len({tuple(found.states) for found in best}) == len(ranked)
    for found, weight in zip(best, ranked, strict=True):
        assert_allclose([np.exp(found.logprob), weight_of[tuple(found.states)]], weight, rtol=1e-9)
        assert_allclose(found.probability, weight / joint.sum(), rtol=1e-9)
        assert_allclose(model.path_logprob(found.states, data), np.log(weight), rtol=1e-10, atol=1e-12)
    drawn = model.sample_paths(data, 2000, rng=0)
    assert all(weight_of[tuple(path)] > 0 for path in drawn.tolist())
    assert_allclose(np.eye(size)[drawn].mean(0), smoothed, atol=0.05)


def check_learning(model, pieces, whole):
    """`pieces` are data whose sequences, taken together, are those of `whole`."""
    prepared, space = model.prepare(whole), Space(model)
    loglik, stats = prepared.expect(model)
    centre, slopes = space.encode(model), space.gradient(model, stats)
    for i, step in enumerate(1e-5 * np.eye(space.size)):
        up, down = (prepared.loglik(space.decode(centre + sign * step)) for sign in (1, -1))
        assert_allclose(slopes[i], (up - down) / 2e-5, atol=2e-6, rtol=1e-6)
    assert all(path in model.gradient(stats) for path in space.blocks if path[0] == "chain")
    summed = None
    for piece in pieces:
        summed = add_statistics(summed, model.prepare(piece).expect(model)[1])
    assert_allclose(space.gradient(model, summed), slopes, atol=1e-9)
    for _ in range(4):
        model = model.with_values(chain=model.chain.update(stats["chain"]))
        before, (loglik, stats) = loglik, prepared.expect(model)
        assert loglik >= before - 1e-10


def check_copies(model, data, folder):
    """Saving, pickling and renumbering the states all keep the model."""
    import pickle

    hk.save(model, folder / "model.json")
    for copy in (hk.load(folder / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy == model
        assert copy.loglik(data) == model.loglik(data)
    order = np.roll(np.arange(model.n_states), 1)
    moved = model.permuted(order)
    assert_allclose(np.asarray(moved.smooth(data)), np.asarray(model.smooth(data))[:, order], atol=1e-10)
    assert Space(moved).size == Space(model).size
