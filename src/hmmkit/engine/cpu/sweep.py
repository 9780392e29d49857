"""Running a task over all the pieces, so that the result is that of running each sequence in order.

Pieces first run at once from guessed messages. Each seam is then checked, and where the guess had not met its
neighbour's message the piece runs again from that. A chain that does not forget skips the guessing.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, add_statistics
from hmmkit.core.threads import in_parallel
from hmmkit.engine.cpu.costs import Costs, costs_of
from hmmkit.engine.cpu.cutting import cut
from hmmkit.engine.cpu.packing import PLAN_TIME, Job, in_turn
from hmmkit.engine.cpu.queries import Query
from hmmkit.engine.cpu.tasks import LEAN, NO_NUMBERS, NO_SEAMS, NOTHING, Seams, Task
from hmmkit.engine.fallback import untrusted
from hmmkit.engine.seams import BACKWARD, BEST, FORWARD, broken_seams

# Repairs first run every bad piece at once, which gives each its neighbour's length as overlap. Then, for some rounds,
# the first of each stretch of bad pieces. Then only each sequence's first, which bounds the work on any chain.
ROUNDS_AT_ONCE, EAGER_ROUNDS = 2, 8
# Every job keeps its own sums until the seams are verified. Together they aim to hold no more numbers than this.
HELD_SUMS, MOST_JOBS = 2**22, 256


def swept(task: Task) -> tuple[Floats, Statistics]:
    """Each sequence's log-likelihood, or NaN if scaled arithmetic cannot be trusted with it, and the others' sums."""
    offsets, costs = task.trellis.offsets, costs_of(task.problem)
    # A small problem takes less time than planning it would.
    if task.n_rows * costs.times[-1] < (3 * PLAN_TIME if len(offsets) < 6 else PLAN_TIME):
        logliks = task.logliks = np.empty(len(offsets) - 1)
        if task.trellis.weights is not None and task.query.sums_up:
            task.weights = np.ascontiguousarray(task.trellis.weights, float)
        sums = task.run(in_turn(offsets.tobytes()))
        if untrusted(logliks) is None:
            return logliks, sums
        task.may_be_lean = NO_NUMBERS
    sweep = Sweep(task, costs)
    if task.may_be_lean is LEAN and untrusted(sweep.logliks) is not None:
        task.may_be_lean = NO_NUMBERS
        sweep = Sweep(task, costs)
    return sweep.logliks, sweep.sums


class Sweep:
    def __init__(self, task: Task, costs: Costs) -> None:
        self.task, self.costs, query = task, costs, task.query
        self.pieces, overlap = cut(task, costs)
        count, rows, size = len(self.pieces.all), self.pieces.n_seams + 1, len(task.start)
        task.logliks, self.most_jobs = np.empty(count), 2**30
        self.trail = 1 if query.smooths or query.draws else 0
        if query.sums_up:
            held = costs.n_sums + sum(
                [term[-1].size for term in task.trellis.terms if isinstance(term[-1], np.ndarray)]
            )
            self.most_jobs = 1 << min(max(HELD_SUMS // held, 4), MOST_JOBS).bit_length() - 1
            weights = task.trellis.weights
            task.weights = NOTHING if weights is None else np.asarray(weights, float)[self.pieces.sequence]
        self.seams = NO_SEAMS
        if rows > 1:
            behind = np.zeros((2, rows, query.draws or size)) if self.trail else ()
            self.seams = Seams(NOTHING, NOTHING, *np.empty((2, rows, size)), *behind)
        self.stale = np.zeros(count, bool)
        if rows > 1 and overlap is None:
            jobs, sums = None, [self._in_order()]
        else:
            jobs = self.pieces.every_job(costs, self.most_jobs, overlap or 1, self.trail * (overlap or 1))
            sums = in_parallel(partial(task.run, seams=self.seams), jobs)
            if rows > 1:
                self._repair()
                if task.trellis.hints and np.count_nonzero(self.stale):
                    task.trellis.hints.pop(costs, None)
        self.logliks = self._by_sequence()
        self.sums: Statistics = self._settled_sums(jobs, sums) if query.sums_up else None

    def _by_sequence(self) -> Floats:
        return np.add.reduceat(self.task.logliks, self.pieces.heads) if self.pieces.n_seams else self.task.logliks

    def _run_known(self, pieces: Ints, finish: bool = True) -> Statistics:
        """From the messages that their neighbours found. Without `finish`, only the forward ones are wanted.

        Neighbours write the messages that these pieces read, so those that run together read a copy.
        """
        task, seams, problem = self.task, self.seams, self.task.problem
        if seams is not NO_SEAMS:
            copied: Any = np.copy if (np.diff(pieces) == 1).any() else np.asarray
            seams = Seams(copied(seams.forward_before), copied(seams.backward_after), *seams[2:])
        if not finish:
            problem = (Query(in_logs=task.query.in_logs), *problem[1:])
        jobs = self.pieces.jobs(pieces, self.costs, self.most_jobs, 1, self.trail, known=True)
        return reduce(add_statistics, in_parallel(partial(task.run, seams=seams, problem=problem), jobs), None)

    def _in_order(self) -> Statistics:
        rounds, total = self.pieces.rounds, None
        if self.trail:
            for pieces in rounds[:-1]:
                self._run_known(pieces[self.pieces.seam_out[pieces] > 0], finish=False)
        for pieces in rounds[:: -1 if self.trail else 1]:
            total = add_statistics(total, self._run_known(pieces))
        return total

    def _repair(self) -> None:
        pieces, seams, numbers = self.pieces, self.seams, self.pieces.all[1 : self.pieces.n_seams + 1]
        kind = BEST if self.task.query.in_logs else FORWARD
        broken = partial(broken_seams, seams.forward_after, seams.forward_before, kind=kind)
        if np.count_nonzero(found := broken(numbers)):
            bad = np.zeros(len(pieces.all), bool)
            bad[pieces.after_seam[1:]] = found
            self._mend(bad, 1, broken)
        if not self.trail:
            return
        broken = partial(broken_seams, seams.backward_before, seams.backward_after, kind=BACKWARD)
        if np.count_nonzero(found := broken(numbers)) or np.count_nonzero(self.stale):
            bad = self.stale.copy()
            bad[pieces.after_seam[1:] - 1] |= found
            self._mend(bad & ~np.isnan(self._by_sequence())[pieces.sequence], -1, broken)

    def _mend(self, bad: Bools, direction: int, disagree: Callable[[Ints], Bools]) -> None:
        """Run bad pieces again from their neighbours' messages, until every seam holds."""
        rounds, onward = 0, self.pieces.seam_out if direction > 0 else self.pieces.seam_in
        while len(waiting := np.flatnonzero(bad)[::direction]):
            sequence = self.pieces.sequence[waiting]
            leads = np.concatenate([[True], sequence[1:] != sequence[:-1]])
            if rounds < EAGER_ROUNDS:
                leads[1:] |= abs(np.diff(waiting)) > 1
            ready = np.sort(waiting if rounds < ROUNDS_AT_ONCE else waiting[leads])
            self._run_known(ready, finish=direction < 0 or not self.trail)
            bad[ready], self.stale[ready] = False, True
            ready = ready[onward[ready] > 0]
            bad[ready + direction] |= disagree(onward[ready])
            rounds += 1

    def _settled_sums(self, jobs: list[Job] | None, sums: list[Statistics]) -> Statistics:
        """A job's sums cannot be taken apart, so one that holds a repaired or untrusted piece runs again."""
        doubtful = np.isnan(self.logliks)
        if np.count_nonzero(self.stale) or np.count_nonzero(doubtful):
            doubtful, weights = doubtful[self.pieces.sequence], self.task.weights
            members = [self.pieces.all] if jobs is None else [job.pieces for job in jobs]
            spoiled = [n for n, pieces in enumerate(members) if (self.stale[pieces] | doubtful[pieces]).any()]
            self.task.weights = np.where(doubtful, 0.0, weights if len(weights) else 1.0)
            again = self._run_known(np.sort(np.concatenate([members[n] for n in spoiled])))
            sums = [again, *(total for n, total in enumerate(sums) if n not in spoiled)]
        return reduce(add_statistics, sums, None)
