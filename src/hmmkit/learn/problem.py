"""What `fit` was asked to do, in one form: a template, and data that is checked and packed for it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.data.changes import default_name
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.unsaid import check_one_sequence
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import sorted_names
from hmmkit.core.parameters.parts import Part
from hmmkit.core.protocols import Chain, Emission
from hmmkit.emissions.by_column import as_emission
from hmmkit.models.hmm import HMM
from hmmkit.models.prepared import modelled_columns

# Given no values and no columns, these model a price by its returns, as the default family does.
FOR_RETURNS = ("Normal", "MultiNormal", "StudentT")


@dataclass(frozen=True)
class Problem:
    template: Any  # an HMM that may have open parameters, or any other part that can prepare data
    data: Sequences
    choice: Any = None  # how the families and columns were chosen, if the caller left that open
    was_whole: bool = False  # whether the caller gave a whole model, which spares a look at every parameter

    @cached_property
    def prepared(self) -> Any:
        return self.template.prepare(self.data)

    @cached_property
    def is_complete(self) -> bool:
        return self.was_whole or not self.template.open_parameters()

    @property
    def has_states(self) -> bool:
        return isinstance(self.template, HMM)

    @cached_property
    def is_supervised(self) -> bool:
        """Whether every row's state is known."""
        labels = getattr(self.prepared, "labels", None) if self.has_states else None
        return labels is not None and bool(labels.max() < self.template.n_states)

    def on(self, data: Sequences) -> "Problem":
        return self if data is self.data else replace(self, data=data)


def pose(data: Any, model: Any, emission: Any, columns: Any, lag: int = 1, stride: int = 1) -> Problem:
    if isinstance(emission, type):
        raise ModelError(f"emission must be a family and not its class; write {emission.__name__}()")
    columns = None if columns is None else (columns,) if np.isscalar(columns) else tuple(columns)
    if isinstance(model, Part) and not isinstance(model, HMM | Chain | Emission):
        return _pose_other(data, model, emission, columns, lag, stride)
    if (data := Sequences.of(data, getattr(model, "chain", model))).in_shards:
        return _pose_in_shards(data, model, emission, columns, lag, stride)
    if columns is None and not isinstance(model, HMM) and _is_priced_series(data, emission):
        data = data.as_table()
    if was_whole := isinstance(model, HMM):
        if emission is not None:
            raise ModelError("a whole model brings its own emission; to use another, pass model.chain with it")
        model, emission, columns = model.chain, model.emission, columns or model.columns
    if data.weights is not None and not data.weights.any():
        raise DataError("every sequence has weight 0, so there is nothing to fit")
    if data.n_rows == 1 and data.names is None and data.form.width > 1 and not was_whole:
        raise DataError(f"the data is one row of {data.form.width:,} columns; give a series as a flat array")
    chain, choice = _chain_for(model, data), None
    if lag != 1 or stride != 1 or getattr(chain, "lag", 1) != 1:
        from hmmkit.learn.lagged import at_lag

        data, chain = at_lag(data, chain, lag, stride)
    chain = chain.adapted(data)
    if emission is None:
        from hmmkit.emissions.choice import choose_emission

        choice = choose_emission(data, columns, exclude=chain.covariate_names())
        emission = choice.emission
    if not was_whole:
        (emission := as_emission(emission)).check_labels(chain.states)
        emission = emission.for_chain(chain)
        if emission.n_states not in (None, chain.n_states):
            raise ModelError(f"the chain has {chain.n_states} states, but the emission has {emission.n_states}")
    modelled = modelled_columns(data, chain, emission, columns)
    unsaid = columns is None and emission.column_names is None and data.names is not None
    if unsaid and modelled.width > 1 and not was_whole and (choice := _without_bookkeeping(modelled, emission)):
        modelled = Columns(data, tuple(name for name in modelled.keys or () if name not in choice.left_out))
    if unsaid and _suits_returns(emission):
        modelled = Columns(data, tuple(default_name(data, name) for name in modelled.keys or ()))
    check_one_sequence(data, {*(() if choice else modelled.keys or ()), *chain.covariate_names()})
    adapted = emission.adapted(modelled)
    if data.names is None and len(data) == 1 and adapted is not emission and not getattr(emission, "symbols", None):
        _refuse_sequences_as_symbols(getattr(adapted, "symbols", None) or (), data)
    # The constructor admits complete models only.
    template = object.__new__(HMM)
    template.__dict__.update(chain=chain, emission=adapted, columns=modelled.keys or columns, constraints={})
    return Problem(template, data, choice, was_whole)


def _suits_returns(emission: Any) -> bool:
    return type(emission).__name__ in FOR_RETURNS and not emission.n_states


def _is_priced_series(data: Sequences, emission: Any) -> bool:
    """A series of prices is modelled as the same column of a table would be."""
    table = data.as_table() if emission is None or _suits_returns(emission) else None
    return table is not None and any(default_name(table, name) != name for name in table.names or ())


def _refuse_sequences_as_symbols(symbols: tuple[Any, ...], data: Sequences) -> None:
    """Long strings or rows that hardly ever repeat were probably meant as sequences, unless labels sort them."""
    if len(symbols) < max(0.8 * data.n_rows, 2) or set(map(type, symbols)) not in ({str}, {tuple}):
        return
    if data.labels is not None and 2 * len(data.labels[0]) <= data.n_rows:
        return
    spelled = isinstance(symbols[0], str)
    if np.median(list(map(len, symbols))) >= (16 if spelled else 6):
        cure = "[list(text) for text in texts]" if spelled else "[np.array(row) for row in rows]"
        raise DataError(
            f"{data.n_rows:,} rows hold {len(symbols):,} different symbols. If each is a sequence, give {cure}; "
            "if each is a symbol, list them in emission=hk.Categorical(symbols=...)"
        )


def _without_bookkeeping(columns: Columns, emission: Emission) -> Any:
    """A family that is given a whole table must not model its ids, dates and row counters. None if there are none."""
    from hmmkit.emissions.bookkeeping import bookkeeping, profile
    from hmmkit.emissions.choice import Choice

    given = [value for _, owner, name in emission.parameters() if np.ndim(value := getattr(owner, name)) > 1]
    if not any(emission.parameters()) or any(value.shape[1] == columns.width for value in given):
        return None
    data, keys = columns.data, columns.keys or ()
    verdicts = {key: bookkeeping(key, profile(Columns(data, (key,))), data, alone=False) for key in keys}
    left_out = {key: why for key, why in verdicts.items() if why}
    return Choice(emission, {}, left_out) if 0 < len(left_out) < len(keys) else None


def _pose_in_shards(data: Any, model: Any, emission: Any, columns: Any, lag: int, stride: int) -> Problem:
    """Families are chosen on a sample, and symbols and levels are taken from rows that show them all."""
    if lag != 1 or stride != 1:
        raise ModelError("a fit at a lag needs the data in memory")
    if isinstance(model, HMM) and emission is None:
        names = columns or model.columns or (None if model.emission.column_names else data.names)
        return Problem(model.with_values(columns=names), data, None, True)
    sampled = pose(data.sample, model, emission, columns)
    emission = sampled.choice.emission if emission is None else emission
    return Problem(pose(data.witnesses, model, emission, sampled.template.columns).template, data, sampled.choice)


def _pose_other(data: Any, model: Any, emission: Any, columns: Any, lag: int, stride: int) -> Problem:
    kind = type(model).__name__
    if not hasattr(model, "prepare"):
        raise ModelError(f"a {kind} cannot be fitted")
    if emission is not None or lag != 1 or stride != 1:
        raise ModelError(f"emission, lag and stride are for hidden Markov models, not for a {kind}")
    return Problem(model if columns is None else model.with_values(columns=columns), Sequences.of(data))


def _chain_for(model: Any, data: Sequences) -> Any:
    seen = () if data.labels is None else sorted_names(data.labels[0])
    if model is None and not seen:
        raise ModelError("give a number of states, a chain or a model; only labelled data can do without")
    if isinstance(model, range):
        raise ModelError("a fit takes one number of states; to compare several, use hk.select")
    if isinstance(model, list | tuple) and model and all(isinstance(name, str) for name in model):
        return Markov(len(model), states=tuple(model))
    if isinstance(model, Emission):
        raise ModelError(f"give a number of states or a chain, and the family as emission={type(model).__name__}(...)")
    if not isinstance(model, Chain | int | np.integer | None) or isinstance(model, bool):
        raise ModelError(f"model must be a number of states, a chain or a model, not {model!r:.80}")
    if isinstance(model, int | np.integer) and model > max(data.n_rows, 64):
        raise ModelError(f"{model:,} states are too many for {data.n_rows:,} rows")
    chain = model if isinstance(model, Chain) else Markov(len(seen) if model is None else model)
    if chain.states is not None or set(seen) <= set(range(chain.n_states)):
        return chain
    return chain.with_values(states=_names_from(seen, chain.n_states))


def _names_from(labels: tuple[Hashable, ...], n_states: int) -> tuple[Hashable, ...]:
    if len(labels) > n_states:
        raise DataError(f"the labels name {len(labels)} states, {labels!r:.200}, but the model has {n_states}")
    spare = (name for number in range(2 * n_states) if (name := f"unlabelled {number + 1}") not in labels)
    return (*labels, *(next(spare) for _ in range(n_states - len(labels))))
