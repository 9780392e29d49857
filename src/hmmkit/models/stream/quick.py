"""Single rows without the cost of building a table: the common case of a stream's `update`."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import ArrayForm, rows_as_array
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError
from hmmkit.core.term_values import term_values
from hmmkit.core.terms import Table
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.multinormal import MultiNormal, Vectors
from hmmkit.emissions.normal import Normal

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

REMEMBERED_FLOATS = 2**18
_ONLY_ROW = np.zeros(1, np.int64)


class _Lookup:
    """One family's log-densities for a value. Those of symbols and counts are remembered, up to a fixed number."""

    def __init__(self, family: Any) -> None:
        self.family = family
        self.is_density = isinstance(family, Scalar) and not family.discrete and type(family) is not Normal
        self.seen: dict[Hashable, Floats] = {}

    def __call__(self, value: Any) -> Floats:
        if self.is_density and isinstance(value, float) and math.isfinite(value):
            x = np.array([[value]])
            if self.family.support is None or not self.family.support.excludes(x).any():
                with np.errstate(all="ignore"):
                    # A NaN, which marks a value outside the support, spoils every state, and the kernel refuses it.
                    evidence = self.family.logpdf(x)[0]
                    return evidence if evidence.max() < np.inf else evidence + np.nan
        key = tuple(value) if isinstance(value, list | np.ndarray) else value
        if (known := self.seen.get(key)) is not None:
            return known
        terms = self.family.terms(self.family.prepare(Columns(Sequences(ArrayForm(rows_as_array([value]))))))
        evidence = np.sum([term_values(term, _ONLY_ROW)[0] for term in terms], 0)
        if all(isinstance(term, Table) for term in terms) and key == key:
            if len(self.seen) * (len(evidence) + 32) > REMEMBERED_FLOATS:
                self.seen.clear()
            self.seen[key] = evidence
        return evidence


class QuickRow:
    """Lays one row out for the `take_row` kernel. Gaussian columns are worked out there, and the others here.

    It judges nothing: a row that it cannot place goes the way of a block, which says what is wrong with it.
    """

    def __init__(self, model: "HMM", size: int) -> None:
        emission, n_columns = model.emission, model.n_states
        self.names: Any = emission.column_names or model.columns
        families = list(emission.items()) if isinstance(emission, ByColumn) else [(None, emission)]
        self.numeric: list[int] = []
        self.lookups: list[tuple[Any, _Lookup]] = []
        correlated, constant = type(emission) is MultiNormal, np.zeros(n_columns)
        gaussians: list[Any] = []
        for key, family in families:
            keys = key if isinstance(key, tuple) else (key,)
            positions = None if key is None else [emission.column_names.index(name) for name in keys]
            if type(family) is Normal and (positions is None or family.mean.size == n_columns * len(positions)):
                gaussians.append(family.terms(np.empty(0))[0][1:])
                self.numeric += positions or range(family.mean.size // n_columns)
            elif not correlated:
                self.lookups.append((positions, _Lookup(family)))
        coefficients = [np.hstack(pieces) for pieces in zip(*gaussians, strict=True)]
        if correlated:
            *coefficients, constant = emission.terms(Vectors(np.empty(0), None))[0][1:]
            self.numeric = list(range(emission.mean.shape[1]))
        width = len(self.numeric)
        self.width = len(self.names) if self.names else width or None
        spare = np.zeros(width + 2 * n_columns + 2 * size)
        self.row = np.concatenate([[n_columns, width, correlated], spare, constant, *map(np.ravel, coefficients)])
        self.x, self.known = self.row[3 : 3 + width], self.row[3 + width : 3 + width + n_columns]
        self.is_one_number = width == self.width == 1 and not self.lookups

    def load(self, row: Any) -> bool:
        """Whether the row could be put in place."""
        try:
            if isinstance(row, dict):
                values: Any = [row[name] for name in self.names]
            else:
                values = row if isinstance(row, list | tuple | np.ndarray) else [row]
            if self.width is not None and len(values) != self.width:
                return False
            if self.numeric:
                numbers = np.asarray([values[at] for at in self.numeric] if self.lookups else values)
                if numbers.dtype.kind not in "biuf" or numbers.shape != self.x.shape:
                    return False
                self.x[:] = numbers
            total = None
            for positions, lookup in self.lookups:
                own = values if positions is None else [values[at] for at in positions]
                evidence = lookup(own[0] if len(own) == 1 and not isinstance(row, tuple) else own)
                total = evidence if total is None else total + evidence
        except (DataError, KeyError, TypeError):
            return False
        if total is not None:
            self.known[:] = total
        return True
