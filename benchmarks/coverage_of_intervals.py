"""How often the 95% intervals of `fit.stat` hold the true value, in series simulated from known models.

python benchmarks/coverage_of_intervals.py [--repeats 1000]
"""

import argparse

import numpy as np
from timing import print_table

import hmmkit as hk

ROWS = 1000
CHAIN = hk.Markov([[0.9, 0.1], [0.2, 0.8]], start="stationary")
MODELS = [hk.HMM(CHAIN, hk.Poisson([3, 9])), hk.HMM(CHAIN, hk.Normal([0, 3], [1, 1.5]))]


def quantities(model):
    stay = model.chain.transitions.diagonal()
    found = {"P(stay)": stay, "mean stay": 1 / (1 - stay), "long-run share": model.chain.start[:1]}
    found |= {name: getattr(model.emission, name) for name in model.emission.parameter_names()}
    return {f"{name} {state}": value for name, values in found.items() for state, value in enumerate(values)}


def values(model):
    return np.array(list(quantities(model).values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats, rows = parser.parse_args().repeats, []
    for truth in MODELS:
        family, hits = type(truth.emission), []
        for seed in range(repeats):
            data = truth.simulate(ROWS, rng=seed).observations
            found = hk.fit(data, hk.Markov(2, start="stationary"), emission=family(), restarts=2).stat(values)
            hits.append((found.low <= values(truth)) & (values(truth) <= found.high))
        shares = zip(quantities(truth), np.mean(hits, 0), strict=True)
        rows += [[family.__name__, name, f"{share:.1%}"] for name, share in shares]
    print_table(["Family", "Quantity", "Covered"], rows)
    print(f"\nEach share has a standard error of {np.sqrt(0.95 * 0.05 / repeats):.1%}")


if __name__ == "__main__":
    main()
