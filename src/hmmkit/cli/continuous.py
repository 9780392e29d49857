"""The tables that the commands give for a model whose state is continuous: a LinearGaussian or a SwitchingLinear."""

from typing import Any

import numpy as np
import polars as pl

from hmmkit.cli.tables import ids_of
from hmmkit.core.data.libraries import as_column
from hmmkit.core.names import names_array
from hmmkit.files.labels import beside


def has_regimes(model: Any) -> bool:
    return hasattr(model, "regime_labels")


def _state_columns(model: Any, means: Any, sds: Any = None) -> dict[str, Any]:
    labels, columns = model.state_labels, {}
    for position, label in enumerate(labels):
        name = label if isinstance(label, str) else "state" if len(labels) == 1 else f"state {label}"
        columns[name] = means[:, position]
        if sds is not None:
            columns[f"sd({name})"] = sds[:, position]
    return columns


def _regime_columns(model: Any, laws: Any) -> dict[str, Any]:
    return {f"p({label})": laws[:, position] for position, label in enumerate(model.regime_labels)}


def decoded(model: Any, data: Any, causal: bool, pointwise: bool, probabilities: bool) -> pl.DataFrame:
    """For each row, any regime and the regimes' probabilities, and then each state's mean and standard deviation."""
    found, columns = (model.filter if causal else model.smooth)(data), {}
    if has_regimes(model):
        laws = found.regimes.to_numpy()
        likeliest = as_column(names_array(model.regime_labels)[laws.argmax(1)])
        columns["regime"] = likeliest if causal or pointwise else model.viterbi(data).to_series()
        columns |= _regime_columns(model, laws) if probabilities else {}
    return pl.DataFrame(columns | _state_columns(model, found.mean.to_numpy(), found.sd))


def forecast_table(model: Any, data: Any, forecasts: Any, levels: list[float]) -> pl.DataFrame:
    tables, names = [], model.prepare(data).names
    for sequence, ahead in enumerate(forecasts if isinstance(forecasts, list) else [forecasts]):
        columns: dict[str, Any] = {"step": np.arange(1, ahead.steps + 1)}
        if (times := data.times_after(sequence, ahead.steps)) is not None:
            columns["time"] = times.astype("M8[us]") if times.dtype in ("M8[s]", "M8[m]", "M8[h]") else times
        columns |= _regime_columns(model, ahead.states.regimes) if has_regimes(model) else {}
        summaries = {"mean": ahead.mean, "sd": ahead.sd} | {f"{100 * q:g}%": ahead.quantile(q) for q in levels}
        for position, name in enumerate(names):
            prefix = f"{name} " * (len(names) > 1)
            columns |= {prefix + key: values.reshape(ahead.steps, -1)[:, position] for key, values in summaries.items()}
        tables.append(pl.DataFrame(columns))
    if data.by is None:
        return tables[0]
    return beside(ids_of(data)[np.repeat(np.arange(len(data)), len(tables[0]))], pl.concat(tables))


def drawn_states(model: Any, drawn: Any) -> pl.DataFrame:
    regimes = {"regime": as_column(drawn.regimes)} if has_regimes(model) else {}
    return pl.DataFrame(regimes | _state_columns(model, drawn.states))
