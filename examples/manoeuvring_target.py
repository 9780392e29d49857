"""Track a simulated target in the plane that cruises, turns left and turns right, from noisy positions alone."""

import numpy as np

import hmmkit as hk


def turning(rate):
    """The state is (x, y, vx, vy), and each step turns the velocity by `rate` radians."""
    turn = np.array([[np.cos(rate), -np.sin(rate)], [np.sin(rate), np.cos(rate)]])
    return hk.LinearGaussian(
        transition=hk.fixed(np.block([[np.eye(2), (np.eye(2) + turn) / 2], [np.zeros((2, 2)), turn]])),
        transition_cov=[0, 0, 0.01, 0.01],
        observation=hk.fixed(np.eye(2, 4)),
        observation_cov=[4, 4],
        start_mean=[0, 0, 10, 0],
        start_cov=[100, 100, 1, 1],
    )


def error(estimate):
    return np.sqrt(np.mean((estimate[:, :2] - flight.states[:, :2]) ** 2))


names, systems = ["cruise", "left", "right"], [turning(0), turning(0.15), turning(-0.15)]
target = hk.SwitchingLinear(hk.Markov([[0.96, 0.02, 0.02], [0.08, 0.92, 0], [0.08, 0, 0.92]], states=names), systems)
flight = target.simulate(500, rng=0)
positions = flight.observations

print(f"The regime is 'cruise' at {np.mean(flight.regimes == 'cruise'):.0%} of the steps")
for name, found in (("filter", target.filter(positions)), ("smoother", target.smooth(positions))):
    right = np.mean(np.array(names)[found.regimes.argmax(1)] == flight.regimes)
    print(f"Switching {name}: regime right at {right:.0%} of the steps, position error {error(found.mean):.2f}")

single = hk.fit(positions, systems[0]).model
print(f"The best-fitting cruise model alone: position error {error(single.smooth(positions).mean):.2f}")
print(f"The raw positions: {error(positions):.2f}")
