"""A semi-Markov filter that cannot see its data first counts more ages when some stay turns out to need them."""

from typing import TYPE_CHECKING

from hmmkit.chains.age_graph import Cut
from hmmkit.chains.stays import MAX_AGES
from hmmkit.core.errors import DataError
from hmmkit.core.trellis import Graph
from hmmkit.models.memory import with_histories

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


def steady_graph(model: "HMM", least: int = 0) -> Graph:
    """The graph of a chain whose moves do not vary, with its ages doubled until it has at least this many states.

    A deeper graph keeps the numbers of a shallower one's states.
    """
    first = graph = model.chain.graph(None)
    while (whole := with_histories(graph, model.emission.memory) if model.emission.memory else graph).size < least:
        each = first.size - first.layouts["exact states"]
        if (ages := 2 * graph.size // each) > 2 * MAX_AGES:
            raise DataError(f"a stay has lasted over {ages // 2:,} rows, which is the limit of a stream or a forecast")
        if ("deeper", ages) not in first.layouts:
            first.layouts["deeper", ages] = deeper = model.chain.graph(Cut(ages))
            deeper.layouts["exact states"] = deeper.size - each
        graph = first.layouts["deeper", ages]
    return whole


def negligible(model: "HMM") -> int:
    """The log of a share that is half way, in digits, to what the first cut gives stays that outlast it."""
    graph = model.chain.graph(None)
    return -115 if graph.size < 4096 * (graph.size - graph.layouts["exact states"]) else -23
