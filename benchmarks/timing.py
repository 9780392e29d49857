"""How every benchmark here measures."""

import statistics
import time


def seconds(call, budget=0.3, warm=True):
    """The median time of repeated calls within about `budget` seconds, after one call that pays for compiling."""
    if warm:
        call()
    times = []
    while not times or sum(times) < budget:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def print_table(header, rows):
    """As Markdown, ready for the manual."""
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(_cell(value) for value in cells) + " |", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
