"""When the message that a piece guessed has met the one that its neighbour found: component by component."""

from typing import Any

import numpy as np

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
