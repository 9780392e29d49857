"""The commands that put a saved model to work: decode, score, forecast, simulate and report."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import hmmkit as hk
from hmmkit.cli import inputs
from hmmkit.cli.inputs import Layout, Spelling
from hmmkit.cli.options import AsJson, DataPath, ModelPath, TablePath, names_in
from hmmkit.cli.output import check_outputs, deliver, say, show, show_json
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import unused_name

Labels = Annotated[str | None, Option(metavar="COLUMN", help="A column of known states, empty where unknown.")]
LOOKS_AHEAD = "these labels look ahead: each uses all rows, later ones too. For a backtest, add --causal"
CAUSAL = "these labels are causal: each uses only its own row and earlier ones (and the model, whatever that has seen)"


def decode(
    model_path: ModelPath,
    path: DataPath,
    output: TablePath = None,
    causal: Annotated[bool, Option("--causal", "--filter", help="Never look ahead, as a backtest must not.")] = False,
    pointwise: Annotated[
        bool, Option("--pointwise", help="Each row's likeliest state, in place of the likeliest whole path.")
    ] = False,
    probabilities: Annotated[bool, Option(help="Add a column for each state's probability.")] = True,
    segments: Annotated[bool, Option("--segments", help="One row for each unbroken run of a state.")] = False,
    labels: Labels = None,
    *,
    layout: Layout,
    spelling: Spelling,
) -> None:
    """Print the table with each row's state and the states' probabilities.

    By default the state is that of the likeliest path (Viterbi) and the probabilities are smoothed, so both look
    ahead. With --causal both come from the filter. Other columns and the order of the rows are kept.

    \b
    hmmkit decode model.json counts.csv -o labelled.csv
    hmmkit decode model.json prices.csv --causal
    hmmkit decode model.json genome.fasta --segments
    """
    from hmmkit.files.labels import label_columns

    check_outputs([output], [model_path, path])
    model, data = inputs.model_and_data(model_path, path, layout, spelling, labels=labels)
    if data.in_shards:
        if output is None or segments:
            raise ModelError("shards are decoded row by row to Parquet; give -o a new folder or a .parquet file")
        hk.decode(model, data, output, causal=causal, pointwise=pointwise, probabilities=probabilities)
        say(CAUSAL if causal else LOOKS_AHEAD)
        return
    probabilities &= not segments
    laws = (model.filter if causal else model.smooth)(data) if causal or pointwise or probabilities else None
    states = label_columns(model, None if causal or pointwise else model.viterbi(data), laws, probabilities)
    say(CAUSAL if causal else LOOKS_AHEAD)
    if segments:
        deliver(_segments(data, states["state"]), output)
        return
    deliver(_beside(data, states, output), output)


def _beside(data: Any, added: Any, output: Path | None) -> Any:
    """The input's columns, then the added ones."""
    from hmmkit.files.labels import beside
    from hmmkit.files.writing import format_for

    as_text = output is None or format_for(output)[0] in ("csv", "tsv")
    table = data.form.written if as_text else data.form.typed_without_loss()
    return beside(table, added)


def _segments(data: Any, states: Any) -> Any:
    import numpy as np
    import polars as pl

    rows = np.arange(data.n_rows) if data.order is None else data.order
    starts = np.union1d(np.flatnonzero(np.diff(states.gather(rows).rle_id().to_numpy())) + 1, data.offsets[:-1])
    ends, table = np.append(starts[1:], data.n_rows) - 1, data.table
    clock = data.time or ("position" if "position" in table.columns else None)
    if clock:
        first, last = table[clock].gather(rows[starts]), table[clock].gather(rows[ends])
    else:
        before = data.offsets[np.searchsorted(data.offsets, starts, side="right") - 1] - 1
        first, last = starts - before, ends - before
    ids = table.select(data.by if isinstance(data.by, tuple) else [data.by] if data.by else [])
    runs = pl.DataFrame({"first": first, "last": last, "rows": ends - starts + 1, "state": states.gather(rows[starts])})
    runs = runs.rename(lambda name: unused_name(name, ids.columns))
    return ids[rows[starts]].hstack(runs) if ids.width else runs


def score(
    model_path: ModelPath,
    path: DataPath,
    per: Annotated[str | None, Option(metavar="sequence|row", help="A table with a value for each.")] = None,
    output: TablePath = None,
    as_json: AsJson = False,
    labels: Labels = None,
    *,
    layout: Layout,
    spelling: Spelling,
) -> None:
    """Print the log-likelihood of the data under the model.

    With --per row, a row's value is its log-probability given the rows before it: the lowest are the oddest.

    \b
    hmmkit score model.json new.csv
    hmmkit score model.json recordings.parquet --by recording --per sequence
    """
    import numpy as np
    import polars as pl

    if per not in (None, "sequence", "row", "step") or (as_json and (per or output)):
        raise ModelError("--per takes sequence or row, and --json goes with neither it nor --output")
    check_outputs([output], [model_path, path])
    model, data = inputs.model_and_data(model_path, path, layout, spelling, labels=labels)
    if per == "sequence":
        keys = list(data.by) if isinstance(data.by, list | tuple) else [data.by or "sequence"]
        ids = pl.DataFrame([id_ if len(keys) > 1 else (id_,) for id_ in data.ids or [1]], keys, orient="row")
        logliks, lengths = model.loglik(data, per="sequence"), np.diff(data.offsets)
        if getattr(model.chain, "lag", 1) > 1:
            # Each sequence was scored as several interleaved ones.
            pieces = np.minimum(np.diff(hk.Sequences.of(data).offsets), model.chain.lag)
            logliks = np.add.reduceat(logliks, np.cumsum(pieces) - pieces)
        found = pl.DataFrame({"rows": lengths, "loglik": logliks})
        deliver(ids.hstack(found.rename(lambda name: unused_name(name, ids.columns))), output)
    elif per:
        deliver(_beside(data, model.loglik(data, per="step"), output), output)
    else:
        total = {"loglik": model.loglik(data), "n_rows": data.n_rows, "n_sequences": len(data)}
        if output is not None:
            deliver(pl.DataFrame([total]), output)
        else:
            show_json(total) if as_json else show(total["loglik"])


def forecast(
    model_path: ModelPath,
    path: DataPath,
    steps: Annotated[
        int | None, Option("--steps", "-n", min=1, metavar="N", help="How far ahead: 10, or as far as --future goes.")
    ] = None,
    quantiles: Annotated[str, Option(metavar="P,Q", help="The quantiles to give.")] = "0.05,0.5,0.95",
    future: Annotated[
        Path | None, Option(metavar="FILE", help="The coming rows' covariates, actions or times.")
    ] = None,
    output: TablePath = None,
    *,
    layout: Layout,
    spelling: Spelling,
) -> None:
    """Print the coming states' probabilities, and the coming rows' means and quantiles.

    Each sequence gets its own forecast, with dates if the data's are regular.

    \b
    hmmkit forecast model.json counts.csv --steps 14
    hmmkit forecast model.json sales.csv --future promotions.csv -o ahead.xlsx
    """
    check_outputs([output], [model_path, path, future])
    try:
        levels = [float(level) for level in names_in(quantiles)]
    except ValueError:
        raise ModelError(f"--quantiles takes probabilities, such as 0.05,0.95, not {quantiles!r}") from None
    model, data = inputs.model_and_data(model_path, path, layout, spelling)
    table = None
    if future is not None:
        saved = Layout().with_saved(layout.to_save(data))
        coming = inputs.read(future, saved, spelling, optional=("by", "time"))
        table, steps = (
            coming.table[coming.order] if coming.order is not None else coming.table,
            steps or int(coming.offsets[1]),
        )
    try:
        ahead = model.forecast(data, steps or 10, future=table)
    except DataError as error:
        raise DataError(re.sub(r"\b(future|times)=", "--future", str(error))) from None
    deliver(ahead.table(levels), output)


def simulate(
    model_path: ModelPath,
    length: Annotated[int, Option("--length", "--rows", "-n", min=1, metavar="N", help="Rows in a sequence.")] = 100,
    sequences: Annotated[int, Option(min=1, metavar="N", help="How many sequences.")] = 1,
    along: Annotated[
        Path | None, Option(metavar="FILE", help="Draw a row for each of this file's, with its covariates and times.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="For the same draws on every run.")] = None,
    output: TablePath = None,
    *,
    layout: Layout,
    spelling: Spelling,
) -> None:
    """Draw states and rows from the model.

    \b
    hmmkit simulate model.json --length 1000 --seed 1 -o simulated.csv
    hmmkit simulate model.json --along covariates.csv
    """
    import numpy as np
    import polars as pl

    from hmmkit.core.data.libraries import as_column

    check_outputs([output], [model_path, along])
    if along is not None:
        model, data = inputs.model_and_data(model_path, along, layout, spelling)
    else:
        model = inputs.load_model(model_path, layout.columns)[0]
        if needed := (*model.chain.covariate_names(), *model.emission.covariate_names()):
            raise ModelError(f"the model reads the column {needed[0]!r}; give a file that holds it with --along")
        if getattr(model.chain, "uses_times", False):
            raise ModelError("the model runs in continuous time; give a file of times with --along")
        key = unused_name("sequence", model.emission.column_names or model.columns or ())
        data = hk.Sequences(pl.DataFrame({key: np.repeat(np.arange(1, sequences + 1), length)}), by=key)
    states, table = model.simulate(data, rng=seed)
    if along is None and sequences == 1:
        table = table.drop(key)
    deliver(table.with_columns(pl.Series(unused_name("state", table.columns), as_column(np.asarray(states)))), output)


def report(
    model_path: ModelPath,
    path: DataPath,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path("report.html"),
    title: Annotated[str | None, Option(metavar="TEXT", help="The page's heading.")] = None,
    *,
    layout: Layout,
    spelling: Spelling,
) -> None:
    """Write one self-contained HTML page on how the model reads the data.

    \b
    hmmkit report model.json counts.csv -o report.html
    """
    check_outputs([output], [model_path, path])
    model, data = inputs.model_and_data(model_path, path, layout, spelling)
    hk.report(model, output, data=data, title=title)
    say(f"wrote the report to {output}")
