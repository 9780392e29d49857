"""Single rows without the cost of building a table: the common case of a stream's `update`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data import changes
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.normal import Normal
from hmmkit.models.stream.filters import PackedGraph
from hmmkit.models.stream.rows import TIMES, UNNAMED, Cells, covariates_of
from hmmkit.models.stream.steps import take_row

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


class QuickRow:
    """Lays one row out for the `take_row` kernel. Normal columns are worked out there, and the others here.

    It judges nothing: a row that it cannot take goes the way of a block, which says what is wrong with it.
    """

    def __init__(self, model: "HMM", packed: PackedGraph, roles: tuple[Any, ...]) -> None:
        """`roles` are the columns of ids and times."""
        emission, n_columns = model.emission, packed.graph.n_columns
        self.packed, self.n_states, self.names = packed, model.n_states, emission.column_names or model.columns
        found = [changes.parse(name) for name in self.names or ()]
        self.changes = [(position, change[0]) for position, change in enumerate(found) if change]
        self.changed = [name for name in self.names or () if changes.parse(name)]
        self.sources = [change[1] if change else name for name, change in zip(self.names or (), found, strict=True)]
        self.sources += (covariates := covariates_of(model))
        self.roles, self.needs_names = roles, bool(self.changes or covariates)
        families = list(emission.items()) if isinstance(emission, ByColumn) else [(None, emission)]
        self.numeric: list[int] = []
        self.others: list[tuple[Any, Any, Any]] = []
        gaussians: list[Any] = []
        for key, family in families:
            keys = key if isinstance(key, tuple) else (key,)
            positions = None if key is None else [emission.column_names.index(name) for name in keys]
            if type(family) is Normal and (positions is None or family.mean.size == model.n_states * len(positions)):
                gaussians.append(family.terms(np.empty(0))[0][1:])
                self.numeric += positions or range(family.mean.size // model.n_states)
            else:
                from hmmkit.models.stream.densities import density_of, line_of

                line = line_of(family, positions or (), (*(self.names or ()), *covariates))
                picks, density = line or (None, density_of(family))
                self.others.append((positions, picks, density))
        self.serves = all(density for *_, density in self.others) and not (emission.memory and len(families) > 1)
        self.serves &= bool(self.names) or not covariates
        self.serves &= len(set(self.sources)) == len(self.sources)  # a column read in two roles has two tails
        coefficients = [np.hstack(pieces).ravel() for pieces in zip(*gaussians, strict=True)]
        width, spare = len(self.numeric), np.zeros(2 * n_columns + 2 * packed.size)
        picked = [at + 1 for _, picks, _ in self.others for at, _ in picks or ()]
        self.width = len(self.sources) or width or max(picked, default=None)
        self.row = np.concatenate([[n_columns, width], np.zeros(width + n_columns), *coefficients, spare])
        self.x, self.known = self.row[2 : 2 + width], self.row[2 + width : 2 + width + n_columns]
        self.is_one_number = width == self.width == 1 and not self.changes

    def take(self, row: Any, carried: Floats, tails: Cells, slot: int) -> Floats | None:
        """The filtered probabilities, or None with nothing changed. Any `tails` must be full at the slot."""
        kept: Any = ()
        if self.is_one_number and not tails and isinstance(row, float):
            self.x[0] = row
        else:
            try:
                names, values = self._read(row)
                kept, columns = self._after_tails(names, values, tails, slot) if tails else ((), [])
                if not self._load(values, columns, isinstance(row, tuple)):
                    return None
            except (LookupError, OverflowError, TypeError, ValueError):
                return None
        law = np.empty(self.n_states)
        if not take_row(self.packed.ints, self.packed.floats, self.row, carried, law):
            return None
        for held, latest in kept:
            held[:] = latest
        return law

    def _read(self, row: Any) -> tuple[Any, Any]:
        """The columns' names, if they have any, and their values."""
        if isinstance(row, dict):
            if self.changes and any(name in row for name in self.changed):
                raise LookupError("the changes are given")
            names = self.sources if self.names else [name for name in row if name not in self.roles]
            return names, [row[name] for name in names]
        if self.needs_names or hasattr(row, "_fields"):
            raise LookupError("the values need names")
        return self.sources, row if isinstance(row, list | tuple | np.ndarray) else [row]

    def _after_tails(self, names: Any, values: Any, tails: Cells, slot: int) -> tuple[list[Any], list[Any]]:
        """What each column's tail is to become, and its last few values as the model reads them."""
        if names:
            helds = [tails[name][slot] for name in names]
        else:
            own = tails[UNNAMED][slot]
            helds = [own] if own.ndim == 1 else own.T
        if len(tails) - (TIMES in tails) != max(len(names), 1):
            raise LookupError("earlier rows had other columns")
        kept, columns = [], []
        for held, value in zip(helds, values, strict=True):
            fits = isinstance(value, float | int) if held.dtype == float else held.dtype == int and type(value) is int
            if not (fits and abs(value) < 2**53):
                raise TypeError("not a plain number")
            columns.append([*held.tolist(), float(value)])
            kept.append((held, columns[-1][1:]))
        for position, function in self.changes:
            levels = columns[position]
            if function is changes.log_return and not levels[-1] > 0:
                raise ValueError("not a price")
            columns[position] = list(map(function, levels[:-1], levels[1:]))
        return kept, columns

    def _load(self, values: Any, columns: list[Any], is_tuple: bool) -> bool:
        values = [column[-1] for column in columns] if columns else values
        if not len(values) or (self.width is not None and len(values) != self.width):
            return False
        if self.numeric:
            numbers = np.asarray([values[at] for at in self.numeric] if self.others else values)
            if numbers.dtype.kind not in "biuf" or numbers.shape != self.x.shape:
                return False
            self.x[:] = numbers
        total = None
        for positions, picks, density in self.others:
            if picks:
                evidence = density([columns[at][-1 - lag] if lag else values[at] for at, lag in picks])
            else:
                own = values if positions is None else [values[at] for at in positions]
                evidence = density(own[0] if len(own) == 1 and not is_tuple else own)
            total = evidence if total is None else total + evidence
        if total is not None:
            self.known[:] = total
        return True
