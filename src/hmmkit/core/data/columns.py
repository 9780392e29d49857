"""The columns that one emission models, read as numbers or as symbols, with errors that name the place."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, all_finite, largest, read_only
from hmmkit.core.data.changes import log_return, parse
from hmmkit.core.data.copying import columns_as_rows, converted
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.values import factorise
from hmmkit.core.errors import DataError

ROWS_OR_SEQUENCES = ". If each row is a sequence, give [np.array(row) for row in rows]"


class Columns:
    """`keys` are a table's column names or an array's column positions. None means every column.

    In the holes of a time column values are missing or, with `carry` (for covariates), repeat the row before.
    """

    # Whether the last call of `numbers` found no missing value.
    complete = _known_finite = False
    # The rows, if they are on a GPU and can be used there as they lie.
    _resident: Any = None

    def __init__(self, data: Sequences, keys: tuple[Any, ...] | None = None, carry: bool = False) -> None:
        self.data, self.carry = data, carry
        self.keys = data.names if keys is None else keys
        if self.keys is None:
            self.width = data.form.width
            self._known_finite = data.form.known_finite and type(data) is Sequences and data.inserted is None
            if "cpu" not in (data.form.device, data.device) and data.order is None:
                self._resident = data.form
            return
        self.width = len(self.keys)
        if data.names is not None:
            for key in self.keys:
                data.require(key)

    @classmethod
    def named(cls, data: Sequences, names: tuple[str, ...] | None) -> "Columns":
        """A table is matched by name. An array has no names, so its columns are taken in the model's order."""
        if names is None or data.names is not None:
            return cls(data, names)
        sources = [found[1] for found in map(parse, names) if found]
        table = data.as_table() if sources else None
        if table is not None and table.names == tuple(sources):
            return cls(table, names)
        whole = cls(data)
        whole.expect_width(len(names))
        for position, name in enumerate(names):
            if parse(name) and not (table is not None and table.names == (name,)):
                _refuse_if_levels(cls(data, (position,)), name)
        return whole

    def expect_width(self, width: int) -> None:
        if self.width != width:
            names = "" if self.data.names is None else f" ({', '.join(map(repr, self.keys or ()))})"
            hint = ROWS_OR_SEQUENCES if width == 1 and self.data.names is None else ""
            raise DataError(
                f"the data has {self.width} column{'s' * (self.width != 1)}{names}; the model takes {width}{hint}"
            )

    def raw(self) -> Any:
        """The values as they were given, sorted: (T,) for one column and (T, D) for several."""
        if self.keys is None and self.width:
            return self.data.sorted(self.data.form.column(None))
        parts = self._each()
        return parts[0] if self.width == 1 else _side_by_side(parts)

    def _each(self) -> list[Any]:
        data = self.data
        if not self.width:
            raise DataError("the data has no column to model")
        if data.names is None:
            return [data.sorted(data.form.column(key)) for key in self.keys or range(self.width)]
        return list(map(data.covariate if self.carry else data.column, self.keys or ()))

    def numbers(self, width: int | None = None) -> Floats:
        """(T, D) finite numbers, NaN where missing."""
        if width is not None:
            self.expect_width(width)
        if self._resident is not None and (found := self._resident.numbers()):
            values, self.complete = found
            return values
        # pandas hands over its tables as arrays that lie column by column.
        in_columns = self.width > 1 and (self.keys is not None or np.isfortran(self.data.form.values))
        parts = self._each() if in_columns else []
        if parts and all(part.dtype.kind in "biuf" for part in parts):
            values, self.complete = columns_as_rows(parts)
            values = read_only(values)
        else:
            raw = (raw := self.raw()).reshape(len(raw), -1)
            values = read_only(converted(raw, np.float64) if raw.dtype.kind in "biuf" else self._from_objects(raw))
            self.complete = self._known_finite or all_finite(values.ravel())
        if not self.complete:
            self.refuse(np.isinf(values), "is not finite; write a missing value as NaN")
        return values

    def _from_objects(self, raw: Any) -> Floats:
        if raw.dtype == object and set(map(type, raw.flat)) <= {float, int, bool, type(None)}:
            return raw.astype(float)
        distinct, codes = factorise(raw.ravel())
        missing = np.array([is_missing(value) for value in distinct])
        numeric = np.array([hasattr(value, "__float__") and not isinstance(value, str) for value in distinct])
        if not (missing | numeric).all():
            # In a column of text that mostly spells numbers, the culprit is the cell that does not.
            words = ~(missing | numeric | np.array([_spells_number(value) for value in distinct]))
            self.refuse((words if words.any() else ~(missing | numeric))[codes].reshape(raw.shape), "is not a number")
        numbers = [np.nan if absent else value for value, absent in zip(distinct, missing, strict=True)]
        return np.array(numbers, float)[codes].reshape(raw.shape)

    def counts(self, width: int | None = 1) -> Floats:
        """(T, D) whole numbers from zero up, NaN where missing."""
        values = self.numbers(width)
        self.refuse((values < 0) | (np.floor(values) < values), "is not a count (a whole number, 0 or more)")
        return values

    def indices(self, limit: int) -> tuple[Ints, int] | None:
        """The column and its largest value, if it is already of integers in [0, limit). Nothing is then copied."""
        if self._resident is not None:
            return self._resident.indices(limit)
        if self.width != 1 or (raw := self.raw()).dtype.kind not in "iu":
            return None
        codes = np.ascontiguousarray(raw, np.int64)
        # Seen as unsigned, a negative number is huge, so one pass checks both ends.
        top = largest(codes.view(np.uint64))
        return (codes, top) if top < limit else None

    def symbols(self) -> tuple[list[Hashable], Ints]:
        """The distinct values, missing ones included, and each row's position among them."""
        data = self.data
        if self.width != 1 or (self.keys is not None and not data.has(self.keys[0])):
            return factorise(self.raw())
        return data.sorted_codes(*data.form.factorised(self.keys and data.require(self.keys[0])), self.carry)

    def refuse(self, bad: Any, reason: str) -> None:
        """Raise for the first true cell of `bad`, shaped (T,) or (T, D). `reason` follows the cell's value."""
        if not bad.any():
            return
        row, *rest = np.unravel_index(np.argmax(bad), bad.shape)
        value = self.raw()[row]
        position = int(rest[0]) if rest else 0
        value = value[position] if rest and self.width > 1 else value
        if isinstance(value, np.generic | np.ndarray):
            value = str(value) if value.dtype.kind in "mM" else value.tolist()
        column = position if self.keys is None else self.keys[position]
        raise DataError(f"{self.data.where(int(row))}, column {column!r}: {value!r} {reason}")


def _refuse_if_levels(column: Columns, name: str) -> None:
    """Values with no name may be the changes that a model is of, or the levels. Only a negative one is no price."""
    function, source = parse(name) or (None, name)
    if function is not log_return or not (column.numbers() < 0).any():
        raise DataError(
            f"the model is of {name!r}, and values with no name could be that or {source!r} itself. "
            f"Give a table with either column, such as {{{source!r}: values}}"
        )


def _side_by_side(parts: list[Any]) -> Any:
    if not all(part.dtype.kind in "biuf" for part in parts):
        # As objects, times in nanoseconds would pass for integers.
        return np.stack([part.astype(str) if part.dtype.kind in "mM" else part for part in parts], 1, dtype=object)
    return np.stack(parts, 1)


def _spells_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
