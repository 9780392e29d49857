"""Rough costs of a problem, from which its work is planned. They are fixed numbers, since a clock would make results
differ in their last bits from run to run. Times are in nanoseconds."""

from functools import lru_cache
from typing import Any, NamedTuple

from hmmkit.engine.cpu.moves import Direct, Panels
from hmmkit.engine.cpu.program import BLOCK_LIMIT
from hmmkit.engine.cpu.queries import IN_LOGS, Problem
from hmmkit.engine.cpu.simd import LANES
from hmmkit.engine.cpu.terms import ComputedWiring, MixedWiring, cost_of

# With many states and few rows, this many lanes waste less on overlaps and fill two threads sooner.
NARROW, NARROW_STATES = 4, 32
# The longest that a call may keep Ctrl-C waiting.
LONGEST_CALL = 2e8
_CYCLE = 1 / 3


class Costs(NamedTuple):
    widths: tuple[int, ...]  # the numbers of lanes worth having, widest first, down to one
    times: tuple[float, ...]  # of a step, for each width
    kept: int  # the numbers that a step of one lane leaves in memory until its group ends
    listed: int  # those among them that NumPy works out for a whole call
    n_sums: int  # how many numbers a job keeps until the seams are verified, but for its terms

    def time(self, lanes: int) -> float:
        return self.times[self.widths.index(lanes)]

    def steps(self, size: int, lanes: int) -> int:
        """How many steps fill `size` bytes, and take no longer than a call may."""
        most = int(LONGEST_CALL / self.time(lanes))
        return max(1, min(size // (8 * lanes * self.kept), most) if self.kept else most)


def _count(forms: Any, kind: type) -> int:
    """Of Computed terms, or of the branches of Mixed ones."""
    inner = [branch for wiring, *branches in forms if wiring is MixedWiring for branch in branches]
    own = len(inner) if kind is MixedWiring else sum(form[0] is kind for form in forms)
    return own + sum(_count(branch, kind) for branch in inner)


@lru_cache(maxsize=512)
def costs_of(problem: Any) -> Costs:
    query, graph, terms, moves, table, _ = problem = Problem(*problem)
    size, columns, dense = graph.size, graph.n_columns or graph.size, graph.storage(LANES) in (Direct, Panels)
    # In cycles for four rows.
    recursion = (size * size / 2 if dense else graph.n_moves + 2 * size) + 2 * size
    recursion = 2 * size if problem.is_aged and not graph.guarded else recursion
    passes = 1 + 0.6 * query.in_logs + graph.guarded + query.smooths + 0.7 * query.sums_up
    evidence = columns * (cost_of(terms) + 10 * (table == IN_LOGS and not query.in_logs))
    evidence = (evidence + graph.n_moves * cost_of(moves)) * (1 + 0.7 * query.sums_up)
    written = size * (2 * bool(query.writes) + 3 * query.draws)
    wide = (recursion * passes + evidence + written + 4) * LANES / 4 * _CYCLE
    # One lane has no vectors unless the graph is dense, and then reads a matrix that may outgrow the cache.
    alone = wide / (3 if size <= 24 or not dense else 8 if size <= 200 else 4)
    widths = {LANES: wide, NARROW: wide * (0.3 if dense else 0.5), 1: alone}
    if size < NARROW_STATES:
        del widths[NARROW]
    listed = (_count(terms, ComputedWiring) * columns + _count(moves, ComputedWiring) * graph.n_moves) * 2
    kept = size + graph.n_moves * graph.varies if query.smooths or query.draws else 0
    # Those stages keep one message for each block, which has four steps or more unless that is too large.
    kept //= min(4, BLOCK_LIMIT // (8 * LANES * size) or 1) if problem.is_aged else 1
    kept += (1 + columns * (table == IN_LOGS)) * query.smooths + query.sums_up * columns * _count(terms, MixedWiring)
    return Costs(tuple(widths), tuple(widths.values()), kept + listed, listed, graph.n_moves if query.sums_up else 0)
