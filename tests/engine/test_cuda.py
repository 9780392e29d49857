"""The GPU engine against the reference: small cases under the simulator, and everything on a real card."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hard_cases import CASES, check_case
from trellises import assert_matches_reference, random_trellis

import hmmkit as hk
from hmmkit.core.data import devices

pytest.importorskip("numba_cuda")
from hmmkit.engine import cuda
from hmmkit.engine.cuda import passes
from hmmkit.engine.cuda.runtime import SIMULATED, xp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_hardware = pytest.mark.skipif(SIMULATED, reason="needs a GPU and NUMBA_ENABLE_CUDASIM=0")


def sent(rows):
    return hk.Sequences(rows).to("cuda")


@pytest.mark.parametrize(
    ("graph", "terms", "size", "lengths"),
    [
        ("dense", ["gaussian"], 2, [1]),
        ("dense", ["table"], 2, [23, 2]),
        ("zeros", ["quadratic", "linear"], 3, [7, 1, 4]),
        ("periodic", ["table"], 2, [14]),
        ("mapped", ["computed"], 4, [5, 3]),
    ],
)
def test_small_cases_with_seams(graph, terms, size, lengths, monkeypatch):
    monkeypatch.setattr(passes, "FIRST_OVERLAP", 3)
    assert_matches_reference(cuda, random_trellis(1, graph, terms, size, lengths))


def test_the_layout_for_many_states(monkeypatch):
    for module in (passes, passes.kernels):
        monkeypatch.setattr(module, "FEW", 1)
    monkeypatch.setattr(passes, "CARD_THREADS", 2)
    trellis = random_trellis(1, "zeros", ["table"], 5, [3, 4, 1])
    assert passes.plan_for(trellis.offsets, 5, 128).team.depth > 1
    assert_matches_reference(cuda, trellis)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_hard_case(case):
    if SIMULATED and (sum(count for _, count in case["observations"]) > 14 or "256" in case["name"]):
        pytest.skip("too long for the simulator")
    check_case(case, sent)


def test_em_on_the_card_is_em_on_the_cpu():
    model = hk.HMM(hk.Markov([[0.8, 0.2], [0.3, 0.7]]), hk.Poisson([2, 9]))
    rows = [model.simulate(length, rng=length)[1] for length in (9, 5)]
    fits = [hk.fit(data, model, method="em", max_iter=2, tol=0) for data in (rows, sent(rows))]
    np.testing.assert_allclose(fits[1].history, fits[0].history, rtol=1e-12)
    np.testing.assert_allclose(model.smooth(sent(rows))[1], model.smooth(rows)[1], atol=1e-12)


@pytest.mark.parametrize(
    "emission",
    [
        hk.Normal([0, 3], [1, 1]),
        hk.MultiNormal([[0, 0], [1, 2]], [np.eye(2)] * 2),
        hk.Poisson([1, 4]),
        hk.Categorical([[0.9, 0.1], [0.2, 0.8]]),
    ],
    ids=lambda emission: type(emission).__name__,
)
def test_rows_and_results_stay_on_the_card(emission, monkeypatch):
    model = hk.HMM(hk.Markov([[0.8, 0.2], [0.3, 0.7]]), emission)
    rows = model.simulate(4, rng=0)[1]
    data = hk.Sequences(devices.adopted(xp.asarray(rows)), lengths=[3, 1])
    monkeypatch.setattr(devices.Resident, "on_host", property(lambda _: pytest.fail("copied to the host")))
    assert isinstance(model.viterbi(data), xp.ndarray)
    assert isinstance(model.smooth(data), xp.ndarray)
    fits = [hk.fit(each, model, method="em", max_iter=1, tol=0) for each in (data, [rows[:3], rows[3:]])]
    assert fits[0].history[0] == pytest.approx(fits[1].history[0], rel=1e-12)


def test_bad_values_and_chains_are_named():
    model = hk.HMM(hk.Markov([[0.8, 0.2], [0.3, 0.7]]), hk.Normal([0, 1], [1, 1]))
    with pytest.raises(hk.DataError, match="row 1, column 0: inf"):
        model.loglik(sent(np.array([0.0, np.inf])))
    pytest.importorskip("polars")
    controlled = hk.HMM(hk.Controlled({"a": np.eye(2), "b": np.eye(2)[::-1]}, by="act"), model.emission)
    with pytest.raises(hk.DeviceError, match="differ from row to row"):
        controlled.loglik(sent({"x": [0.0, 1.0], "act": ["a", "b"]}))


def test_too_little_memory_says_what_to_do(monkeypatch):
    def refuse(*_):
        raise MemoryError("out of memory")

    monkeypatch.setattr(passes, "source_of", refuse)
    with pytest.raises(hk.DeviceError, match="fewer sequences"):
        cuda.smooth(random_trellis(0, "dense", ["table"], 2, [3]))


def test_no_gpu_says_what_to_do():
    hidden = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    code = "import hmmkit as hk; hk.Sequences([1.0]).to('cuda')"
    message = subprocess.run([sys.executable, "-c", code], env=hidden, capture_output=True, text=True).stderr
    assert "DeviceError" in message
    assert "leave the data on the CPU" in message


@on_hardware
@pytest.mark.parametrize(
    ("graph", "terms", "size", "lengths"),
    [
        ("dense", ["gaussian"], 4, [50_000]),
        ("sticky", ["table"], 2, [30_000, 5]),
        ("left-right", ["quadratic"], 7, [*range(1, 300), 2000]),
        ("dense", ["table"], 33, [3000, 40]),
        ("zeros", ["linear"], 100, [6] * 1500),
        ("dense", ["table"], 256, [2] * 600),
        ("dense", ["table"], 1024, [5, 3]),
    ],
)
def test_large_cases(graph, terms, size, lengths):
    assert_matches_reference(cuda, random_trellis(1, graph, terms, size, lengths))


@on_hardware
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_arrays_on_the_card_go_in_without_a_copy(library):
    model = hk.HMM(hk.Markov([[0.8, 0.2], [0.3, 0.7]]), hk.Normal([0, 3], [1, 1]))
    rows = model.simulate(200_000, rng=0)[1]
    given = xp.asarray(rows) if library == "cupy" else pytest.importorskip("torch").tensor(rows, device="cuda")
    assert model.prepare(given).for_emission.on_card.data.ptr == xp.from_dlpack(given).data.ptr
    found = model.smooth(given)
    assert type(found) is type(given)
    np.testing.assert_allclose(xp.from_dlpack(found).get(), model.smooth(rows), atol=1e-11)
    assert hk.fit(given, 2).loglik == pytest.approx(hk.fit(rows, 2).loglik, rel=1e-9)
