"""Were the years hot or cold, given the size of their tree rings? The example is Mark Stamp's."""

import hmmkit as hk

rings = hk.HMM(
    hk.Markov([[0.7, 0.3], [0.4, 0.6]], start=[0.6, 0.4], states=["hot", "cold"]),
    hk.Categorical([[0.1, 0.4, 0.5], [0.7, 0.2, 0.1]], symbols=["S", "M", "L"]),
)
sizes = ["S", "M", "S", "L"]

print(f"log-likelihood {rings.loglik(sizes):.4f}")
for path in rings.best_paths(sizes, 4):
    print(f"{path.probability:.6f}", *path.states)
print("p(hot) in each year", rings.smooth(sizes)[:, 0].round(6))

hk.plot.trellis(rings, sizes).figure.savefig("tree_rings.png")
