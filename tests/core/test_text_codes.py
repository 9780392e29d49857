import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hmmkit.core.data.text_codes import text_codes


@given(st.lists(st.text("abé字", max_size=4), min_size=1, max_size=300))
def test_codes_give_back_the_strings(strings):
    distinct, codes = text_codes(np.array(strings)[::-1])
    assert distinct == list(dict.fromkeys(strings[::-1]))
    assert [distinct[code] for code in codes] == strings[::-1]
