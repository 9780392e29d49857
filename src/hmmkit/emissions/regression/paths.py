"""Drawing from regressions, where a drawn response may feed later rows, of its own column or of another."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError
from hmmkit.core.formula.inputs import Inputs, Use, absent, covariate, places, regressor

if TYPE_CHECKING:
    from hmmkit.emissions.regression.model import Regression

# Rows at one depth are drawn together. With at least this many depths, each of few rows, a kernel is quicker.
MANY_WAVES, WIDE_WAVE = 64, 1000


def simulated(
    regressions: Mapping[str, "Regression"],
    drawn: Mapping[str, Any],
    states: Ints,
    rng: np.random.Generator,
    data: Sequences | None,
) -> dict[str, Any]:
    """A column for each regression, given the model's other columns, `drawn`, and the covariates in `data`.

    Rows whose lags reach before the start of their sequence are drawn with their regressors at the origin.
    """
    columns = {name: regressor(values) for name, values in drawn.items()}
    for name in _covariates(regressions, drawn):
        if data is None:
            raise DataError(f"simulating needs the covariate {name!r}; give a table that holds it")
        columns[name] = _complete(covariate(data, name), name, data.where)
    columns |= {name: np.full(len(states), np.nan) for name in regressions}
    depth = np.arange(len(states)) if data is None else places(data.offsets)
    where = (lambda row: f"row {row}") if data is None else data.where
    _fill(regressions, columns, states, np.arange(len(states)), depth, where, rng)
    return {name: _typed(columns[name], regression) for name, regression in regressions.items()}


def continued(
    regressions: Mapping[str, "Regression"],
    drawn: Mapping[str, Any],
    states: Ints,
    rng: np.random.Generator,
    past: Columns,
    future: Sequences | None,
) -> dict[str, Any]:
    """As `simulated`, for (n, H) paths that continue `past`, as `last_rows` says."""
    (count, steps), uses = states.shape, _uses(regressions)
    back, ahead = (
        max((lag for _, lag in uses), default=0),
        {name: regressor(values.ravel()).reshape(count, -1) for name, values in drawn.items()},
    )
    ahead |= {name: np.full(steps, np.nan) for name in regressions}
    for name in _covariates(regressions, drawn):
        needed = steps - min(lag for used, lag in uses if used == name)
        if needed > 0 and (future is None or future.n_rows < needed):
            raise DataError(f"the forecast needs the covariate {name!r} for each of the {steps} rows ahead")
        known = np.empty(0) if future is None or needed <= 0 else covariate(future, name)[:needed]
        known = _complete(known, name, lambda row: f"future row {row}")
        ahead[name] = np.concatenate([known, np.full(steps - len(known), np.nan)])

    def history(name: str) -> Any:
        if name not in regressions and name not in drawn:
            return covariate(past.data, name)
        if past.data.names is not None:
            return regressor(past.data.column(name))
        own = next(iter(regressions.values()))  # an array's columns are in the model's order
        return observed(past)[:, own.modelled.index(name) if past.width > 1 else 0]

    columns = {}
    for name in {*regressions, *(name for name, _ in uses)}:
        reach = max((lag for used, lag in uses if used == name), default=0)
        recent = last_rows(past.data, history(name), reach, count) if reach else np.empty((1, 0))
        head = np.concatenate([np.full((len(recent), back - reach), np.nan), recent], axis=1)
        parts = np.broadcast_to(head, (count, back)), np.broadcast_to(ahead[name], (count, steps))
        columns[name] = np.concatenate(parts, axis=1).ravel()
    depth = np.tile(np.arange(back + steps), count)
    rows, padded = np.flatnonzero(depth >= back), np.pad(states, ((0, 0), (back, 0))).ravel()
    _fill(regressions, columns, padded, rows, depth, lambda row: f"future row {depth[row] - back}", rng)
    return {name: _typed(columns[name][rows], regressions[name]).reshape(count, steps) for name in regressions}


def observed(columns: Columns) -> Floats:
    """(T, D) values to take lags of. A wrapper may hide rows from its family, but they are still the past."""
    return Columns(columns.data, columns.keys).numbers()


def last_rows(data: Sequences, values: Any, count: int, paths: int) -> Any:
    """What a forecast with lags starts from: the end of each sequence if there is one for each path, else of the last.

    The shape is (paths or 1, count, ...).
    """
    offsets = data.offsets if len(data) == paths else data.offsets[-2:]
    wanted = "row" if count == 1 else f"{count} rows"
    if (length := int(np.diff(offsets).min())) < count:
        raise DataError(f"the forecast carries on from the last {wanted}, but the sequence has {length}")
    rows = offsets[1:, None] + np.arange(-count, 0)
    if (gaps := absent(values[rows.ravel()]).reshape(rows.size, -1).any(1)).any():
        place = data.where(int(rows.flat[gaps.argmax()]))
        raise DataError(f"{place} has a missing value, but the forecast carries on from the last {wanted}")
    return values[rows]


def _uses(regressions: Mapping[str, "Regression"]) -> list[Use]:
    counted = [(name, 0) for regression in regressions.values() for name in regression.family.covariate_names()]
    return [use for regression in regressions.values() for use in regression.uses] + counted


def _covariates(regressions: Mapping[str, "Regression"], drawn: Mapping[str, Any]) -> list[str]:
    names = dict.fromkeys(name for name, _ in _uses(regressions))
    return [name for name in names if name not in regressions and name not in drawn]


def _complete(values: Any, name: str, where: Callable[[int], str]) -> Any:
    if (gaps := absent(values)).any():
        raise DataError(f"{where(int(gaps.argmax()))}, column {name!r}: the covariate is missing")
    return values


def _typed(values: Floats, regression: "Regression") -> Any:
    return values.astype(np.int64) if regression.family.discrete else values


def _fill(
    regressions: Mapping[str, "Regression"],
    columns: dict[str, Any],
    states: Ints,
    rows: Ints,
    depth: Ints,
    where: Callable[[int], str],
    rng: np.random.Generator,
) -> None:
    """Draw the regressions' `columns` at `rows`: all at once, or a depth at a time if any of them is lagged."""

    def inputs(regression: "Regression", ready: Ints) -> Inputs:
        values = {(used, lag): columns[used][ready - lag] for used, lag in regression.uses}
        return Inputs(len(ready), values, lambda row, lag: where(int(ready[row]) - lag))

    def draw(name: str, regression: "Regression", chosen: Ints) -> None:
        def trials(rows: Ints) -> Any:
            return next(
                (columns[counted][rows].astype(np.int64) for counted in regression.family.covariate_names()), None
            )

        if len(early := chosen[depth[chosen] < regression.look_back]):
            columns[name][early] = regression.draw_at(None, states[early], trials(early), rng)
        if len(ready := chosen[depth[chosen] >= regression.look_back]):
            columns[name][ready] = regression.draw_at(inputs(regression, ready), states[ready], trials(ready), rng)

    def draw_waves(chosen: Ints, lagged: bool = True) -> None:
        order = chosen[np.argsort(depth[chosen], kind="stable")] if lagged else chosen
        for wave in np.split(order, np.flatnonzero(np.diff(depth[order])) + 1 if lagged else []):
            for name, regression in regressions.items():
                draw(name, regression, wave)

    lagged = any(lag and used in regressions for regression in regressions.values() for used, lag in regression.uses)
    if lagged and MANY_WAVES < depth.max() > len(rows) / WIDE_WAVE:
        from hmmkit.emissions.regression.recurrence import draw_in_turn

        early = depth[rows] < max(regression.look_back for regression in regressions.values())
        draw_waves(rows[early])
        if len(rows := rows[~early]):
            rows = rows[draw_in_turn(regressions, columns, states, rows, inputs, rng) :]
    draw_waves(rows, lagged)
