"""The layouts that TileLang was recorded to infer, and a way to ask for ours."""

import numpy as np

import workbench as wb
from tests.support import data, kernel
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc

LAYOUTS = {case["name"]: case for case in data("layouts")["cases"]}


def gemm(m, n, k, threads=128, flip_a=False, flip_b=False, policy="Square"):
    a, b = (m, k)[:: -1 if flip_a else 1], (k, n)[:: -1 if flip_b else 1]
    body = f"""
    a, b, c = T.alloc_shared({a}, "float16"), T.alloc_shared({b}, "float16"), T.alloc_fragment(({m}, {n}), "float32")
    T.copy(A, a)
    T.copy(B, b)
    T.fill(c, 1)
    T.gemm(a, b, c, {flip_a}, {flip_b}, T.GemmWarpPolicy.{policy})
    T.copy(c, C)
    """
    return kernel({"A": f"{a}, 'float16'", "B": f"{b}, 'float16'", "C": f"({m}, {n})"}, body, f"1, threads={threads}")


def inferred(program):
    module = wb.compile(program, target="sm_80")["infer_layouts"].ir
    return {alloc.buffer.name: alloc.layout for alloc in find(module, Alloc)}


def recorded(case, formula, r=0):
    i, j = np.indices(case["shape"])
    return eval(case[formula], {"i": i, "j": j, "r": r}) + 0 * i
