"""The table of tensor-core shapes is all that the instruction and its lowerings know."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, kernel, needs_nvrtc
from workbench.ir.instructions.mma import MMA_SHAPES, MmaShape
from workbench.ir.target import Feature


@pytest.fixture
def with_int8():
    MMA_SHAPES.append(MmaShape(32, "int8", "int32", "s8", "s32", Feature.AMPERE_MMA))
    yield
    MMA_SHAPES.pop()


def gemm_of_bytes(transpose_b):
    body = f"""
        a, b = T.alloc_shared((64, 64), "int8"), T.alloc_shared((64, 64), "int8")
        c = T.alloc_fragment((64, 64), "int32")
        T.copy(A, a)
        T.copy(B, b)
        T.gemm(a, b, c, transpose_B={transpose_b}, clear_accum=True)
        T.copy(c, C)
    """
    arrays = {"A": "(64, 64), 'int8'", "B": "(64, 64), 'int8'", "C": "(64, 64), 'int32'"}
    return wb.compile(kernel(arrays, body, "1, threads=128"), target="sm_80")


@pytest.mark.parametrize("transpose_b", [True, False])
def test_one_more_row_brings_a_new_dtype_to_the_tensor_cores(transpose_b, with_int8):
    trace = gemm_of_bytes(transpose_b)
    assert ("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32" in trace.source) == transpose_b
    assert ("transposes only 16-bit" in str(trace["lower_ops"].remarks)) != transpose_b
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 64, 64), np.int8)
    check_every_snapshot(trace, [a, b], np.int32(a) @ np.int32(b.T if transpose_b else b))


@needs_nvrtc
def test_the_ptx_of_a_new_row_assembles(with_int8):
    assert gemm_of_bytes(True).build().registers > 0
