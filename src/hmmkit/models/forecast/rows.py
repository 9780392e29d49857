"""The rows that a forecast runs through: the end of each sequence, then blank rows with covariates."""

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.dates import on_one_clock
from hmmkit.core.data.forms import ArrayForm, form_of
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.stream.rows import TIMES, Cells, Tails, blank_cells, covariates_of, rows_needed

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


class Horizon(NamedTuple):
    """S sequences end to end, each of kept[s] past rows and then `steps` future ones."""

    cells: Cells
    kept: Ints
    steps: int
    modelled: tuple[Hashable, ...]  # the keys of `cells` that the emission models

    @property
    def lengths(self) -> Ints:
        return self.kept + self.steps

    @property
    def ahead(self) -> Ints:
        """(S steps,): the future rows."""
        return ((np.cumsum(self.lengths) - self.steps)[:, None] + np.arange(self.steps)).ravel()

    def of(self, sequence: int, begin: int) -> "Horizon":
        """One sequence, whose first row is `begin`."""
        rows = slice(begin, begin + self.kept[sequence] + self.steps)
        cells = {name: values[rows] for name, values in self.cells.items()}
        return self._replace(cells=cells, kept=self.kept[sequence : sequence + 1])


def index_dates(data: Sequences) -> Any:
    """The rising dates in the index of a pandas table or series of one sequence, or None. They only label results."""
    if data.times is not None or len(data) > 1 or type(data.form) is ArrayForm or data.device != "cpu":
        return None
    if data.n_rows != data.form.n_rows:  # only some of the table's rows
        return None
    index: Any = getattr(data.form.wrap(np.zeros(data.n_rows, bool), ["row"], data.offsets), "index", None)
    index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
    if getattr(getattr(index, "dtype", None), "kind", "") != "M":
        return None
    index = sys.modules["pandas"].DatetimeIndex(index)  # it may be backed by Arrow
    wall = index.tz_localize(None).to_numpy()
    dates = data.sorted(wall if index.tz is None else on_one_clock(wall, index.tz_convert(None).to_numpy()))
    return dates if (dates[1:] > dates[:-1]).all() else None


def horizon_of(model: "HMM", past: Cells, offsets: Ints, steps: int, future: Cells) -> Horizon:
    """`past` is cut into sequences by `offsets`, and `future` holds `steps` rows for each."""
    count, tails = len(offsets) - 1, Tails(max(rows_needed(model), 1))
    slots, kept = np.arange(count), np.minimum(np.diff(offsets), tails.depth)
    blank = blank_cells(model, past, count * steps)
    coming = future | blank
    if kept.any():
        tails.keep({name: past[name] for name in coming}, slots, offsets[1:], count)
    return Horizon(tails.in_front(coming, slots, kept, np.full(count, steps))[0], kept, steps, tuple(blank))


def future_cells(model: "HMM", future: Any, ids: list[Any], by: Any, time: Any, steps: int) -> Cells:
    """The covariates of `steps` rows for each of `ids`, and their times if `future` has a column of them."""
    modelled = model.emission.column_names or model.columns or ()
    if fed_back := [name for name in model.chain.covariate_names() if name in modelled]:
        raise ModelError(f"the moves depend on the modelled column {fed_back[0]!r}, so there is no forecast of them")
    names = covariates_of(model)
    if future is None:
        if names:
            listed = ", ".join(map(repr, names))
            raise DataError(f"the model reads {listed}, so the forecast needs future=, a table of their next values")
        return {}
    if not isinstance(future, Sequences):
        form = form_of(future)
        keys = by if isinstance(by, tuple) else (by,)
        by = by if by is not None and all(form.find(key) is not None for key in keys) else None
        time = time if time is not None and form.find(time) is not None else None
        future = Sequences(form, by=by, time=time, step=False)
    chosen = _matched(future, ids)
    if (wrong := np.diff(future.offsets)[chosen] != steps).any():
        which = chosen[wrong.argmax()]
        whose = "" if future.ids is None else f" for {future.ids[which]!r}"
        raise DataError(f"future has {np.diff(future.offsets)[which]} rows{whose}, but the forecast has {steps} steps")
    rows = (future.offsets[chosen, None] + np.arange(steps)).ravel()
    cells: Cells = {name: future.column(name)[rows] for name in names}
    return cells if future.times is None else cells | {TIMES: future.times[rows]}


def _matched(future: Sequences, ids: list[Any]) -> Ints:
    """The sequence of `future` that continues each of the data's: by id, in order, or one for all."""
    if future.ids is not None and ids != [None]:
        position = {id_: at for at, id_ in enumerate(future.ids)}
        if absent := [id_ for id_ in ids if id_ not in position]:
            raise DataError(f"future has no rows for the sequence {absent[0]!r}")
        return np.array([position[id_] for id_ in ids])
    if len(future) not in (1, len(ids)):
        raise DataError(f"future holds {len(future)} sequences, but the data has {len(ids)}")
    return np.arange(len(ids)) % len(future)


def given_times(times: Any, count: int, steps: int) -> Any:
    """The user's `times=`, once for each of `count` sequences."""
    values = form_of(times).values.ravel()
    if len(values) not in (steps, count * steps):
        raise DataError(f"times has {len(values)} values, but the forecast has {steps} steps")
    read = Sequences(ArrayForm(values), time=values, lengths=np.ones(len(values), int), step=False).times
    return np.resize(read, count * steps)
