"""A kernel that never ends costs a worker process, and a large grid costs no more memory than a small one."""

import time

import numpy as np
import pytest

import workbench as wb
from tests.debugger.programs import peak_bytes
from workbench.backends.worker import WORKER

CHASE = """
@T.prim_func
def chase(x: T.Tensor((4,), "int32"), y: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=1, level="cpu") as b:
        y[0] = 0
        for i in range({iterations}):
            for j in range({iterations}):
                y[0] = x[(y[0] * 5 + i + j) % 4]
"""


def launched(trace):
    stepper, reports = trace.stepper(), []
    stepper.send = reports.append
    stepper._on_request(stepper, {"action": "launch", "id": "launch"}, [])
    return stepper, reports


@pytest.mark.parametrize("when", ["while it builds", "while it runs"])
def test_the_stop_button_ends_an_endless_launch_and_the_next_one_works(when):
    WORKER.stop()
    stepper, reports = launched(wb.compile(wb.parse(CHASE.format(iterations=2**30)), target="c"))
    while when == "while it runs" and WORKER._process is None and stepper.job.is_alive():
        time.sleep(0.02)
    stepper._on_request(stepper, {"action": "stop"}, [])
    stepper.job.join(30)
    about_the_launch = [each for each in reports if each["id"] == "launch"]  # Stop's own answer may come later
    assert about_the_launch[-1]["text"] == "Stopped."
    y = np.zeros(1, np.int32)
    wb.compile(wb.parse(CHASE.format(iterations=1)), target="c").launch(np.full(4, 7, np.int32), y)
    assert y[0] == 7


def test_the_simulators_memory_does_not_grow_with_the_grid():
    assert peak_bytes(2048) < 1.2 * peak_bytes(256)
