"""Handing to the reference engine the sequences that a fast engine has marked with NaN."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, add_statistics
from hmmkit.core.trellis import Expectation, Trellis


def untrusted(logliks: Floats) -> Ints | None:
    total = logliks.item() if len(logliks) == 1 else logliks.sum()
    return None if total == total else np.flatnonzero(np.isnan(logliks))


def ask_reference(query: str, trellis: Trellis, *arguments: Any) -> Any:
    from hmmkit.engine import reference  # most runs never need it

    return getattr(reference, query)(trellis, *arguments)


def completed_logliks(trellis: Trellis, logliks: Floats) -> Floats:
    if (redo := untrusted(logliks)) is not None:
        logliks[redo] = ask_reference("logliks", trellis, redo)
    return logliks


def completed_expectation(trellis: Trellis, found: Expectation, query: str, *arguments: Any) -> Expectation:
    """The counts and sums in `found` leave out the untrusted sequences."""
    if (redo := untrusted(found.logliks)) is None:
        return found
    rest = ask_reference(query, trellis, *arguments, redo)
    found.logliks[redo] = rest.logliks
    return Expectation(found.logliks, *add_statistics(found[1:], rest[1:]))
