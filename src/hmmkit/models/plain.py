"""Queries on one plain array, for a model that needs nothing else. On a few hundred rows, the general way to prepare
data would take longer than the answer."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ImpossibleRow
from hmmkit.core.trellis import Trellis
from hmmkit.engine import engine_on

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


class _OneColumn(Columns):
    """Its `data` is made only if something asks for it, such as an error."""

    keys, width, carry = None, 1, False

    def __init__(self, values: Any) -> None:
        self._values = values

    @cached_property
    def data(self) -> Sequences:  # type: ignore[override]
        return Sequences(self._values)

    def raw(self) -> Any:
        return self._values


@lru_cache(maxsize=256)
def _offsets(n_rows: int) -> Ints:
    return read_only((0, n_rows), np.int64)


def is_plain(model: "HMM") -> bool:
    chain, emission = model.chain, model.emission
    reads_more = model.columns or emission.column_names or emission.covariate_names() or emission.memory
    return type(chain) is Markov and chain.lag == 1 and chain.final is None and not reads_more


def plain_answer(model: "HMM", data: Any, query: str) -> Any:
    """The engine's answer, or None if the general way must be taken."""
    if type(data) is not np.ndarray or data.ndim != 1 or data.dtype.kind not in "if" or not len(data):
        return None
    if not model._is_plain:
        return None
    terms = model.emission.terms(model.emission.prepare(_OneColumn(data)))
    try:
        return getattr(engine_on("cpu"), query)(Trellis(model.chain.graph(), terms, _offsets(len(data))))
    except ImpossibleRow:
        return None
