"""What stretches of rows do to messages, for many stretches at once.

Entry (i, k) of a stretch's transfer matrix is the log-probability of its rows and of ending in state k, given state i
at the row before. Here that is known up to a constant for each stretch. W counts stretches.
"""

from itertools import pairwise

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.term_values import term_values
from hmmkit.core.threads import in_parallel
from hmmkit.core.trellis import Ends, Graph, Trellis
from hmmkit.engine.cpu.simd import exp
from hmmkit.engine.reference.blocks import Run
from hmmkit.engine.seams import SAFE

# The rows of one call of the kernel, and its multiplications, which Ctrl-C must wait for.
CALL_ROWS, CALL_WORK = 2**14, 2**26
# A message is raised by this factor when it has shrunk by as much. A power of two costs no rounding.
LIFT = 2.0**64


def arrivals(graph: Graph, rows: Ints, before: Floats, best: bool = False) -> tuple[Floats, Floats]:
    """From (W, N) log messages at the rows before: the log-weight along each edge, and their sum at each state."""
    source, target, probs = graph.edges
    along = before[:, source] + log(probs if isinstance(probs, np.ndarray) else term_values(probs, rows))
    total = np.full(before.shape, -np.inf)
    (np.maximum if best else np.logaddexp).at(total.T, target, along.T)
    return along, total


def _run(trellis: Trellis, begins: Ints, ends: Ints, firsts: Floats | None = None) -> Run:
    """The stretches as every other sequence of a trellis. `firsts` are logs that take the place of the start."""
    offsets, graph = np.column_stack([begins, ends]).ravel(), trellis.graph
    if firsts is not None:
        codes = np.zeros((len(offsets), 2), np.int64)
        codes[::2, 0] = np.arange(1, len(begins) + 1)
        graph = graph.between(Ends(codes, np.vstack([np.zeros(graph.size), firsts])))
    return Run(Trellis(graph, trellis.terms, offsets), np.arange(0, len(offsets), 2))


def _last_messages(run: Run, best: bool) -> Floats:
    """(W, N): the log-probability of the rows together with each last state, by the reference engine."""
    messages = np.zeros((len(run.sequences), run.graph.size))
    for block, alpha, scale in run.forward(best):
        opens = np.flatnonzero(np.diff(block.sequence, prepend=-1))
        messages[block.sequence[opens]] += np.add.reduceat(scale, opens)[:, None]
        messages[block.sequence[block.last]] += alpha[block.last]
    return messages


@kernel
def _advance(messages: Floats, matrix: Floats, evidence: Floats, bounds: Ints, best: bool) -> None:
    """Take each stretch's (R, N) log messages through its rows of (n, N) log evidence, which `bounds` delimit.

    Every move must be at least SAFE. Then whatever underflows in a step is nothing beside what arrives in the next.
    """
    count, size = messages.shape[1:]
    offsets, lifts, scaled, predicted = np.empty(count), np.empty(count), np.empty(size), np.empty(size)
    for w in range(len(messages)):
        for r in range(count):
            offsets[r], lifts[r] = -1e308, 0.0
            for j in range(size):
                offsets[r] = max(offsets[r], messages[w, r, j])
            for j in range(size):
                messages[w, r, j] = np.exp(messages[w, r, j] - offsets[r])
        for t in range(bounds[w], bounds[w + 1]):
            top, closes = -1e308, t == bounds[w + 1] - 1
            for j in range(size):
                top = max(top, evidence[t, j])
            for j in range(size):
                scaled[j] = 1.0 if closes else exp(evidence[t, j] - top)
            for r in range(count):
                for j in range(size):
                    predicted[j] = messages[w, r, 0] * matrix[0, j]
                for i in range(1, size):
                    message = messages[w, r, i]
                    for j in range(size):
                        along = message * matrix[i, j]
                        predicted[j] = max(predicted[j], along) if best else predicted[j] + along
                total = 0.0
                for j in range(size):
                    messages[w, r, j] = predicted[j] * scaled[j]
                    total += messages[w, r, j]
                while 0 < total < 1 / LIFT or total > LIFT:
                    factor = LIFT if total < 1 else 1 / LIFT
                    total, lifts[r] = total * factor, lifts[r] + (1 if total < 1 else -1)
                    for j in range(size):
                        messages[w, r, j] *= factor
            # The last row's evidence joins in logs, where no state is lost.
            for r in range(count if closes else 0):
                offset = offsets[r] - offsets.max() - (lifts[r] - lifts[offsets.argmax()]) * np.log(LIFT)
                for j in range(size):
                    messages[w, r, j] = np.log(messages[w, r, j]) + offset + (evidence[t, j] - top)


def _carry(trellis: Trellis, begins: Ints, ends: Ints, messages: Floats, best: bool) -> None:
    graph, matrix = trellis.graph, trellis.graph.moves
    if not isinstance(matrix, np.ndarray) or matrix.min() < SAFE:
        for own in messages.swapaxes(0, 1):
            own[:] = _last_messages(_run(trellis, begins, ends, arrivals(graph, begins, own, best)[1]), best)
        return
    run, step = _run(trellis, begins, ends), min(CALL_ROWS, max(1, CALL_WORK // (matrix.size * messages.shape[1])))
    for begin in range(0, run.n_rows, step):
        block = run.block(begin, min(begin + step, run.n_rows))
        low, high = block.sequence[0], block.sequence[-1] + 1
        bounds = (run.offsets[low : high + 1] - begin).clip(0, len(block.rows))
        _advance(messages[low:high], read_only(matrix), run.evidence(block), bounds, best)


def _carried(trellis: Trellis, begins: Ints, ends: Ints, before: Floats, best: bool) -> Floats:
    """(W, R, N) log messages at each stretch's last row, from as many at the row before its first."""
    messages, rows = np.array(before, order="C"), np.cumsum(ends - begins)
    # Only short stretches are handed to other threads, which Ctrl-C cannot stop.
    most = min(CALL_ROWS, 16 * CALL_WORK // (before.shape[1] * before.shape[2] ** 2))
    short = len(rows) > 1 and (ends - begins).max() <= most
    cuts = np.flatnonzero(np.diff(rows // most)) + 1 if short else ()
    jobs = [slice(*span) for span in pairwise([0, *cuts, len(rows)])] if len(rows) else []
    in_parallel(lambda job: _carry(trellis, begins[job], ends[job], messages[job], best), jobs)
    return messages


def transfers(trellis: Trellis, begins: Ints, ends: Ints, best: bool) -> Floats:
    """(W, N, N), over all paths or along the `best`."""
    size = trellis.graph.size
    return _carried(trellis, begins, ends, np.broadcast_to(log(np.eye(size)), (len(begins), size, size)), best)


def from_start(trellis: Trellis, begins: Ints, ends: Ints, best: bool) -> Floats:
    """(W, N) log messages at the last rows of stretches that begin their sequences."""
    messages, longer = _last_messages(_run(trellis, begins, begins + 1), best), ends > begins + 1
    messages[longer] = _carried(trellis, begins[longer] + 1, ends[longer], messages[longer, None], best)[:, 0]
    return messages
