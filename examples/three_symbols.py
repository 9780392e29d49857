"""Two hidden states and three symbols, simulated: the default fit, and credible intervals for the transitions."""

import numpy as np

import hmmkit as hk

truth = hk.HMM(hk.Markov([[0.95, 0.05], [0.3, 0.7]]), hk.Categorical([[0.1, 0.1, 0.8], [0.5, 0.5, 0]]))
x = truth.simulate(2000, rng=0).observations

fit = hk.fit(x, 2, emission=hk.Categorical())
# A fit's states come in an order of their own. Put first the one that favours the last symbol, as in the truth.
model = fit.model.permuted(np.argsort(-fit.model.emission.probs[:, 2]))
print(f"log-likelihood: default fit {fit.loglik:.3f}, fit from the truth {hk.fit(x, truth).loglik:.3f}")
print(f"largest error in the transitions: {np.abs(model.chain.transitions - truth.chain.transitions).max():.3f}")

posterior = hk.sample_posterior(x, model)
print(posterior)
transitions = posterior.stat(lambda m: m.chain.transitions, level=0.95)
hk.plot.intervals(transitions, "transitions", truth=truth.chain.transitions).figure.savefig("three_symbols.png")
