"""Long sequences cut into pieces that can run side by side."""

from functools import cached_property

import numpy as np

from hmmkit.core.arrays import Ints


class Pieces:
    """Each sequence cut into equal pieces of at most `longest` rows, numbered in row order."""

    def __init__(self, offsets: Ints, longest: int) -> None:
        lengths = np.diff(offsets)
        counts = -(-lengths // longest)
        self.heads = np.cumsum(counts) - counts
        self.sequence = np.repeat(np.arange(len(lengths)), counts)
        self.rank = np.arange(len(self.sequence)) - self.heads[self.sequence]
        self.begin = offsets[self.sequence] + self.rank * lengths[self.sequence] // counts[self.sequence]
        self.end = np.append(self.begin[1:], offsets[-1])
        self.offsets = offsets
        # Seam s lies before piece after_seam[s]. Number 0 stands for no seam.
        self.after_seam = np.concatenate([[0], np.flatnonzero(self.rank)])
        self.n_seams = len(self.after_seam) - 1
        self.seam_in = np.zeros(len(self.rank), np.int64)
        self.seam_in[self.after_seam] = np.arange(self.n_seams + 1)
        self.seam_out = np.append(self.seam_in[1:], 0)
        self.all = np.arange(len(self.rank))

    @cached_property
    def rounds(self) -> list[Ints]:
        """The first piece of every sequence, then the second, and so on."""
        order = np.argsort(self.rank, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.rank))[:-1])
