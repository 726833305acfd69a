"""Verifying, and the stepper on large traces."""

import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import workbench as wb
from benchmarks.browser import TIMED
from benchmarks.timing import Row, median_seconds
from tests.browser.lab import running_lab
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul

RESNET = """
import time, workbench as wb
from workbench.assets.samples.networks import resnet
trace = wb.compile(resnet()[0], target="sm_90")
"""
GROWING_GRID = """
@T.prim_func
def grid(y: T.Tensor(({blocks},), "int32")):
    with T.Kernel({blocks}, threads=256) as bx:
        s = T.alloc_shared((4096,), "int32")
        for i in T.Parallel(4096):
            s[i] = i + bx
        if T.get_thread_binding() == 0:
            y[bx] = s[4095]
"""


def long_kernel(statements):
    lines = [f"            y[{number}, t] = x[t] + {number}" for number in range(statements)]
    head = f'@T.prim_func\ndef long(x: T.Tensor((32,), "int32"), y: T.Tensor(({statements}, 32), "int32")):'
    body = ['    with T.Kernel(1, threads=1, level="cpu"):', "        for t in range(32):", *lines]
    return wb.parse("\n".join([head, *body]))


def peak_bytes(blocks):
    """What the simulator allocates for so many blocks of 256 threads, each with 16 KB of shared memory."""
    module = wb.parse(GROWING_GRID.format(blocks=blocks))
    trace, sums = wb.compile(module, target="sm_80"), np.zeros(blocks, np.int32)
    tracemalloc.start()
    trace.run(sums)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(sums) == [4095 + block for block in range(blocks)]
    return peak


def once(work):
    start = time.perf_counter()
    assert work()
    return time.perf_counter() - start


def measurements():
    for target in ("sm_80", "sm_90"):
        trace = wb.compile(matmul(), target=target)
        seconds = median_seconds(lambda trace=trace: trace.verify(launch=False), repeats=3)
        yield Row(f"verify every pass of the 256³ matmul for {target}", seconds, 3)
    for name, program in [("8191 × 8189 blur", blur(8191, 8189)), ("2048³ matmul", [matmul(2048, 2048, 2048)])]:
        trace = wb.compile(*program, target="sm_80")
        yield Row(f"verify windows of the {name}", once(lambda trace=trace: trace.verify(launch=False)))
    for blocks in (256, 2048, 16384):
        yield f"| the simulator's peak memory, {blocks:,} blocks | {peak_bytes(blocks) / 2**20:.0f} MiB | bounded |"

    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        page = lab.run_cells(RESNET + "print(time.time())\ntrace")
        page.locator(".wb-diff .wb-line").first.wait_for(timeout=120_000)
        shown = time.time()
        compiled = float(page.locator(".jp-RenderedText").first.inner_text())
        yield Row("open ResNet-18's trace, from the end of compiling to the first diff", shown - compiled, 2)
        page.close()

        page = lab.browser.new_page()
        trace = wb.compile(long_kernel(5000), target="c")
        page.goto(trace.save(Path(folder) / "long.html").as_uri())
        page.locator(".wb-pass").first.click()
        times = page.locator(".wb-stepper").evaluate(TIMED, ["step", len(trace) - 1])
        yield Row("a step in a trace of 5,000 lines, median", statistics.median(times), 0.05)
        yield Row("a step in a trace of 5,000 lines, slowest", max(times), 0.05)
