"""A division by zero is the same error in every snapshot, in C and in CUDA. A safe divisor costs nothing."""

import numpy as np
import pytest

import workbench as wb
from tests.fuzz.checks import emulating
from tests.support import check_launch, kernel, needs_gpu
from workbench import te

X = np.int32([7, -7, 9, 0])
SHAPE = '(4,), "int32"'
MEANINGS = {
    "y[t] = x[t] // d[t]": lambda d: X // d,
    "y[t] = x[t] % d[t]": lambda d: X % d,
    "y[t] = T.ceildiv(x[t], d[t])": lambda d: -(-X // d),
    "y[t] = x[7 % d[t] % 4]": lambda d: X[7 % d % 4],
    "y[t] = x[t] // (8 // d[t])": lambda d: X // (8 // d),
    "for i in T.Parallel(4):\n    y[i] = x[i] // d[i]": lambda d: X // d,
}


def dividing(body):
    return kernel({"x": SHAPE, "d": SHAPE, "y": SHAPE}, body, "1, threads=4")


def check_result_and_error(run, body):
    good = np.int32([2, -2, 4, 1])
    y = np.zeros(4, "int32")
    run(X, good, y)
    np.testing.assert_array_equal(y, MEANINGS[body](good))
    with pytest.raises(wb.Error, match=r"divides an integer by zero in `.*d\[") as caught:
        run(X, np.int32([2, -2, 0, 1]), y)
    assert caught.value.span.line == 5 + body.count("\n")
    np.testing.assert_array_equal(y, MEANINGS[body](good))


@pytest.mark.parametrize("body", MEANINGS)
def test_every_snapshot_and_the_cuda_report_it(body):
    trace = wb.compile(dividing(body), target="sm_80")
    assert all(wb.parse(snapshot.text) == snapshot.ir for snapshot in trace)
    with emulating("sm_80"):
        for run in (*(snapshot.run for snapshot in trace), trace.launch):
            check_result_and_error(run, body)


@needs_gpu
@pytest.mark.parametrize("body", MEANINGS)
def test_a_gpu_reports_it(body):
    check_result_and_error(wb.compile(dividing(body)).launch, body)


def test_the_c_of_a_schedule_reports_it():
    x, d = (te.placeholder((4,), "int32", name) for name in "xd")
    y = te.compute((4,), lambda i: x[i] // d[i], name="y")
    trace = wb.compile(te.create_schedule(y.op), [x, d, y], target="c")
    check_launch(trace, [X, np.int32([2, -2, 4, 1])], np.int32([3, 3, 2, 0]))
    with pytest.raises(wb.Error, match="divides an integer by zero"):
        trace.launch(X, np.zeros(4, "int32"), np.zeros(4, "int32"))


@pytest.mark.parametrize(
    "body",
    [
        "y[t] = x[t] // (t + 1)",
        "y[t] = x[t] // T.max(d[t], 1)",
        "y[t] = x[t] // d[t] if d[t] != 0 else 0",
        "if d[t] > 0:\n    y[t] = x[t] % d[t]",
    ],
)
def test_a_divisor_that_cannot_be_zero_has_no_check(body):
    assert "nonzero" not in wb.compile(dividing(body), target="sm_80").source


@pytest.mark.parametrize("target", ["c", "sm_80"])
def test_a_grid_that_divides_by_zero_is_refused_at_the_launch(target):
    text = """
@T.prim_func
def f(block: T.int32, y: T.Tensor((4,), "int32")):
    with T.Kernel(T.min(T.ceildiv(8, block), 4), threads=1) as bx:
        y[bx] = 1"""
    trace = wb.compile(wb.parse(text), target=target)
    with emulating(target):
        check_launch(trace, [2], np.ones(4, "int32"))
        with pytest.raises(wb.Error, match="divides an integer by zero"):
            trace.launch(0, np.zeros(4, "int32"))


def test_the_option_removes_the_check():
    assert "nonzero" not in wb.compile(dividing("y[t] = x[t] // d[t]"), target="sm_80", check_bounds=False).source
