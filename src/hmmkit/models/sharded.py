"""A model on data in shards. Each shard first says what it passes to its neighbours, and then works alone."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import reduce
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
import polars as pl

from hmmkit.core.arrays import Floats, Ints, Statistics, add_statistics, log
from hmmkit.core.data.changes import parse
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.sharded import NEEDS_MEMORY, Sharded
from hmmkit.core.data.shards import Shard
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.trellis import Trellis
from hmmkit.engine.borders import BorderEngine, Borders, Passage, Stretches, combined, normalised, passage
from hmmkit.models.cut import has_cut
from hmmkit.models.prepared import Prepared
from hmmkit.models.stream.rows import rows_needed

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


class ShardPrepared(Prepared):
    """One shard, packed for one structure of model."""

    def __init__(self, shard: Shard, model: "HMM", columns: list[str] | None) -> None:
        given = shard.sequences(columns)
        super().__init__(data := Sequences.of(given, model.chain), model.chain, model.emission, model.columns)
        begins = given.offsets[: len(shard.lead_lengths)] + shard.lead_lengths
        if data is not given and len(begins):
            # A hole that follows a lead belongs to this shard.
            begins = np.flatnonzero(~data.inserted)[begins - 1] + 1  # type: ignore[operator]
        self._all_labelled, self.stretches = False, Stretches(data.offsets, begins, shard.leaving)

    def last_rows(self) -> Ints:
        return np.delete(super().last_rows(), self.stretches.leaving)

    def viterbi(self, trellis: Trellis) -> Ints:
        return self.engine.viterbi(trellis)

    def within(self, borders: Borders | None) -> "ShardPrepared":
        if borders is None:
            return self
        joined = copy(self)
        joined.engine = BorderEngine(self.stretches, borders)
        return joined


def _packed(shard: Shard, model: "HMM", key: tuple[str, list[str] | None]) -> ShardPrepared:
    if (prepared := shard.packed.get(key[0])) is None:
        prepared = ShardPrepared(shard, model, key[1])
        shard.packed = {key[0]: prepared}
    return prepared


def _passage(shard: Shard, model: "HMM", key: Any, best: bool, backward: bool) -> Passage:
    prepared = _packed(shard, model, key)
    return passage(prepared.trellis(model), prepared.stretches, best, backward)


def _logliks(shard: Shard, model: "HMM", key: Any, borders: Borders | None, total: bool) -> Any:
    prepared = _packed(shard, model, key).within(borders)
    return prepared.loglik(model) if total else prepared.logliks(model)


def _expect(shard: Shard, model: "HMM", key: Any, borders: Borders | None) -> tuple[float, Statistics]:
    return _packed(shard, model, key).within(borders).expect(model)


def _evidence_rows(shard: Shard, model: "HMM", key: Any) -> float:
    prepared = _packed(shard, model, key)
    begins = prepared.stretches.begins
    return prepared.evidence_rows(model, np.concatenate([begins, prepared.data.offsets[len(begins) : -1]]))


def _by_row(shard: Shard, model: "HMM", key: Any, borders: dict[str, Borders | None], then: Any) -> Any:
    prepared, tables = _packed(shard, model, key), {}
    for query, own in borders.items():
        joined = prepared.within(own)
        table = model.loglik(joined, per="step") if query == "loglik" else getattr(model, query)(joined)
        tables[query] = table[shard.n_lead :]
    return then(shard, tables)


def _only_table(shard: Shard, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    return next(iter(tables.values()))


class Crossings:
    """The messages at the borders under one model. Passages are fetched only when a message depends on them."""

    def __init__(self, data: Sharded, model: "HMM", key: Any, best: bool, backward: bool) -> None:
        self.links, self.n_sequences, self.best, self.goes_back = data.links, len(data), best, backward
        crossed = [index for index, link in enumerate(data.links) if link.n_entering or len(link.leaving)]
        self.passages = {index: data.store.submit(index, _passage, model, key, best, backward) for index in crossed}
        self.forward: Any = None  # for each sequence, where it last left a shard
        self.backward: dict[int, Floats] = {}  # for each shard, of the sequences that enter it

    def _after(self, index: int, chosen: Any) -> Floats:
        """The backward messages that some of the sequences that leave a shard get from the later ones."""
        link = self.links[index]
        numbers, later = link.numbers[link.leaving[chosen]], link.later[chosen]
        messages = np.empty((len(numbers), self.forward.shape[1]))
        for shard in np.unique(later).tolist():
            rows = self.links[shard].numbers.searchsorted(numbers[later == shard])
            messages[later == shard] = self.backward[shard][rows]
        return messages

    def _find_backward(self, waiting: list[int]) -> None:
        """What these shards send back, found through as many later ones as it takes."""
        while waiting:
            if (index := waiting.pop()) in self.backward:
                continue
            found, link = self.passages[index](), self.links[index]
            if unknown := set(link.later[found.remembering].tolist()) - self.backward.keys():
                waiting += [index, *unknown]
                continue
            messages, after = found.backward.copy(), self._after(index, found.remembering)
            messages[link.leaving[found.remembering]] = combined(found.matrices + after[:, None], 2, self.best)
            self.backward[index] = normalised(messages)

    def borders(self, index: int) -> Borders | None:
        """Shards must be asked for in order. For the best path, the messages single out its states."""
        if index not in self.passages:
            return None
        found, link = self.passages[index](), self.links[index]
        last, after = found.forward.copy(), np.zeros(found.forward.shape)
        if self.forward is None:
            self.forward = np.empty((self.n_sequences, last.shape[1]))
        before = self.forward[link.numbers[: link.n_entering]]
        through = before[link.leaving[found.remembering], :, None] + found.matrices
        last[found.remembering] = combined(through, 1, self.best)
        last = normalised(last)
        if self.goes_back:
            self._find_backward(np.unique(link.later).tolist())
            after = self._after(index, slice(None))
            # If the later rows are impossible, it is for their own shard to say where.
            after[(last + after).max(1) == -np.inf] = 0.0
        if self.best:
            # The path passes through one state here, and the shards on both sides are held to it.
            last = after = log(np.eye(last.shape[1]))[(last + after).argmax(1)]
        self.forward[link.numbers[link.leaving]] = last
        return Borders(before, last, after)


class ShardedPrepared:
    """What `Prepared` is for data in memory. A pass moves parameters, messages and statistics, but no rows."""

    labels = None

    def __init__(self, data: Sharded, model: "HMM") -> None:
        if has_cut(model.chain) and any(link.n_entering for link in data.links):
            raise ModelError("a semi-Markov chain needs each sequence within one shard; repartition the data by id")
        modelled = model.emission.column_names or model.columns
        covariates = (*model.chain.covariate_names(), *model.emission.covariate_names())
        sources = [
            name if name in data.columns else (parse(name) or (None, name))[1]
            for name in (*(modelled or data.names or ()), *covariates)
        ]
        # A chain with its own time column, or a name that the data lacks, is left for the shard to sort out.
        known = set(sources) <= set(data.columns) and not getattr(model.chain, "uses_times", False)
        self.data = data.with_leads(max(rows_needed(model), 1))
        self.key = (uuid4().hex, sources if known else None)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else DataError(NEEDS_MEMORY)

    def _pass(self, model: "HMM", backward: bool, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        crossings, store = Crossings(self.data, model, self.key, False, backward), self.data.store
        return store.gather(
            store.submit(index, function, model, self.key, crossings.borders(index), *arguments)
            for index in range(len(self.data.sizes))
        )

    def loglik(self, model: "HMM") -> float:
        return float(sum(self._pass(model, False, _logliks, True)))

    def logliks(self, model: "HMM") -> Floats:
        numbers = np.concatenate([link.numbers for link in self.data.links])
        return np.bincount(numbers, np.concatenate(list(self._pass(model, False, _logliks, False))))

    def expect(self, model: "HMM", seed: int | None = None) -> tuple[float, Statistics]:
        if seed is not None:
            raise DataError(NEEDS_MEMORY)
        return reduce(add_statistics, self._pass(model, True, _expect))

    def evidence_rows(self, model: "HMM") -> float:
        return sum(self.data.each(_evidence_rows, model, self.key))

    def by_row(self, model: "HMM", queries: tuple[str, ...], then: Callable[..., Any]) -> Iterator[Any]:
        """A promise for each shard of then(shard, tables), with a table for each of the model's queries."""
        crossings = {
            query: Crossings(self.data, model, self.key, query == "viterbi", query in ("smooth", "viterbi"))
            for query in queries
        }
        for index in range(len(self.data.sizes)):
            borders = {query: own.borders(index) for query, own in crossings.items()}
            yield self.data.store.submit(index, _by_row, model, self.key, borders, then)

    def table(self, model: "HMM", query: str) -> Any:
        return self.data.store.joined(self.by_row(model, (query,), _only_table))
