"""Seeded random tile kernels. Each must be right at every snapshot and build, or be refused with a reason.

The suite runs the first few. For a longer sweep: python -m tests.sweep FIRST_SEED COUNT
"""

import random
import sys
from collections import Counter

import ml_dtypes
import numpy as np

import workbench as wb
from tests.support import check_every_snapshot

TARGETS = ["sm_75", "sm_80", "sm_90"]


def product(pick, values):
    """A pipelined matrix product."""
    rows, columns, depth = pick([16, 32, 48, 64, 64, 128]), pick([16, 24, 32, 64, 64, 128]), pick([16, 32, 32, 40, 64])
    m, n, k = (tile * pick([1, 2, 3]) - pick([0, 0, 8, 5]) for tile in (rows, columns, depth))
    dtype = np.dtype(pick(["float16", "float16", "float16", ml_dtypes.bfloat16, "float32"]))
    flip_a, flip_b = pick([1, -1]), pick([1, -1])
    a, b = values((m, k)), values((k, n))
    text = f"""
@T.prim_func
def f(A: T.Tensor({(m, k)[::flip_a]}, "{dtype}"), B: T.Tensor({(k, n)[::flip_b]}, "{dtype}"), C: T.Tensor({m, n})):
    with T.Kernel(T.ceildiv({n}, {columns}), T.ceildiv({m}, {rows}), threads={pick([32, 64, 128, 128, 256])}) as (x, y):
        a = T.alloc_{pick(["shared", "shared", "fragment"])}({(rows, depth)[::flip_a]}, A.dtype)
        b, c = T.alloc_shared({(depth, columns)[::flip_b]}, B.dtype), T.alloc_fragment({rows, columns}, "float32")
        T.use_swizzle(2, enable={pick([False, False, True])})
        T.clear(c)
        for k in T.Pipelined(T.ceildiv({k}, {depth}), num_stages={pick([0, 1, 2, 3, 4])}):
            T.copy(A[(y * {rows}, k * {depth})[::{flip_a}]], a)
            T.copy(B[(k * {depth}, x * {columns})[::{flip_b}]], b)
            T.gemm(a, b, c, {flip_a < 0}, {flip_b < 0}, "{pick(["Square", "FullRow", "FullCol"])}")
        T.copy(c, C[y * {rows}, x * {columns}])
"""
    inputs = [np.ascontiguousarray(x.T if flip < 0 else x).astype(dtype) for x, flip in ((a, flip_a), (b, flip_b))]
    return text, inputs, np.float32(a @ b)


STEPS = [
    ("T.reduce_max(f, row)\nfor i, j in T.Parallel(M, N):\n    f[i, j] -= row[i]", lambda f: f - f.max(1)[:, None]),
    ("T.reduce_sum(f, column, 0)\nfor i, j in T.Parallel(M, N):\n    f[i, j] += column[j]", lambda f: f + f.sum(0)),
    (
        "for j, i in T.Parallel(N, M):\n    turned[j, i] = f[i, j] + 1\n"
        "for i, j in T.Parallel(M, N):\n    f[i, j] = turned[j, i]",
        lambda f: f + 1,
    ),
    ("T.copy(f, g)\nfor i, j in T.Parallel(M, N):\n    f[i, j] = g[M - 1 - i, j]", lambda f: f[::-1]),
    ("for i in T.Parallel(M):\n    f[i, 0] = 3", lambda f: np.where(np.arange(f.shape[1]), f, 3)),
    ("T.copy(f[0, :], column)\nfor i, j in T.Parallel(M, N):\n    f[i, j] -= column[j]", lambda f: f - f[0]),
    ("T.cumsum(f, dim=1)", lambda f: f.cumsum(1)),
    (
        "T.reduce_min(f, row)\nT.reduce_sum(row, one)\nfor i, j in T.Parallel(M, N):\n    f[i, j] += one[0] % 3",
        lambda f: f + f.min(1).sum() % 3,
    ),
    (
        "for i in T.Parallel(M):\n    row[i] = 0\n    for k in range(N):\n        row[i] += f[i, k]\n"
        "T.copy(row, f[:, 0])",
        lambda f: np.where(np.arange(f.shape[1]), f, f.sum(1)[:, None]),
    ),
]


def fragments(pick, values):
    """A few steps on fragments, which pull their layouts in different directions."""
    m, n = pick([1, 3, 4, 10, 16, 32]), pick([1, 7, 8, 24, 30, 64, 200])
    steps, x = [pick(STEPS) for _ in range(3)], values((m, n))
    lines = "\n".join(source for source, _ in steps).replace("\n", "\n        ")
    text = f"""
M, N = {m}, {n}
@T.prim_func
def f(x: T.Tensor((M, N), "int32"), y: T.Tensor((M, N), "int32")):
    with T.Kernel(1, threads={pick([20, 32, 96, 128, 256])}):
        f, g = T.alloc_fragment((M, N), "int32"), T.alloc_fragment((M, N), "int32")
        row, column = T.alloc_fragment(M, "int32"), T.alloc_fragment(N, "int32")
        turned, one = T.alloc_fragment((N, M), "int32"), T.alloc_fragment(1, "int32")
        T.copy(x, f)
        {lines}
        T.copy(f, y)
"""
    expected = x
    for _, meaning in steps:
        expected = meaning(expected)
    return text, [np.int32(x)], np.int32(expected)


def run_case(make, seed, build=True):
    """The reason for a refusal, or None once the case has been checked."""
    pick, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    text, inputs, expected = make(pick, lambda shape: numbers.integers(-3, 4, shape))
    try:
        trace = wb.compile(wb.parse(text), target=pick(TARGETS))
    except wb.Error as refusal:
        return refusal.message
    check_every_snapshot(trace, inputs, expected)
    if build:
        trace.build()
    return None


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    refused = Counter()
    for seed in range(first, first + count):
        for make in (product, fragments):
            if reason := run_case(make, seed):
                refused[make.__name__] += 1
                print(make.__name__, seed, reason)
    print(f"Refused, of {count} each: {refused['product']} products, {refused['fragments']} programs on fragments.")
