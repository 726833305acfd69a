import numpy as np
import pytest

import workbench as wb
from tests.support import kernel
from workbench.simulator import Observer, simulate

BODY = """
s = T.alloc_shared(64, "int32")
s[t] = bx * 64 + t
T.sync_threads()
for i in range(2):
    y[bx, i, t] = s[63 - t]
"""
PROGRAM = kernel({"y": "(4, 2, 64), 'int32'"}, BODY, '4, threads=64, level="thread", barriers="explicit"')


class Log(Observer):
    def __init__(self):
        self.touches, self.barriers, self.done = [], 0, None

    def access(self, touch):
        self.touches.append(touch)

    def barrier(self, stmt, lanes):
        self.barriers += 1

    def progress(self, kernel, done, total):
        self.done = done, total


@pytest.mark.parametrize(("in_order", "stores"), [(False, 1), (True, 2)])
def test_an_observer_sees_the_chosen_blocks_only(in_order, stores):
    y, log = np.full((4, 2, 64), -1, np.int32), Log()
    log.in_order = in_order
    simulate(PROGRAM, [y], log, blocks=lambda kernel, grid: [3, 1])
    np.testing.assert_array_equal(y[:, 1, 0], [-1, 127, -1, 255])
    assert (log.barriers, log.done) == (1, (2, 2))
    assert sum(touch.memory.buffer.name == "y" for touch in log.touches) == stores
    np.testing.assert_array_equal(log.touches[1].byte.reshape(2, 64), [(63 - np.arange(64)) * 4] * 2)


def test_an_observer_can_end_the_run():
    class Impatient(Observer):
        def barrier(self, stmt, lanes):
            raise TimeoutError

    with pytest.raises(TimeoutError):
        simulate(PROGRAM, [np.zeros((4, 2, 64), np.int32)], Impatient())


def test_a_block_outside_the_grid_is_refused():
    with pytest.raises(wb.Error, match="no block 4"):
        simulate(PROGRAM, [np.zeros((4, 2, 64), np.int32)], blocks=lambda kernel, grid: [4])
