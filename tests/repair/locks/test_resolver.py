"""The bisection that finds which requirements go together."""

from hypothesis import given
from hypothesis import strategies as st

from doctor.repair.locks.resolver import solvable_subset
from doctor.repair.locks.uv import Unsolvable


@given(st.lists(st.integers(1, 9), max_size=12))
def test_bisection_keeps_what_trying_one_by_one_would(weights):
    def attempt(some):
        if sum(some) > 15:
            raise Unsolvable("too heavy")

    expected = []
    for weight in weights:
        if sum(expected) + weight <= 15:
            expected.append(weight)
    assert solvable_subset(weights, attempt) == expected
