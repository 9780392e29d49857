"""The search for the highest maximum: many starts, short runs that drop the poor ones, and the rest run to the end."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Seed
from hmmkit.core.errors import DataError, ModelError
from hmmkit.emissions.categorical import Categorical
from hmmkit.learn.em import Climb, Objective, has_collapsed
from hmmkit.learn.problem import Problem
from hmmkit.learn.progress import Monitor
from hmmkit.learn.search.flaws import Judge
from hmmkit.learn.search.misfits import starts_for_misfits
from hmmkit.learn.search.portion import portion_of
from hmmkit.learn.search.starts import Starts, posterior

ROUND, TWO_STATE_ROUND = 12, 8
# Each heat: how many more updates its runners get, and the share of them that go through.
HEATS = ((3, 2 / 3), (6, 1 / 2))
# On small data early leads say little and passes cost little, so there is one heat, and a few losers go through too.
SMALL_COST, SMALL_HEATS, WILDCARDS = 1.25, ((9, 1 / 3),), 2
# Enough to rank maxima, and to tell that two climbs found the same one.
ROUGH_TOL, SAME = 1e-4, 3e-3
ROUGH_UPDATES = 150
# A finalist gives up once it trails the leader by this many times what its last few updates have gained.
HOPELESS, LAST_FEW = 10, 6
# It then stops short of its maximum, so rivals are told apart only to this share of their distance from the leader.
BLUR = 0.1
# The search ends when this many fresh starts have reached the leader, and all other maxima are clearly lower.
ENOUGH_AGREEING, CLEARLY = 8, 1.0
MOST_ROUNDS = 20
MOST_PATIENCE = 10
# With fewer symbols than this, running means find the lasting states as well as a spectrum does, and need no SciPy.
MANY_SYMBOLS = 10
# For all rounds together, in passes over a small data set.
BUDGET = 30_000


class Options(NamedTuple):
    method: str
    restarts: int | None
    max_iter: int
    tol: float


class Outcome(NamedTuple):
    climb: Climb
    n_starts: int = 1
    n_finished: int = 1
    n_agreed: int = 1


class Search:
    def __init__(self, problem: Problem, options: Options, seed: Seed, monitor: Monitor) -> None:
        self.problem, self.options, self.seed, self.monitor = problem, options, seed, monitor
        self.portion = problem
        self.whole = self.objective = Objective(problem.prepared, problem.template, monitor.on_pass)
        self.finished: list[Climb] = []
        self.from_fresh: list[Climb] = []
        self.collapsed: set[Climb] = set()
        self.n_starts, self.pass_cost = 0, np.inf
        # The highest value reached with no unsound state.
        self.to_beat = -np.inf

    @cached_property
    def rng(self) -> np.random.Generator:
        try:
            return np.random.default_rng(0 if self.seed is None else self.seed)
        except (TypeError, ValueError):
            raise ModelError(f"rng must be a seed, 0 or more, or a NumPy generator, not {self.seed!r:.80}") from None

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.portion)

    def run(self) -> Outcome:
        problem, restarts = self.problem, self.options.restarts
        if problem.is_complete and restarts in (None, 1):
            return Outcome(self._finish(self._from_given()))
        if problem.has_states:
            self.portion = problem.on(portion_of(problem.data, problem.template.chain, self.rng))
            self.objective = Objective(self.portion.prepared, problem.template, self.monitor.on_pass)
        return self._searched()

    def _searched(self) -> Outcome:
        problem, restarts = self.problem, self.options.restarts
        if problem.is_supervised and restarts in (None, 1):
            climbs = self._possible([Starts(self.portion, self.rng).fresh()])
            return Outcome(self._finish(climbs[0])) if climbs else self._without_portion()
        best = self._among_states() if problem.has_states else self._among_own_starts()
        agreed = _agreeing(self.finished, best)
        if self.portion is not problem:
            # A symbol or a move that the portion lacks must not stay impossible.
            if not (climbs := self._possible([rival.point.model.loosened(1e-4) for rival in self._rivals(best, 3)])):
                return self._without_portion()
            best = self._on_whole(climbs, best in self.collapsed)
        if problem.has_states and not restarts and (rescued := self._rescued(best)) is not best:
            best, agreed = rescued, 1
        return Outcome(self._finish(best), self.n_starts, len(self.finished), agreed)

    def _possible(self, models: list[Any]) -> list[Climb]:
        """Climbs on all the data from those models that allow it. An error if none does, and no other search can."""
        climbs = [Climb(self.whole, model, self.options.max_iter) for model in models]
        climbs, data = [climb for climb in climbs if climb.value > -np.inf], self.problem.data
        if not climbs and (self.portion is self.problem or data.in_shards or data.device != "cpu"):
            self._refuse(models[0])
        return climbs

    def _without_portion(self) -> Outcome:
        """A support that depends on the parameters has closed in on the portion, and left out some other row."""
        return Search(self.problem, self.options, self.rng, self.monitor)._searched()

    def _begin(self, model: Any) -> Climb:
        climb = Climb(self.whole, model, self.options.max_iter)
        if climb.value == -np.inf:
            self._refuse(model)
        return climb

    def _refuse(self, model: Any) -> None:
        if self.problem.has_states and self.whole.at(model, False).loglik == -np.inf:
            model.viterbi(self.problem.data)  # raises an error that names the row
        if self.whole.priors:
            raise ModelError("the starting values are impossible under their own priors")
        raise DataError("the data is impossible under the starting values")

    def _from_given(self) -> Climb:
        """EM cannot leave a boundary, so other methods start just inside any that is not structural."""
        model = self.problem.template
        if self.options.method == "em" or not self.options.max_iter or self.whole.smoothed:
            return self._begin(model)
        return self._begin(model.loosened(1e-8))

    def _among_own_starts(self) -> Climb:
        template, wanted = self.problem.template, self.options.restarts
        starts = [template] if self.problem.is_complete else []
        while not starts or len(starts) < (wanted or 1):
            starts += (template.opened() if self.problem.is_complete else template).starts(self.problem.data, self.rng)
        self.n_starts = len(starts := starts[:wanted])
        self._race(starts)
        return self._best()

    def _among_states(self) -> Climb:
        portion, restarts = self.portion, self.options.restarts
        given = [portion.template] if portion.is_complete else []
        starts = Starts(Problem(portion.template.opened(), portion.data) if given else portion, self.rng)
        first = given + self._special_starts(starts)
        n_states = portion.template.n_states
        first = first[: max(restarts - 1, len(given)) if restarts else None] or [starts.fresh()]
        self.pass_cost = _pass_cost(portion.prepared, first[0])
        if n_states == 1:
            size = ROUND if any(portion.template.emission.children()) else 1
        else:
            size = TWO_STATE_ROUND if n_states == 2 and self.pass_cost >= SMALL_COST else ROUND
        self._race(first, restarts or size, starts.fresh)
        best, idle = self._best(), 0
        for _ in range(0 if restarts or n_states == 1 else MOST_ROUNDS):
            if idle >= self._patience(best) or self.monitor.passes * self.pass_cost > BUDGET:
                break
            rivals = self._rivals(best, 4)
            parent = rivals[idle // 2 % len(rivals) if idle % 2 == 0 else 0].point.model
            weights = posterior(portion, parent)
            nearby = [starts.near(weights) for _ in range(ROUND // 2 - 1)]
            # Where fresh starts all end alike, more of them have nothing to add.
            size = ROUND // 2 if _agreeing(self.finished, best) == len(self.finished) else ROUND
            self._race([parent.loosened(self.rng.uniform(0.05, 0.4)), *nearby], size, starts.fresh)
            leader, best = best, self._best()
            idle = 0 if abs(best.value - leader.value) > SAME else idle + 1
        return best

    def _special_starts(self, starts: Starts) -> list[Any]:
        if (starts.labels < starts.size).any():
            return [starts.from_labels()]
        problem, template = starts.problem, starts.problem.template
        if not isinstance(template.emission, Categorical) or len(template.emission.symbols) < MANY_SYMBOLS:
            return []
        from hmmkit.learn.search.metastable import metastable_starts

        return metastable_starts(problem.data, template.chain, template.emission, problem.prepared)

    def _patience(self, best: Climb) -> int:
        """How many rounds may find nothing better before the search ends. It grows with the number of maxima seen."""
        # At a floor the likelihood is too rough for its maxima to be counted, so they are all taken as one.
        behind = best.value - np.sort([climb.value for climb in self.finished if climb not in self.collapsed])
        if _agreeing(self.from_fresh, best) >= ENOUGH_AGREEING and not ((behind > SAME) & (behind < CLEARLY)).any():
            return 0
        if (maxima := int((np.diff(behind, prepend=np.inf) < -SAME).sum()) + bool(self.collapsed)) > 1:
            return min(maxima, 3 if best in self.collapsed else max(2, round(MOST_PATIENCE / self.pass_cost**0.5)))
        # Slow climbs and few rows for each state both go with a rugged surface.
        slow = np.median([len(climb.history) for climb in self.finished]) > 25
        return int(slow or self.portion.data.n_rows < 200 * self.portion.template.n_states)

    def _race(self, models: list[Any], size: int = 0, more: Callable[[], Any] | None = None) -> None:
        """Run these starts, and `more` up to `size`, and keep those that reach the end."""
        n_derived = len(models) if self.finished else 0
        if more is not None:
            models = models + [more() for _ in range(size - len(models))]
            self.n_starts += len(models)
        self.monitor.stage(f"searching, {self.n_starts} starts")
        runners = [Climb(self.objective.apart(), model, self.options.max_iter) for model in models]
        fresh, runners = runners[n_derived:], [climb for climb in runners if climb.value > -np.inf]
        if not runners and not self.finished:
            self._refuse(models[0])
        rough = max(self.options.tol, ROUGH_TOL)
        small, entered = self.pass_cost < SMALL_COST, runners
        for updates, share in (SMALL_HEATS if small else HEATS) if len(runners) > 4 else ():
            _heat(runners, updates, rough)
            runners = _leading(runners, round(share * len(runners)))
        if small:
            losers = [climb for climb in entered if climb not in runners and not climb.converged]
            runners = runners + [losers[i] for i in self.rng.permutation(len(losers))[:WILDCARDS]]
        for climb in runners:
            self._run_final(climb, rough)
        self.finished += runners
        self.from_fresh += [climb for climb in runners if climb in fresh]

    def _run_final(self, climb: Climb, tol: float) -> None:
        climb.max_iter = min(self.options.max_iter, ROUGH_UPDATES)
        # Plain EM can gain next to nothing for a long time, and still have far to go.
        climb.on_update = None if self.options.method == "em" else self._stop_if_it_cannot_win
        if not climb.converged:
            self._carry_on(climb, tol)
        if has_collapsed(climb.point):
            self.collapsed.add(climb)
        elif self.problem.has_states and climb.value > self.to_beat + tol and not self.judge.unsound(climb):
            self.to_beat = climb.value

    def _stop_if_it_cannot_win(self, climb: Climb) -> None:
        """It cannot if it is coming to rest on the leader's own maximum, or is too far behind.

        The first round's stragglers run on, since whether they agree decides whether the search does.
        """
        history, behind = climb.history, self.to_beat - climb.value
        judged = self.finished and len(history) > 2 * LAST_FEW
        hopeless = judged and behind > HOPELESS * (history[-1] - history[-1 - LAST_FEW]) + SAME
        if hopeless or (behind >= 0 and self.to_beat - history[-2] < SAME / 2):
            climb.max_iter = len(history) - 1

    def _best(self) -> Climb:
        if not self.problem.has_states:
            return max(self.finished, key=lambda climb: climb.value)
        best = self.judge.best(self.finished)
        self.monitor.report(best, "search")
        return best

    def _rivals(self, best: Climb, count: int) -> list[Climb]:
        """The best, and the next few distinct maxima that come close to it."""
        rivals = [best]
        for climb in sorted(self.finished, key=lambda climb: -climb.value):
            blur = SAME + BLUR * max(best.value - climb.value, 0)
            distinct = all(abs(climb.value - rival.value) > blur for rival in rivals)
            if len(rivals) < count and distinct and climb.value > best.value - 20 and climb not in self.collapsed:
                rivals.append(climb)
        return rivals

    def _on_whole(self, climbs: list[Climb], collapsed: bool) -> Climb:
        """Maxima that the portion cannot tell apart get a few updates on all the data."""
        for climb in climbs if len(climbs) > 1 else ():
            self._carry_on(climb, max(self.options.tol, 0.1))
        return max(climbs, key=lambda climb: (collapsed or not has_collapsed(climb.point), climb.value))

    def _rescued(self, best: Climb) -> Climb:
        """Try a state for any rows that the search overlooked."""
        starts = starts_for_misfits(self.problem, best.point.model, self.rng)
        climbs = [Climb(self.whole.apart(), model, min(self.options.max_iter, 20)) for model in starts]
        for climb in climbs:
            self._carry_on(climb, max(self.options.tol, 0.1))
        self.n_starts += len(climbs)
        better = [climb for climb in climbs if climb.value > best.value + 1]
        return Judge(self.problem).best([best, *better]) if better else best

    def _carry_on(self, climb: Climb, tol: float) -> None:
        climb.converged = False
        {"em": climb.em, "direct": climb.direct, "auto": climb.accelerated}[self.options.method](tol)

    def _finish(self, climb: Climb) -> Climb:
        method, _, max_iter, tol = self.options
        self.monitor.stage("finishing")
        climb.max_iter, climb.converged, climb.on_update = max_iter, False, self.monitor.on_update
        if method == "auto" and self.problem.is_supervised and not self.whole.priors:
            climb.supervised(tol)
        if not climb.converged:
            self._carry_on(climb, tol)
            if method == "auto":
                climb.confirm(tol, always=not self.problem.has_states)
        return climb


def _agreeing(climbs: list[Climb], best: Climb) -> int:
    return sum(abs(climb.value - best.value) < SAME for climb in climbs)


def _pass_cost(prepared: Any, model: Any) -> float:
    """Roughly, against a pass over a tiny data set. A clock would make the result differ from run to run."""
    graph = prepared.trellis(model).graph
    moves = graph.size**2 if isinstance(graph.moves, np.ndarray) else 3 * len(graph.edges.source)
    return 1 + prepared.data.n_rows * (moves + graph.size * (8 + 2 * prepared.columns.width)) / 3e5


def _heat(runners: list[Climb], updates: int, tol: float) -> None:
    for climb in runners:
        summits = [other.value for other in runners if other.converged]
        for _ in range(updates):
            if climb.converged or climb.stalled or not climb.can_go_on:
                break
            climb.em(tol, 1)
            # One that leaps to the very height of a known maximum need not prove that it is there.
            close = min(SAME / 3, 0.01 * (climb.value - climb.history[-2])) if len(climb.history) > 1 else 0.0
            climb.converged = climb.converged or any(abs(summit - climb.value) < close for summit in summits)


def _leading(runners: list[Climb], count: int) -> list[Climb]:
    """Collapsing states soar, so they race apart from the others, and only their best goes through beside them."""
    ranked = sorted(runners, key=lambda climb: -climb.value)
    collapsed = [climb for climb in ranked if has_collapsed(climb.point)]
    sound = [climb for climb in ranked if climb not in collapsed][:count]
    return sound + collapsed[: max(1, count - len(sound))]
