"""The live Kalman filter."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.errors import DataError
from hmmkit.models.continuous.data import Observed, refuse_impossible
from hmmkit.models.continuous.results import Moments, StateForecast, checked_size, future_inputs
from hmmkit.models.kalman.passes import Found
from hmmkit.models.kalman.pieces import whole
from hmmkit.models.kalman.queries import forecast_from
from hmmkit.models.kalman.sweep import NOTHING, Sweep
from hmmkit.models.kalman.system import system_of

_ONE_ROW, _NO_INPUTS = whole(np.array([0, 1]))[None], np.empty((1, 0))


class LinearStream:
    """A live Kalman filter for one sequence, in constant memory. `model.stream()` opens one.

    `mean` and `cov` are the latest state's. It may be shared between threads, copied and pickled.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.loglik, self.n_rows = model, 0.0, 0
        self.mean, self.cov = model.start_mean, model.start_cov + np.diag(np.where(model.diffuse, np.inf, 0))
        self._sweep, self._lock = Sweep(system_of(model, 1, False), 256), threading.Lock()
        self._data: Any = None

    def update(self, row: Any) -> Moments:
        """Take one row: a number, a list of numbers, a dict by column, or None. Returns its state's mean and cov."""
        width = len(self.model.observation)
        values = [math.nan] * width if row is None else row if isinstance(row, list | tuple | np.ndarray) else [row]
        plain = len(values) == width and all(isinstance(value, float) and not math.isinf(value) for value in values)
        if plain and not self.model.inputs:
            states = self._take(Observed(np.array([values]), _NO_INPUTS, _NO_INPUTS), _ONE_ROW, self._refuse)
        else:
            states = self.extend({k: [v] for k, v in row.items()} if isinstance(row, dict) else np.array([values]))
        return Moments(states.mean[0], states.cov[0])

    def _refuse(self, logliks: Floats) -> None:
        raise DataError(f"row {self.n_rows} is impossible under the model, or the state has outgrown a float")

    def extend(self, rows: Any) -> Moments:
        """Take a block of rows, and return their filtered states as arrays. A block that is refused changes nothing."""
        reading = self.model.prepare(rows)
        if len(data := reading.data) > 1:
            raise DataError(f"a stream follows one sequence, but the rows hold {len(data)}")
        states = self._take(reading.observed, whole(data.offsets)[None], lambda logs: refuse_impossible(data, logs))
        self._data = data if self.model.inputs else None
        return Moments(*map(data.unsorted, states))

    def _take(self, observed: Observed, pieces: Any, refuse: Callable[[Floats], None]) -> Moments:
        size, n = len(observed.y), len(self.mean)
        logliks, means, covs = np.empty((size, 1)), np.empty((size, n)), np.empty((size, n, n))
        found = Found(logliks, NOTHING, means, covs.reshape(size, -1), NOTHING)
        with self._lock:
            saved = self._sweep.saved()
            try:
                self._sweep.filter(observed, pieces, found, carries_on=self.n_rows > 0)
                if not math.isfinite(gain := logliks.item() if size == 1 else float(logliks.sum())):
                    refuse(logliks[:, 0])
            except BaseException:
                self._sweep.restore(saved)
                raise
            self.loglik, self.n_rows = self.loglik + gain, self.n_rows + size
            self.mean, self.cov = means[-1].copy(), covs[-1].copy()
        return Moments(means, covs)

    def forecast(self, steps: int, *, future: Any = None) -> StateForecast:
        """The law of the next `steps` rows. `future` is a table of their inputs, if the model has any."""
        with self._lock:
            mean, cov, count = self.mean, self.cov, self.n_rows
        if not count:
            raise DataError("the stream has no rows yet to forecast from")
        steps = checked_size("steps", steps, (len(mean) + len(self.model.observation)) ** 2)
        inputs = np.empty((steps, 0))
        if self.model.inputs:
            (inputs,) = future_inputs(self._data, future, self.model.inputs, steps)
        return forecast_from(self.model, mean, cov, inputs, f"row {count - 1}")

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return vars(self) | {"_sweep": self._sweep.saved(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fresh = LinearStream(state["model"])
        fresh._sweep.restore(state["_sweep"])
        vars(self).update(state, _sweep=fresh._sweep, _lock=fresh._lock)
