"""Data made from other data: some of its rows, or the same rows with other values."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.forms import ArrayForm
from hmmkit.core.data.sequences import Sequences


class Subset(Sequences):
    """Sorted `rows` of `whole`, cut by `offsets` into new sequences. Errors name a row's place in the whole."""

    # Its holes are those of the whole.
    _filled = None

    def __init__(self, whole: Sequences, rows: Ints, offsets: Ints) -> None:
        self.whole, self.rows, self.offsets = whole, rows, np.asarray(offsets, np.int64)
        self.form, self.names, self.by, self.time = whole.form, whole.names, whole.by, whole.time
        self.order = rows if whole.order is None else whole.order[rows]
        self.inserted = None if whole.inserted is None else whole.inserted[rows]
        self.n_rows, self.lag, self.overlap = len(rows), whole.lag, whole.overlap
        self.n_given = self.n_rows - (0 if self.inserted is None else int(self.inserted.sum()))
        self.times, self._step_given = None if whole.times is None else whole.times[rows], whole._step_given
        self.labels = None if whole.labels is None else (whole.labels[0], whole.labels[1][rows])
        if whole.weights is not None:
            self.weights = whole.weights[np.searchsorted(whole.offsets, rows[self.offsets[:-1]], side="right") - 1]

    def column(self, name: Any) -> Any:
        # A change is from the row before in the whole, which may not be here.
        return super().column(name) if self.has(name) else self.whole.column(name)[self.rows]

    def covariate(self, name: Any) -> Any:
        return self.whole.covariate(name)[self.rows]

    def where(self, row: int) -> str:
        return self.whole.where(int(self.rows[row]))


class Replaced(ArrayForm):
    """A table with other values in some columns, which may be columns of changes."""

    def __init__(self, form: Any, columns: dict[Any, Any]) -> None:
        self.form, self.columns = form, columns
        self.names, self.n_rows, self.lengths = form.names, form.n_rows, form.lengths
        self.place, self.wrap = form.place, form.wrap  # type: ignore[method-assign]

    def find(self, name: Any) -> Any:
        return name if name in self.columns else self.form.find(name)

    def column(self, name: Any) -> Any:
        return self.columns[name] if name in self.columns else self.form.column(name)

    def is_categorical(self, name: Any) -> bool:
        return name not in self.columns and self.form.is_categorical(name)

    def factorised(self, name: Any) -> tuple[list[Hashable], Ints]:
        return super().factorised(name) if name in self.columns else self.form.factorised(name)
