"""Kinetics beside deeptime: `python benchmarks/kinetics.py [fit] [posterior] [analysis] [sparse]`.

The data is deeptime's simulated double-well trajectory, and a ten times longer run of its fitted chain.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from deeptime.data import double_well_discrete
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.hmm import BayesianHMM, MaximumLikelihoodHMM, init
from deeptime.markov.msm import MarkovStateModel, MaximumLikelihoodMSM
from scipy import sparse
from timing import print_table, seconds

import hmmkit as hk
from hmmkit.learn.gibbs.convergence import convergence

LAG = 10
warnings.simplefilter("ignore")
WELL = double_well_discrete()
SHORT = WELL.dtraj.astype(np.int64)
DATA = {
    "double well": SHORT,
    "ten times longer": hk.fit_chain(SHORT, reversible=True).model.simulate(10 * len(SHORT), rng=0),
}


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def converted(peer):
    start = peer.initial_distribution
    chain = hk.Markov(peer.transition_model.transition_matrix, start, reversible=True, lag=LAG)
    return hk.HMM(chain, hk.Categorical(peer.output_probabilities))


def peer_fit(x, start):
    return MaximumLikelihoodHMM(start, lagtime=LAG, reversible=True, accuracy=1e-6).fit_fetch([x])


def fit():
    rows = []
    for name, x in DATA.items():
        start = init.discrete.metastable_from_data([x], 2, LAG)
        ours = partial(hk.fit, x, converted(start), tol=1e-6)
        theirs, slow = timed(partial(peer_fit, x, start))
        assert abs(ours().loglik - theirs.likelihood) < 0.01, (ours().loglik, theirs.likelihood)
        quick = seconds(ours)
        rows.append([name, len(x), 1e3 * quick, 1e3 * slow, slow / quick])
    print_table(["HMM fit", "Rows", "hmmkit ms", "deeptime ms", "Ratio"], rows)


def posterior():
    """Each runs one chain on every tenth row, three times in turn. One estimator judges both, on the timescale."""
    rows = []
    for (name, x), draws in zip(DATA.items(), (800, 400), strict=True):
        start = init.discrete.metastable_from_data([x], 2, LAG)
        start = MaximumLikelihoodHMM(start, lagtime=LAG, stride=LAG).fit_fetch([x])
        sample = partial(hk.sample_posterior, x, hk.fit(x, hk.metastable_start(x, 2, lag=LAG)), burn_in=20, chains=1)
        sample(draws=4)
        ours, theirs, spent = [], [], np.zeros(2)
        for seed in range(3):
            post, quick = timed(partial(sample, draws=draws, rng=seed))
            peer, slow = timed(partial(BayesianHMM(start, draws, stride=LAG).fit, [x], n_burn_in=20))
            ours.append([model.chain.timescales()[0] for model in post])
            theirs.append([model.transition_model.timescales()[0] for model in peer.fetch_model().samples])
            spent += quick, slow
        ours, theirs = np.array(ours), np.array(theirs)
        assert abs(ours.mean() - theirs.mean()) < 0.5 * theirs.std(), (ours.mean(), theirs.mean())
        rates = [convergence(ours).ess, convergence(theirs).ess] / spent
        spreads = (f"{values.mean():.0f} ± {values.std():.0f}" for values in (ours, theirs))
        rows.append([name, ours.size, *spreads, *rates, rates[0] / rates[1]])
    header = ["Posterior", "Draws", "hmmkit timescale", "deeptime timescale", "hmmkit ESS/s", "deeptime ESS/s", "Ratio"]
    print_table(header, rows)


def peer_chain(x, lag, is_sparse):
    counts = TransitionCountEstimator(lag, "sliding", sparse=is_sparse).fit_fetch(x).submodel_largest()
    return MaximumLikelihoodMSM(reversible=True, sparse=is_sparse).fit_fetch(counts)


def compare(title, x, lag, is_sparse):
    """Each query starts from a new chain, so that neither library can answer from a cache."""
    fitted = hk.fit_chain(x, lag=lag, reversible=True).model
    matrix = fitted.transitions
    given = sparse.csr_matrix(matrix) if is_sparse else matrix
    ours, theirs = partial(hk.Markov, matrix), partial(MarkovStateModel, given)
    a, b = [0, 1, 2], [fitted.n_states - 1]
    jobs = {
        "fit, reversible": (
            lambda: hk.fit_chain(x, lag=lag, reversible=True).model.transitions.diagonal(),
            lambda: peer_chain(x, lag, is_sparse).transition_matrix.diagonal(),
        ),
        "stationary law": (lambda: ours().stationary, lambda: theirs().stationary_distribution),
        "3 timescales": (
            lambda: ours().timescales(3),
            lambda: theirs(n_eigenvalues=4 if is_sparse else None).timescales(3),
        ),
        "mean first-passage time": (lambda: ours().mean_passage_time(a, b), lambda: theirs().mfpt(a, b)),
        "committor": (lambda: ours().committor(a, b), lambda: theirs().committor_forward(a, b)),
        "law after 50 steps": (
            lambda: ours().law_after(50, start=0),
            lambda: theirs().propagate(1.0 * (np.arange(fitted.n_states) == 0), 50),
        ),
        "simulate 100,000 steps": (lambda: len(ours().simulate(10**5)), lambda: len(theirs().simulate(10**5))),
    }
    if is_sparse:
        # deeptime's answer for many steps of a sparse chain needs every eigenvector.
        del jobs["law after 50 steps"]
    for n_sets in () if is_sparse else (2, 3):
        jobs[f"PCCA+, {n_sets} sets"] = (
            lambda n=n_sets: np.sort(np.linalg.eigvals(ours().pcca(n).transitions).real),
            lambda n=n_sets: np.sort(np.linalg.eigvals(theirs().pcca(n).coarse_grained_transition_matrix).real),
        )
    rows = []
    for name, (mine, peer) in jobs.items():
        answer, slow = timed(peer)
        np.testing.assert_allclose(mine(), np.real(answer), rtol=1e-3, atol=1e-6, err_msg=name)
        quick, slow = seconds(mine, 0.1, warm=False), slow if slow > 0.3 else seconds(peer, 0.1, warm=False)
        rows.append([name, 1e3 * quick, 1e3 * slow, slow / quick])
    if not is_sparse:
        system = np.eye(len(matrix)) - 0.5 * matrix
        calls = {"solve": partial(np.linalg.solve, system, matrix[0]), "eigvalsh": partial(np.linalg.eigvalsh, system)}
        rows += [[f"LAPACK alone: `{name}`", 1e3 * seconds(call, 0.1), "", ""] for name, call in calls.items()]
    print_table([f"{title}, {fitted.n_states:,} states", "hmmkit ms", "deeptime ms", "Ratio"], rows)


def grid_walk(width, height, length):
    """Random hops on a grid with two wells."""
    row = np.arange(width * height) // height
    weight = np.exp(-2 * ((2.4 * row / width - 1.2) ** 2 - 1) ** 2)
    near = sparse.kron(*(sum(sparse.eye_array(n, k=k) for k in range(-2, 3)) for n in (width, height))).tocsr()
    flows = near * weight * weight[:, None]
    return hk.Markov(flows / flows.sum(1)[:, None]).simulate(length, rng=0)


JOBS = {
    "fit": fit,
    "posterior": posterior,
    "analysis": lambda: [
        compare("Double well", SHORT, LAG, False),
        compare("Dense", grid_walk(30, 20, 10**6), 10, False),
    ],
    "sparse": lambda: compare("Sparse", grid_walk(50, 40, 10**6), 1, True),
}
for job in sys.argv[1:] or JOBS:
    JOBS[job]()
