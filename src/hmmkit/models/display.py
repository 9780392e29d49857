"""Models as small tables, in text and in HTML. Every name is escaped."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.parameters.domains import flat_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.protocols import Chain, Emission
from hmmkit.emissions.by_column import ByColumn
from hmmkit.models.hmm import HMM

MOST_ROWS, MOST_COLUMNS = 24, 12


class Grid(NamedTuple):
    title: str
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]


def printable(name: Any) -> str:
    """A name may come from a file, so control characters are spelt out rather than sent to a terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(name))


def cell_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else printable(value)


def grid_text(grid: Grid) -> str:
    lines = [[cell_text(value) for value in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join([printable(grid.title)] * bool(grid.title) + ["  ".join(line).rstrip() for line in padded])


def grid_html(grid: Grid) -> str:
    def row_html(row: Sequence[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell_text(value))}</{tag}>" for value in row) + "</tr>"

    body = "".join(row_html(row, "td") for row in grid.rows)
    caption = f'<caption style="caption-side: top; text-align: left">{escape(grid.title)}</caption>'
    return f"<table>{caption}<thead>{row_html(grid.header, 'th')}</thead><tbody>{body}</tbody></table>"


def page_html(paragraphs: Sequence[str], grids: Sequence[Grid], notes: Sequence[str]) -> str:
    before, after = ("".join(f"<p>{escape(line)}</p>" for line in lines) for lines in (paragraphs, notes))
    return f"<div>{before}{''.join(map(grid_html, grids))}{after}</div>"


def page_text(paragraphs: Sequence[str], grids: Sequence[Grid], notes: Sequence[str]) -> str:
    blocks = ["\n".join(map(printable, paragraphs)), *map(grid_text, grids), "\n".join(map(printable, notes))]
    return "\n\n".join(filter(None, blocks))


def parameter_name(model: Part, path: Path) -> str:
    """As in "transitions" or "rt.mean": the path, with a column's name for its family and without the plumbing."""
    words: list[str] = []
    for depth, key in enumerate(path):
        owner = model.at(path[: depth - 1]) if depth else None
        if isinstance(owner, ByColumn) and isinstance(key, int):
            column = owner.names[key]
            words[-1] = ",".join(map(str, column)) if isinstance(column, tuple) else str(column)
        elif isinstance(key, int) and (predicted := getattr(model.at(path[: depth + 1]), "parameter", None)):
            several = sum(other.parameter == predicted for other in model.at(path[:depth])) > 1
            words[-1] = predicted + f"[{key}]" * several
        elif isinstance(key, int):
            words[-1] += f"[{key}]"
        elif key == "family" and (hasattr(model.at(path[:depth]), "predictors") or _only_inflation(model, path, depth)):
            continue
        elif depth or not isinstance(model, HMM):
            words.append(key)
    return ".".join(words)


def _only_inflation(model: Part, path: Path, depth: int) -> bool:
    """Whether the part adds zeros to a family that has no `zero` of its own to be confused with."""
    return "zero" in model.at(path[:depth]).parameter_names() and path[-1] != "zero"


def axis_labels(model: Part, path: Path, owner: Part, name: str) -> list[Sequence[Any]]:
    """For each axis of a parameter, what its positions are called."""
    shape = getattr(owner, name).shape
    labels: list[Sequence[Any]] = [range(size) for size in shape]
    if not isinstance(model, HMM | Chain):
        return labels
    listed = {"probs": "symbols", "coefficients": "terms_named", "slopes": "labels"}.get(name, "")
    own = owner.axis_names(name) if hasattr(owner, "axis_names") else getattr(owner, listed, None)
    if own is None and isinstance(model, HMM) and owner is model.emission and name in ("mean", "sd", "cov"):
        own = model.columns
    for axis, size in enumerate(shape):
        if axis in owner.state_axes.get(name, (0,)):
            labels[axis] = (model.states or labels[axis]) if size == model.n_states else labels[axis]
        elif own is not None and len(own) == size:
            labels[axis] = own
    return labels


def entry_names(model: Part, path: Path) -> list[str]:
    """As in "transitions[hot, cold]", for each stored entry of a parameter."""
    value, title = model.at(path), parameter_name(model, path)
    axes = axis_labels(model, path, model.at(path[:-1]), str(path[-1]))
    indices = np.ndindex(value.shape) if isinstance(value, np.ndarray) else zip(*value.tocoo().coords, strict=True)
    places = (", ".join(str(axis[i]) for axis, i in zip(axes, index, strict=True)) for index in indices)
    return [f"{title}[{place}]" if value.ndim else title for place in places]


def is_padding(model: Part, owner: Part, name: str) -> Any:
    """Flat: the zeros that only fill out an array: a linear system's, and the log-odds of staying against staying."""
    entries = flat_entries(value := getattr(owner, name))
    fills = not isinstance(model, HMM | Chain) or (isinstance(owner, Chain) and name == "coefficients")
    if not fills or not isinstance(value, np.ndarray):
        return np.zeros(len(entries), bool)
    return owner.constraint(name).held(value.shape).ravel() & (entries == 0)


def _shown(owner: Part, name: str, values: Any) -> list[Any]:
    is_probability = name in ("transitions", "start", "probs", "p", "weights")
    entries = np.ravel(values).tolist()
    # Rare moves set a chain's timescales, so they keep their digits.
    return [f"{v:.2e}" if 1e-7 < v < 1e-3 else f"{v:.4f}" for v in entries] if is_probability else entries


def parameter_grids(model: Part) -> Iterator[Grid]:
    by_state: dict[str, list[Any]] = {}
    others = []
    for path, owner, name in sorted(model.parameters(), key=lambda found: not isinstance(found[1], Emission)):
        value, title = getattr(owner, name), parameter_name(model, path)
        if value is None or 0 in value.shape or is_padding(model, owner, name).all():
            continue
        labels = axis_labels(model, path, owner, name)
        size = " x ".join(map(str, value.shape))
        if isinstance(model, HMM) and value.shape == (model.n_states,) and owner.state_axes.get(name, (0,)):
            by_state[title] = _shown(owner, name, value[:MOST_ROWS])
        elif not isinstance(value, np.ndarray) or value.size > MOST_ROWS * MOST_COLUMNS:
            others.append(Grid("", [f"{title}: {size} values"], []))
        else:
            rows = np.atleast_2d(value).reshape(-1, value.shape[-1] if value.ndim else 1)
            names = [
                ", ".join(str(axis[i]) for axis, i in zip(labels, index, strict=False))
                for index in np.ndindex(value.shape[:-1])
            ]
            header, cells = list(labels[-1]) if labels else [""], [_shown(owner, name, row) for row in rows]
            if len(header) > MOST_COLUMNS >= len(names):
                header, names, cells = names, header, [list(column) for column in zip(*cells, strict=True)]
            others.append(Grid("", [title, *header], [[label, *row] for label, row in zip(names, cells, strict=True)]))
    if by_state and isinstance(model, HMM):
        yield Grid("", ["state", *by_state], list(zip(model.states[:MOST_ROWS], *by_state.values(), strict=True)))
    yield from others


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'s' * (count != 1)}"


def model_kind(model: Part) -> str:
    """As in "Markov chain of 3 states with Poisson rows"."""
    if isinstance(model, Chain):
        return f"{type(model).__name__} chain of {counted(model.n_states, 'state')}"
    if not isinstance(model, HMM):
        return type(model).__name__
    families = model.emission.values() if isinstance(model.emission, ByColumn) else [model.emission]
    names = dict.fromkeys(type(family).__name__ for family in families)
    return f"{model_kind(model.chain)} with {', '.join(names)} rows"


def model_html(model: Part) -> str:
    """A model's parameters as tables, for a notebook."""
    return page_html([model_kind(model)], list(parameter_grids(model)), [])


def table_page(table: Any) -> tuple[list[str], list[Grid], list[str]]:
    """The first rows of a Polars table."""
    more = [f"{len(table) - MOST_ROWS:,} more rows are in .table()"] * (len(table) > MOST_ROWS)
    return [], [Grid("", table.columns, table.head(MOST_ROWS).rows())], more


def table_html(table: Any) -> str:
    return page_html(*table_page(table))
