"""Compiling schedules, from the Python source to the CUDA or C, with every snapshot kept."""

import workbench as wb
from benchmarks.timing import Row, median_seconds
from workbench.assets.samples.harris import harris


def compile_seconds(size, device, target):
    return median_seconds(lambda: wb.compile(*harris(size, size, device=device), target=target).source, repeats=3)


def measurements():
    for device, target in (("gpu", "sm_90"), ("cpu", "c")):
        for size in (64, 1000, 8192):
            yield Row(f"compile Harris (ten stages), {size}², for {target}", compile_seconds(size, device, target), 0.5)
