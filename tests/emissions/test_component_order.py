"""Renumbering a mixture's components never changes the law, and undoes any shuffle."""

import numpy as np
import pytest

import hmmkit as hk
from hmmkit.emissions.component_order import ComponentMatcher, components_in_order

CHAIN = hk.Markov([[0.9, 0.1], [0.2, 0.8]])
MEAN, SD = np.array([[0, 4, 9], [20, 24, 30]]), np.array([[1, 0.5, 2], [0.7, 1, 1.5]])
WEIGHTS = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
SHUFFLE = np.array([[2, 0, 1], [1, 0, 2]])
WRAPPINGS = {
    "bare": lambda mixture: mixture,
    "in a dict": lambda mixture: {"n": hk.Poisson([1, 5]), "y": mixture},
    "zero-inflated": lambda mixture: hk.ZeroInflated(mixture, [0.1, 0.2]),
}


def mixture(order=None, mean=MEAN, weights=lambda values: values):
    order = np.indices(mean.shape)[1] if order is None else order
    mean, sd, shares = (np.take_along_axis(values, order, 1) for values in (mean, SD, WEIGHTS))
    return hk.Mixture([hk.Normal(m, s) for m, s in zip(mean.T, sd.T, strict=True)], weights=weights(shares))


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_shuffle_is_undone(wrap):
    model, shuffled = (hk.HMM(CHAIN, wrap(mixture(order))) for order in (None, SHUFFLE))
    assert components_in_order(shuffled, shuffled.opened()) == model
    packed = model.prepare(model.simulate(300, rng=0).observations).for_emission
    assert ComponentMatcher(model, packed, 300)(shuffled) == model
    assert ComponentMatcher(shuffled, packed, 300)(model) == shuffled


def test_components_with_one_centre_are_told_apart_by_spread():
    centres = np.array([[0, 0, 0], [20, 20, 20]])
    model, shuffled = (hk.HMM(CHAIN, mixture(order, centres)) for order in (np.argsort(SD), SHUFFLE))
    assert components_in_order(shuffled, shuffled.opened()) == model
    # The order of these centres is noise, and must not decide the match.
    draw = hk.HMM(CHAIN, mixture(SHUFFLE, centres + np.array([0.01, 0.02, -0.01])))
    packed = model.prepare(model.simulate(500, rng=0).observations).for_emission
    matched = ComponentMatcher(model, packed, 500)(draw).emission
    np.testing.assert_array_equal(np.transpose([family.sd for family in matched.families]), np.sort(SD))


def test_components_that_the_caller_tells_apart_keep_their_places():
    shuffled = hk.HMM(CHAIN, mixture(SHUFFLE))
    assert components_in_order(shuffled, shuffled) == shuffled
    held = hk.HMM(CHAIN, mixture(SHUFFLE, weights=hk.fixed))
    assert components_in_order(held, held.opened()) == held
    unlike = hk.HMM(CHAIN, hk.Mixture([hk.Normal([5, 5], 1), hk.StudentT([0, 0], 1, 4)], weights=[[0.4, 0.6]] * 2))
    assert components_in_order(unlike, unlike.opened()) == unlike


def test_components_tied_across_states_move_in_all_of_them_together():
    families = [hk.Normal([9, 1], hk.shared([2, 2])), hk.Normal([0, 2], hk.shared([1, 1]))]
    model = hk.HMM(CHAIN, hk.Mixture(families, weights=[[0.4, 0.6], [0.1, 0.9]]))
    swapped = hk.HMM(CHAIN, hk.Mixture(families[::-1], weights=[[0.6, 0.4], [0.9, 0.1]]))
    assert components_in_order(model, model.opened()) == swapped


def test_a_fit_sorts_the_components():
    x = hk.HMM(CHAIN, mixture()).simulate(1500, rng=0).observations
    # Starts order the components along the main direction of both columns, which is not that of the first.
    for given in (np.c_[x, -x + np.random.default_rng(0).normal(size=1500)], -x):
        found = hk.fit(given, 2, emission=hk.Mixture(hk.Normal(), components=3), restarts=2, tol=1e-3).model.emission
        assert (np.diff([family.sort_key() for family in found.families], axis=0) > 0).all()
