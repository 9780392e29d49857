"""Draw the chart of the core benchmark: python benchmarks/chart.py TIMES.json docs/images/speed.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from core import OPERATIONS, fastest

import hmmkit as hk

results = json.loads(Path(sys.argv[1]).read_text())
figure, axes = plt.subplots(figsize=(9, 3.2), layout="constrained")
for position, (operation, colour) in enumerate(zip(OPERATIONS, hk.plot.palette(4), strict=True)):
    ratios = [fastest(cells[operation])[0] / cells[operation]["hmmkit"] for cells in results.values()]
    label = "five EM updates" if operation == "em" else operation
    axes.bar(np.arange(len(results)) + 0.2 * position - 0.3, np.array(ratios) - 1, 0.19, 1, color=colour, label=label)
axes.set(yscale="log", ylabel="times the fastest peer", axisbelow=True)
axes.set_xticks(range(len(results)), list(results), fontsize=8)
axes.set_yticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
axes.grid(axis="y", color="0.9")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=4, frameon=False)
figure.savefig(sys.argv[2], dpi=100)
