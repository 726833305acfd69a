"""A program ten times as long costs about ten times as much. This counts, and benchmarks/growth.py also times."""

import pytest

from tests.bad_input.growth import PROGRAMS, counts

SLACK = 1.25  # quadratic growth would give 10


@pytest.mark.parametrize("name", PROGRAMS)
def test_work_memory_and_payload_grow_linearly(name):
    program, size = PROGRAMS[name]
    assert program(2).source  # loads the passes, and fills their caches
    usual, large = counts(program, size), counts(program, 10 * size)
    assert {what: large[what] / usual[what] for what in usual if large[what] > 10 * SLACK * usual[what]} == {}
