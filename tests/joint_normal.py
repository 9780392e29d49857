"""Truth for linear Gaussian models: all states and values written as one normal vector, with no recursion."""

from itertools import product

import numpy as np
from scipy.linalg import block_diag

import hmmkit as hk


def random_system(rng, n, p, rank=None, **changes):
    def cov(size, rank):
        root = rng.normal(size=(size, rank))
        return root @ root.T / size

    transition = rng.normal(size=(n, n))
    parameters = {
        "transition": 0.9 * transition / np.abs(np.linalg.eigvals(transition)).max(),
        "transition_cov": cov(n, rank or n + 2),
        "observation": rng.normal(size=(p, n)),
        "observation_cov": cov(p, p + 2),
        "start_mean": rng.normal(size=n),
        "start_cov": cov(n, n + 2),
        "transition_offset": rng.normal(size=n),
        "observation_offset": rng.normal(size=p),
    }
    return hk.LinearGaussian(**parameters | changes)


def posterior(systems, y, inputs=None):
    """The log-likelihood, (T, n) means and (T, n, T, n) covariances, where row t follows systems[t].

    Diffuse states are solved for by least squares, and the likelihood is then given the first values.
    """
    size, n = len(y), systems[0].n_states
    inputs = np.empty((size, 0)) if inputs is None else inputs
    moves = np.eye(size * n)
    for t in range(1, size):
        moves[t * n : t * n + n, t * n - n : t * n] = -systems[t].transition
    spread = np.linalg.inv(moves)
    drifts = [s.transition_offset + s.transition_input @ u for s, u in zip(systems, inputs, strict=True)]
    mean = spread @ np.concatenate([systems[0].start_mean, *drifts[1:]])
    cov = spread @ block_diag(systems[0].start_cov, *(s.transition_cov for s in systems[1:])) @ spread.T
    seen = ~np.isnan(y.ravel())
    look = block_diag(*(s.observation for s in systems))[seen]
    biases = [s.observation_offset + s.observation_input @ u for s, u in zip(systems, inputs, strict=True)]
    error = (y.ravel() - np.concatenate(biases))[seen] - look @ mean
    total = look @ cov @ look.T + block_diag(*(s.observation_cov for s in systems))[np.ix_(seen, seen)]
    precision, flat = np.linalg.inv(total), spread[:, np.flatnonzero(systems[0].diffuse)]
    design, gain = look @ flat, cov @ look.T @ precision
    information = design.T @ precision @ design
    start = np.linalg.solve(information, design.T @ precision @ error)
    error, left, d = error - design @ start, flat - gain @ design, len(start)
    loglik = -0.5 * ((len(error) - d) * np.log(2 * np.pi) + np.linalg.slogdet(total)[1] + error @ precision @ error)
    loglik += np.linalg.slogdet(design[:d])[1] - 0.5 * np.linalg.slogdet(information)[1]
    cov = cov - gain @ look @ cov + left @ np.linalg.solve(information, left.T)
    return loglik, (mean + flat @ start + gain @ error).reshape(size, n), cov.reshape(size, n, size, n)


def switching_posterior(model, y):
    """The log-likelihood, (T, K) regimes, (T, n) means and best path of a SwitchingLinear, by enumeration."""
    chain = model.chain
    paths = np.array(list(product(range(chain.n_states), repeat=len(y))))
    priors = chain.start[paths[:, 0]] * chain.transitions[paths[:, :-1], paths[:, 1:]].prod(1)
    paths, priors = paths[priors > 0], priors[priors > 0]
    found = [posterior([model.systems[k] for k in path], y)[:2] for path in paths]
    logs = np.log(priors) + [loglik for loglik, _ in found]
    total = np.logaddexp.reduce(logs)
    shares = np.exp(logs - total)
    regimes = np.tensordot(shares, np.eye(chain.n_states)[paths], 1)
    return total, regimes, np.tensordot(shares, [mean for _, mean in found], 1), paths[logs.argmax()]


def manoeuvring_target(calm=0.01, turning=4.0, noise=1.0, stay=(0.97, 0.9), **options):
    """Position and velocity on a line, with little or much acceleration."""
    shape = np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
    systems = [
        hk.LinearGaussian(
            hk.fixed([[1, 1], [0, 1]]), size * shape, hk.fixed([1, 0]), noise, 0, [10, 1], proportional="transition_cov"
        )
        for size in (calm, turning)
    ]
    return hk.SwitchingLinear(hk.Markov([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]), systems, **options)


def structural(seasons=12, noise=(0.1, 1e-4, 0.01), start_cov=1e4):
    """A trend and a season. Their noise is small, so the filter forgets slowly."""
    transition = block_diag([[1, 1], [0, 1]], np.vstack([-np.ones(seasons - 1), np.eye(seasons - 2, seasons - 1)]))
    rest = [0] * (seasons - 2)
    return hk.LinearGaussian(transition, [*noise, *rest], [1, 0, 1, *rest], 1, 0, start_cov)
