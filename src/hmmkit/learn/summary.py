"""Every parameter of a fit, with its standard error and interval."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.parameters.domains import flat_entries
from hmmkit.learn.describe import choice_lines, headline
from hmmkit.learn.estimate import checked_level
from hmmkit.learn.uncertainty import MOST_PARAMETERS
from hmmkit.models.display import Grid, entry_names, is_padding, page_html, page_text

if TYPE_CHECKING:
    from hmmkit.learn.result import Fit

MOST_SHOWN = 200


class Row(NamedTuple):
    parameter: str
    estimate: float
    se: float | None
    low: float | None
    high: float | None
    note: str  # "fixed", "shared", "boundary", "not identified" or nothing


@dataclass(frozen=True, repr=False)
class Summary:
    """`rows` and `table` hold the same: parameter, estimate, se, low, high and note."""

    heading: list[str]
    rows: list[Row]
    notes: list[str]
    level: float

    @cached_property
    def table(self) -> Any:
        import polars

        schema = {name: str if name in ("parameter", "note") else float for name in Row._fields}
        return polars.DataFrame(self.rows, schema=schema, orient="row")

    def _page(self) -> tuple[list[str], list[Grid], list[str]]:
        header = ["parameter", "estimate", "se", f"{self.level:.4g} low", f"{self.level:.4g} high", "note"]
        more = [f"{len(self.rows) - MOST_SHOWN:,} more rows are in .table"] * (len(self.rows) > MOST_SHOWN)
        return self.heading, [Grid("", header, self.rows[:MOST_SHOWN])], more + self.notes

    def __repr__(self) -> str:
        return page_text(*self._page())

    def _repr_html_(self) -> str:
        return page_html(*self._page())


def summarise(fit: "Fit", level: float) -> Summary:
    model, level = fit.model, checked_level(level)
    found = [(path, owner, name) for path, owner, name in model.parameters() if getattr(owner, name) is not None]
    names: list[str] = []
    marks: list[str] = []
    padding: list[bool] = []
    for path, owner, name in found:
        value, constraint = getattr(owner, name), owner.constraint(name)
        held = constraint.held(value.shape if isinstance(value, np.ndarray) else value.data.shape).ravel()
        names += entry_names(model, path)
        marks += np.where(held, "fixed", "shared" * (constraint.groups is not None)).tolist()
        padding += is_padding(model, owner, name).tolist()

    def entries(model: Any) -> Floats:
        return np.concatenate([np.empty(0), *(flat_entries(model.at(path)) for path, _, _ in found)])

    notes = [f"Warning: {message}" for message in fit.warnings]
    values, errors = entries(model), np.full((3, len(names)), np.nan)
    if fit.n_params > MOST_PARAMETERS:
        notes.append(f"Standard errors are left out above {MOST_PARAMETERS:,} parameters; use fit.bootstrap()")
    else:
        estimate, boundary, unidentified = fit.uncertainty.stat(entries, level)
        # A stationary start is held only in that it follows from the transitions, and so it has an error.
        fixed = estimate.sd == 0
        marks = ["" if mark == "fixed" else mark for mark in marks]
        marks = np.select([fixed, boundary, unidentified], ["fixed", "boundary", "not identified"], marks).tolist()
        errors = np.where(fixed, np.nan, estimate[1:])
        if boundary.any():
            notes.append("A parameter on its boundary has no standard error; the others take it as known")
    se, low, high = ([None if np.isnan(number) else number for number in row] for row in errors.tolist())
    rows = [Row(*row) for row in zip(names, values.tolist(), se, low, high, marks, strict=True)]
    rows = [row for row, pads in zip(rows, padding, strict=True) if not pads]
    return Summary(headline(fit) + choice_lines(fit.choice), rows, notes, level)
