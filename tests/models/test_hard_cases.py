import pytest
from hard_cases import CASES, check_case


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_hard_case(case):
    check_case(case)
