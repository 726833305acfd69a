"""Arithmetic means the same in the simulator, in CUDA, and in NumPy."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel, needs_nvrtc
from workbench import te
from workbench.ir import dtypes
from workbench.ir.arith.tables import tabulate
from workbench.ir.functions import MATHS
from workbench.ir.rewrite import find
from workbench.ir.stmt import Kernel, Let, Store

INTS, SPECIAL = np.int32([-7, -4, -1, 0, 5]), np.float32([np.inf, np.nan, -np.inf, 2, -0.0])
CASES = {
    "x[t] // 4": (INTS, INTS // 4),
    "x[t] % -4": (INTS, INTS % -4),
    "T.ceildiv(x[t], 4)": (INTS, np.int32([-1, -1, 0, 0, 2])),
    "x[(t - 2) % 5]": (INTS, np.roll(INTS, 2)),
    "x[t] / 2": (INTS, np.float32(INTS / 2)),
    "(x[t] ^ 3) + (x[t] >> 1) - -x[t]": (INTS, (INTS ^ 3) + (INTS >> 1) + INTS),
    "0 < x[t] + 5 < 6": (INTS, np.array([0, 1, 1, 1, 0], bool)),
    "t < 4 and x[t + 1] < 0": (INTS, np.array([1, 1, 0, 0, 0], bool)),
    "x[t] * T.int8(100) // 3": (np.int8(INTS), np.int8(INTS) * np.int8(100) // np.int8(3)),
    "x[t] * 100 // 3": (np.int8(INTS), INTS * 100 // 3),
    "T.int64(x[t]) + 2**40 + 1": (INTS, np.int64(INTS) + 2**40 + 1),
    "0 * x[t]": (SPECIAL, np.float32([np.nan, np.nan, np.nan, 0, 0])),
    "x[t] == x[t]": (SPECIAL, np.array([1, 0, 1, 1, 1], bool)),
    "T.max(x[t], 1)": (SPECIAL, np.float32([np.inf, 1, 1, 2, 1])),
    "T.min(x[t], -T.infinity('float32'))": (SPECIAL, np.full(5, -np.inf, np.float32)),
    "x[t] + 2048 - 2048": (np.float16(INTS), np.float16(INTS) + np.float16(2048) - np.float16(2048)),
    "x[t] * (1e-25 / 3)": (np.float64(INTS), INTS * (1e-25 / 3)),
    "x[t] * 2.0**-140": (np.float32(INTS), np.float32(INTS) * np.float32(2.0**-140)),
}


def elementwise(text, x, y):
    return wb.compile(kernel({"x": f"5, '{x.dtype}'", "y": f"5, '{y.dtype}'"}, f"y[t] = {text}", "1, threads=5"))


@pytest.mark.parametrize("text", CASES)
def test_an_expression_has_one_meaning(text, emulated_gpu):
    x, y = CASES[text]
    check_every_snapshot(elementwise(text, x, y), [x], y)
    check_launch(elementwise(text, x, y), [x], y)


@needs_nvrtc
def test_nvrtc_accepts_every_function_and_conversion():
    lines = [
        f"{a}_[t] = T.min(T.abs({b}_[t] * 3), {b}_[0]) + {a}_[t]"
        for a in dtypes.NAMES
        for b in dtypes.NAMES
        if "uint64" not in (a, b)
    ]
    lines += [f"{a}_[t] = T.{name}({a}_[t]) ** 0.5" for a in dtypes.FLOATS for name in MATHS]
    lines += [f"{a}_[t] = {a}_[t] // {a}_[0] % {a}_[1]" for a in dtypes.INTEGERS]
    program = kernel(
        {f"{name}_": f"64, '{name}'" for name in dtypes.NAMES}, "\n".join(lines), '1, threads=1, level="thread"'
    )
    assert wb.compile(program).build().registers > 0


NAMES = ["float", "half", "min", "threadIdx", "main", "α", "a.b", "T", "and", "", "2", '</script>"\n*/', "fmaxf", "__x"]


def named(name):
    rows = te.compute((2, 3), lambda i, j: 10 * i + j, name)
    y = te.compute((2, 3), lambda i, j: rows[i, j], name)
    s = te.create_schedule(y.op)
    s[rows].compute_at(s[y], y.op.axis[0])
    return wb.compile(s, [y])


@pytest.mark.parametrize("name", NAMES)
def test_any_name_will_do(name, emulated_gpu):
    for check in (check_every_snapshot, check_launch):
        check(named(name), [], np.int32([[0, 1, 2], [10, 11, 12]]))


@needs_nvrtc
@pytest.mark.parametrize("name", NAMES)
def test_nvrtc_accepts_any_name(name):
    assert named(name).build().registers > 0


def test_offsets_past_two_to_the_31_do_not_wrap():
    y = te.compute((50_000, 50_000), lambda i, j: te.const(1, "int8"), "y")
    s = te.create_schedule(y.op)
    s[y].bind(y.op.axis[0], te.thread_axis("blockIdx.x"))
    module = wb.compile(s, [y])[-1].ir
    values = {axis.expr: np.int32(49_999) for axis in y.op.axis} | {find(module, Kernel)[0].threads[0]: np.int32(0)}
    for let in find(module, Let):
        values[let.var] = tabulate(let.value, values)
    assert tabulate(find(module, Store)[0].indices[0], values) == 2_499_999_999
