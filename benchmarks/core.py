"""Importing, compiling and simulating. A compile runs from the Python source to the CUDA, and keeps every snapshot."""

import numpy as np

import workbench as wb
from benchmarks.timing import Row, in_fresh_process, median_seconds
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul

SAMPLES = """
import workbench as wb
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
"""


def simulation(snapshot, dtype, *shapes):
    arrays = [np.ones(shape, dtype) for shape in shapes]
    return median_seconds(lambda: snapshot.run(*arrays), repeats=3)


def measurements():
    yield Row("`import workbench`", in_fresh_process("import workbench"), 0.3)
    for work, call, target in [
        ("blur, 64²", "*blur()", 0.1),
        ("blur, 8191 × 8189", "*blur(8191, 8189)", 0.1),
        ("matmul, 256³", "matmul(), target='sm_80'", 0.2),
        ("matmul, 4000 × 3000 × 2000", "matmul(4000, 3000, 2000), target='sm_80'", 0.2),
    ]:
        yield Row(f"compile the {work}", in_fresh_process(f"wb.compile({call}).source", SAMPLES), target)

    product = wb.compile(matmul(), target="sm_80")
    yield Row("prepare the matmul's stepper", median_seconds(product.stepper))
    yield Row("simulate the 256³ matmul, last snapshot", simulation(product[-1], "float16", *[(256, 256)] * 3), 0.5)
    product = wb.compile(matmul(512, 512, 512), target="sm_80")
    yield Row("simulate a 512³ matmul, first snapshot", simulation(product[0], "float16", *[(512, 512)] * 3))
    yield Row("simulate a 512³ matmul, last snapshot", simulation(product[-1], "float16", *[(512, 512)] * 3))
    blurred = wb.compile(*blur(1000, 1000))
    yield Row("simulate a 1000² blur, first snapshot", simulation(blurred[0], "float32", (1002, 1002), (1000, 1000)))
    yield Row("simulate a 1000² blur, last snapshot", simulation(blurred[-1], "float32", (1002, 1002), (1000, 1000)))
