"""Running a task over all the pieces, so that the result is that of running each sequence in order.

Pieces first run at once from guessed messages. Each seam is then checked, and where the guess had not met its
neighbour's message the piece runs again from that. A chain that does not forget skips the guessing.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, add_statistics
from hmmkit.core.threads import in_parallel
from hmmkit.engine.cpu.cutting import cut
from hmmkit.engine.cpu.packing import Job
from hmmkit.engine.cpu.recursions import Seams
from hmmkit.engine.cpu.tasks import Frame, Likelihood
from hmmkit.engine.cpu.workspace import borrowed
from hmmkit.engine.seams import BACKWARD, BEST, FORWARD, broken_seams

# Repairs first run every bad piece at once, which gives each its neighbour's length as overlap. Then, for some rounds,
# the first of each stretch of bad pieces. Then only each sequence's first, which bounds the work on any chain.
ROUNDS_AT_ONCE, EAGER_ROUNDS = 2, 8


class Sweep:
    """`logliks` is NaN for a sequence that scaled arithmetic cannot be trusted with. `sums` leave those out."""

    def __init__(self, task: Likelihood) -> None:
        self.task = task
        self.pieces, self.shape, overlap = cut(task)
        count, rows = len(self.pieces.all), self.pieces.n_seams + 1
        task.logliks = np.empty(count)
        task.forward_seams = Seams(np.empty((rows, task.graph.size)), np.empty((rows, task.graph.size)))
        task.entering = task.forward_seams.before
        self.trail = 1 if task.backward_width else 0
        if self.trail:
            weights = task.trellis.weights if task.sums_up else None
            task.weights = np.ones(count) if weights is None else weights[self.pieces.sequence]
            task.backward_seams = Seams(np.zeros((rows, task.backward_width)), np.zeros((rows, task.backward_width)))
            task.leaving = task.backward_seams.after
        self.stale = np.zeros(count, bool)
        if rows > 1 and overlap is None:
            jobs, sums = [Job(self.pieces.all, [])], [self._in_order()]
        else:
            jobs = self.pieces.every_job(self.shape, overlap or 1, self.trail * (overlap or 1))
            sums = self._run(jobs, known=False)
            if rows > 1:
                self._repair()
                if task.trellis.hints and self.stale.any():
                    task.trellis.hints.clear()
                    task.trellis.hints["repaired"] = True
        self.logliks = self._by_sequence()
        self.sums: Statistics = self._settled_sums(jobs, sums) if task.sums_up else None

    def _by_sequence(self) -> Floats:
        return np.add.reduceat(self.task.logliks, self.pieces.heads) if self.pieces.n_seams else self.task.logliks

    def _run(self, jobs: list[Job], known: bool, finish: bool = True) -> list[Statistics]:
        """Without `finish`, only the forward messages at the seams are wanted, and the pieces will run again."""
        task = self.task

        def run(job: Job) -> Statistics:
            total = None
            with borrowed() as workspace:
                for plan in job.tiles:
                    frame = Frame(plan, workspace, task.unrolled)
                    task.forward(frame, known)
                    if finish:
                        task.verify(frame)
                        total = add_statistics(total, task.finish(frame, known))
            return total

        return in_parallel(run, jobs)

    def _run_known(self, pieces: Ints, finish: bool = True) -> Statistics:
        jobs = self.pieces.jobs(pieces, self.shape, 1, self.trail)
        return reduce(add_statistics, self._run(jobs, True, finish), None)

    def _in_order(self) -> Statistics:
        rounds, total = self.pieces.rounds, None
        if self.trail:
            for pieces in rounds[:-1]:
                self._run_known(pieces[self.pieces.seam_out[pieces] > 0], finish=False)
        for pieces in rounds[:: -1 if self.trail else 1]:
            total = add_statistics(total, self._run_known(pieces))
        return total

    def _repair(self) -> None:
        task, pieces = self.task, self.pieces
        ahead, seams = task.forward_seams, np.arange(1, pieces.n_seams + 1)
        broken = partial(broken_seams, ahead.after, ahead.before, kind=BEST if task.in_logs else FORWARD)
        if np.count_nonzero(found := broken(seams)):
            bad = np.zeros(len(pieces.all), bool)
            bad[pieces.after_seam[1:]] = found
            self._mend(bad, 1, broken)
        if not self.trail:
            return
        broken = partial(broken_seams, *task.backward_seams, kind=BACKWARD)
        if np.count_nonzero(found := broken(seams)) or np.count_nonzero(self.stale):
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
            self._run_again(ready, finish=direction < 0 or not self.trail)
            bad[ready], self.stale[ready] = False, True
            ready = ready[onward[ready] > 0]
            bad[ready + direction] |= disagree(onward[ready])
            rounds += 1

    def _run_again(self, pieces: Ints, finish: bool = True) -> Statistics:
        """Neighbours write the messages that these pieces read, so those that run together read a copy."""
        task, copied = self.task, np.copy if (np.diff(pieces) == 1).any() else np.asarray
        task.entering = copied(task.forward_seams.before)
        if self.trail:
            task.leaving = copied(task.backward_seams.after)
        return self._run_known(pieces, finish)

    def _settled_sums(self, jobs: list[Job], sums: list[Statistics]) -> Statistics:
        """A job's sums cannot be taken apart, so one that holds a repaired or untrusted piece runs again."""
        untrusted = np.isnan(self.logliks)
        if np.count_nonzero(self.stale) or np.count_nonzero(untrusted):
            untrusted = untrusted[self.pieces.sequence]
            spoiled = [n for n, job in enumerate(jobs) if (self.stale | untrusted)[job.pieces].any()]
            if spoiled:
                self.task.weights[untrusted] = 0.0
                again = self._run_again(np.sort(np.concatenate([jobs[n].pieces for n in spoiled])))
                sums = [again, *(total for n, total in enumerate(sums) if n not in spoiled)]
        return reduce(add_statistics, sums, None)
