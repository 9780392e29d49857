"""Data as a chain sees it when each of its steps spans several rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.subsets import Subset


class Lagged(Subset):
    """Each sequence as interleaved ones of every `lag`-th row, which begin at its rows 0, stride, 2 stride, ... < lag.

    They cover the same stretch of time `overlap` times over, so they are far from independent.
    """

    def __init__(self, whole: Sequences, lag: int, stride: int = 1) -> None:
        lengths = np.diff(whole.offsets)
        n_phases = -(-np.minimum(lengths, lag) // stride)
        sequence = np.repeat(np.arange(len(lengths)), n_phases)
        phase = stride * (np.arange(len(sequence)) - np.repeat(np.cumsum(n_phases) - n_phases, n_phases))
        sizes = -(-(lengths[sequence] - phase) // lag)
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(whole.offsets[sequence] + phase - lag * offsets[:-1], sizes)
        rows += np.arange(0, lag * len(rows), lag)
        super().__init__(whole, rows, offsets)
        self.lag, self.overlap = lag, -(-lag // stride)

    def wrap(self, values: Any, labels: Sequence[Hashable]) -> Any:
        return self.whole.wrap(self._rejoined(values), labels)

    def unsorted(self, values: Any) -> Any:
        return self.whole.unsorted(self._rejoined(values))

    def _rejoined(self, values: Any) -> Any:
        assert self.n_rows == self.whole.n_rows, "with a stride, some rows have no result"
        rejoined = np.empty_like(values)
        rejoined[self.rows] = values
        return rejoined
