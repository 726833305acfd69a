"""Small programs that between them meet every kind of pass."""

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
