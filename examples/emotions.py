"""Three decoders on simulated moods. Only Viterbi's path is sure to be one that the chain allows."""

import numpy as np

import hmmkit as hk

means = [[1, -1, 0.2], [0.6, 1.1, 1], [1.3, 1, 1.2]]
moods = hk.HMM(
    hk.Markov([[0.9, 0, 0.1], [0, 0.9, 0.1], [0.1, 0.3, 0.6]], [0.7, 0.2, 0.1], states=["happy", "angry", "neutral"]),
    hk.MultiNormal(means, [np.eye(3) / 4] * 3),
)

# The start is of a mood before the first observation, which is written as a leading missing row.
print(*moods.viterbi([None, *means]))

truth, rows = moods.simulate(1000, rng=0)
for name, path in {
    "filter": moods.filter(rows),
    "smoother": moods.smooth(rows),
    "Viterbi": moods.viterbi(rows),
}.items():
    print(f"{name}: log p(path, rows) = {moods.path_logprob(path, rows):.1f}")

hk.plot.decoders(moods, rows, truth=truth).figure.savefig("emotions.png")
