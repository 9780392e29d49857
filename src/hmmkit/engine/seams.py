"""When scaled arithmetic on pieces can be trusted: the limits on underflow, and the test at each seam."""

from typing import Any

import numpy as np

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


def forward_messages_agree(guessed: Any, found: Any, in_logs: bool) -> Any:
    """The messages lie along the last axis, unnormalised. They may be NumPy or CuPy arrays."""
    with np.errstate(all="ignore"):
        if in_logs:
            guessed, found = guessed - guessed.max(-1, keepdims=True), found - found.max(-1, keepdims=True)
            close = (guessed == found) | (abs(guessed - found) < SCORES * (1 - found))
            return close.all(-1)
        guessed, found = guessed / guessed.sum(-1, keepdims=True), found / found.sum(-1, keepdims=True)
        return (abs(guessed - found) <= RELATIVE * found + FORWARD_FLOOR).all(-1)


def backward_messages_agree(guessed: Any, found: Any) -> Any:
    """Posteriors, or the states of paths, which agree only if they are equal."""
    with np.errstate(all="ignore"):
        return (abs(guessed - found) <= RELATIVE * found + BACKWARD_FLOOR * found.sum(-1, keepdims=True)).all(-1)
