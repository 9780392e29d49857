"""The commands that put a saved model to work: decode, score, forecast, simulate and report."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

import hmmkit as hk
from hmmkit.cli import inputs
from hmmkit.cli.inputs import Layout, Spelling
from hmmkit.cli.options import AsJson, DataPath, ModelPath, TablePath, names_in
from hmmkit.cli.output import check_outputs, deliver, say, show, show_json
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import unused_name

Labels = Annotated[str | None, Option(metavar="COLUMN", help="A column of known states, empty where unknown.")]
LOOKS_AHEAD = "these labels look ahead: each uses all rows, later ones too"
BACKTEST = ". For a backtest, add --causal"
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
    ahead. With --causal both come from the filter. Other columns and the order of the rows are kept. A
    continuous state is given as its mean and standard deviation.

    \b
    hmmkit decode model.json counts.csv -o labelled.csv
    hmmkit decode model.json prices.csv --causal
    hmmkit decode model.json genome.fasta --segments
    """
    from hmmkit.cli import continuous, tables
    from hmmkit.files.labels import label_columns

    check_outputs([output], [model_path, path])
    model, data = inputs.model_and_data(model_path, path, layout, spelling, any_kind=True, labels=labels)
    if data.in_shards:
        if output is None or segments:
            raise ModelError("shards are decoded row by row to Parquet; give -o a new folder or a .parquet file")
        hk.decode(model, data, output, causal=causal, pointwise=pointwise, probabilities=probabilities)
        say(CAUSAL if causal else LOOKS_AHEAD + BACKTEST * bool(data.time))
        return
    probabilities &= not segments
    if isinstance(model, hk.HMM):
        laws = (model.filter if causal else model.smooth)(data) if causal or pointwise or probabilities else None
        added = label_columns(model, None if causal or pointwise else model.viterbi(data), laws, probabilities)
    elif segments and not continuous.has_regimes(model):
        raise ModelError(f"the state of {model_path} is continuous, so it has no runs; leave --segments out")
    else:
        added = continuous.decoded(model, data, causal, pointwise, probabilities)
    say(CAUSAL if causal else LOOKS_AHEAD + BACKTEST * bool(data.time))
    deliver(tables.runs_of(data, added.to_series()) if segments else tables.after_input(data, added, output), output)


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
    import polars as pl

    from hmmkit.cli import tables

    if per not in (None, "sequence", "row", "step") or (as_json and (per or output)):
        raise ModelError("--per takes sequence or row, and --json goes with neither it nor --output")
    check_outputs([output], [model_path, path])
    model, data = inputs.model_and_data(model_path, path, layout, spelling, any_kind=True, labels=labels)
    if per == "sequence":
        deliver(tables.sequence_scores(model, data), output)
    elif per and data.in_shards:
        raise ModelError("--per row takes one file, not shards")
    elif per:
        deliver(tables.after_input(data, model.loglik(data, per="step"), output), output)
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
    from hmmkit.cli import continuous

    check_outputs([output], [model_path, path, future])
    levels = [float(level) for level in names_in(quantiles) if re.fullmatch(r"0?\.\d*[1-9]\d*|[1-9]e-\d+", level)]
    if len(levels) < len(names_in(quantiles)):
        raise ModelError(f"--quantiles takes probabilities between 0 and 1, such as 0.05,0.95, not {quantiles!r}")
    model, data = inputs.model_and_data(model_path, path, layout, spelling, any_kind=True)
    table = None
    if future is not None:
        saved = Layout().with_saved(layout.to_save(data))
        coming = inputs.read(future, saved, spelling, optional=("by", "time"))
        table = coming.table if coming.order is None else coming.table[coming.order]
        steps = steps or int(coming.offsets[1])
    try:
        ahead = model.forecast(data, steps or 10, future=table)
    except DataError as error:
        raise DataError(re.sub(r"\b(future|times)=", "--future", str(error))) from None
    is_hmm = isinstance(model, hk.HMM)
    deliver(ahead.table(levels) if is_hmm else continuous.forecast_table(model, data, ahead, levels), output)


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

    from hmmkit.cli import continuous
    from hmmkit.core.data.libraries import as_column
    from hmmkit.files.labels import beside

    check_outputs([output], [model_path, along])
    if along is not None:
        model, data = inputs.model_and_data(model_path, along, layout, spelling, any_kind=True)
    else:
        model = inputs.load_model(model_path, layout.columns, any_kind=True)[0]
        if needed := inputs.covariates_of(model):
            raise ModelError(f"the model reads the column {needed[0]!r}; give a file that holds it with --along")
        if getattr(getattr(model, "chain", None), "uses_times", False):
            raise ModelError("the model runs in continuous time; give a file of times with --along")
        key = unused_name("sequence", inputs.own_columns(model) or model.columns or ())
        data = hk.Sequences(pl.DataFrame({key: np.repeat(np.arange(1, sequences + 1), length)}), by=key)
    drawn = model.simulate(data, rng=seed)
    table = drawn.observations.drop(key) if along is None and sequences == 1 else drawn.observations
    if isinstance(model, hk.HMM):
        deliver(beside(table, pl.DataFrame({"state": as_column(np.asarray(drawn.states))})), output)
    else:
        deliver(beside(table, continuous.drawn_states(model, drawn)), output)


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
