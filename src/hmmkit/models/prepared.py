"""Data checked and packed for one structure of model. A fit builds this once and reuses it at every update."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError
from hmmkit.core.protocols import Chain, Emission
from hmmkit.core.terms import Table, Term
from hmmkit.core.trellis import Expectation, Graph, Trellis
from hmmkit.engine import engine_on
from hmmkit.models.cut import exact_expectation, settled
from hmmkit.models.labelled import counted
from hmmkit.models.memory import folded, widened, with_histories

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


def modelled_columns(data: Sequences, chain: Chain, emission: Emission, names: tuple[str, ...] | None) -> Columns:
    """The named columns or, with no names, all that nothing else reads."""
    names = emission.column_names or names
    if names is None and data.names is not None:
        covariates = {*chain.covariate_names(), *emission.covariate_names()}
        names = tuple(name for name in data.names if name not in covariates)
    return Columns.named(data, names)


def state_codes(chain: Chain, distinct: list[Hashable], codes: Ints, data: Sequences) -> Ints:
    """Each row's state number, from its name or number, or K where it is unknown."""
    number: dict[Hashable, int] = {state: state for state in range(chain.n_states)}
    number |= {name: state for state, name in enumerate(chain.states or ())}
    known = np.array([number.get(value, chain.n_states if is_missing(value) else -1) for value in distinct])
    if (known < 0).any():
        row = int(np.argmax((known < 0)[codes]))
        states = list(chain.states or range(chain.n_states))
        raise DataError(f"{data.where(row)}: {distinct[codes[row]]!r} is not one of the model's states {states!r:.200}")
    return read_only(known[codes], np.int64)


def state_term(graph: Graph, codes: Ints, weights: Floats) -> Table:
    """Evidence that weighs the user's states by `weights[code]`. The code past the last says nothing."""
    values = log(np.vstack([weights, np.ones(weights.shape[1])]))
    return Table(codes, read_only(values if graph.visible is None else values[:, graph.visible]))


class Prepared:
    """The chain and the emission may be templates, as long as they have been adapted to the data."""

    labels: Ints | None = None
    _all_labelled = False
    ages_needed: Any = 0  # by the last E-step of a semi-Markov chain

    def __init__(self, data: Sequences, chain: Chain, emission: Emission, names: tuple[str, ...] | None) -> None:
        self.data = data
        self.engine: Any = engine_on(data.device)
        self.columns = modelled_columns(data, chain, emission, names)
        self.for_emission = emission.prepare(self.columns)
        self.memory = emission.memory
        self.hints: dict[Any, Any] = {}
        self.for_chain = chain.observing(chain.prepare(data), self.columns)
        if data.labels is not None:
            self.labels = state_codes(chain, *data.labels, data)
            self._all_labelled = data.device == "cpu" and self.labels.max() < chain.n_states

    def trellis(self, model: "HMM", ending: bool = True) -> Trellis:
        """Without `ending`, a constraint on the final state is left out, as a filter must."""
        terms = model.emission.terms(self.for_emission)
        return self._lowered(model, model.chain.graph(self._for_graph(model, terms, ending)), terms, ending)

    def _for_graph(self, model: "HMM", terms: list[Term], ending: bool) -> Any:
        return settled(model.chain, self, lambda graph: self._lowered(model, graph, terms, ending))

    def _lowered(self, model: "HMM", graph: Graph, terms: list[Term], ending: bool) -> Trellis:
        if self.memory:
            graph = with_histories(graph, self.memory)
            terms = [widened(term, graph.n_columns) for term in terms]
        if self.labels is not None:
            terms = [*terms, state_term(graph, self.labels, np.eye(model.n_states))]
        if ending and (final := model.chain.final_weights()) is not None:
            codes = np.ones(self.data.n_rows, np.int64)
            codes[self.last_rows()] = 0
            terms = [*terms, state_term(graph, read_only(codes, np.int64), final[None])]
        return Trellis(graph, terms, self.data.offsets, self.data.weights, self.hints)

    def afresh(self) -> "Prepared":
        """The same packed data, without what the engine has learned of earlier models."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, hints={}, ages_needed=0)
        return twin

    def last_rows(self) -> Ints:
        return self.data.offsets[1:] - 1

    def evidence_rows(self, model: "HMM", begins: Ints | None = None) -> float:
        """The number of rows that give evidence, from `begins` on in each sequence, counted with its weight."""
        data, emission, blank = self.data, model.emission, []
        for begin in range(0, data.n_rows, 2**18):
            rows = np.arange(begin, min(begin + 2**18, data.n_rows))
            features = np.asarray(emission.features(self.for_emission, rows), float)
            blank.append(rows[np.isnan(features).all(1) & bool(features.shape[1])])
        missing = np.concatenate(blank)
        firsts = np.maximum(data.offsets[:-1] + emission.look_back, 0 if begins is None else begins)
        sequence = data.offsets.searchsorted(missing, "right") - 1
        later = np.bincount(sequence[missing >= firsts[sequence]], minlength=len(data))
        counts = np.maximum(data.offsets[1:] - firsts, 0) - later
        return int(counts.sum()) if data.weights is None else float(counts @ data.weights)

    def logliks(self, model: "HMM") -> Floats:
        return self.engine.logliks(self.trellis(model))

    def viterbi(self, trellis: Trellis) -> Ints:
        """(T,) states of the graph."""
        if trellis.graph.column is not None and self.data.device == "cpu":
            from hmmkit.models.pruned import pruned_viterbi

            if (path := pruned_viterbi(trellis)) is not None:
                return path
        return self.engine.viterbi(trellis)

    def total(self, logliks: Floats) -> float:
        weights = self.data.weights
        if weights is None:
            return logliks.item() if len(logliks) == 1 else float(logliks.sum())
        return float(weights[weights > 0] @ logliks[weights > 0])

    def loglik(self, model: "HMM") -> float:
        return self.total(self.engine.logliks(self.trellis(model)))

    def expect(self, model: "HMM", seed: int | None = None) -> tuple[float, Statistics]:
        """The E-step: the log-likelihood, and statistics that add across any split of the sequences.

        With a `seed`, the statistics are those of one path drawn from the posterior.
        """
        terms = model.emission.terms(self.for_emission)

        def run(graph: Graph) -> Expectation:
            trellis = self._lowered(model, graph, terms, True)
            found = counted(trellis, self.labels) if self.labels is not None and self._all_labelled else None
            if found is None:
                found = self.engine.expect(trellis) if seed is None else self.engine.expect_sampled(trellis, seed)
            return folded(found, graph, terms, self.memory) if self.memory else found

        # One drawn path cannot show that a semi-Markov cut is deep enough, so for a draw it is settled beforehand.
        if seed is None:
            found, for_graph = exact_expectation(model.chain, self, run)
        else:
            found = run(model.chain.graph(for_graph := self._for_graph(model, terms, True)))
        return self.total(found.logliks), {
            "chain": model.chain.statistics(for_graph, found.start, found.moves),
            "emission": model.emission.statistics(self.for_emission, found.sums[: len(terms)]),
        }
