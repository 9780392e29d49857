import itertools
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk

SEEN = [True, True, True, True, False]
SMOOTHED = [0.895784, 0.932185, 0.921664, 0.819665, 0.194255]


def today(rain, umbrella):
    rain = hk.flip(0.7 if rain else 0.3)
    hk.condition(hk.flip(0.9 if rain else 0.2) == umbrella)
    return rain


@hk.infer
def whole_path(seen):
    path = (hk.flip(),)
    for umbrella in seen:
        path += (today(path[-1], umbrella),)
    return path[1:]


@hk.infer
def rain_on(day, seen):
    def step(carry, item):
        rain = today(carry[0], item[1])
        return rain, rain if item[0] == day else carry[1]

    return hk.fold(step, (hk.flip(), None), enumerate(seen))[1]


def test_umbrella_over_whole_paths_and_with_fold():
    law = whole_path(SEEN)
    assert [law.marginalize(lambda path, t=t: path[t]).prob(True) for t in range(5)] == pytest.approx(
        SMOOTHED, abs=1e-6
    )
    assert [rain_on(day, SEEN).prob(True) for day in range(5)] == pytest.approx(SMOOTHED, abs=1e-6)
    thrice = [rain_on(day, SEEN * 3).prob(True) for day in (0, 1, 2, 3, 4, 13, 14)]
    assert thrice == pytest.approx([0.895942, 0.932805, 0.925070, 0.839984, 0.317231, 0.818969, 0.194133], abs=1e-6)


def test_fold_is_linear_and_survives_underflow():
    model = hk.HMM(hk.Markov([[0.7, 0.3], [0.3, 0.7]]), hk.Categorical([[0.1, 0.9], [0.8, 0.2]]))
    seen = model.simulate(1500, rng=0).observations
    law = rain_on(700, seen.astype(bool).tolist())
    assert law.prob(True) == pytest.approx(model.smooth(seen)[700, 0], abs=1e-12)
    assert law.log_evidence == pytest.approx(model.loglik(seen), rel=1e-12)
    assert law.log_evidence < -800


@given(st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=3).filter(any), min_size=1, max_size=4))
def test_fold_equals_the_plain_loop_and_a_sum_over_paths(rows):
    def step(total, weights):
        total += hk.draw_from(3, weights)
        hk.factor(-0.5 * total)
        return total

    def loop():
        total = 0
        for weights in rows:
            total = step(total, weights)
        return total

    truth = np.zeros(9)
    for path in itertools.product(range(3), repeat=len(rows)):
        chance = math.prod(row[k] / sum(row) for row, k in zip(rows, path, strict=True))
        truth[sum(path)] += chance * np.exp(-0.5 * np.cumsum(path).sum())
    for law in (hk.infer(loop)(), hk.infer(lambda: hk.fold(step, 0, rows))()):
        assert [law.prob(k) for k in range(9)] == pytest.approx(truth / truth.sum(), abs=1e-13)
        assert law.log_evidence == pytest.approx(np.log(truth.sum()), abs=1e-12)


def test_a_fold_weighs_the_choices_made_before_it():
    @hk.infer
    def bias():
        p = hk.draw_from([0.0, 0.2, 0.8])
        hk.fold(lambda _, heads: hk.condition(hk.flip(p) == heads), None, [True, True, False])
        return p

    assert dict(bias()) == pytest.approx({0.2: 0.2, 0.8: 0.8})


def test_the_law():
    @hk.infer
    def both():
        a, b = hk.flip(0.5), hk.flip(0.5)
        hk.condition(a or b)
        return a, b

    law = pickle.loads(pickle.dumps(both()))
    assert law.prob((True, True)) == pytest.approx(1 / 3)
    assert law.prob((False, False)) == 0
    assert law.expected(sum) == pytest.approx(4 / 3)
    assert law.expected() == pytest.approx([2 / 3, 2 / 3])
    assert law.marginalize(sum).table.rows() == [(1, pytest.approx(2 / 3)), (2, pytest.approx(1 / 3))]
    assert np.mean([a and b for a, b in law.sample(4000, rng=0)]) == pytest.approx(1 / 3, abs=0.03)
    assert hk.infer(lambda: both().sample()[0] and hk.flip(0.5))().prob(True) == pytest.approx(1 / 3)


def test_values_stay_text_in_the_table_and_the_plot():
    from matplotlib.figure import Figure

    law = hk.infer(lambda: hk.draw_from({"<b>": 3, r"$\nonsense$": 1}))()
    assert "<b>" not in law._repr_html_()
    axes = law.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([0.75, 0.25])


def test_a_plain_call_samples():
    def draws():
        with hk.seeded(1):
            return [(hk.flip(0.2), hk.draw_from("abc", [0, 1, 3]), hk.draw_from(4)) for _ in range(2000)]

    flips, letters, numbers = zip(*draws(), strict=True)
    assert draws() == draws()
    assert (np.mean(flips), letters.count("c") / 2000, np.mean(numbers)) == pytest.approx((0.2, 0.75, 1.5), abs=0.06)
    assert "a" not in letters
    assert hk.fold(lambda total, item: total + item, 0, range(5)) == 10
    with pytest.raises(hk.ModelError, match="plain call"):
        hk.condition(False)


def test_threads_do_not_share_choices():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda day: rain_on(day % 5, SEEN * 20).prob(True), range(10)))
    assert found == [rain_on(day % 5, SEEN * 20).prob(True) for day in range(10)]


def test_a_program_cannot_swallow_its_own_rejection():
    @hk.infer
    def guarded():
        value = hk.flip()
        try:
            hk.condition(value)
        except Exception:
            return "caught"
        return value

    assert dict(guarded()) == {True: 1.0}


def until_heads():
    while not hk.flip():
        pass


def recursing():
    return recursing()


def spinning():
    while True:
        pass


def used_up(items=(item for item in range(3))):
    return hk.fold(lambda total, item: total + item, int(hk.flip()), items)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (until_heads, "does not end"),
        (recursing, "does not end"),
        (spinning, "does not end"),
        (lambda: sum(hk.flip() for _ in range(40)), r"max_choices.*fold\(\).*from_program"),
        (lambda: hk.fold(lambda path, _: (*path, hk.flip()), (), range(40)), "max_states.*whole path"),
        (lambda: hk.flip(random.random()), "not repeatable"),
        (lambda: random.random() < 0.5, "not repeatable"),
        (lambda: hk.draw_from(2, [random.random(), 1]), "not repeatable"),
        (used_up, "not repeatable"),
        (lambda: [hk.flip()], "not hashable"),
        (lambda: hk.fold(lambda carry, _: carry, [], range(3)), "not hashable"),
        (lambda: hk.condition(hk.flip(0)), "no possible outcome"),
        (lambda: hk.condition(1.3), "factor"),
        (lambda: hk.flip(1.5), "probability"),
        (lambda: hk.flip(math.nan), "probability"),
        (lambda: hk.factor(math.nan), "log-weight"),
        (lambda: hk.draw_from([]), "at least one"),
        (lambda: hk.draw_from(10**12), "max_choices"),
        (lambda: hk.draw_from("ab", [1]), "2 options but 1 weights"),
        (lambda: hk.draw_from("ab", [1, -1]), r"weights\[1\]"),
        (lambda: hk.draw_from("ab", [0, 0]), "every weight is zero"),
    ],
)
def test_bad_programs(program, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.infer(program, max_choices=50_000, max_depth=200, max_states=500, max_seconds=0.2)()
    assert hk.flip(1)


@pytest.mark.parametrize("kind", [Fraction, Decimal, np.float32, np.array, np.atleast_1d])
def test_a_condition_is_a_probability_in_any_type(kind):
    @hk.infer
    def program():
        heads = hk.flip()
        hk.condition(kind(0.25 if heads else 0.75))
        return heads

    assert program().prob(True) == pytest.approx(0.25)


def test_a_bare_except_does_not_undo_a_condition():
    @hk.infer
    def program():
        heads = hk.flip()
        with suppress(BaseException):
            hk.condition(heads)
        return heads

    assert dict(program()) == {True: 1.0}


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: hk.condition(heads for heads in [hk.flip()]), "one truth value"),
        (lambda: hk.condition(hk.flip), "one truth value"),
        (lambda: hk.condition(np.array([True, False])), "one truth value"),
        (lambda: hk.draw_from([0, 1, 2], {0: 0.5, 1: 0.3, 2: 0.2}), "options' order"),
        (lambda: hk.draw_from([0, 1], {0.8, 0.2}), "options' order"),
    ],
)
def test_what_would_be_misread_is_refused(program, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.infer(program)()
