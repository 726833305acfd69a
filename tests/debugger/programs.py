"""Small programs that between them meet every kind of pass."""

import tracemalloc

import numpy as np

import workbench as wb
from tests.support import kernel
from workbench import te
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.assets.samples.networks import small_network
from workbench.assets.samples.rms_norm import rms_norm
from workbench.assets.samples.split_k import split_k
from workbench.assets.samples.transpose import transpose
from workbench.assets.samples.vector_rows import vector_rows


def row_sums(on_gpu=True):
    x = te.placeholder((21, 70), name="x")
    shifted = te.compute((21, 70), lambda i, j: x[i, j] + 1, name="shifted")
    k = te.reduce_axis((0, 70), "k")
    y = te.compute((21,), lambda i: te.sum(shifted[i, k] * 2, axis=k), name="y")
    s = te.create_schedule(y.op)
    s[shifted].compute_inline()
    outer, inner = s[y].split(y.op.axis[0], 8)
    s[y].split(k, 16)
    if on_gpu:
        s[y].bind(outer, te.thread_axis("blockIdx.x"))
        s[y].bind(inner, te.thread_axis("threadIdx.x"))
    return s, [x, y]


def two_tiles():
    body = """
        p = T.alloc_shared((64,), "float32")
        q = T.alloc_shared((64,), "float32")
        for k in range(3):
            p[t] = x[k, t]
            q[t] = x[k, t] * 3
            y[bx, k, t] = p[63 - t] + q[(t - 5) % 64]
    """
    return [kernel({"x": '(3, 64), "float32"', "y": '(3, 3, 64), "float32"'}, body, "3, threads=64")]


def as_arguments(program):
    return program if isinstance(program, tuple) else [program]


PROGRAMS = {
    "blur": (lambda: blur(30, 100), "sm_80"),
    "sums": (row_sums, "sm_80"),
    "sums in C": (lambda: row_sums(on_gpu=False), "c"),
    "tiles": (two_tiles, "sm_80"),
    "transpose": (lambda: [transpose(70, 96)], "sm_80"),
    "norm": (lambda: [rms_norm(4, 256)], "sm_80"),
    "split": (lambda: [split_k(64, 64, 128, splits=2)], "sm_80"),
    "ampere": (lambda: [matmul(64, 128, 128, tile=(64, 64, 32))], "sm_80"),
    "hopper": (lambda: [matmul(64, 128, 256, tile=(64, 64, 64))], "sm_90"),
    "network": (lambda: [small_network()[0]], "c"),
    "vector": (lambda: as_arguments(vector_rows()), "vector"),
}


def two_kernels(size):
    x = te.placeholder((size,), "float32", name="x")
    half = te.compute((size,), lambda i: x[i] * 0.5, name="half")
    y = te.compute((size,), lambda i: half[size - 1 - i] + 1, name="y")
    s = te.create_schedule(y.op)
    for stage in (half, y):
        for loop, axis in zip(s[stage].split(stage.op.axis[0], 64), ("blockIdx.x", "threadIdx.x"), strict=True):
            s[stage].bind(loop, te.thread_axis(axis))
    return wb.compile(s, [x, y], target="sm_80")


def long_kernel(statements):
    lines = [f"            y[{number}, t] = x[t] + {number}" for number in range(statements)]
    head = f'@T.prim_func\ndef long(x: T.Tensor((32,), "int32"), y: T.Tensor(({statements}, 32), "int32")):'
    body = ['    with T.Kernel(1, threads=1, level="cpu"):', "        for t in range(32):", *lines]
    return wb.parse("\n".join([head, *body]))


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
