"""The exact law of a program's result."""

import html
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import wraps
from typing import Any

import numpy as np

from hmmkit.core.arrays import Seed
from hmmkit.core.errors import ModelError
from hmmkit.models.hmm import checked_count
from hmmkit.program.choices import draw_from, generator
from hmmkit.program.replay import Enumerator, Search, add_outcome, log_sum, running
from hmmkit.program.watch import MAX_CHOICES, MAX_DEPTH, MAX_SECONDS, MAX_STATES, searched

ROWS_SHOWN = 20


class Law(Mapping[Any, float]):
    """A read-only mapping from each possible value to its probability.

    `log_evidence` is the log of the probability of the program's conditions, its factors included.
    """

    def __init__(self, log_weights: Mapping[Hashable, float]) -> None:
        top = max(log_weights.values())
        rest = log_sum([log_weight - top for log_weight in log_weights.values()])
        self.log_evidence = top + rest
        self._logs = {value: log_weight - top - rest for value, log_weight in log_weights.items()}

    def __getitem__(self, value: Hashable) -> float:
        return math.exp(self._logs[value])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._logs)

    def __len__(self) -> int:
        return len(self._logs)

    def prob(self, value: Hashable) -> float:
        """The probability of a value; zero for one that cannot occur."""
        return math.exp(self.logprob(value))

    def logprob(self, value: Hashable) -> float:
        """Its logarithm, which stays finite where the probability is too small for a float."""
        if not isinstance(value, Hashable):
            raise ModelError(f"{value!r:.80} is not hashable, so it cannot be a result; use a tuple")
        return self._logs.get(value, -math.inf)

    def marginalize(self, function: Callable[[Any], Hashable]) -> "Law":
        """The law of `function(value)`."""
        merged: dict[Hashable, float] = {}
        for value, log_weight in self._logs.items():
            result = function(value)
            if not isinstance(result, Hashable):
                raise ModelError(f"the function returned {result!r:.80}, which is not hashable; use a tuple")
            add_outcome(merged, result, log_weight)
        law = Law(merged)
        law.log_evidence = self.log_evidence
        return law

    def expected(self, function: Callable[[Any], Any] | None = None) -> Any:
        """The mean of the value, or of `function(value)`. Tuples and arrays give an array."""
        values = list(self if function is None else map(function, self))
        try:
            mean = np.tensordot(list(self.values()), np.array(values, float), 1)
        except (TypeError, ValueError):
            raise ModelError(f"{values[0]!r:.80} has no mean; give expected() a function to numbers") from None
        return mean if mean.ndim else float(mean)

    def sample(self, count: int | None = None, *, rng: Seed = None) -> Any:
        """One value, or a list of `count`. Inside a program it is a choice, like `draw_from(law)`."""
        size = 1 if count is None else checked_count("count", count)
        if running.get() is not None and rng is None:
            drawn = [draw_from(self) for _ in range(size)]
        else:
            values, source = list(self), generator() if rng is None else np.random.default_rng(rng)
            drawn = [values[i] for i in source.choice(len(values), size, p=list(self.values()))]
        return drawn[0] if count is None else drawn

    def _ranked(self) -> list[tuple[Any, float]]:
        return [(value, self[value]) for value in sorted(self, key=self._logs.__getitem__, reverse=True)]

    @property
    def table(self) -> Any:
        """A Polars table of value and probability, likeliest first. Compound values are written as text."""
        import polars

        values, probabilities = zip(*self._ranked(), strict=True)
        plain = set(map(type, values)) in ({str}, {int}, {float}, {bool})
        return polars.DataFrame({"value": values if plain else list(map(repr, values)), "probability": probabilities})

    def plot(self, ax: Any = None) -> Any:
        """Bars on Matplotlib axes, which are returned: every value if they are numbers, or else the likeliest 20."""
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        if set(map(type, self)) <= {int, float} and len(self) > 1:
            ax.bar(list(self), list(self.values()), width=0.8 * np.diff(sorted(self)).min())
            ax.set(xlabel="value", ylabel="probability")
            return ax
        labels, probabilities = zip(*self._rows(), strict=True)
        ax.barh(range(len(labels)), probabilities)
        ax.set_yticks(range(len(labels)), labels, parse_math=False)
        ax.set(xlabel="probability", ylim=(len(labels) - 0.4, -0.6))
        return ax

    def _rows(self) -> list[tuple[str, float]]:
        ranked = self._ranked()
        rows = [(f"{value!r:.100}", probability) for value, probability in ranked[:ROWS_SHOWN]]
        if rest := ranked[ROWS_SHOWN:]:
            rows.append((f"({len(rest):,} more)", math.fsum(probability for _, probability in rest)))
        return rows

    def __repr__(self) -> str:
        rows = [("value", "probability"), *((label, f"{probability:.6g}") for label, probability in self._rows())]
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {probability}" for label, probability in rows)

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{html.escape(label)}</td><td>{p:.6g}</td></tr>" for label, p in self._rows())
        return f"<table><thead><tr><th>value</th><th>probability</th></tr></thead><tbody>{rows}</tbody></table>"


def possible_outcomes(outcomes_of: Enumerator, *arguments: Any) -> dict[Hashable, float]:
    outcomes = outcomes_of(*arguments)
    if not outcomes:
        raise ModelError(f"{outcomes_of.call(arguments)} has no possible outcome: every run fails a condition")
    return outcomes


def infer(
    program: Callable[..., Any] | None = None,
    *,
    max_choices: int = MAX_CHOICES,
    max_depth: int = MAX_DEPTH,
    max_states: int = MAX_STATES,
    max_seconds: float = MAX_SECONDS,
) -> Any:
    """Decorate a program, so that calling it gives the exact Law of its result.

    The program is run once for every combination of its choices, so it must be repeatable and its result hashable.
    It raises ModelError on passing a cap: `max_choices` choices over all runs, `max_depth` choices or `max_seconds` of
    processor time in one run, or `max_states` distinct carries in a `fold`. Set one as `@hk.infer(max_depth=5000)`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Law]:
        if not callable(function):
            raise ModelError(f"infer needs a function, not {function!r:.80}")

        @wraps(function)
        def law(*arguments: Any, **keywords: Any) -> Law:
            def work(search: Search) -> Law:
                name = getattr(function, "__name__", "program")
                return Law(possible_outcomes(Enumerator(name, lambda: function(*arguments, **keywords), search)))

            return searched(work, max_choices, max_depth, max_states, max_seconds)

        return law

    return decorate if program is None else decorate(program)
