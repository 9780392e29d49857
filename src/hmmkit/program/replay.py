"""Enumeration by replay: run a function once for each combination of its choices, depth first."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from hmmkit.core.errors import ModelError

LINEAR_FORMS = "For a loop over observations use fold() inside infer, or from_program(): both take linear time"
# One fold may be as long as it likes. Its work counts against the cap once the program has been run this often.
FREE_RUNS = 100
# A slow run is repeated only once.
REPEAT_SECONDS = 0.05


class Rejected(BaseException):
    """Ends a run of probability zero. It passes through a program's own `except Exception`."""


@dataclass
class Search:
    """The caps on one call of `infer` or `from_program`, and the work done so far."""

    max_choices: int
    max_depth: int
    max_states: int
    runs: int = 0
    choices: int = 0


class Choice:
    """A recorded choice. `key` says what was asked, so that a replay can tell if it is asked something else."""

    __slots__ = ("before", "index", "key", "logs", "value", "values", "weights")

    def __init__(self, key: Any, values: Sequence[Any], logs: Sequence[float], weights: Any, before: float) -> None:
        self.key, self.values, self.logs, self.weights, self.before = key, values, logs, weights, before
        self.index, self.value = 0, values[0]


class Replay:
    """The choices of the current run. Those up to `position` have been asked for again."""

    __slots__ = ("factors", "name", "position", "search", "trail")

    def __init__(self, search: Search, name: Callable[[], str]) -> None:
        self.search, self.name = search, name
        self.trail: list[Choice] = []
        self.position, self.factors = 0, 0.0

    def recorded(self, key: Any) -> Choice | None:
        """The next choice, if it has been made before."""
        position = self.position
        if position == len(self.trail):
            return None
        choice = self.trail[position]
        if choice.key != key:
            self.unrepeatable()
        self.position = position + 1
        return choice

    def record(self, key: Any, values: Sequence[Any], logs: Sequence[float], weights: Any = None) -> Any:
        """Make a new choice among values with finite log-weights, and take the first."""
        if not values:
            raise Rejected
        if self.position >= self.search.max_depth:
            raise ModelError(
                f"{self.name()} made more than max_depth={self.search.max_depth:,} choices in one run: it does not "
                f"end, or has too many paths to list. Put a bound on a loop that may go on for ever. {LINEAR_FORMS}"
            )
        self.trail.append(Choice(key, values, logs, weights, self._log_choices()))
        self.position += 1
        return values[0]

    def unrepeatable(self) -> NoReturn:
        raise ModelError(
            f"{self.name()} is not repeatable: run again with the same choices, it did something else. It must take "
            "all its randomness from flip() and draw_from(), keep no state between runs (a used-up iterator counts), "
            "and return values that compare equal"
        )

    def _log_choices(self) -> float:
        if not self.trail:
            return 0.0
        last = self.trail[-1]
        return last.before + last.logs[last.index]

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, float]:
        """The result and the log-weight of the run that follows the trail."""
        self.position, self.factors = 0, 0.0
        try:
            result = function(*arguments), self.factors + self._log_choices()
        except Rejected:
            result = None, -math.inf
        except RecursionError:
            raise ModelError(f"{self.name()} recursed past Python's limit: it does not end. {LINEAR_FORMS}") from None
        if self.position != len(self.trail):
            self.unrepeatable()
        self.search.runs += 1
        self.search.choices += self.position + 1
        return result

    def advance(self) -> bool:
        """Move the trail to the next combination, if there is one."""
        trail = self.trail
        while trail:
            last = trail[-1]
            if last.index + 1 < len(last.values):
                last.index += 1
                last.value = last.values[last.index]
                return True
            trail.pop()
        return False


running: ContextVar[Replay | None] = ContextVar("running", default=None)


def log_sum(logs: Sequence[float]) -> float:
    top = max(logs)
    return top + math.log(math.fsum([math.exp(value - top) for value in logs]))


def add_outcome(outcomes: dict[Hashable, float], value: Hashable, log_weight: float) -> None:
    known = outcomes.get(value)
    if known is not None:
        log_weight = max(known, log_weight) + math.log1p(math.exp(-abs(known - log_weight)))
    outcomes[value] = log_weight


class Enumerator:
    """Lists the outcomes of one function, for any arguments. `role` names it in errors."""

    def __init__(self, role: str, function: Callable[..., Any], search: Search) -> None:
        if not callable(function):
            raise ModelError(f"{role} must be a function, not {function!r:.80}")
        self.role, self.function, self.search, self.calls = role, function, search, 0

    def call(self, arguments: tuple[Any, ...]) -> str:
        return f"{self.role}({', '.join(f'{argument!r:.80}' for argument in arguments)})"

    def __call__(self, *arguments: Any) -> dict[Hashable, float]:
        """Each possible result with its log-weight, in order of first appearance."""
        replay = Replay(self.search, lambda: self.call(arguments))
        token = running.set(replay)
        try:
            return self._outcomes(replay, arguments)
        finally:
            running.reset(token)

    def _outcomes(self, replay: Replay, arguments: tuple[Any, ...]) -> dict[Hashable, float]:
        search, function = self.search, self.function
        outcomes: dict[Hashable, float] = {}
        # Outside randomness may leave no mark on the choices, so runs are repeated: often at first, then now and then.
        repeats = 24 if self.calls == 0 else 4 if self.calls < 8 else int(self.calls % 8 == 0)
        self.calls += 1
        runs, began = 0, search.choices
        while True:
            value, log_weight = replay.run(function, arguments)
            if log_weight > -math.inf:
                try:
                    add_outcome(outcomes, value, log_weight)
                except TypeError as error:
                    raise ModelError(
                        f"{replay.name()} returned {value!r:.80}, which is not hashable ({error}); use a tuple in "
                        "place of a list, array or dict, and a frozenset in place of a set"
                    ) from None
            if repeats:
                self._repeat(replay, arguments, (value, log_weight), repeats)
            repeats, runs = repeats // 4 if repeats > 4 else int(self.calls == 1 and runs < 32), runs + 1
            if not replay.advance():
                return outcomes
            if runs == FREE_RUNS:
                began = search.choices
            elif runs > FREE_RUNS and search.choices - began > search.max_choices:
                raise ModelError(
                    f"{replay.name()} has too many paths to list: it passed max_choices={search.max_choices:,} after "
                    f"{runs:,} runs. {LINEAR_FORMS}"
                )

    def _repeat(self, replay: Replay, arguments: tuple[Any, ...], found: tuple[Any, float], times: int) -> None:
        deadline = time.perf_counter() + REPEAT_SECONDS
        for _ in range(times):
            if replay.run(self.function, arguments) != found:
                replay.unrepeatable()
            if time.perf_counter() > deadline:
                return
