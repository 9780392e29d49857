"""Fitting a chain to sequences whose states are seen."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.arrays import Floats, Ints, Seed, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, FitWarning, ModelError
from hmmkit.core.names import sorted_names
from hmmkit.core.parameters.domains import with_entries
from hmmkit.kinetics.classes import class_labels
from hmmkit.kinetics.matrices import Matrix, dense, flat, is_dense, positions, submatrix
from hmmkit.kinetics.paths import count_moves
from hmmkit.kinetics.reversible import best_reversible
from hmmkit.learn.estimate import Estimate, as_function
from hmmkit.learn.lagged import check_lag, unlagged


@dataclass(frozen=True, eq=False, repr=False)
class ChainFit:
    """A chain fitted to observed states. `loglik` is that of the counted moves, given the rows that they start from."""

    model: Any
    loglik: float
    counts: Any  # shaped like the transitions
    left_out: tuple[Hashable, ...]  # the states seen outside the largest connected set
    share_kept: float  # of the counted moves
    overlap: int  # how many counted moves cover each stretch of time

    @property
    def n_params(self) -> int:
        """The number of free transition probabilities, those of moves never seen among them."""
        size = self.model.n_states
        if getattr(self.model, "reversible", False):
            return size * (size + 1) // 2 - 1
        return size ** (self.counts.ndim - 1) * (size - 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion, with overlapping moves counted once."""
        return 2 * self.n_params - 2 * self.loglik / self.overlap

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with overlapping moves counted once."""
        return float(np.log(self.counts.sum() / self.overlap) * self.n_params - 2 * self.loglik / self.overlap)

    def stat(self, function: Callable[[Any], Any], level: float = 0.95, draws: int = 500, rng: Seed = 0) -> Estimate:
        """The posterior mean, sd and interval of any function of the chain. Overlapping moves are counted once."""
        from hmmkit.learn.gibbs.observed import chain_draws, for_drawing

        function = as_function(function, self.model)
        drawn = chain_draws(for_drawing(self), np.random.default_rng(rng))
        return Estimate.of_draws([function(next(drawn)) for _ in range(whole_number("draws", draws))], level)

    def __repr__(self) -> str:
        from hmmkit.learn.describe import chain_fit_page
        from hmmkit.models.display import page_text

        return page_text(*chain_fit_page(self))

    def _repr_html_(self) -> str:
        from hmmkit.learn.describe import chain_fit_page
        from hmmkit.models.display import page_html

        return page_html(*chain_fit_page(self))


def observed_states(data: Sequences, column: str | None) -> tuple[tuple[Hashable, ...], Ints]:
    """The states seen, in order, and each row's position among them: one past the last where it is missing."""
    columns = Columns(data, None if column is None else (column,))
    if columns.width != 1:
        raise DataError(f"the data has {columns.width} columns, but states are one column; name it with column=")
    if ready := columns.indices(2**22):
        seen = np.zeros(ready[1] + 1, bool)
        seen[ready[0]] = True
        codes = ready[0] if seen.all() else (np.cumsum(seen) - 1)[ready[0]]
        return tuple(np.flatnonzero(seen).tolist()), read_only(codes, np.int64)
    distinct, codes = columns.symbols()
    names = sorted_names(distinct)
    number = {name: state for state, name in enumerate(names)}
    return names, read_only(np.array([number.get(value, len(names)) for value in distinct])[codes], np.int64)


def largest_connected(counts: Matrix) -> Ints:
    """The communicating class with the most states, and among equals the most moves. Empty if none has a move."""
    if is_dense(counts) and len(counts) <= 64:
        # Squaring a small matrix costs less than importing SciPy's graph routines.
        reach = (counts > 0) + np.eye(len(counts))
        for _ in range(len(counts).bit_length()):
            reach = np.minimum(reach @ reach, 1)
        labels = (reach * reach.T).argmax(1)
    else:
        labels = class_labels(counts)
    if not labels.any():
        return np.arange(len(labels) if counts.sum() else 0)
    source, target = positions(counts)
    inside = np.bincount(labels[source], flat(counts) * (labels[source] == labels[target]), labels.max() + 1)
    best = np.lexsort((-inside, -np.bincount(labels)))[0]
    return np.flatnonzero((labels == best) & (inside[best] > 0))


def normalised_counts(counts: Matrix) -> Matrix:
    source = positions(counts)[0]
    return with_entries(counts, flat(counts) / np.bincount(source, flat(counts))[source])


def both_ways(counts: Matrix) -> Matrix:
    """The same counts, with an entry stored for the reverse of every move."""
    if is_dense(counts):
        return counts
    paired = (counts + 1j * counts.T).tocsr().sorted_indices()
    return with_entries(paired, paired.data.real.copy())


def fit_chain(
    data: Any,
    *,
    lag: int = 1,
    order: int = 1,
    reversible: bool = False,
    stride: int = 1,
    column: str | None = None,
    connected: bool = True,
) -> ChainFit:
    """Fit a Markov chain to observed states by maximum likelihood. States are any hashable values, and may be missing.

    Moves are counted between all rows `lag` apart, or from every `stride`-th row of each lag. An `order` above 1 gives
    a `HigherOrder`. The chain is fitted on the largest set of states that all reach each other; a FitWarning and
    `.left_out` name the rest. `connected=False` keeps every state, and one that is never left is then absorbing.
    Beyond 1,000 states, the counts and the transitions are sparse.
    """
    found = counted_chain(data, lag, reversible, column, order, stride, connected)
    if found.left_out:
        warnings.warn(_disconnected(found.model.n_states, found.left_out, found.share_kept), FitWarning, stacklevel=2)
    return found


def counted_chain(
    data: Any, lag: int, reversible: bool, column: Any = None, order: int = 1, stride: int = 1, connected: bool = True
) -> ChainFit:
    """`fit_chain` without its warning. A filter would silence that in every thread of the process."""
    data, order = unlagged(data), whole_number("order", order)
    check_lag(data, lag, stride, order)
    if reversible and (order > 1 or not connected):
        raise ModelError("a reversible chain is of order 1, and needs connected=True")
    names, codes = observed_states(data, column)
    if not names:
        raise DataError("every value is missing, so there are no states")
    counts = count_moves(codes, data.offsets, data.weights, len(names), lag, stride)
    if not (total := counts.sum()):
        raise DataError(f"no two rows {lag:,} apart both have a state, so no move is ever seen")
    kept = largest_connected(counts) if connected else np.arange(len(names))
    if not len(kept):
        raise DataError(
            "the counts are disconnected: no state is ever returned to, so there is no connected set to fit. "
            "Give connected=False to keep one-way moves. Continuous values must first be put into bins"
        )
    left_out: tuple[Hashable, ...] = ()
    if len(kept) < len(names):
        renumbered = np.full(len(names) + 1, len(kept))
        renumbered[kept] = np.arange(len(kept))
        left_out = tuple(names[state] for state in np.flatnonzero(renumbered[:-1] == len(kept)))
        names, codes = tuple(names[state] for state in kept), read_only(renumbered[codes], np.int64)
        counts = submatrix(counts, kept)
    share = float(counts.sum() / total) if left_out else 1.0
    counts = both_ways(counts) if reversible else counts
    transitions = best_reversible(counts) if reversible else normalised_counts(_with_absorbing(counts))
    firsts = np.bincount(codes[data.offsets[:-1]], data.weights, len(names) + 1)[:-1]
    start = firsts / firsts.sum() if firsts.any() else np.full(len(names), 1 / len(names))
    settings = {"start": start, "states": None if names == tuple(range(len(names))) else names, "lag": int(lag)}
    if order == 1:
        # Built from a template, so that a move that was never seen is not a forbidden one.
        model = Markov(1, reversible=bool(reversible)).with_values(transitions=transitions, **settings)
        if not is_dense(counts) and counts.nnz < transitions.nnz:
            counts = with_entries(transitions, counts[positions(transitions)])
        loglik = weighted_log_sum(flat(counts), flat(transitions))
    else:
        model, counts = _higher_order(data, codes, transitions, order, stride, settings)
        loglik = weighted_log_sum(counts, model.transitions)
    return ChainFit(model, loglik, counts, left_out, share, -(-lag // stride))


def _disconnected(n_kept: int, left_out: tuple[Hashable, ...], share: float) -> str:
    shown = ", ".join(map(repr, left_out[:10])) + ", ..." * (len(left_out) > 10)
    return (
        f"the counts are disconnected: the chain covers the largest connected set, {n_kept:,} of "
        f"{n_kept + len(left_out):,} states with {share:.2%} of the moves. Left out: {shown}"
    )


def _with_absorbing(counts: Matrix) -> Matrix:
    if not (stuck := counts.sum(1) == 0).any():
        return counts
    if is_dense(counts):
        return counts + np.diag(stuck)
    from scipy.sparse import diags_array

    return (counts + diags_array(stuck, dtype=float)).tocsr().sorted_indices()


def _higher_order(
    data: Sequences, codes: Ints, first_order: Matrix, order: int, stride: int, settings: dict[str, Any]
) -> tuple[Any, Floats]:
    """A history that was never seen moves as its longest ending that was."""
    from hmmkit.chains.higher_order import HigherOrder

    size = first_order.shape[0]
    template, laws = HigherOrder(size, order=order), [dense(first_order)]
    for length in range(2, order + 1):
        counts = count_moves(codes, data.offsets, data.weights, size, settings["lag"], stride, length)
        laws.append(ratio(counts, counts.sum(1, keepdims=True), np.tile(laws[-1], (size, 1))))
    shape = template.transitions.shape
    model = template.with_values(transitions=laws[-1].reshape(shape), opening=np.concatenate(laws[:-1]), **settings)
    return model, counts.reshape(shape)
