"""When scaled arithmetic on pieces can be trusted: the limits on underflow, and the test at each seam."""

import math
from typing import Any

import numpy as np

from hmmkit.core.compiling import inlined, kernel

# Evidence and messages below this become zero, which keeps slow subnormal numbers out of the recursions.
TINY = 1e-290
# With every move and normaliser above this, what underflows in a step is nothing beside what arrives in the next.
SAFE = 1e-130
# Doubt, in units of TINY, that a piece assumes in every state at its seam, and the most that can be tolerated.
SEAM_DOUBT, DOUBT_LIMIT = 1e20, 1e-15 / TINY
# A best score beyond this has rounded away differences that could decide the path.
SCORE_LIMIT = 1e7

RELATIVE = 3e-13
# Forward, a smaller difference is covered by the doubt that every piece assumes at its seam.
FORWARD_FLOOR = 1e-271
# Backward, the messages are posteriors, and an error in one never grows on its way back.
BACKWARD_FLOOR = 1e-18
SCORES = 1e-11


FORWARD, BEST, BACKWARD = range(3)


@inlined
def seam_holds(guessed: Any, found: Any, seam: int, kind: int) -> bool:
    """Forward messages and best scores are unnormalised. Backward ones are posteriors, or the states of paths."""
    guessed_scale = found_scale = -math.inf if kind == BEST else 0.0
    for j in range(found.shape[1]):
        guessed_scale = max(guessed_scale, guessed[seam, j]) if kind == BEST else guessed_scale + guessed[seam, j]
        found_scale = max(found_scale, found[seam, j]) if kind == BEST else found_scale + found[seam, j]
    for j in range(found.shape[1]):
        mine, theirs = guessed[seam, j], found[seam, j]
        if kind == BEST:
            mine, theirs = mine - guessed_scale, theirs - found_scale
            close = mine == theirs or abs(mine - theirs) < SCORES * (1 - theirs)
        elif kind == FORWARD:
            mine, theirs = mine / guessed_scale, theirs / found_scale
            close = abs(mine - theirs) <= RELATIVE * theirs + FORWARD_FLOOR
        else:
            close = abs(mine - theirs) <= RELATIVE * theirs + BACKWARD_FLOOR * found_scale
        if not close:
            return False
    return True


@kernel
def _mark_broken(guessed: Any, found: Any, seams: Any, kind: int, broken: Any) -> None:
    for position in range(len(seams)):
        broken[position] = not seam_holds(guessed, found, seams[position], kind)


def broken_seams(guessed: Any, found: Any, seams: Any, kind: int) -> Any:
    _mark_broken(guessed, found, seams, kind, broken := np.empty(len(seams), bool))
    return broken


def messages_agree(guessed: Any, found: Any, kind: int) -> Any:
    """For messages along the last axis of two arrays that broadcast."""
    pair = np.array(np.broadcast_arrays(guessed, found), order="C")
    rows = pair.reshape(2, -1, pair.shape[-1])
    return ~broken_seams(rows[0], rows[1], np.arange(rows.shape[1]), kind).reshape(pair.shape[1:-1])
