"""Compiling tile kernels, from the Python source to the CUDA, with every snapshot kept."""

from benchmarks.timing import Row, in_fresh_process

SAMPLES = """
import workbench as wb
from workbench.assets.samples.attention import attention
from workbench.assets.samples.matmul import matmul
"""


def measurements():
    for work, call, goal in [
        ("pipelined matmul, 4096³", "matmul(4096, 4096, 4096)", 0.2),
        ("causal attention, 32 × 4096 × 64", "attention(32, 4096, 64, causal=True)", 0.6),
    ]:
        for target in ("sm_75", "sm_80", "sm_90"):
            seconds = in_fresh_process(f"wb.compile({call}, target='{target}').source", SAMPLES, repeats=3)
            yield Row(f"compile the {work}, for {target}", seconds, goal)
