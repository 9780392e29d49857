import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# The GPU kernels run under Numba's simulator, unless NUMBA_ENABLE_CUDASIM=0 asks for a real card.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real datasets, which are not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the real datasets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def references(shared_data):
    """Published and computed values: references[dataset][name]."""
    datasets = json.loads((shared_data / "references.json").read_text())["datasets"]
    return {name: dataset["references"] for name, dataset in datasets.items()}
