"""The simulated instructions against what an H100 really did."""

import numpy as np
import pytest

import workbench as wb
from tests.support import data, kernel, needs_nvrtc

RECORDS = data("instructions")


def ldmatrix_kernel(record):
    count = 2 * record["count"]
    body = f"""
    tile, mine = T.alloc_shared(512, "uint16"), T.alloc_local({count}, "uint16")
    for i in T.Parallel(512):
        tile[i] = i
    T.ldmatrix(tile[rows[t]:][:8], mine, transposed={record["trans"]})
    for e in T.unroll({count}):
        out[t, e] = mine[e]
    """
    program = kernel({"rows": "32, 'int32'", "out": f"(32, {count}), 'uint16'"}, body, "1, threads=32")
    return program, [np.int32(record["row_start"])], np.uint16(record["ldmatrix"])


def mma_kernel(record):
    a, b, c = np.float16(record["a"]), np.float16(record["b"]), np.float32(record["c"])
    body = f"""
    a, b = T.alloc_local({a.shape[1]}, "float16"), T.alloc_local({b.shape[1]}, "float16")
    c = T.alloc_local(4, "float32")
    for mine, given in ((a, A), (b, B), (c, C)):
        for e in T.unroll(mine.shape[0]):
            mine[e] = given[t, e]
    T.mma(a, b, c)
    T.move(c, D[t, :])
    """
    shapes = {"A": f"{a.shape}, 'float16'", "B": f"{b.shape}, 'float16'", "C": "(32, 4)", "D": "(32, 4)"}
    return kernel(shapes, body, "1, threads=32"), [a, b, c], np.float32(record["d"])


CASES = [(ldmatrix_kernel, record) for record in RECORDS["matrix_moves"]] + [(mma_kernel, r) for r in RECORDS["mma"]]
every_record = pytest.mark.parametrize(("make", "record"), CASES)


@every_record
@pytest.mark.parametrize("how", ["run", "launch"])
def test_it_reproduces_the_record(make, record, how, request):
    if how == "launch":  # which checks the emulator's own reading of the instructions
        request.getfixturevalue("emulated_gpu")
    program, inputs, expected = make(record)
    output = np.zeros_like(expected)
    getattr(wb.compile(program, target="sm_80"), how)(*inputs, output)
    np.testing.assert_array_equal(output, expected)


@needs_nvrtc
@every_record
def test_its_ptx_assembles(make, record):
    assert wb.compile(make(record)[0], target="sm_80").build().registers > 0
