"""What a program may do besides compute: choose at random, and weigh the run."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from numbers import Integral, Number, Real
from typing import Any, cast

import numpy as np

from hmmkit.core.arrays import Seed
from hmmkit.core.errors import ModelError
from hmmkit.program.replay import Enumerator, Rejected, Replay, add_outcome, log_sum, running

# The most values that are taken from an iterator, which may have no end.
MAX_ITEMS = 10_000_000
_generator: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def seeded(rng: Seed) -> Iterator[None]:
    """Within `with hk.seeded(0):`, plain calls of programs in this thread draw from this seed or generator."""
    token = _generator.set(np.random.default_rng(rng))
    try:
        yield
    finally:
        _generator.reset(token)


def generator() -> np.random.Generator:
    """Unseeded draws take fresh entropy, so that threads and forked processes never share a stream."""
    return _generator.get() or np.random.default_rng()


def flip(p: float = 0.5) -> bool:
    """True with probability `p`."""
    replay = running.get()
    if replay is not None and (choice := replay.recorded(p)) is not None:
        return choice.value
    if not (isinstance(p, float | int | Real) and 0 <= p <= 1):
        raise ModelError(f"flip() needs a probability in [0, 1], not {p!r:.80}")
    if replay is None:
        return bool(generator().random() < p)
    if p == 0 or p == 1:
        return replay.record(p, (bool(p),), (0.0,))
    return replay.record(p, (True, False), (math.log(p), math.log1p(-p)))


def draw_from(options: Any, weights: Any = None) -> Any:
    """One of `options`, with equal probabilities or in proportion to `weights`.

    `options` may also be a count n, which stands for `range(n)`, or a mapping from values to weights, such as a Law.
    """
    if not isinstance(options, list | tuple | range):
        options, weights = _as_lists(options, weights)
    if weights is not None and not isinstance(weights, list | tuple | np.ndarray):
        if isinstance(weights, Mapping | set | frozenset):
            raise ModelError("weights must be a list in the options' order; give a dict of weights as the options")
        weights = _listed("weights", weights)
    replay, key = running.get(), (len(options), None if weights is None else len(weights))
    if replay is not None and (choice := replay.recorded(key)) is not None:
        # Comparing every weight would make a draw from n options take n * n steps.
        if weights is not None and weights[choice.value] != choice.weights[choice.value]:
            replay.unrepeatable()
        return options[choice.value]
    if not len(options):
        raise ModelError("draw_from() needs at least one option")
    if weights is None:
        if replay is None:
            return options[int(generator().integers(len(options)))]
        _check_width(replay, len(options))
        return options[replay.record(key, range(len(options)), [-math.log(len(options))] * len(options))]
    weights = _checked_weights(weights, len(options))
    possible = [i for i, weight in enumerate(weights) if weight > 0]
    logs = [math.log(weights[i]) for i in possible]
    total = log_sum(logs)
    logs = [value - total for value in logs]
    if replay is None:
        return options[generator().choice(possible, p=np.exp(logs))]
    return options[replay.record(key, possible, logs, weights)]


def _check_width(replay: Replay, count: int) -> None:
    if count > replay.search.max_choices:
        cap = replay.search.max_choices
        raise ModelError(f"{replay.name()} draws from {count:,} options, which passes max_choices={cap:,}")


def _as_lists(options: Any, weights: Any) -> tuple[Any, Any]:
    if isinstance(options, Integral):
        return range(int(options)), weights
    if isinstance(options, Mapping):
        if weights is not None:
            raise ModelError("draw_from() takes the weights from a mapping's values, so it needs no others")
        return list(options), list(options.values())
    if isinstance(options, set | frozenset):
        if weights is not None:
            raise ModelError("a set has no order to match the weights to; give draw_from() a list or a dict")
        # The order of a set of strings changes from process to process, and would number the states.
        return sorted(options, key=repr), None
    return (options if isinstance(options, np.ndarray) else _listed("options", options)), weights


def _listed(name: str, values: Any) -> Any:
    if not isinstance(values, Iterable):
        raise ModelError(f"{name} must be a list or another iterable, not {values!r:.80}")
    if isinstance(values, Sized):
        return values if isinstance(values, Sequence | np.ndarray) else list(values)
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ModelError(f"{name} does not end: the iterator gave more than {MAX_ITEMS:,} values")
    return items


def _checked_weights(weights: Any, count: int) -> list[Any]:
    if len(weights) != count:
        raise ModelError(f"draw_from() has {count} options but {len(weights)} weights")
    for position, weight in enumerate(weights):
        if not (isinstance(weight, float | int | Real | np.bool_) and 0 <= float(weight) < math.inf):
            raise ModelError(f"draw_from() weights[{position}] is {weight!r:.80}; it must be finite and not negative")
    if not any(weights):
        raise ModelError("draw_from() has no possible outcome: every weight is zero")
    return list(weights)


def condition(holds: Any) -> None:
    """Keep only the runs in which `holds` is true. A float is the probability that the run is kept.

    A plain call has just one run, so there a false condition raises ModelError: use `infer`, and sample its law.
    """
    if holds is True:
        return
    if isinstance(holds, np.ndarray) and holds.size == 1:
        holds = holds.item()
    if not isinstance(holds, np.ndarray) and not holds:
        factor(-math.inf)
    elif isinstance(holds, Number) and not isinstance(holds, Integral):
        if not 0 < (chance := float(cast(Any, holds))) <= 1:
            raise ModelError(f"condition() takes a bool or a probability, not {holds}; for a density use factor()")
        factor(math.log(chance))
    elif callable(holds) or isinstance(holds, Iterator | np.ndarray):
        raise ModelError(f"condition() takes one truth value, not {holds!r:.80}; call a function, or use all()")


def factor(log_weight: float) -> None:
    """Multiply the run's probability by exp(`log_weight`), as for an observation with that log-density."""
    if not (isinstance(log_weight, float | int | Real) and log_weight < math.inf):
        raise ModelError(f"factor() needs a log-weight that is finite or minus infinity, not {log_weight!r:.80}")
    replay = running.get()
    if replay is None:
        if log_weight != 0:
            raise ModelError(
                "a plain call cannot reject or weigh its only run; to draw from a program that uses condition() or "
                "factor(), call infer(program)().sample()"
            )
    else:
        # The weight is kept too, since a bare `except:` in the program would let the run go on.
        replay.factors += float(log_weight)
        if log_weight == -math.inf:
            raise Rejected


def fold(step: Callable[[Any, Any], Any], carry: Hashable, items: Iterable[Any]) -> Any:
    """`for item in items: carry = step(carry, item)`, and then return the carry.

    Inside `infer`, runs that reach equal carries are merged after each item, so the time is linear in the number of
    items. The carry must be hashable and hold all that later steps need; `step` must change nothing else.
    """
    replay = running.get()
    if replay is None:
        for item in items:
            carry = step(carry, item)
        return carry
    listed = _listed("items", items)
    try:
        key = ("fold", len(listed), carry)
        hash(key)
    except TypeError as error:
        raise ModelError(
            f"the carry of fold() is {carry!r:.80}, which is not hashable ({error}); use a tuple"
        ) from None
    if (choice := replay.recorded(key)) is not None:
        return choice.value
    carries, outcomes_of, scale = {carry: 0.0}, Enumerator("step", step, replay.search), []
    for position, item in enumerate(listed):
        merged: dict[Hashable, float] = {}
        for old, log_old in carries.items():
            for new, log_new in outcomes_of(old, item).items():
                add_outcome(merged, new, log_old + log_new)
            if len(merged) > replay.search.max_states:
                raise ModelError(
                    f"fold() holds more than max_states={replay.search.max_states:,} distinct carries at item "
                    f"{position}. Carry the current state and the few values that you ask about, not the whole path"
                )
        condition(bool(merged))
        # Weights that drift far from one would lose digits.
        scale.append(max(merged.values()))
        carries = {value: log_weight - scale[-1] for value, log_weight in merged.items()}
    total = math.fsum(scale)
    return replay.record(key, list(carries), [log_weight + total for log_weight in carries.values()])
