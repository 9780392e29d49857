"""Two bent coins, one of them picked afresh for each toss: the state diagram and the trellis."""

import matplotlib.pyplot as plt
import numpy as np

import hmmkit as hk

coins = hk.HMM(
    hk.Markov([[0.5, 0.5], [0.5, 0.5]], states=["first", "second"]),
    hk.Categorical([[0.8, 0.2], [0.3, 0.7]], symbols=["H", "T"]),
)
tosses = "HHTHTTH"

# The picks are independent, so each toss is heads with probability 0.55, whatever came before.
print(f"likelihood {np.exp(coins.loglik(tosses)):.8f}")
print(f"0.55^4 x 0.45^3 = {0.55**4 * 0.45**3:.8f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 2.5), layout="constrained")
hk.plot.diagram(coins, ax=left)
hk.plot.trellis(coins, tosses, ax=right)
figure.savefig("coins.png")
