import numpy as np
import pytest
from scipy.stats import norm

import hmmkit as hk


def start():
    return hk.draw_from(["rainy", "sunny"])


def step(weather):
    return "rainy" if hk.flip(0.7 if weather == "rainy" else 0.3) else "sunny"


def emit(weather):
    return "umbrella" if hk.flip(0.9 if weather == "rainy" else 0.2) else "no umbrella"


def test_umbrella():
    model, seen = hk.from_program(start=start, step=step, emit=emit), ["umbrella"] * 4 + ["no umbrella"]
    assert model.states == ("rainy", "sunny")
    assert model.smooth(seen)[:, 0] == pytest.approx([0.895784, 0.932185, 0.921664, 0.819665, 0.194255], abs=1e-6)
    thrice = model.smooth(seen * 3)[[0, 1, 2, 3, 4, 13, 14], 0]
    assert thrice == pytest.approx([0.895942, 0.932805, 0.925070, 0.839984, 0.317231, 0.818969, 0.194133], abs=1e-6)


def test_condition_acts_within_one_step():
    def walk(place):
        place += hk.draw_from([-1, 0, 1])
        hk.condition(0 <= place <= 2)
        return place

    model = hk.from_program(lambda: 0, walk, lambda place: place == 2)
    assert model.chain.transitions == pytest.approx(np.array([[3, 3, 0], [2, 2, 2], [0, 3, 3]]) / 6)


def test_a_large_model_is_sparse_and_saves(tmp_path):
    def wander(place):
        axis, move = hk.draw_from(2), hk.draw_from([-1, 1])
        return tuple((value + move * (i == axis)) % 15 for i, value in enumerate(place))

    model = hk.from_program(lambda: (0, 0), wander, lambda place: (sum(place) + hk.flip(0.1)) % 3)
    assert model.chain.transitions.nnz == 4 * 225
    hk.save(model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json") == model
    assert model.filter([0, 1])[1, model.states.index((0, 1))] == pytest.approx(0.25 * 0.9 / (0.5 * 0.9))


def test_families_are_joined_and_fitted():
    model = hk.from_program(start, step, lambda w: hk.Normal(mean=5 * (w == "rainy"), sd=hk.fixed(1)))
    assert model.emission.mean.tolist() == [5, 0]
    fit = hk.fit(model.simulate(500, rng=0).observations, model)
    assert fit.model.emission.mean == pytest.approx([5, 0], abs=0.2)
    assert fit.model.emission.sd.tolist() == [1, 1]
    plane = hk.from_program(start, step, lambda w: hk.Normal([len(w), w == "rainy", 7], 2))
    assert plane.emission.mean.tolist() == [[5, 1, 7], [5, 0, 7]]
    joint = hk.from_program(start, step, lambda w: hk.MultiNormal([[0, w == "rainy"]], [np.eye(2)]))
    assert joint.emission.cov.shape == (2, 2, 2)


def test_columns():
    model = hk.from_program(start, step, lambda w: {"seen": emit(w), "calls": hk.Poisson(4 if w == "rainy" else 1)})
    assert model.emission["seen"].probs == pytest.approx(np.array([[0.9, 0.1], [0.2, 0.8]]))
    assert model.emission["calls"].rate.tolist() == [4, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": lambda: 0, "step": lambda n: n + 1, "max_states": 1000}, "more than max_states=1,000"),
        ({"step": lambda w: w + w}, "state of more than 2,000"),
        ({"start": lambda: (), "step": lambda past: (*past, 1)}, "state of more than 2,000"),
        ({"step": lambda w: [w]}, r"step\('rainy'\) returned \['rainy'\], which is not hashable"),
        ({"step": lambda w: hk.condition(w == "rainy") or step(w)}, r"step\('sunny'\) has no possible outcome"),
        ({"step": lambda w: np.random.default_rng().choice(["rainy", "sunny"])}, "not repeatable"),
        ({"emit": lambda w: None}, "returned None"),
        ({"emit": lambda w: hk.Poisson(1) if w == "rainy" else 0}, "all must be"),
        ({"emit": lambda w: hk.Normal(mean=1)}, "needs a value for sd"),
        ({"emit": lambda w: dict.fromkeys("ab", hk.flip())}, "depend on each other"),
        ({"start": "rainy"}, "start must be a function"),
        ({"actions": []}, "actions is empty"),
    ],
)
def test_bad_programs(changes, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.from_program(**{"start": start, "step": step, "emit": emit} | changes)


def test_a_choice_among_families_is_a_mixture():
    def noisy(weather):
        return hk.Normal(0, 10) if weather == "rainy" and hk.flip(0.1) else hk.Normal(weather == "rainy", 1)

    truth = 0.5 * (0.1 * norm(0, 10).pdf(3) + 0.9 * norm(1, 1).pdf(3)) + 0.5 * norm(0, 1).pdf(3)
    assert hk.from_program(start, step, noisy).loglik([3.0]) == pytest.approx(np.log(truth))
    blend = hk.from_program(
        start, step, lambda w: hk.Mixture([hk.Poisson([1]), hk.Poisson([len(w)])], weights=[[0.5] * 2])
    )
    assert blend.emission.families[1].rate.tolist() == [5, 5]


@pytest.mark.parametrize("size", [3, 200])
def test_actions(size):
    def move(place, action):
        return (place + (action == "go" and hk.flip(0.8))) % size

    model = hk.from_program(lambda: 0, move, lambda place: hk.Normal(0, 1), actions=["wait", "go"])
    found = model.filter({"action": [None, "go", "wait", "go"], "y": [0.0] * 4})
    assert found.row(3)[:3] == pytest.approx([0.04, 0.32, 0.64])
