import numpy as np

from hmmkit.core.arrays import all_finite, largest


def test_the_last_block_is_looked_at():
    values = np.zeros(2**19 + 1)
    assert all_finite(values)
    for values[-1] in (np.inf, -np.inf, np.nan):
        assert not all_finite(values)
    assert largest(np.arange(2**19 + 1)) == 2**19
