"""The GPU engine against the reference: small cases under the simulator, and everything on a real card."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hard_cases import CASES, check_case
from trellises import assert_matches_reference, assert_same_expectation, random_trellis

import hmmkit as hk
from hmmkit.core.data import devices
from hmmkit.engine import reference

pytest.importorskip("numba_cuda")
from hmmkit.engine import cuda
from hmmkit.engine.cuda import passes, plans, recursions, teams
from hmmkit.engine.cuda.runtime import SIMULATED, xp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_hardware = pytest.mark.skipif(SIMULATED, reason="needs a GPU and NUMBA_ENABLE_CUDASIM=0")


@pytest.fixture(autouse=True)
def _quick_switching():
    """The simulator polls its threads, and each barrier costs several of the interpreter's time slices."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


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
    monkeypatch.setattr(passes, "MOST_OVERLAP", 3)
    assert_matches_reference(cuda, random_trellis(1, graph, terms, size, lengths))


def use_deep_teams(monkeypatch):
    monkeypatch.setattr(passes, "product_team", lambda size, **_: teams.product_team(size, True))


def test_teams_for_many_states():
    trellis = random_trellis(1, "dense", ["table"], 17, [2, 1])
    assert passes.Passes(trellis).team.lanes > 1
    assert_matches_reference(cuda, trellis)


def test_a_deep_team_under_the_guard(monkeypatch):
    use_deep_teams(monkeypatch)
    trellis = random_trellis(1, "zeros", ["table"], 17, [3, 2, 2, 2, 2])
    assert_same_expectation(cuda.expect(trellis), reference.expect(trellis))


def test_an_untrusted_sequence_leaves_the_others_alone():
    chain = hk.Markov([[0.9, 0.1], [0, 1]], [0.5, 0.5])
    model, rows = hk.HMM(chain, hk.Normal([0, 40], [1, 1])), np.array([0.0, 40, 40, 0, 0, 0, 1, 41])
    here = hk.Sequences(rows, lengths=[2, 3, 3], weights=[1, 2, 3])
    trellis = model.prepare(here).trellis(model)
    assert np.isnan(passes.Passes(trellis).forward(recursions.NOTHING)).tolist() == [False, True, False]
    assert_matches_reference(cuda, trellis)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_a_plan_covers_each_row_once_and_meets_at_its_seams(seed, backward):
    rng = np.random.default_rng(seed)
    offsets = np.cumsum([0, *rng.geometric(rng.choice([0.2, 0.005]), rng.integers(1, 9))])
    overlap, slots, direction = int(rng.integers(1, 40)), int(rng.integers(1, 60)), -1 if backward else 1
    plan = plans.plan_for(plans.Bounds(offsets), overlap, slots, 4, backward)
    table = devices.to_host(plan.table).reshape(4 * plan.blocks, plans.N_FIELDS)
    assert (np.diff(table[:, plans.STEPS]) <= 0).all()
    assert plan.n_pieces <= slots or 2 * len(offsets) > slots
    counted, guessed, found = [], {}, {}
    for first, lead, steps, seam_in, seam_out, _, sequence in table[: plan.n_pieces]:
        rows = first + direction * np.arange(steps)
        assert offsets[sequence] <= rows.min() <= rows.max() < offsets[sequence + 1]
        assert not seam_in or plan.seam_sequences[seam_in - 1] == sequence
        counted, guessed[seam_in], found[seam_out] = [*counted, *rows[lead:]], rows[lead - 1], rows[-1]
    assert sorted(counted) == list(range(offsets[-1]))
    assert guessed | {0: 0} == found | {0: 0}


def test_every_team_fits_a_block():
    for size in range(1, passes.MOST_STATES + 1):
        for team in (teams.product_team(size, False), teams.product_team(size, True)):
            assert team.width >= size
            assert team.threads <= 256
            assert team.pieces * team.width <= team.cells <= 48 * 1024 // 8


def test_the_exponential_is_right_to_the_last_bits():
    exp = getattr(recursions.scaled_exp, "py_func", recursions.scaled_exp)
    x = -np.concatenate([np.geomspace(1e-18, 667, 2000), np.linspace(0, 2, 2000)])
    np.testing.assert_allclose([exp(value) for value in x], np.exp(x), rtol=7e-16)
    assert exp(-668.0) == exp(-np.inf) == 0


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
        ("periodic", ["gaussian", "computed"], 16, [3000, 1]),
        ("dense", ["table"], 33, [3000, 40]),
        ("mapped", ["table"], 50, [900, 1200]),
        ("zeros", ["linear"], 100, [6] * 1500),
        ("dense", ["table"], 256, [2] * 600),
        ("dense", ["table"], 1024, [5, 3]),
    ],
)
def test_large_cases(graph, terms, size, lengths):
    assert_matches_reference(cuda, random_trellis(1, graph, terms, size, lengths))


@on_hardware
@pytest.mark.parametrize(("graph", "size"), [("zeros", 20), ("dense", 140), ("dense", 256), ("zeros", 300)])
def test_deep_teams(graph, size, monkeypatch):
    use_deep_teams(monkeypatch)
    assert_matches_reference(cuda, random_trellis(1, graph, ["table"], size, [900, 30, 7, 5, 3, 2, 1]))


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
