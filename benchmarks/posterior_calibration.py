"""The full simulation-based calibration of `sample_posterior`. It exits with an error if a sampler fails."""

import sys
from pathlib import Path

import numpy as np
from timing import print_table

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from calibration import CASES, DRAWS, p_value, ranks

rows = []
for name, case in CASES.items():
    found = ranks(case, 150 if name == "gamma" else 300)
    covered = np.mean((found > 0) & (found < DRAWS))
    rows.append([name, len(found), found.shape[1], f"{covered:.1%}", p_value(found)])
print_table(["Model", "Data sets", "Quantities", "Coverage of the 90% interval", "p, uniform ranks"], rows)
sys.exit(int(min(row[-1] for row in rows) < 0.002))
