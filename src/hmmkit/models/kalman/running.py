"""One query over all the data: in pieces, on lanes and threads, or in order if it is small, sparse or never forgets."""

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, add_statistics
from hmmkit.core.threads import in_parallel
from hmmkit.models.continuous.data import Observed
from hmmkit.models.kalman.cells import LANES
from hmmkit.models.kalman.passes import BEGIN, END, NUMBER, OWN_BEGIN, OWN_END, STOP, Found
from hmmkit.models.kalman.pieces import Judge, cut, in_groups, overlapping, whole
from hmmkit.models.kalman.sweep import NOTHING, Later, Sweep, step_bytes
from hmmkit.models.kalman.system import System, system_of
from hmmkit.models.kalman.tail import DoubtError, Tail, plain_of, suits_plain

# Rows times (n + p + 4)^2 from which lanes repay their set-up.
LARGE = 400_000
# A sequence's rows times (n + p + 4)^3 from which the plain recursions repay theirs.
LONG = 1_200_000
# Up to this many rows, or from this many states, they beat lanes too.
QUICK_ROWS, QUICK_STATES = 5000, 5
LEAST_HEAD = 40
# A tile is about this much work, in steps times (n + p + 4)^3, and is kept for a backward pass in about these bytes.
TILE_WORK, TILE_BYTES = 1.5e7, 2**24


class Query:
    """Give `means` or `covs` for those of each row, filtered or `smoothed`, and `weights` for an E-step.

    `errors` and `ends`, the filter at each sequence's last row, are as in `Found`. With `flat`, covariances are those
    of what is still diffuse. Given an earlier query's `lanes`, small data spares compiling a second set of kernels.
    """

    def __init__(
        self,
        model: Any,
        observed: Observed,
        *,
        smoothed: bool = False,
        means: bool = False,
        covs: bool = False,
        errors: bool = False,
        ends: bool = False,
        weights: Floats = NOTHING,
        flat: bool = False,
        lanes: int = 1,
    ) -> None:
        self.model, self.observed, self.smoothed, self.weights, self.flat = model, observed, smoothed, weights, flat
        (size, p), n = observed.y.shape, model.n_states
        self.logliks, self.errors, self.wants_ends = np.empty(size), np.empty((size * errors, p)), ends
        self.means, self.covs = np.empty((size * means, n)), np.empty((size * covs, n, n))
        #: The derivative in each row's predicted values and states.
        self.slopes = np.empty((len(weights), p + n))
        self.offsets, self.size = observed.first.nonzero()[0], n + p + 4
        self.plain = size * self.size**3 >= LONG and not flat and suits_plain(model)
        plain_wins = self.plain and len(self.offsets) <= 3 and (size <= QUICK_ROWS or n >= QUICK_STATES)
        self.lanes = LANES if size * self.size**2 >= LARGE and not (flat or plain_wins) else lanes
        if not (self.lanes > 1 and self._in_lanes(anyway=lanes > 1)):
            self._in_order()

    def _in_order(self) -> None:
        pieces, sums = whole(self.offsets), list[Any]()
        self.ends = self._make_room(2 * len(pieces) * self.wants_ends)[0][1::2]
        if self.plain:
            left = pieces[:, END] - pieces[:, BEGIN] < LONG / self.size**3
            for each in (~left).nonzero()[0]:
                left[each] = not self._with_tail(pieces[each], sums)
            pieces = pieces[left]
        if len(pieces):
            sweep = Sweep(system_of(self.model, 1, self.smoothed, self.flat), len(self.logliks))
            sums.append(self._take(sweep, pieces[:, None]))
        self.sums = reduce(add_statistics, sums)

    def _with_tail(self, sequence: Ints, sums: list[Any]) -> bool:
        """Whether a head could be found that leaves the rest to the plain recursions. If so, this adds to `sums`."""
        # A head runs in whichever kernels are compiled already.
        system = system_of(self.model, self.lanes, self.smoothed)
        (begin, end), head, model = sequence[[BEGIN, END]].tolist(), sequence.copy(), plain_of(self.model, system)
        # With gaps it takes a few cycles to see every season.
        cycles = 3 if np.isnan(self.observed.y[begin : begin + 2 * system.n].sum()) else 1.5
        length = max(int(cycles * system.n), LEAST_HEAD)
        for _ in range(3):
            if 2 * length > end - begin:
                break
            head[OWN_END] = head[END] = begin + length
            sweep, group = Sweep(system, length), in_groups(head[None]) if self.lanes > 1 else head[None, None]
            sweep.filter(self.observed, group, self.filtered, self.weights)
            try:
                if (latest := sweep.latest()) is None:
                    raise DoubtError(begin + length)
                tail = Tail(model, range(begin + length, end), *latest)
                last = tail.filter(self.observed, self.filtered, self.smoothed)
                found = self._go_back(sweep, tail.smooth(self.states, self.slopes) if self.smoothed else None)
            except DoubtError as doubt:
                length = max(3 * length, 3 * (doubt.row - begin) // 2)
                continue
            self.ends[sequence[NUMBER] : sequence[NUMBER] + 1] = last
            sums.append(found and add_statistics(found, tail.statistics(self.weights[begin, 0])))
            return True
        return False

    def _make_room(self, n_seams: int) -> list[Floats]:
        """Say where each pass is to put what it finds. Returns their seams."""
        n, joint = self.model.n_states, self.slopes.shape[1]
        seams = [np.zeros((n_seams, size + size * size)) for size in (n, n, joint)]
        rows = self.means, self.covs.reshape(-1, n * n)
        means, covs = (NOTHING, NOTHING) if self.smoothed else rows
        self.filtered = Found(self.logliks[:, None], self.errors, means, covs, seams[0])
        #: Zero for the states that the E-step's sums of covariances leave out.
        self.counted = np.ones((len(self.weights) * any(self.model.diffuse), n))
        self.states = Found(NOTHING, self.counted, *rows, seams[1])
        self.scores = Found(NOTHING, NOTHING, self.slopes, NOTHING, seams[2])
        return seams[: 1 + self.smoothed + bool(len(self.weights))]

    def _in_lanes(self, anyway: bool) -> bool:
        """Whether that was worth doing, and has been done."""
        lengths, pieces = np.diff(self.offsets), whole(self.offsets)
        system, total = system_of(self.model, LANES, self.smoothed), len(self.logliks)
        longest = int(lengths.max())
        overlap = self._overlap(pieces[lengths.argmax()]) if longest > min(total / (4 * LANES), 4096) else None
        if overlap is not None:
            length = max(self._tile_steps(system), (6 if self.smoothed else 16) * overlap)
            # Two whole groups at least, and whole pairs of groups.
            count = 2 * LANES * -(-total // (2 * LANES * length))
            if self._run(system, cut(self.offsets, max(-(-total // count), overlap)), overlap):
                return True
        return (anyway or 2 * np.sort(lengths)[::-LANES].sum() < total) and self._run(system, pieces, None)

    def _tile_steps(self, system: System) -> int:
        return int(min(TILE_WORK / self.size**3, TILE_BYTES / step_bytes(system) if self.smoothed else np.inf)) + 1

    def _overlap(self, sequence: Ints) -> int | None:
        """How many rows the filter needs to forget, from four that end at the same row. None if it is too many."""
        end, reaches = (sequence[BEGIN] + sequence[END]) // 2, 40 * np.sqrt(2) ** np.arange(LANES)
        most, n = (sequence[END] - sequence[BEGIN]) / 8, self.model.n_states
        if reaches[-1] > most:
            return None
        self.judge, sweep = Judge(self.model), Sweep(system_of(self.model, LANES, False), int(most))
        found = Found(self.logliks[:, None], NOTHING, NOTHING, NOTHING, np.empty((2 * LANES, n + n * n)))
        while reaches[-1] <= most:
            trial = np.tile([0, end - 1, end, end, sequence[STOP], 0], (LANES, 1))
            trial[:, BEGIN], trial[:, NUMBER] = end - reaches, np.arange(LANES)
            sweep.filter(self.observed, trial[None], found)
            with np.errstate(all="ignore"):
                best = found.seams[-1:]
                misfits = self.judge.misfit(best, found.seams[1:-1:2], self.judge.tolerance(best))
            if misfits[-1] <= 1:
                return int(1.25 * reaches[np.argmax(misfits <= 1)])
            # With under a quarter of the digits gained, it will take four times the rows.
            reaches = reaches * (reaches[-1] / reaches[0] if misfits[-1] < 1e9 else 6)
        return None

    def _run(self, system: System, pieces: Ints, overlap: int | None) -> bool:
        """Returns False if the pieces cannot be made to agree, or if lanes have overflowed past a sequence's end."""
        seams = self._make_room(2 * len(pieces) * (overlap is not None or self.wants_ends))
        reach, idle, sums = np.full(len(pieces), overlap or 0), list[Sweep](), {}
        tiles = self._tiles(system, overlapping(pieces, reach, reach * self.smoothed))

        def work(tile: int) -> None:
            chosen = tiles[tile]
            groups = in_groups(overlapping(pieces[chosen], reach[chosen], reach[chosen] * self.smoothed))
            try:
                sweep = idle.pop()
            except IndexError:
                sweep = Sweep(system, len(self.logliks))
            sums[tile] = self._take(sweep, groups)
            idle.append(sweep)

        waiting = list(range(len(tiles)))
        while waiting:
            in_parallel(work, waiting)
            failed = np.zeros(len(pieces), bool) if overlap is None else self._disagreeing(pieces, seams)
            reach[failed] *= 4
            if 2 * reach.sum() > 5 * len(self.logliks):
                return False
            waiting = [tile for tile, chosen in enumerate(tiles) if failed[chosen].any()]
        self.sums = reduce(add_statistics, (sums[tile] for tile in range(len(tiles))))
        self.ends = seams[0][1::2][pieces[:, OWN_END] == pieces[:, STOP]] if self.wants_ends else NOTHING
        return self.sums is None or all(np.isfinite(each).all() for each in self.sums)

    def _tiles(self, system: System, pieces: Ints) -> list[Ints]:
        """The numbers of each tile's pieces. Those of like length share a group."""
        lengths = pieces[:, END] - pieces[:, BEGIN]
        order = np.argsort(-lengths, kind="stable")
        passed = (np.cumsum(steps := lengths[order[::LANES]]) - steps) // self._tile_steps(system)
        edges = [0, *(LANES * (np.flatnonzero(passed[1:] > passed[:-1]) + 1)).tolist(), len(order)]
        return [order[begin:end] for begin, end in pairwise(edges)]

    def _take(self, sweep: Sweep, groups: Ints) -> Any:
        sweep.filter(self.observed, groups, self.filtered, self.weights)
        return self._go_back(sweep)

    def _go_back(self, sweep: Sweep, later: Later | None = None) -> Any:
        covs = sweep.smooth(self.states, later) if self.smoothed else None
        return [covs, *sweep.score(self.scores, later)] if len(self.weights) else None

    @np.errstate(all="ignore")
    def _disagreeing(self, pieces: Ints, seams: list[Floats]) -> Any:
        """(P,): whether each piece is beside a seam at which some pass differs."""
        later, failed = np.flatnonzero(pieces[:, OWN_BEGIN] > pieces[:, BEGIN]), np.zeros(len(pieces), bool)
        tolerance = self.judge.tolerance(seams[0][2 * later - 1])
        for each in seams if len(later) else ():
            wrong = later[~(self.judge.misfit(each[2 * later - 1], each[2 * later], tolerance) <= 1)]
            failed[wrong] = failed[wrong - 1] = True
        return failed
