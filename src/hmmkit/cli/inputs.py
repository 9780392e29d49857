"""Data and model files, as the command line's options describe them."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import hmmkit as hk
from hmmkit.cli.options import names_in, panel, when_done
from hmmkit.cli.output import say
from hmmkit.core.errors import ModelError

_rows, _file = panel("Rows and columns"), panel("Only if the file is ambiguous")
_where = panel("Where the work runs")


@dataclass(frozen=True)
class Layout:
    columns: Annotated[str | None, _rows("The columns to model; log_return(x) and change(x) work too.", "A,B")] = None
    by: Annotated[str | None, _rows("The column of sequence ids, or none.", "COLUMN")] = None
    time: Annotated[str | None, _rows("The column that orders the rows, or none. Default: found.", "COLUMN")] = None
    step: Annotated[str | None, _rows("The time between rows, such as 5 or '1 day'. Default: found.", "STEP")] = None
    consecutive: Annotated[bool, _rows("Count each row as one step, even after a hole.", None, "--consecutive")] = False
    device: Annotated[str, _where("cpu, or cuda for an NVIDIA GPU.", "NAME")] = "cpu"
    scheduler: Annotated[str | None, _where("A Dask scheduler whose workers read the Parquet files.", "ADDRESS")] = None

    def with_saved(self, saved: dict[str, str]) -> "Layout":
        """What the command leaves out is as it was when the model was fitted."""
        step = self.step or (None if self.consecutive else saved.get("step"))
        consecutive = self.consecutive or step == "none"
        by, time = self.by or saved.get("by"), self.time or saved.get("time")
        return replace(self, by=by, time=time, step=None if consecutive else step, consecutive=consecutive)

    def to_save(self, data: Any) -> dict[str, str]:
        saved = {
            "by": "none" if self.by == "none" else ",".join(data.by) if isinstance(data.by, tuple) else data.by,
            "time": "none" if self.time == "none" else data.time,
            "step": "none" if self.consecutive else self.step,
            # A live feed cannot look ahead to find its step.
            "usual_step": data.time and str(data.step or "none"),
        }
        return {key: value for key, value in saved.items() if value}


@dataclass(frozen=True)
class Spelling:
    text: Annotated[str | None, _file("Columns to read as symbols, exactly as written.", "A,B")] = None
    format: Annotated[str | None, _file("csv, parquet, jsonl, xlsx, fasta, text (characters) or words.", "NAME")] = None
    sheet: Annotated[str | None, _file("The sheet of a workbook.", "NAME")] = None
    header_row: Annotated[int | None, _file("The row of column names, from 1; 0 if there is none.", "N")] = None
    separator: Annotated[str | None, _file("The character between cells, or tab.", "CHAR")] = None
    decimal: Annotated[str | None, _file("The decimal mark, . or ,", "CHAR")] = None
    date_format: Annotated[str | None, _file("Such as %d/%m/%Y.", "FORMAT")] = None
    encoding: Annotated[str | None, _file("Such as cp1251 or shift_jis.", "NAME")] = None


def read(path: Path, layout: Layout, spelling: Spelling, *, optional: tuple[str, ...] = (), **roles: Any) -> Any:
    """Roles in `optional` are dropped if the file lacks their columns."""
    from hmmkit.files.form import IfPresent

    def marked(role: str, names: list[str]) -> list[str]:
        return [IfPresent(name) if role in optional else name for name in names if name]

    options = asdict(spelling) | {"text": names_in(spelling.text) + roles.pop("text", [])}
    data = hk.read(
        "/dev/stdin" if str(path) == "-" else path,
        by=False if layout.by == "none" else marked("by", names_in(layout.by)) or None,
        time=False if layout.time == "none" else next(iter(marked("time", [layout.time or ""])), None),
        step=False if layout.consecutive else layout.step,
        columns=names_in(layout.columns),
        **options,
        **roles,
    )
    for note in data.notes:
        say(note)
    if layout.scheduler is not None:
        from hmmkit.core.data.cluster import connected

        if not data.in_shards:
            raise ModelError("--scheduler takes a folder of Parquet files, or a quoted glob such as 'data/*.parquet'")
        client = connected(layout.scheduler)
        when_done.callback(client.close)
        data = data.to(client)
    return data if layout.device == "cpu" else data.to(layout.device)


def say_how_timed(data: Any, chain: Any) -> None:
    if data.times is None or getattr(chain, "uses_times", False):
        return
    if holes := hk.Sequences.of(data).n_rows - data.n_rows:
        say(f"{data.time!r} advances by {data.step}; {holes:,} steps have no row, and count as missing")
    elif data.step is None and data.n_rows > len(data):
        say(f"rows are in order of {data.time!r}, and each counts as one step, however far apart they are")


def load_model(path: Path, columns: str | None, any_kind: bool = False) -> tuple[Any, dict[str, str]]:
    """A whole model, reading `columns` in place of its own if they are given, and its saved layout.

    With `any_kind` its state may be continuous.
    """
    from hmmkit.files.models import load_with_layout

    model, saved = load_with_layout(path)
    if not hasattr(model, "loglik") or not hasattr(model, "columns"):
        raise ModelError(f"{path} holds a {type(model).__name__}, which is only a part of a model")
    if not (any_kind or isinstance(model, hk.HMM)):
        kind = type(model).__name__
        raise ModelError(f"{path} holds a {kind}, which works with decode, score, forecast and simulate only")
    names, own = tuple(names_in(columns)), own_columns(model)
    if names and own and set(names) != set(own):
        if len(names) != len(own) or getattr(model.emission, "names", None) != own:
            raise ModelError(f"the model reads the columns {', '.join(map(str, own))}; --columns cannot rename them so")
        model = model.with_values(emission=model.emission.with_values(names=names))
    return model.with_values(columns=names) if names else model, saved


def own_columns(model: Any) -> Any:
    """The columns that the model's emission names, if it does."""
    return model.emission.column_names if isinstance(model, hk.HMM) else None


def covariates_of(model: Any) -> tuple[Any, ...]:
    if isinstance(model, hk.HMM):
        return (*model.chain.covariate_names(), *model.emission.covariate_names())
    return tuple(getattr(model, "systems", [model])[0].inputs)


def symbols_by_column(model: Any) -> dict[Any, tuple[Any, ...]]:
    if not isinstance(model, hk.HMM):
        return {}
    emission = model.emission
    families = emission.items() if emission.column_names and hasattr(emission, "items") else [(None, emission)]
    return {
        name if name is not None else next(iter(model.columns or ()), None): family.symbols
        for name, family in families
        if getattr(family, "symbols", None)
    }


def model_and_data(
    model_path: Path, path: Path, layout: Layout, spelling: Spelling, any_kind: bool = False, **roles: Any
) -> tuple[Any, Any]:
    from hmmkit.files.cells import MARKERS

    model, saved = load_model(model_path, layout.columns, any_kind)
    # Symbols such as "1" or "NA" were text when the model was fitted, whatever they look like in this file.
    text = [
        name
        for name, symbols in symbols_by_column(model).items()
        if any(isinstance(symbol, str) and (symbol in MARKERS or symbol[-1:].isdigit()) for symbol in symbols)
    ]
    optional = tuple(role for role in ("by", "time") if getattr(layout, role) is None)
    data = read(path, layout.with_saved(saved), spelling, optional=optional, text=text, **roles)
    if data.in_shards and not isinstance(model, hk.HMM):
        raise ModelError(f"a {type(model).__name__} takes one file, not shards")
    say_how_timed(data, getattr(model, "chain", None))
    return model, data
