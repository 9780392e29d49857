"""A model on data in shards. Each shard first says what it passes to its neighbours, and then works alone."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import uuid4

import numpy as np
import polars as pl

from hmmkit.core.arrays import Floats, Ints, Statistics, add_statistics, log
from hmmkit.core.data.changes import parse
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.sharded import NEEDS_MEMORY, Sharded
from hmmkit.core.data.shards import LEAD_ROWS, Shard
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.trellis import Trellis
from hmmkit.engine.borders import BorderEngine, Ends, Passage, combined, normalised, passage
from hmmkit.models.cut import has_cut
from hmmkit.models.prepared import Prepared

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# For each crossing sequence of one shard, by id.
Borders: TypeAlias = dict[Hashable, Ends]


class ShardPrepared(Prepared):
    """One shard, packed for one structure of model."""

    def __init__(self, shard: Shard, model: "HMM", columns: list[str] | None) -> None:
        data = Sequences.of(shard.sequences(columns), model.chain)
        super().__init__(data, model.chain, model.emission, model.columns)
        self._all_labelled, self.begins = False, data.offsets[:-1].copy()
        leading = (
            data.unsorted(np.arange(data.n_rows))[: shard.n_lead] if data.order is not None else np.arange(shard.n_lead)
        )
        np.maximum.at(self.begins, data.offsets.searchsorted(leading, "right") - 1, leading + 1)
        crossing = shard.entering | shard.leaving
        self.crossing = (
            {id_: number for number, id_ in enumerate(data.ids or [None]) if id_ in crossing} if crossing else {}
        )
        self.unfinished = [self.crossing[id_] for id_ in shard.leaving]

    def last_rows(self) -> Ints:
        return np.delete(super().last_rows(), self.unfinished)

    def viterbi(self, trellis: Trellis) -> Ints:
        return self.engine.viterbi(trellis)

    def within(self, borders: Borders) -> "ShardPrepared":
        joined = copy(self)
        joined.engine = BorderEngine(self.begins, {self.crossing[id_]: ends for id_, ends in borders.items()})
        return joined


def _packed(shard: Shard, model: "HMM", key: tuple[str, list[str] | None]) -> ShardPrepared:
    if (prepared := shard.packed.get(key[0])) is None:
        prepared = ShardPrepared(shard, model, key[1])
        shard.packed = {key[0]: prepared}
    return prepared


def _passages(shard: Shard, model: "HMM", key: Any, best: bool) -> dict[Hashable, Passage]:
    prepared = _packed(shard, model, key)
    trellis = prepared.trellis(model)
    return {
        id_: passage(
            trellis, prepared.begins[s], trellis.offsets[s + 1], id_ in shard.entering, id_ in shard.leaving, best
        )
        for id_, s in prepared.crossing.items()
    }


def _logliks(shard: Shard, model: "HMM", key: Any, borders: Borders, total: bool) -> Any:
    prepared = _packed(shard, model, key).within(borders)
    return prepared.loglik(model) if total else prepared.logliks(model)


def _expect(shard: Shard, model: "HMM", key: Any, borders: Borders) -> tuple[float, Statistics]:
    return _packed(shard, model, key).within(borders).expect(model)


def _evidence_rows(shard: Shard, model: "HMM", key: Any) -> float:
    prepared = _packed(shard, model, key)
    return prepared.evidence_rows(model, prepared.begins)


def _by_row(shard: Shard, model: "HMM", key: Any, borders: dict[str, Borders], then: Any) -> Any:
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

    def __init__(self, data: Sharded, model: "HMM", key: Any, best: bool) -> None:
        self.data, self.best = data, best
        crossed = [index for index in range(len(data.sizes)) if data.earlier[index] or data.later[index]]
        self.passages = {index: data.store.submit(index, _passages, model, key, best) for index in crossed}
        self.forward: dict[Hashable, Floats] = {}
        self.backward: dict[tuple[int, Hashable], Floats] = {}

    def _after(self, index: int, id_: Hashable) -> Floats:
        """The backward message that shard `index` sends, found through as many later shards as it takes."""
        waiting = []
        while (index, id_) not in self.backward:
            found = self.passages[index]()[id_]
            if found.backward is not None:
                self.backward[index, id_] = normalised(found.backward)
            else:
                waiting.append((index, found.matrix))
                index = self.data.later[index][id_]
        message = self.backward[index, id_]
        for index, matrix in reversed(waiting):
            message = self.backward[index, id_] = normalised(combined(matrix + message, 1, self.best))
        # If the later rows are impossible, it is for their own shard to say where.
        return message if message.max() > -np.inf else np.zeros(len(message))

    def borders(self, index: int, backward: bool = True) -> Borders:
        """Shards must be asked for in order. For the best path, the messages single out its states."""
        borders = {id_: Ends(self.forward.pop(id_)) for id_ in self.data.earlier[index]}
        for id_, later in self.data.later[index].items():
            found, before = self.passages[index]()[id_], borders.get(id_, Ends()).before
            last = found.forward if found.forward is not None else combined(found.matrix.T + before, 1, self.best)
            last, after = normalised(last), self._after(later, id_) if backward else None
            if after is not None and (last + after).max() == -np.inf:
                after = np.zeros(len(last))
            if self.best:
                last = after = log(np.arange(len(last)) == np.argmax(last + after)).astype(float)
            self.forward[id_], borders[id_] = last, Ends(before, after, last)
        return borders


class ShardedPrepared:
    """What `Prepared` is for data in memory. A pass moves parameters, messages and statistics, but no rows."""

    labels = None

    def __init__(self, data: Sharded, model: "HMM") -> None:
        if any(data.later) and has_cut(model.chain):
            raise ModelError("a semi-Markov chain needs each sequence within one shard; repartition the data by id")
        if any(data.later) and model.emission.look_back >= LEAD_ROWS:
            raise ModelError(
                f"across shards a model can look back fewer than {LEAD_ROWS} rows; repartition the data by id"
            )
        modelled = model.emission.column_names or model.columns
        covariates = (*model.chain.covariate_names(), *model.emission.covariate_names())
        sources = [
            name if name in data.columns else (parse(name) or (None, name))[1]
            for name in (*(modelled or data.names or ()), *covariates)
        ]
        # A chain with its own time column, or a name that the data lacks, is left for the shard to sort out.
        known = set(sources) <= set(data.columns) and not getattr(model.chain, "uses_times", False)
        self.data, self.key = data, (uuid4().hex, sources if known else None)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else DataError(NEEDS_MEMORY)

    def _pass(self, model: "HMM", backward: bool, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        crossings, store = Crossings(self.data, model, self.key, False), self.data.store
        return store.gather(
            store.submit(index, function, model, self.key, crossings.borders(index, backward), *arguments)
            for index in range(len(self.data.sizes))
        )

    def loglik(self, model: "HMM") -> float:
        return float(sum(self._pass(model, False, _logliks, True)))

    def logliks(self, model: "HMM") -> Floats:
        return np.bincount(
            np.concatenate(self.data.numbers), np.concatenate(list(self._pass(model, False, _logliks, False)))
        )

    def expect(self, model: "HMM", seed: int | None = None) -> tuple[float, Statistics]:
        if seed is not None:
            raise DataError(NEEDS_MEMORY)
        return reduce(add_statistics, self._pass(model, True, _expect))

    def evidence_rows(self, model: "HMM") -> float:
        return sum(self.data.each(_evidence_rows, model, self.key))

    def by_row(self, model: "HMM", queries: tuple[str, ...], then: Callable[..., Any]) -> Iterator[Any]:
        """A promise for each shard of then(shard, tables), with a table for each of the model's queries."""
        crossings = {query: Crossings(self.data, model, self.key, query == "viterbi") for query in queries}
        for index in range(len(self.data.sizes)):
            borders = {query: own.borders(index, query in ("smooth", "viterbi")) for query, own in crossings.items()}
            yield self.data.store.submit(index, _by_row, model, self.key, borders, then)

    def table(self, model: "HMM", query: str) -> Any:
        return self.data.store.joined(self.by_row(model, (query,), _only_table))
