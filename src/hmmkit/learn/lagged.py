"""Fitting at a lag."""

from typing import Any

import numpy as np

from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.data.lagged import Lagged
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError


def unlagged(data: Any) -> Sequences:
    data = Sequences.of(data)
    return data.whole if isinstance(data, Lagged) else data


def check_lag(data: Sequences, lag: Any, stride: Any = 1, order: int = 1) -> None:
    span, longest = order * whole_number("lag", lag), int(np.diff(data.offsets).max())
    if whole_number("stride", stride) > lag:
        raise ModelError(f"stride ({stride}) cannot exceed the lag ({lag}): it spaces the first rows within one lag")
    if span >= longest:
        subject = f"the lag ({lag:,})" + (f" times the order ({order})" if order > 1 else "")
        raise DataError(
            f"{subject} is {'longer than' if span > longest else 'as long as'} every trajectory: the longest has "
            f"{longest:,} rows, so no move is ever seen"
        )


def at_lag(data: Any, chain: Any, lag: int = 1, stride: int = 1) -> tuple[Sequences, Any]:
    """The data as subsequences of every `lag`-th row, and the chain with that lag. A lag of 1 keeps the chain's own."""
    lag = getattr(chain, "lag", 1) if whole_number("lag", lag) == 1 else int(lag)
    if lag == 1 and whole_number("stride", stride) == 1:
        return data, chain
    data = unlagged(data)
    check_lag(data, lag, stride)
    if "lag" not in chain.field_names():
        raise ModelError(f"{type(chain).__name__} cannot be fitted at a lag; use a Markov chain, or thin the data")
    return Lagged(data, lag, stride), chain.with_values(lag=lag)
