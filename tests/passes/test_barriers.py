import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel
from workbench.assets.samples.matmul import matmul

t = np.arange(64, dtype=np.int32)
SHARED = 's = T.alloc_shared(64, "int32")\n'


@pytest.mark.parametrize(
    ("body", "barriers", "expected"),
    [
        ("s[t] = t\ny[t] = s[t]", 0, t),
        ("s[t] = t\ny[t] = s[63 - t]", 1, 63 - t),
        ("with T.pragma('swap'):\n    s[t] = t\n    y[t] = s[63 - t]", 1, 63 - t),
        ("s[t] = t\nT.sync_threads()\ny[t] = s[63 - t]", 1, 63 - t),
        ("s[t] = t\ns[t] = s[63 - t]\ny[t] = s[t]", 2, 63 - t),
        ("a = 0\nfor k in range(3):\n    s[t] = 100 * k + t\n    a += s[63 - t]\ny[t] = a", 2, 489 - 3 * t),
        ("y[t] = t\nother = y[63 - t]\ny[t] = other", 2, 63 - t),
        (
            "s[t] = 1\nfor k in (32, 16, 8, 4, 2, 1):\n    if t < k:\n        s[t] += s[t + k]\ny[t] = s[0]",
            7,
            64 + 0 * t,
        ),
        (
            "s[t] = 1\nfor k in range(6):\n    if t < 32 >> k:\n        s[t] += s[t + (32 >> k)]\ny[t] = s[0]",
            None,
            64 + 0 * t,
        ),
    ],
)
def test_a_barrier_stands_where_threads_share_an_element(body, barriers, expected, emulated_gpu):
    trace = wb.compile(kernel({"y": "64, 'int32'"}, SHARED + body))
    assert barriers in (None, trace.source.count("__syncthreads"))
    check_every_snapshot(trace, [], expected)
    check_launch(trace, [], expected)


def test_a_barrier_that_only_some_threads_would_reach_is_refused():
    program = kernel({"y": "64, 'int32'"}, SHARED + "if t < 40:\n    s[t] = t + 1\n    y[t] = s[39 - t]")
    with pytest.raises(wb.Error, match=r"element of `s`.*not all threads pass through `if t < 40`"):
        wb.compile(program)


def test_the_matmul_needs_each_of_its_two_barriers():
    text = wb.compile(matmul(128, 128, 64), target="sm_80")[-1].text
    parts = text.split("T.sync_threads()")
    assert len(parts) == 3
    for keep in (("pass", "T.sync_threads()"), ("T.sync_threads()", "pass")):
        broken = wb.compile(wb.parse(parts[0] + keep[0] + parts[1] + keep[1] + parts[2]), target="sm_80", passes=[])
        with pytest.raises(wb.Fault, match="Race on a") as fault:
            broken.run(np.ones((128, 64), np.float16), np.ones((64, 128), np.float16), np.ones((128, 128), np.float16))
        assert fault.value.kind == "race"
