"""The columns that decoding adds to a table."""

from typing import Any

import polars as pl

from hmmkit.core.data.libraries import as_column
from hmmkit.core.names import unused_name


def label_columns(
    model: Any, path: pl.DataFrame | None, laws: pl.DataFrame | None, probabilities: bool
) -> pl.DataFrame:
    """The path or, without one, each row's likeliest state; and then the probabilities, if they are wanted."""
    if path is None:
        path = pl.DataFrame({"state": as_column(model.state_names(laws.to_numpy().argmax(1)))})  # type: ignore[union-attr]
    return path.hstack(laws.rename(lambda state: f"p({state})")) if laws is not None and probabilities else path


def beside(table: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    return table.hstack(added.rename(lambda name: unused_name(name, table.columns)))
