"""Columns as a wrapper shows them to the families that it holds."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Ints
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.values import factorise


class Replaced(Columns):
    """The same columns with other values, (T,) for each. Lags still read the data's own."""

    def __init__(self, columns: Columns, parts: Any) -> None:
        self.data, self.keys, self.width, self.carry = columns.data, columns.keys, columns.width, columns.carry
        self.parts = list(parts)

    @classmethod
    def keeping(cls, columns: Columns, kept: Bools) -> "Replaced":
        """Missing, except in the cells that are `kept`, which broadcasts to (T, D)."""
        pairs = zip(columns._each(), np.broadcast_to(kept, (columns.data.n_rows, columns.width)).T, strict=True)
        return cls(columns, (np.where(keep, own, np.nan if own.dtype.kind in "biuf" else None) for own, keep in pairs))

    def _each(self) -> list[Any]:
        return self.parts

    def raw(self) -> Any:
        return self.parts[0] if self.width == 1 else np.stack(self.parts, 1)

    def symbols(self) -> tuple[list[Hashable], Ints]:
        return factorise(self.raw())
