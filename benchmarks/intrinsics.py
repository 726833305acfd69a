"""The vector unit's pragma pass, whose time should grow in step with the number of regions."""

import workbench as wb
from benchmarks.timing import Row, median_seconds
from workbench.passes import notes
from workbench.passes.vector.optimize_pragma import optimize_pragma

REGION = """
    with T.pragma("{}"):
        for i in range(4):
            for j in range(5):
                A[i * 16 + j] = B[i]"""


def relabelling(regions):
    """The pass alone, with its remarks and steps."""
    header = '@T.prim_func\ndef f(A: T.Tensor((64,), "float16", scope="ub"), B: T.Tensor((4,), "float16", scope="ub")):'
    module = wb.parse(header + (REGION.format("broadcast") + REGION.format("dma_copy")) * (regions // 2))

    def work():
        with notes.recording():
            optimize_pragma(module)

    return median_seconds(work, repeats=3)


def measurements():
    for regions in (100, 1000, 4000):
        yield Row(f"`optimize_pragma`, {regions} regions", relabelling(regions))
