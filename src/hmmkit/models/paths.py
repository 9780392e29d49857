"""Queries about whole paths, and the recursions' messages, translated between the graph's states and the user's."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio, read_only
from hmmkit.core.data.forms import factorise, form_of
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ImpossibleRow, ModelError
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine.seams import SAFE
from hmmkit.models.cut import exact_best
from hmmkit.models.impossible import impossible
from hmmkit.models.prepared import Prepared, state_codes

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

MAX_RANKED_CELLS = 2**30


class BestPath(NamedTuple):
    states: Any
    logprob: float  # log p(path, data)
    probability: float  # p(path | data)


class Messages(NamedTuple):
    """alpha * beta is the smoothed law, and the product of `scale` is the likelihood."""

    alpha: Floats
    beta: Floats
    scale: Floats


def ask(model: "HMM", prepared: Prepared, query: Callable[..., Any], trellis: Trellis, *arguments: Any) -> Any:
    """Run an engine's query, and name an impossible row in the user's terms."""
    try:
        return query(trellis, *arguments)
    except ImpossibleRow as error:
        n_rules = len(trellis.terms) - len(model.emission.terms(prepared.for_emission))
        raise impossible(model, trellis, error.row, prepared.data.where(error.row), n_rules) from None


def laws(model: "HMM", prepared: Any, query: str) -> Any:
    """The answer to "filter" or "smooth", in the data's own form."""
    if (data := prepared.data).in_shards:
        return prepared.table(model, query)
    run, trellis = getattr(prepared.engine, query), prepared.trellis(model, query == "smooth")
    run = partial(run, by_column=True) if data.wraps_columns else run
    return data.wrap(ask(model, prepared, run, trellis), model.states)


def shown_path(graph: Graph, path: Ints) -> Ints:
    return path if graph.is_plain else graph.shown_as[path]


def viterbi(model: "HMM", prepared: Prepared) -> Ints:
    def search(trial: Prepared) -> tuple[Ints, Ints]:
        trellis = trial.trellis(model)
        path = shown_path(trellis.graph, ask(model, trial, trial.viterbi, trellis))
        return path[None], path

    return exact_best(model.chain, prepared, search, prepared.data.offsets)


def best_paths(model: "HMM", prepared: Prepared, count: int) -> list[list[BestPath]]:
    from hmmkit.engine import details

    whole, found = prepared.trellis(model), []

    def search(sequence: int, trial: Prepared) -> tuple[Ints, Any]:
        trellis = whole if trial is prepared else trial.trellis(model)
        length = int(trellis.offsets[sequence + 1] - trellis.offsets[sequence])
        kept = min(count, model.n_states ** min(length, 64))
        if kept * length * trellis.graph.size > MAX_RANKED_CELLS:
            raise ModelError(f"count is {count:,}; count x rows x states may be at most {MAX_RANKED_CELLS:,}")
        paths, logprobs = ask(model, trial, details.best_paths, trellis, sequence, kept)
        paths = shown_path(trellis.graph, paths)
        return paths, zip(model.state_names(paths), logprobs.tolist(), strict=True)

    for sequence, (loglik, length) in enumerate(
        zip(prepared.engine.logliks(whole), np.diff(whole.offsets), strict=True)
    ):
        ranked = exact_best(model.chain, prepared, partial(search, sequence), np.array([0, length]))
        found.append([BestPath(path, logprob, float(np.exp(logprob - loglik))) for path, logprob in ranked])
    return found


def path_logprob(model: "HMM", prepared: Prepared, path: Any) -> float:
    """As labels, the path rules out every other state, and whatever else the graph's states hold is summed over."""
    codes, labels, unknown = _path_codes(model, path, prepared.data), prepared.labels, model.n_states
    if labels is not None:
        if ((codes != labels) & (codes != unknown) & (labels != unknown)).any():
            return -np.inf
        codes = read_only(np.minimum(codes, labels), np.int64)
    labelled = copy(prepared)
    labelled.labels = codes
    return labelled.loglik(model)


def _path_codes(model: "HMM", path: Any, data: Sequences) -> Ints:
    form = form_of(path)
    values = form.values if form.names is None else np.stack([form.column(name) for name in form.names], 1)
    if len(values) not in (data.n_given, data.n_rows):
        raise DataError(f"the path has {len(values)} rows, but the data has {data.n_given}")
    if values.ndim == 2 and values.shape[1] == model.n_states and not isinstance(model.states[0], tuple):
        values = model.state_names(values.argmax(1))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    distinct, codes = factorise(values)
    # A path as long as the rows with their holes filled, as `best_paths` gives, is in sorted order already.
    known = data.sorted_codes(distinct, codes) if len(values) == data.n_given else (distinct, codes)
    return state_codes(model.chain, *known, data)


def pair_probabilities(model: "HMM", prepared: Prepared) -> Floats:
    from hmmkit.engine import details

    trellis = prepared.trellis(model)
    moves, on_cpu = trellis.graph.moves, prepared.data.device == "cpu"
    if on_cpu and trellis.graph.is_plain and isinstance(moves, np.ndarray) and moves.min() >= SAFE:
        laws = [ask(model, prepared, query, trellis) for query in (prepared.engine.filter, prepared.engine.smooth)]
        return details.pairs_from_laws(moves, *laws)
    return ask(model, prepared, details.pair_probabilities, trellis)


def messages(model: "HMM", prepared: Prepared, trellis: Trellis, sequence: int) -> Messages:
    """Where several of the graph's states show as one, its beta is their average, weighted by alpha."""
    from hmmkit.engine import details

    graph = trellis.graph
    alpha, beta, scale = ask(model, prepared, details.messages, trellis, sequence)
    if graph.is_plain:
        return Messages(alpha, beta, scale)
    shown = graph.shown(alpha)
    unweighted = graph.shown(beta) / np.bincount(graph.shown_as)
    return Messages(shown, ratio(graph.shown(alpha * np.where(alpha > 0, beta, 0)), shown, unweighted), scale)
