"""The same four operations in hmmkit and in each peer, each peer at its best.

A contender is a dict of calls. `loglik` returns the total, `smooth` and `viterbi` the first sequence's result first,
and `em` whatever the library returns after five updates. `equal` says whether it was given the equal-length batch.
"""

import logging
import warnings

import numpy as np

import hmmkit as hk

UPDATES = 5


def ours(workload, equal=False):
    model, sequences = workload.model(), list(workload.batch) if equal else workload.sequences
    data = sequences[0] if len(sequences) == 1 else sequences
    first = (lambda result: result) if len(sequences) == 1 else (lambda result: result[0])
    return {
        "loglik": lambda: model.loglik(data),
        "smooth": lambda: first(model.smooth(data)),
        "viterbi": lambda: first(model.viterbi(data)),
        "em": lambda updates=UPDATES: hk.fit(data, model, method="em", max_iter=updates, tol=0),
    }


def hmmlearn(workload):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    x = np.concatenate(workload.sequences).reshape(workload.batch.shape[0] * workload.batch.shape[1], -1)
    lengths = [len(sequence) for sequence in workload.sequences]

    def build():
        options = {"implementation": "scaling", "n_iter": UPDATES, "tol": -np.inf, "init_params": ""}
        states, first = len(workload.start), workload.parameters[0]
        if workload.family == "symbols":
            model = hmm.CategoricalHMM(states, n_features=first.shape[1], **options)
            model.emissionprob_ = first
        elif workload.family == "poisson":
            model = hmm.PoissonHMM(states, **options)
            model.lambdas_ = first[:, None]
        else:
            full = workload.family == "full"
            model = hmm.GaussianHMM(states, "full" if full else "diag", covars_prior=0, **options)
            model.means_, model.covars_ = first, workload.parameters[1] ** (1 if full else 2)
        model.startprob_, model.transmat_ = workload.start, workload.transitions
        return model

    model = build()
    return {
        "equal": False,
        "loglik": lambda: model.score(x, lengths),
        "smooth": lambda: model.predict_proba(x, lengths),
        "viterbi": lambda: model.predict(x, lengths),
        "em": lambda: build().fit(x, lengths),
        "fitted_transitions": lambda fitted: fitted.transmat_,
    }


def deeptime(workload):
    from deeptime.markov import hmm
    from deeptime.markov.hmm._hmm_bindings import util

    if workload.family == "symbols":
        output, dtype = hmm.DiscreteOutputModel(workload.parameters[0]), np.int32
    elif workload.family == "normal" and workload.parameters[0].shape[1] == 1:
        mean, sd = (parameter[:, 0] for parameter in workload.parameters)
        output, dtype = hmm.GaussianOutputModel(len(mean), mean, sd), float
    else:
        return None
    sequences = [sequence.ravel().astype(dtype) for sequence in workload.sequences]
    moves, start = workload.transitions, workload.start
    model = hmm.HiddenMarkovModel(moves, output, start)

    # deeptime has no public likelihood or smoother for new data, so these call the routines that its fit uses.
    def forward(sequence):
        evidence = output.to_state_probability_trajectory(sequence)
        alpha = np.empty_like(evidence)
        return util.forward(moves, evidence, start, alpha, len(sequence)), evidence, alpha

    def smooth(sequence):
        _, evidence, alpha = forward(sequence)
        beta, gamma = np.empty_like(alpha), np.empty_like(alpha)
        util.backward(moves, evidence, beta, len(sequence))
        util.state_probabilities(alpha, beta, gamma, len(sequence))
        return gamma

    def viterbi(sequence):
        return hmm.viterbi(moves, output.to_state_probability_trajectory(sequence), start)

    def em():
        estimator = hmm.MaximumLikelihoodHMM(model, 1, reversible=False, accuracy=-np.inf, maxit=UPDATES)
        return estimator.fit(sequences).fetch_model()

    return {
        "equal": False,
        "loglik": lambda: sum(forward(sequence)[0] for sequence in sequences),
        "smooth": lambda: [smooth(sequence) for sequence in sequences][0],  # noqa: RUF015  (all are timed)
        "viterbi": lambda: [viterbi(sequence) for sequence in sequences][0],  # noqa: RUF015
        "em": em,
        "fitted_transitions": lambda fitted: fitted.transition_model.transition_matrix,
    }


def dynamax_model(workload):
    import jax

    jax.config.update("jax_enable_x64", True)
    import jax.numpy as jnp
    from dynamax import hidden_markov_model as hmm

    states, given = len(workload.start), [jnp.asarray(parameter) for parameter in workload.parameters]
    # Concentrations of one switch off the priors on the chain.
    flat = {"initial_probs_concentration": 1.0, "transition_matrix_concentration": 1.0}
    if workload.family == "symbols":
        model = hmm.CategoricalHMM(states, 1, given[0].shape[1], emission_prior_concentration=1.0, **flat)
        values = {"emission_probs": given[0][:, None]}
    elif workload.family == "poisson":
        model, values = hmm.PoissonHMM(states, 1, **flat), {"emission_rates": given[0][:, None]}
    elif workload.family == "normal":
        model = hmm.DiagonalGaussianHMM(states, given[0].shape[1], **flat)
        values = {"emission_means": given[0], "emission_scale_diags": given[1]}
    else:
        model = hmm.GaussianHMM(states, given[0].shape[1], **flat)
        values = {"emission_means": given[0], "emission_covariances": given[1]}
    chain = {"initial_probs": jnp.asarray(workload.start), "transition_matrix": jnp.asarray(workload.transitions)}
    params, properties = model.initialize(**chain, **values)
    x = jnp.asarray(
        workload.batch.reshape(*workload.batch.shape[:2], -1), None if workload.family == "symbols" else float
    )
    return model, params, properties, x


def dynamax(workload, updates=UPDATES):
    import jax

    model, params, properties, x = dynamax_model(workload)

    def compiled(function):
        batched = jax.jit(jax.vmap(function, (None, 0)))
        return lambda: batched(params, x).block_until_ready()

    @jax.jit
    def update(params, state, x):
        stats, _ = jax.vmap(lambda sequence: model.e_step(params, sequence))(x)
        return model.m_step(params, properties, stats, state)

    def em():
        # Its emissions have priors, so only the first update's transitions can be compared with ours.
        first, state = current, _ = update(params, first_state, x)
        for _ in range(updates - 1):
            current, state = update(current, state, x)
        jax.block_until_ready(current)
        return first

    first_state = model.initialize_m_step_state(params, properties)
    total = jax.jit(lambda params, x: jax.vmap(model.marginal_log_prob, (None, 0))(params, x).sum())
    return {
        "equal": True,
        "compiles": True,
        "compared_updates": 1,
        "loglik": lambda: total(params, x).block_until_ready(),
        "smooth": compiled(lambda params, sequence: model.smoother(params, sequence).smoothed_probs),
        "viterbi": compiled(model.most_likely_states),
        "em": em,
        "fitted_transitions": lambda fitted: fitted.transitions.transition_matrix,
    }


def pomegranate(workload):
    import torch
    from pomegranate import distributions
    from pomegranate.hmm import DenseHMM

    # It takes a Python step for each row, and so needs minutes for a long sequence.
    if workload.batch.shape[1] > 5000:
        return None
    warnings.filterwarnings("ignore", module="pomegranate")
    torch.set_default_dtype(torch.float64)
    x = torch.tensor(workload.batch.reshape(*workload.batch.shape[:2], -1))
    x = x if workload.family == "symbols" else x.double()

    def state(*given):
        given = [torch.tensor(value) for value in given]
        if workload.family == "symbols":
            return distributions.Categorical(given[0][None])
        if workload.family == "poisson":
            return distributions.Poisson(given[0][None])
        full = workload.family == "full"
        return distributions.Normal(given[0], given[1] ** (1 if full else 2), "full" if full else "diag")

    def build():
        states = [state(*given) for given in zip(*workload.parameters, strict=True)]
        edges, starts = torch.tensor(workload.transitions), torch.tensor(workload.start)
        return DenseHMM(states, edges, starts, torch.ones(len(states)), max_iter=UPDATES, tol=0, check_data=False)

    model = build()
    return {
        "equal": True,
        "loglik": lambda: model.log_probability(x).sum(),
        "smooth": lambda: model.predict_proba(x),
        "viterbi": lambda: model.viterbi(x),
        "em": lambda: build().fit(x),
    }


PEERS = {"deeptime": deeptime, "dynamax": dynamax, "hmmlearn": hmmlearn, "pomegranate": pomegranate}
