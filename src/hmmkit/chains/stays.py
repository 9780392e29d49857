"""The law of a stay's length, and the counts of stays from which it is learned.

A stay of age a has lasted a + 1 rows. Arrays here are (ages, K). A law comes from a family of counts, used through
the Emission protocol as though the ages were its data, or from a table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Statistics, log
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.parameters.domains import Interval, Simplex
from hmmkit.core.parameters.law_table import LawTable
from hmmkit.core.parameters.parts import Path
from hmmkit.core.term_values import term_sums, term_values

MAX_AGES = 2**17


@dataclass(frozen=True)
class StayTable(LawTable):
    """`probs[k, a]` is the probability that a stay in state k lasts a + 1 rows."""

    probs: Simplex

    def settle(self) -> None:
        if not isinstance(self.probs, np.ndarray) or self.probs.ndim != 2 or self.probs.shape[1] > MAX_AGES:
            raise ModelError(f"a table of stays needs a row for each state, of at most {MAX_AGES:,} probabilities")
        self.hold_zeros("probs")

    @property
    def n_states(self) -> int:
        return len(self.probs)

    def axis_names(self, name: str) -> Sequence[Any] | None:
        return range(1, self.probs.shape[1] + 1)


def for_states(stay: Any, never_left: Bools) -> Any:
    """The law with a single number repeated for every state, and with nothing to learn in states that have no stays."""
    changes: dict[Path, Any] = {}
    for path, owner, name in stay.parameters():
        value, marks = getattr(owner, name), owner.constraint(name)
        if value is not None and not value.ndim:
            value = changes[path] = np.full(len(never_left), value)
        if (
            never_left.any()
            and marks.groups is None
            and (value is not None or isinstance(owner.domain(name), Interval))
        ):
            shape = never_left.shape if value is None else value.shape
            held = marks.held(shape) | never_left.reshape(-1, *[1] * (len(shape) - 1))
            changes.setdefault((*path[:-1], "constraints"), dict(owner.constraints))[name] = replace(marks, fixed=held)
    return stay.with_paths(changes) if changes else stay


def padded(values: Floats, length: int, fill: float = 0.0) -> Floats:
    """Along the first axis."""
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), fill)])


@dataclass(frozen=True, eq=False)
class StayCounts:
    """Expected stays by the age at which they end, or are cut off by the end of a sequence. Each is (ages, lanes, K).

    Two of them add even if they run to different ages.
    """

    ended: Floats
    unfinished: Floats

    def __add__(self, other: "StayCounts") -> "StayCounts":
        length = max(len(self.ended), len(other.ended))
        pairs = ((self.ended, other.ended), (self.unfinished, other.unfinished))
        return StayCounts(*(padded(own, length) + padded(others, length) for own, others in pairs))

    def __mul__(self, weight: float) -> "StayCounts":
        return StayCounts(self.ended * weight, self.unfinished * weight)

    __rmul__ = __mul__

    def __truediv__(self, weight: float) -> "StayCounts":
        return self * (1 / weight)


@lru_cache(32)
def _ages_as_data(count: int) -> Sequences:
    return Sequences(np.arange(count))


def _prepared(family: Any, count: int) -> Any:
    try:
        return family.prepare(Columns(_ages_as_data(count)))
    except DataError:
        raise ModelError(f"stay must allow every count, which {type(family).__name__} does not; use a table") from None


def _log_probs(stay: Any, count: int) -> Floats:
    if isinstance(stay, StayTable):
        return padded(log(stay.probs.T), count, -np.inf)
    return np.sum([term_values(term, np.arange(count)) for term in stay.terms(_prepared(stay, count))], 0)


def stay_statistics(stay: Any, weights: Floats) -> Statistics:
    """What the law would learn from, had it seen `weights[a, k]` stays in state k end at age a."""
    if isinstance(stay, StayTable):
        return np.ascontiguousarray(weights[: stay.probs.shape[1]].T)
    prepared, rows = _prepared(stay, len(weights)), np.arange(len(weights))
    return stay.statistics(prepared, [term_sums(term, rows, weights) for term in stay.terms(prepared)])


def guessed_stay(stay: Any, staying: Floats) -> Any:
    """Complete a template with the mean stays of a chain that stays with these probabilities.

    The shape is a hump, not that chain's geometric tail, which would call for a deep cut.
    """
    mean = np.minimum(np.maximum(staying, 0.2) / np.maximum(1 - staying, 1e-9), 2000)
    count = stay.probs.shape[1] if isinstance(stay, StayTable) else 1 << int(8 * mean.max() + 16).bit_length()
    ages = np.arange(count)[:, None]
    weights = (ages + 1) * (ages + 2) * (ages + 3) * (mean / (mean + 4)) ** ages
    weights /= weights.sum(0)
    if isinstance(stay, StayTable):
        return stay.filled(probs=0.9 * weights.T + 0.1 / count)
    return stay.guess(_prepared(stay, count), np.arange(count), 100 * weights)


def _log_sums_from(logs: Floats) -> Floats:
    return np.logaddexp.accumulate(logs[::-1], axis=0)[::-1]


class StayLaw(NamedTuple):
    """Logs, over more ages than were asked for: `end` of ending at each age, and `reach` of reaching it."""

    end: Floats
    reach: Floats
    beyond: Bools  # (K,): the states in which stays that outlast these arrays are not negligible

    @classmethod
    def of(cls, stay: Any, ages: int, absorbing: Bools, whole: bool) -> "StayLaw":
        """With `whole`, the arrays hold all of the law. Otherwise a very long tail is found by subtraction."""
        least = max(2 * ages, stay.probs.shape[1] + 1 if isinstance(stay, StayTable) else 64)
        count = 1 << (least - 1).bit_length()
        while True:
            end = _log_probs(stay, count)
            # A state that is never left renews itself at every row.
            end[:, absorbing] = log(np.arange(count) == 0)[:, None]
            reach = _log_sums_from(end)
            rest = -np.expm1(reach[0])
            beyond = (rest > 1e-4) | (end[-1] > reach[ages] - 40)
            if not (beyond & (whole | (rest <= 1e-4) | (count < 4096))).any() or count >= 4 * MAX_AGES:
                break
            count *= 4
        if whole and (rest > 1e-9).any():
            raise ModelError(f"a stationary start needs stays shorter than {4 * MAX_AGES:,} rows")
        beyond &= (rest > 1e-12) & (not whole)
        return cls(end, np.logaddexp(reach, log(np.where(beyond, rest, 0))), beyond)

    @property
    def remaining(self) -> Floats:
        """The log of the mean number of rows that a stay spends at each age or later. At age 0 it is the mean stay."""
        return _log_sums_from(self.reach)


def spread(counts: Floats, parts: Floats, totals: Floats) -> Floats:
    """Share the count at each age among that age and later ones, as `parts` make up `totals`. Both are logs."""
    with np.errstate(invalid="ignore"):
        shares = np.where((counts > 0) & (totals > -np.inf), log(counts) - totals, -np.inf)
    return np.exp(np.logaddexp.accumulate(shares, axis=0) + parts)
