"""Running the iterations of a loop at once must never change a result."""

import numpy as np
import pytest

from tests.support import kernel
from workbench.simulator import simulate

THREADS, ITERATIONS = 4, 6
INDICES = {
    "its own place": ("i * 4 + t", "i * 4 + t", True),
    "a neighbour's place on the same iteration": ("i * 4 + t", "i * 4 + 3 - t", True),
    "a place that slides with the thread": ("i + t", "i + t", False),
    "the same under a name": ("i + shift", "i + shift", False),
    "the iteration before": ("i * 4 + t + 4", "i * 4 + 3 - t", False),
}


@pytest.mark.parametrize(("written", "read", "at_once"), INDICES.values(), ids=INDICES)
def test_threads_under_implicit_barriers_see_each_others_earlier_iterations(written, read, at_once):
    body = f"shift = t * 1\nfor i in range({ITERATIONS}):\n    y[{written}] = y[{read}] * 2 + i"
    program = kernel({"y": "(32,), 'int32'"}, body, f'1, threads={THREADS}, level="thread"')
    y, expected, t = np.arange(32, dtype=np.int32), np.arange(32), np.arange(THREADS)
    for i in range(ITERATIONS):
        names = {"i": i, "t": t, "shift": t}
        expected[eval(written, names)] = expected[eval(read, names)] * 2 + i
    run = simulate(program, [y])
    np.testing.assert_array_equal(y, expected)
    assert (run.steps < ITERATIONS) == at_once


def test_one_thread_may_have_any_number_of_statements_on_an_array():
    y = np.zeros(4100, np.int32)
    body = "\n".join(f"y[{number}] = {number}" for number in range(len(y)))
    simulate(kernel({"y": f"({len(y)},), 'int32'"}, body, '1, threads=1, level="cpu"'), [y])
    np.testing.assert_array_equal(y, np.arange(len(y)))
