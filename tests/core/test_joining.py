import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmmkit.core.joining import joined

ROWS = np.arange(24.0).reshape(6, 4)


@given(
    st.lists(st.integers(0, 40) | st.just(70_000), min_size=1, max_size=9),
    st.sampled_from([float, np.float32, np.int64, np.uint8, bool]),
    st.sampled_from([(), (1,), (3,)]),
)
def test_arrays_are_joined_as_numpy_would(lengths, dtype, shape):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 100, (length, *shape)).astype(dtype) for length in lengths]
    rows, found, _ = joined(arrays)
    np.testing.assert_array_equal(rows, np.concatenate(arrays), strict=True)
    assert found.tolist() == lengths


@pytest.mark.parametrize(
    "other",
    [
        ROWS[::2],
        np.asfortranarray(ROWS),
        ROWS.astype(">f8"),
        ROWS.astype(np.int64),
        ROWS.astype(np.float32),
        ROWS[:, :2].copy(),
        ROWS.reshape(6, 2, 2),
        np.ma.masked_array(ROWS, ROWS > 3),
        np.array(1.0),
        ROWS.tolist(),
        None,
    ],
)
def test_unlike_arrays_are_left_to_numpy(other):
    assert joined([ROWS, other]) is None
    assert joined([other, ROWS]) is None


@pytest.mark.parametrize("value", [1.0, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [(0, 0), (2, -1), (4, -1)])
def test_any_value_that_is_not_finite_is_seen(value, place):
    arrays = [np.full(70_000, 1.7e308) for _ in range(5)]
    arrays[place[0]][place[1]] = value
    assert joined(arrays).finite == np.isfinite(value)
