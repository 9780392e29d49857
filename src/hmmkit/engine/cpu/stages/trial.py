"""The stage that watches pairs of lanes, which run the same rows from different messages, until they meet."""

from typing import Any

from hmmkit.engine.cpu.tiles import Tile
from hmmkit.engine.seams import BEST, FORWARD, seam_holds


def _watcher(kind: int) -> Any:
    def watch(messages: Tile, one: Tile, other: Tile, met: Tile) -> None:
        """`met` gets each pair's number of steps. One slow pair is cheaper to repair than to wait for."""
        stride = 8 * (1 + messages.first // 256)
        for t in range(-(messages.first + 1) % stride, len(messages), stride):
            steps, waiting, latest = messages.first + t + 1, 0, 0.0
            for pair in range(len(met)):
                if not met[pair, 0]:
                    for j in range(messages.columns):
                        one[0, j], other[0, j] = messages[t, j, 2 * pair], messages[t, j, 2 * pair + 1]
                    met[pair, 0] = steps if seam_holds(one, other, 0, kind) else 0
                waiting, latest = waiting + (not met[pair, 0]), max(latest, met[pair, 0])
            if not waiting or (waiting <= len(met) // 8 and steps > 2 * latest):
                raise StopIteration

    watch.__qualname__ += f"_{kind}"
    return watch


find_meetings, find_best_meetings = _watcher(FORWARD), _watcher(BEST)
