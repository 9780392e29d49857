import numpy as np
import pytest

from hmmkit.core.arrays import all_finite, joined, largest


def test_long_arrays_are_joined_in_order():
    arrays = [np.random.default_rng(n).random((n, 2)) for n in (200_000, 1, 90_000)]
    lengths = np.array([len(array) for array in arrays])
    np.testing.assert_array_equal(joined(arrays, lengths), np.concatenate(arrays))
    with pytest.raises(ValueError, match=r"dimension|shape"):
        joined([arrays[0], arrays[1], arrays[2][:, :1]], lengths)


def test_the_last_block_is_looked_at():
    values = np.zeros(2**19 + 1)
    assert all_finite(values)
    values[-1] = np.inf
    assert not all_finite(values)
    assert largest(np.arange(2**19 + 1)) == 2**19
