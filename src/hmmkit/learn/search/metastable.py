"""Starting an HMM of symbols from the metastable sets of the symbols' own chain (Noé et al., 2013)."""

from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.errors import ModelError
from hmmkit.core.names import sorted_names
from hmmkit.emissions.categorical import Categorical
from hmmkit.kinetics.matrices import submatrix
from hmmkit.kinetics.paths import count_moves
from hmmkit.kinetics.pcca import MetastableSets, pcca
from hmmkit.learn.observed import ChainFit, counted_chain, largest_connected, normalised_counts
from hmmkit.models.hmm import HMM

# EM cannot revive a zero, so this share of each state's output is spread over all symbols.
SPREAD = 1e-3
# The default search leaves this start out beyond these sizes, where it stops being cheap.
MOST_STATES, MOST_SYMBOLS = 64, 10_000


def _outputs(sets: MetastableSets, kept: Ints, n_symbols: int) -> Floats:
    probs = np.full((len(sets.stationary), n_symbols), SPREAD / n_symbols)
    probs[:, kept] += (1 - SPREAD) * sets.distributions
    return probs


def _moves(sets: MetastableSets) -> Floats:
    """The coarse matrix, made positive and reversible."""
    flows = np.maximum(sets.stationary, 1e-6)[:, None] * np.maximum(sets.transitions, 0)
    flows = flows + flows.T
    totals = flows.sum(1)
    leaving = max(1 - np.trace(flows) / totals.sum(), 1e-9)
    return normalised_counts(flows + 0.01 * leaving * np.outer(totals, totals) / totals.sum())


def metastable_start(source: Any, n_states: int, *, lag: int = 1, reversible: bool = True) -> HMM:
    """An HMM to start `fit` from, whose hidden states are the PCCA+ sets of an observed chain.

    `source` is that chain, or its fit, or sequences of symbols from which it is fitted at `lag`.
    """
    if not isinstance(source, Markov | ChainFit):
        source = counted_chain(source, lag, reversible=True)
    chain, left_out = (source.model, source.left_out) if isinstance(source, ChainFit) else (source, ())
    if not isinstance(chain, Markov):
        raise ModelError("a metastable start needs a chain of order 1")
    if lag not in (1, chain.lag):
        raise ModelError(f"the chain has lag {chain.lag}, so it cannot give a start at lag {lag}")
    sets, own = chain.pcca(whole_number("n_states", n_states)), chain.states or tuple(range(chain.n_states))
    symbols = sorted_names((*own, *left_out)) if left_out else own
    number = {symbol: code for code, symbol in enumerate(symbols)}
    probs = _outputs(sets, np.array([number[name] for name in own]), len(symbols))
    return HMM(Markov(_moves(sets), reversible=reversible, lag=chain.lag), Categorical(probs, symbols))


def metastable_starts(data: Any, chain: Any, emission: Any, prepared: Any) -> list[HMM]:
    """What the default search takes from here: one start for a plain Categorical template, and otherwise none."""
    codes = getattr(prepared, "for_emission", None)
    if type(emission) is not Categorical or not isinstance(codes, np.ndarray) or not emission.open_parameters():
        return []
    size, n_states = len(emission.symbols), chain.n_states
    if not 1 < n_states <= min(size, MOST_STATES) or size > MOST_SYMBOLS:
        return []
    counts = count_moves(read_only(codes, np.int64), data.offsets, data.weights, size, 1)
    # Averaging the two directions is biased, but it is reversible at once, and this is only a start.
    counts = counts + counts.T
    kept = largest_connected(counts)
    try:
        sets = pcca(normalised_counts(submatrix(counts, kept)), n_states, crispest=False)
    except (ModelError, np.linalg.LinAlgError):
        return []
    moves, outputs = chain.guess(prepared.for_chain, _moves(sets)), emission.filled(probs=_outputs(sets, kept, size))
    return [HMM(moves, outputs, prepared.columns.keys)]
