"""Online EM: a filter whose model keeps learning from the latest rows.

The E-step runs over a sliding window. Running averages of statistics would need less memory, but only a few families
have statistics that stay valid once the parameters have moved. A window serves every chain, family and prior.
"""

import threading
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.parameters.parts import Path
from hmmkit.learn.result import Fit
from hmmkit.models.forecast.ahead import Forecast
from hmmkit.models.hmm import HMM, checked_count
from hmmkit.models.stream.checkpoint import array_from, cells_from, fingerprint, plain_array, plain_cells
from hmmkit.models.stream.rows import (
    Cells,
    as_sequences,
    blank_cells,
    cells_of,
    check_not_mixed,
    end_to_end,
    one_row,
    rows_of,
    time_column,
)

# A state with fewer rows than this in the window keeps its emission.
FEWEST_ROWS = 10
FORMAT = "hmmkit online EM 1"


class OnlineEM:
    """A live filter that takes a step of EM on the last `memory` rows after each `every` rows.

    `model` is complete, and only a starting point; `.model` is the latest. Every row is judged by the model as it was
    before that row, so `loglik` and `surprise` are honest forecasts. The start is not learnt, and a state that the
    window has all but forgotten keeps its parameters until it returns. `resume` takes a `checkpoint()`, together with
    the `.model` of that moment.
    """

    def __init__(
        self, model: HMM | Fit, *, memory: int = 5000, every: int = 100, resume: Mapping[str, Any] | None = None
    ) -> None:
        model = model.model if isinstance(model, Fit) else model
        if not isinstance(model, HMM):
            raise ModelError(f"online EM starts from a complete HMM or its fit, not a {type(model).__name__}")
        if model.chain.final_weights() is not None:
            raise ModelError("online EM follows a sequence that has not ended, so the chain cannot have `final`")
        self.model, self.memory, self.every = model, checked_count("memory", memory), checked_count("every", every)
        if self.memory < self.every:
            raise ModelError(f"memory is {memory} rows, so it cannot hold the {every} rows between updates")
        #: The rows taken in, log p of them all, and -log p of the last.
        self.n_rows, self.loglik, self.surprise = 0, 0.0, np.nan
        self._window: list[Cells] = []
        self._stream, self._lock = model.stream(), threading.Lock()
        if resume is not None:
            self._restore(resume)

    def update(self, row: Any) -> Floats:
        """Take in one row, as `Stream.update` does, and return its filtered probabilities."""
        with self._lock:
            given = self._blank() if row is None else Sequences(one_row(row))
            return self._take(given)[0]

    def extend(self, rows: Any) -> Any:
        """Take in a block, with the same result as row by row. A block with a bad row changes nothing."""
        given = Sequences.of(rows, self.model.chain)
        if len(given) > 1:
            raise DataError(f"online EM follows one sequence, but the rows hold {len(given)}")
        if given.labels is not None:
            raise DataError("online EM takes no labels; give the rows alone")
        check_not_mixed(self.model, given)
        with self._lock:
            return given.wrap(self._take(given), self.model.states)

    def _blank(self) -> Sequences:
        return as_sequences(blank_cells(self.model, self._window[-1] if self._window else {}, 1))

    def _take(self, given: Sequences) -> Floats:
        time = time_column(self.model, None)
        cells = cells_of(self.model, given) | ({} if time is None else {time: given.column(time)})
        if self._window and cells.keys() != self._window[0].keys():
            raise DataError("the rows do not have the columns that earlier ones had")
        # The work is done on a stand-in, which takes this one's place only if all goes well.
        trial, found, begin = object.__new__(OnlineEM), [], 0
        trial.__dict__.update(self.__dict__, _window=list(self._window))
        if given.n_rows >= self.every - self.n_rows % self.every:
            trial._stream = copy(self._stream)
        while begin < given.n_rows:
            end = min(given.n_rows, begin + trial.every - trial.n_rows % trial.every)
            block = {name: values[begin:end].copy() for name, values in cells.items()}
            steps = trial._stream.feed(as_sequences(block).form)
            trial._window.append(block)
            trial.n_rows, trial.surprise = trial.n_rows + end - begin, float(steps.surprise[-1])
            trial.loglik -= float(steps.surprise.sum())
            if trial.n_rows % trial.every == 0:
                trial._learn()
            found.append(steps.filtered)
            begin = end
        self.__dict__.update(trial.__dict__)
        return np.concatenate(found)

    def _joined(self) -> Cells:
        # A single row and a block of one column may differ in shape.
        return end_to_end(*({k: v[:, 0] if v.shape[1:] == (1,) else v for k, v in own.items()} for own in self._window))

    def _at_window(self, model: HMM) -> HMM:
        """Once the window has left the first row behind, nothing is known of the state at its own first row."""
        if self.n_rows < self.memory + 1:
            return model
        return model.with_values(chain=model.chain.with_values(start=np.full(model.n_states, 1 / model.n_states)))

    def _learn(self) -> None:
        self._window = [rows_of(self._joined(), -self.memory)]
        data, old = as_sequences(self._window[0]), self._at_window(self.model)
        stats = old.prepare(data).expect(old)[1]
        new = old.update(stats)
        idle = old.smooth(data).sum(0) < FEWEST_ROWS
        if (collapsed := new.emission.collapsed(stats["emission"])) is not None:
            idle |= collapsed
        # EM cannot revive a zero, so what the window happens to lack keeps a small probability.
        new = new.loosened(0.1 / data.n_rows)
        new = new.with_paths(_kept(old, idle, new))
        self.model = new.with_values(chain=new.chain.with_values(start=self.model.chain.start))
        self._stream = self._at_window(self.model).stream()
        self._stream.feed(data.form)

    @property
    def probabilities(self) -> Floats | None:
        """(K,): the law of the state at the last row, under the latest model."""
        return self._stream.probabilities

    def forecast(self, steps: int, *, future: Any = None, times: Any = None) -> Forecast:
        """The law of the next `steps` states and rows, under the latest model."""
        return self._stream.forecast(steps, future=future, times=times)

    def checkpoint(self) -> dict[str, Any]:
        """Plain data, fit for JSON, which includes the window's rows. Save `.model` beside it."""
        with self._lock:
            window = self._joined() if self._window else {}
            return {
                "format": FORMAT,
                "model": fingerprint(self.model),
                "counts": [self.memory, self.every, self.n_rows],
                "scores": plain_array(np.array([self.loglik, self.surprise])),
                "window": plain_cells(window),
                "stream": self._stream.checkpoint(),
            }

    def _restore(self, saved: Any) -> None:
        if not isinstance(saved, Mapping) or saved.get("format") != FORMAT:
            raise ModelError("resume must be what checkpoint() of an OnlineEM returned")
        if saved.get("model") != fingerprint(self.model):
            raise ModelError("the checkpoint was made with another model; save `.model` together with it")
        try:
            memory, every, seen = saved["counts"]
            self.memory, self.every = checked_count("memory", memory), checked_count("every", every)
            self.loglik, self.surprise = array_from(saved["scores"]).tolist()
            self._window = [cells_from(saved["window"])] * bool(seen)
            # The stream dates from the last update.
            self.n_rows = int(seen) - int(seen) % self.every
            self._stream, self.n_rows = self._at_window(self.model).stream(resume=saved["stream"]), int(seen)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"the checkpoint is damaged: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self.model, self.checkpoint())

    def __repr__(self) -> str:
        return f"<OnlineEM: {self.n_rows:,} rows, {self.n_rows // self.every:,} updates>"


def _kept(old: HMM, idle: Any, new: HMM) -> dict[Path, Any]:
    """The parameters of `new`, with those of the `idle` states as they were. Shared ones belong to no one state."""
    values = {}
    for path, owner, name in old.parameters():
        value = getattr(owner, name)
        own = isinstance(value, np.ndarray) and value.shape[:1] == idle.shape and owner.constraint(name).groups is None
        by_state = own and 0 in owner.state_axes.get(name, (0,)) and not getattr(owner, "reversible", False)
        if idle.any() and by_state and name != "start":
            values[path] = np.where(idle.reshape(-1, *[1] * (value.ndim - 1)), value, new.at(path))
    return values


def _resumed(model: HMM, saved: Mapping[str, Any]) -> OnlineEM:
    return OnlineEM(model, resume=saved)
