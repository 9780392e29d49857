"""A robot finds itself on a simulated 100 x 100 map, from noisy readings of the colour of the tile under it."""

import numpy as np

import hmmkit as hk

SIZE, COLOURS = 100, ["red", "green", "blue", "white"]
MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
floor = np.random.default_rng(0).choice(COLOURS, (SIZE, SIZE)).tolist()


def start():
    return hk.draw_from(SIZE), hk.draw_from(SIZE)


def step(place):
    """It wanders, mostly north and east, and never through a wall."""
    dx, dy = MOVES[hk.draw_from(["north", "east", "south", "west"], weights=[4, 4, 1, 1])]
    x, y = place[0] + dx, place[1] + dy
    hk.condition(0 <= x < SIZE and 0 <= y < SIZE)
    return x, y


def emit(place):
    return floor[place[0]][place[1]] if hk.flip(0.95) else hk.draw_from(COLOURS)


model = hk.from_program(start, step, emit)
print(f"{model.n_states:,} states and {model.chain.transitions.nnz:,} possible moves")

places, colours = model.simulate(120, rng=1)
belief = model.filter(colours)
print("step  truly at  best guess  probability within 3 tiles of the truth")
for t in (0, 10, 20, 40, 80, 119):
    near = np.abs(np.array(model.states) - places[t]).sum(1) <= 3
    print(f"{t:4}  {places[t]!s:8}  {model.states[belief[t].argmax()]!s:10}  {belief[t, near].sum():.3f}")
exact = np.mean([guess == place for guess, place in zip(model.viterbi(colours), places, strict=True)])
print(f"In hindsight, the most probable path has the exact tile at {exact:.0%} of the steps")
