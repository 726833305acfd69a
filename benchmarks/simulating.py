"""The simulator, with every check on."""

import numpy as np

import workbench as wb
from benchmarks.timing import Row, median_seconds
from tests.debugger.programs import peak_bytes
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul


def simulation(snapshot):
    arrays = [np.ones(param.static_shape, param.dtype) for param in snapshot.ir.entry.params]
    return median_seconds(lambda: snapshot.run(*arrays), repeats=3)


def measurements():
    for target in ("sm_75", "sm_80", "sm_90"):
        yield Row(f"matmul, 256³, last snapshot for {target}", simulation(wb.compile(matmul(), target=target)[-1]), 0.5)
    for name, program in [
        ("matmul, 512³", [matmul(512, 512, 512)]),
        ("blur, 13 × 17", blur(13, 17)),
        ("blur, 1000²", blur(1000, 1000)),
    ]:
        trace = wb.compile(*program, target="sm_80")
        yield Row(f"{name}, first snapshot", simulation(trace[0]))
        yield Row(f"{name}, last snapshot", simulation(trace[-1]))
    for blocks in (256, 16384):
        yield Row(f"peak memory for {blocks:,} blocks", peak_bytes(blocks), unit="bytes")
