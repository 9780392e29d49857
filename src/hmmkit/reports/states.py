"""What each state means and how long it lasts, in words and in a table."""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio
from hmmkit.learn.result import Fit
from hmmkit.learn.uncertainty import MOST_PARAMETERS
from hmmkit.models.display import Grid, counted
from hmmkit.models.forecast.law import is_angular
from hmmkit.models.hmm import HMM
from hmmkit.plot.continuous import smoothed
from hmmkit.plot.rows import InOrder, Variable
from hmmkit.plot.structure import MOST_CELLS, moves_of
from hmmkit.plot.style import palette
from hmmkit.reports.markup import paragraphs, table, text

MOST_DESCRIBED, MOST_TABULATED = 12, 200


class Profile(NamedTuple):
    """One column in every state: a cell of the table, and a phrase."""

    cells: list[str]
    phrases: list[str]


def number(value: float, spread: float = np.inf) -> str:
    """Three digits, or as many as it takes to tell apart values that differ by a tenth of `spread`."""
    if np.isnan(value):
        return "unknown"
    digits = min(int(np.log10(abs(value) / spread)) + 3, 15) if 0 < spread < abs(value) < np.inf else 3
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 and spread >= 10 else f"{value:,.{digits}g}"


def _ranked(values: Floats, state: int, least: str, most: str) -> str:
    if len(values) < 2 or not np.isfinite(values).all() or not np.ptp(values):
        return ""
    return f" (the {least})" if values.argmin() == state else f" (the {most})" * int(values.argmax() == state)


def _profile(own: Variable, laws: Floats) -> Profile:
    """From the rows themselves, weighed by their probability of the state, so that it serves every family."""
    symbols, values = own.symbols() or (None, own.numbers())
    seen = ~np.isnan(values)
    values, laws = values[seen], laws if seen.all() else laws[seen]
    totals, states = laws.sum(0), range(laws.shape[1])
    if symbols is not None:
        shares = [ratio(np.bincount(values.astype(int), laws[:, k], len(symbols)), totals[k]) for k in states]
        likeliest = ([(symbols[m], law[m]) for m in np.argsort(-law)[:3] if law[m] >= 0.005] for law in shares)
        cells = [", ".join(f"{symbol!r} ({share:.0%})" for symbol, share in top) for top in likeliest]
        return Profile(cells, [f"{own.title} is most often {cell}" for cell in cells])
    if is_angular(own.family):
        arrow = ratio(np.exp(1j * values) @ laws, totals)
        cells = [f"{np.angle(a):.2f} (resultant length {abs(a):.2f})" for a in arrow]
        return Profile(cells, [f"{own.title} points towards {cell}" for cell in cells])
    mean = ratio(values @ laws, totals, np.nan)
    sd = np.sqrt(ratio(np.array([(values - mean[k]) ** 2 @ laws[:, k] for k in states]), totals, np.nan))
    # The mean is what tells the states apart, unless it moves less than the spread does.
    by_mean = np.ptp(mean) > 0.5 * np.ptp(sd)
    phrases = [
        f"{own.title} averages {number(mean[k], sd[k])}{_ranked(mean, k, 'lowest', 'highest') * int(by_mean)} with sd "
        f"{number(sd[k])}{_ranked(sd, k, 'steadiest', 'most variable') * int(sd.max() > 1.3 * sd.min())}"
        for k in states
    ]
    return Profile([f"{number(mean[k], sd[k])} ± {number(sd[k])}" for k in states], phrases)


def _own_stays(model: HMM) -> Floats | None:
    """The mean length of a stay, if the chain says so without data."""
    chain = model.chain
    if hasattr(chain, "stay") or hasattr(chain, "rates"):
        return np.asarray(chain.lifetimes)
    if getattr(getattr(chain, "transitions", None), "ndim", 0) == 2:
        return _mean_stay(chain, chain.transitions.diagonal())
    return None


def _mean_stay(chain: Any, staying: Floats) -> Floats:
    """In rows. A step may span several, and a stay can end at any of them."""
    return ratio(1.0, 1 - staying ** (1 / getattr(chain, "lag", 1)), np.inf)


def _stays(fit: Fit | None, model: HMM, matrix: Floats | None) -> list[str]:
    stays, ends = _own_stays(model), np.full((2, model.n_states), np.nan)
    if stays is None:
        staying = np.full(model.n_states, np.nan) if matrix is None else matrix.diagonal()
        stays = _mean_stay(model.chain, staying)
    elif fit is not None and fit.n_params <= MOST_PARAMETERS and (finite := np.isfinite(stays)).any():
        # The rate of leaving stays finite near a boundary, where the length of a stay does not.
        leaving = fit.stat(lambda varied: 1 / np.asarray(_own_stays(varied))[finite])
        ends[:, finite] = ratio(1.0, np.maximum([leaving.high, leaving.low], 0), np.inf)
    spans = [f" ({number(low)} to {number(high)})" * int(low < high) for low, high in ends.T]
    return ["for ever" if stay == np.inf else number(stay) + span for stay, span in zip(stays, spans, strict=True)]


def _unit(model: HMM, rows: InOrder) -> str:
    if hasattr(model.chain, "rates"):
        return str(model.chain.unit if rows.times is not None and rows.times.dtype.kind in "mM" else "units of time")
    step = str(rows.whole.step or "")
    if not step[-1:].isalpha():
        return "rows"
    return step[2:] + "s" if step.startswith("1 ") else f"steps of {step}"


def given_rows(values: Floats, rows: InOrder) -> Floats:
    """Without the rows that stand for holes in time."""
    return values if rows.inserted is None else values[~rows.inserted]


def stay_begins(path: Ints, rows: InOrder) -> Ints:
    begins = np.append(True, path[1:] != path[:-1])
    begins[rows.offsets[:-1]] = True
    return np.flatnonzero(begins)


def states_section(fit: Fit | None, model: HMM, rows: InOrder, laws: Floats, path: Ints, shown: list[Variable]) -> str:
    size, shares, unit = model.n_states, given_rows(laws, rows).mean(0), _unit(model, rows)
    profiles = [_profile(own, laws[:, :MOST_TABULATED]) for own in shown]
    matrix = moves_of(model, rows, None, MOST_CELLS).matrix if size <= MOST_CELLS else None
    stays, begins = _stays(fit, model, matrix), stay_begins(path, rows)
    visits, onward = np.bincount(path[begins], minlength=size), None if matrix is None else matrix * (1 - np.eye(size))
    items, cells = [], []
    for k, (name, colour) in enumerate(zip(model.states[:MOST_TABULATED], palette(size), strict=False)):
        following = None if onward is None or not onward[k].any() else model.states[onward[k].argmax()]
        cells.append([name, f"{shares[k]:.1%}", stays[k], f"{visits[k]:,}", following, *(p.cells[k] for p in profiles)])
        lasting = "It is never left" if stays[k] == "for ever" else f"A stay lasts {stays[k]} {unit} on average"
        words = f" holds {shares[k]:.1%} of the rows, in {counted(int(visits[k]), 'stay')}. "
        words += "In it, " + "; ".join(own.phrases[k] for own in profiles) + ". " if profiles else ""
        words += lasting + (
            f", and most often leads to state {following}." if following is not None and size > 2 else "."
        )
        items.append(f'<li style="border-color: {colour}"><strong>State {text(name)}</strong>{text(words)}</li>')
    header = ["state", "share of rows", f"mean stay ({unit})", "stays", "next", *(own.title for own in shown)]
    notes = [
        "Averages, sds and shares are of the rows, each weighed by its probability of the state. "
        "Stays are counted along the most probable path. A range after a stay is its 95% interval."
        + f" The first {MOST_TABULATED} of {size:,} states are listed."
        * (size > MOST_TABULATED)
    ]
    described = f'<ul class="states">{"".join(items)}</ul>' * (size <= MOST_DESCRIBED)
    return described + table(Grid("", header, cells)) + paragraphs(notes, "aside")


def continuous_section(model: Any, rows: InOrder) -> str:
    """For models whose hidden state is a vector, and may have a regime as well."""
    found = smoothed(model, rows)
    mean, sd = (np.reshape(values, (rows.n_rows, -1)) for values in (found.mean, found.sd))
    names = getattr(model, "state_labels", range(mean.shape[1]))[:MOST_TABULATED]
    columns = (mean.min(0), mean.max(0), typical := np.median(sd, 0), mean[-1], sd[-1])
    cells = [[name, *(number(column[at], typical[at]) for column in columns)] for at, name in enumerate(names)]
    header = ["state", "lowest", "highest", "typical error", "at the last row", "its error"]
    parts = paragraphs(["The hidden state is continuous. These are its smoothed estimates."])
    parts += table(Grid("", header, cells))
    if hasattr(found, "regimes"):
        stays = _mean_stay(model.chain, model.chain.transitions.diagonal())
        listed = zip(model.regime_labels, found.regimes.mean(0), stays, strict=True)
        cells = [[name, f"{share:.1%}", number(stay)] for name, share, stay in listed]
        parts += table(Grid("", ["regime", "share of rows", "mean stay (rows)"], cells))
    return parts
