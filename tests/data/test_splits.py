import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dvpf.data.splits import hold_out


@given(st.lists(st.integers(0, 30), min_size=1), st.floats(0, 1), st.integers(0, 99))
def test_no_group_is_on_both_sides_of_a_split(groups, share, seed):
    groups = np.array(groups)
    held = hold_out(groups, share, seed, np.arange(len(groups)) % 3)
    assert not set(groups[held]) & set(groups[~held])
