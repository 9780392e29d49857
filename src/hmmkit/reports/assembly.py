"""The report, section by section."""

from typing import Any

import numpy as np

from hmmkit import __version__, plot
from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.atomic import FilePath, replacing
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Part
from hmmkit.learn.describe import choice_lines, headline
from hmmkit.learn.result import Fit
from hmmkit.learn.selection import Selection
from hmmkit.models.display import Grid, counted, model_kind, parameter_grids
from hmmkit.models.hmm import HMM
from hmmkit.models.stream.rows import covariates_of
from hmmkit.plot.continuous import values_alone
from hmmkit.plot.fits import parameter_groups
from hmmkit.plot.misfit import correlogram, one_for_each_step, quantiles
from hmmkit.plot.rows import InOrder, Variable, decoded, inputs_of, model_of, rows_of, variables
from hmmkit.reports.checks import Finding, residual_findings, search_findings, separation_finding
from hmmkit.reports.markup import NOT_APPLICABLE, page, paragraphs, picture, table
from hmmkit.reports.states import continuous_section, given_rows, number, states_section, stay_begins

MOST_COLUMNS, MOST_APART, MOST_ESTIMATES, MOST_INTERVAL_PICTURES = 4, 4, 1000, 6
# Rows times states. The pictures and checks of larger data are of its first rows.
MOST_CELLS = 2**25
CLOSE_UP_STAYS = 100
FAN = "A forecast from the last row, if the model is right."


def report(fit: Any, path: FilePath, *, data: Any = None, title: str | None = None) -> None:
    """Write one HTML page that needs no other file, script or network, about a fit, a selection or a model.

    It says what each state means and how long it lasts, and holds the pictures, the estimates with their intervals,
    the checks and any warnings. A model needs `data`; for a fit, `data` replaces its own in the pictures and checks.
    """
    selected = fit if isinstance(fit, Selection) else None
    source = fit if selected is None else selected.best
    model, fitted = model_of(source), source if isinstance(source, Fit) else None
    if not isinstance(model, Part) or not hasattr(model, "loglik"):
        raise ModelError(f"report needs a fit, a selection or a model, not a {type(fit).__name__}")
    if data is None and fitted is None:
        raise ModelError("a report about a model needs data=; a fit brings its own")
    with replacing(path) as file:
        rows = rows_of(source, data, most_rows=MOST_CELLS // (model.n_states if isinstance(model, HMM) else 32))
        sampled = getattr(source.data if data is None else data, "in_shards", False)
        file.write(_page(title or "Model report", selected, fitted, model, rows, sampled).encode())


def _page(title: str, selected: Selection | None, fit: Fit | None, model: Any, rows: InOrder, sampled: bool) -> str:
    every = variables(model, rows)
    shown, hidden = every[:MOST_COLUMNS], isinstance(model, HMM)
    # A forecast needs the rows to run to the data's end.
    ends = rows.n_rows == rows.whole.n_rows and not sampled
    findings = [] if fit is None else list(search_findings(fit))
    sections = {"Number of states": "" if selected is None else _selection(selected)}
    if hidden:
        laws, path = model.smooth(rows), decoded(model, rows, "viterbi")
        findings += [separation_finding(given_rows(laws, rows))] * (model.n_states > 1)
        sections["The states"] = states_section(fit, model, rows, laws, path, shown)
        sections["The states"] += _state_pictures(model, rows, shown)
        sections["Through time"] = _decoding(model, rows, path, shown, ends)
    else:
        sections["The states"] = continuous_section(model, rows)
        sections["Through time"] = _tracking(model, rows, shown, ends)
    sections["Estimates"] = _estimates(fit, model)
    sections["Checks"] = _checks(fit, model, rows, shown, findings)
    if fit is None:
        size = f"{counted(rows.n_given, 'row')} in {counted(len(rows), 'sequence')}"
        lines = [f"{model_kind(model)}, applied to {size}", f"Log-likelihood {model.loglik(rows):.4f}"]
    else:
        lines = headline(fit) + choice_lines(fit.choice)
    warnings = [f"Warning: {message}" for message in (() if fit is None else fit.warnings)]
    if failed := [finding.check for finding in findings if not finding.passed]:
        warnings.append(f"Some checks deserve a look: {'; '.join(failed)}.")
    limits = [f"Pictures and checks cover the first {rows.n_given:,} rows."] * (rows.n_rows < rows.whole.n_rows)
    limits += [f"The data is in shards. Pictures and checks cover a sample of {rows.n_given:,} rows."] * sampled
    limits += [f"The first {len(shown)} of {len(every)} columns are pictured."] * (len(shown) < len(every))
    opening = paragraphs(lines) + paragraphs(warnings, "warning")
    return page(title, opening + paragraphs([*limits, f"Made by hmmkit {__version__}."], "aside"), sections)


def _selection(selected: Selection) -> str:
    verdict, grids, notes = selected._page()
    curve = picture("The criteria for each number of states.", plot.selection, selected)
    return paragraphs(f"{line}." for line in (*verdict, *notes)) + "".join(map(table, grids)) + curve


def _state_pictures(model: HMM, rows: InOrder, shown: list[Variable]) -> str:
    parts = [
        picture(f"The values of {own.title}, and each state's part.", plot.densities, model, rows, column=own.position)
        for own in shown
    ]
    if model.n_states > 1:
        parts.append(picture("The states and the moves between them.", plot.diagram, model, rows))
        parts.append(picture("The moves from each state to each other.", plot.transitions, model, rows))
    if len(shown) > 1 or hasattr(shown[0].family, "symbols"):
        parts.append(picture("What each state emits.", plot.emissions, model))
    return "".join(parts)


def _decoding(model: HMM, rows: InOrder, path: Ints, shown: list[Variable], ends: bool) -> str:
    # A few long sequences are clearest apart, along their own times.
    apart = len(rows) * len(shown) <= 2 * MOST_APART and len(rows) <= MOST_APART and rows.n_rows > 30 * len(rows)
    pieces, parts = [InOrder(rows, at, at) for at in range(len(rows))] if apart else [rows], []
    # Where the state changes more often than a picture can show, the first rows are shown close up.
    begins = stay_begins(path[: pieces[0].n_rows], pieces[0])
    zoom = slice(0, begins[CLOSE_UP_STAYS]) if len(begins) > 4 * CLOSE_UP_STAYS else None
    first = f" These are the first {zoom.stop:,} rows." if zoom else ""
    for piece in pieces:
        for own in shown:
            caption = f"The most probable state of each row, behind {own.title}. It is judged from later rows too."
            if zoom is None or not hasattr(own.family, "symbols"):
                parts.append(picture(caption, plot.shaded, model, piece, column=own.position))
            if zoom and piece is pieces[0]:
                parts.append(picture(caption + first, plot.shaded, model, piece, column=own.position, rows=zoom))
    if model.n_states > 1:
        parts.append(picture("The probability of each state, given all rows.", plot.probabilities, model, pieces[0]))
        caption = "Three ways to label the rows. Only the filter does not look ahead, so only it suits a backtest."
        parts.append(picture(caption + first, plot.decoders, model, pieces[0], rows=zoom))
    # A semi-Markov forecast tracks every age of a stay through all the rows.
    is_quick = rows.n_rows <= 20_000 or not hasattr(model.chain, "stay")
    if is_quick and not covariates_of(model) and ends and (apart or len(rows) == 1):
        parts.append(picture(FAN, _fan, model, pieces[0]))
    return "".join(parts)


def _fan(model: Any, rows: InOrder, ax: Any) -> None:
    ahead = model.forecast(rows, int(np.clip(rows.n_rows // 5, 2, 24)))
    plot.forecast(ahead[0] if isinstance(ahead, list) else ahead, rows, ax=ax)


def _tracking(model: Any, rows: InOrder, shown: list[Variable], ends: bool) -> str:
    parts = [picture(f"The values of {own.title}.", values_alone, rows, own) for own in shown]
    for name in getattr(model, "state_labels", [0])[:MOST_COLUMNS]:
        parts.append(picture(f"State {name}, given all rows.", plot.tracked, model, rows, state=name))
    if hasattr(model, "regime_labels"):
        parts.append(picture("The probability of each regime, given all rows.", plot.regimes, model, rows))
        parts.append(picture("The regimes and the moves between them.", plot.diagram, model))
    if not inputs_of(model) and len(rows) == 1 and ends:
        parts.append(picture(FAN, _fan, model, rows))
    return "".join(parts)


def _estimates(fit: Fit | None, model: Any) -> str:
    if fit is None:
        return "".join(map(table, parameter_grids(model)))
    summary = fit.summary()
    header = ["parameter", "estimate", "standard error", "95% low", "95% high", "note"]
    cells = [[number(v, row.se or np.inf) if isinstance(v, float) else v for v in row] for row in summary.rows]
    notes = [f"{note}." for note in summary.notes if not note.startswith("Warning")]
    notes += [f"The first {MOST_ESTIMATES:,} of {len(cells):,} are listed."] * (len(cells) > MOST_ESTIMATES)
    groups = parameter_groups([row.parameter for row in summary.rows])
    uncertain = [name for name, own in groups.items() if name != "start" and any(summary.rows[at].se for at in own)]
    pictures = (
        picture(f"{name}, with 95% intervals.", plot.intervals, summary, name)
        for name in sorted(uncertain, key=lambda name: len(groups[name]))[:MOST_INTERVAL_PICTURES]
    )
    return table(Grid("", header, cells[:MOST_ESTIMATES])) + paragraphs(notes, "aside") + "".join(pictures)


def _checks(fit: Fit | None, model: Any, rows: InOrder, shown: list[Variable], findings: list[Finding]) -> str:
    """Adds what the residuals show to `findings`."""
    parts = [
        paragraphs(["Residuals put each row on one scale: independent and standard normal, if the model is right."])
    ]
    try:
        residuals = _residuals(model, rows)
    except NOT_APPLICABLE as reason:
        parts, shown = [paragraphs([f"This model has no residuals{':' if str(reason) else '.'} {reason}"], "aside")], []
    for own in shown:
        values, offsets = one_for_each_step(model, residuals[:, own.position], rows.offsets)
        findings += residual_findings(own.title, values, offsets)
        parts.append(picture(f"{own.title}: these should follow the line.", quantiles, values, own.title))
        parts.append(picture(f"{own.title}: these should stay in the band.", correlogram, values, offsets, own.title))
    if fit is not None and len(fit.history) > 1:
        parts.append(picture("The climb of the best start.", plot.convergence, fit))
    cells = [[check, "fine" if passed else "look", words] for check, passed, words in findings]
    return table(Grid("", ["check", "verdict", "finding"], cells), "words") * bool(cells) + "".join(parts)


def _residuals(model: Any, rows: InOrder) -> Floats:
    if not hasattr(model, "residuals"):
        raise NotImplementedError
    return np.reshape(model.residuals(rows), (rows.n_rows, -1))
