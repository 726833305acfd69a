"""Compiling and simulating the pipelined matmul by each of its three routes."""

import numpy as np

import workbench as wb
from benchmarks.core import SAMPLES, simulation
from benchmarks.timing import Row, in_fresh_process
from workbench.assets.samples.matmul import matmul

ROUTES = {"sm_75": "through registers", "sm_80": "with `cp.async`", "sm_90": "with TMA and `wgmma`"}


def measurements():
    for target, route in ROUTES.items():
        compiling = f"wb.compile(matmul(4000, 3000, 2000), target={target!r}).source"
        yield Row(f"compile a ragged matmul {route} ({target})", in_fresh_process(compiling, SAMPLES), 0.2)
    for target in ROUTES:
        last = wb.compile(matmul(), target=target)[-1]
        yield Row(f"simulate the 256³ matmul for {target}", simulation(last, np.float16, *[(256, 256)] * 3), 0.5)
