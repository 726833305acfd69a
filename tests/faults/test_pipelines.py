"""Kinds 9 to 13: barriers and pipelines. The tests of those passes have the refusals, the remarks, and kind 20."""

import numpy as np
import pytest

from tests.faults.support import EVERYWHERE, assert_right, formula, tile
from tests.support import needs_nvrtc

pytestmark = needs_nvrtc

t = np.arange(64, dtype=np.int32)
REVERSED_THROUGH_SHARED = """
s[p].compute_at(s[y], {outer})
s[p].set_scope("shared")
s[p].bind(p.op.axis[-1], te.thread_axis("threadIdx.x"))
s[y].bind({inner}, te.thread_axis("threadIdx.x"))"""


@pytest.mark.fault(kind=9)
def test_a_barrier_is_needed_where_only_some_threads_go():
    body = "s = T.alloc_shared(64, 'int32')\nif t < 40:\n    s[t] = t + 1\n    y[t] = s[39 - t]"
    schedule = "o, i = s[y].split(y.op.axis[0], 64)" + REVERSED_THROUGH_SHARED.format(outer="o", inner="i")
    assert_right(
        tile(body, on=("sm_75", "sm_90"), y=40 - t[:40]),
        formula("p = te.compute((40,), lambda i: x[i] + 1)\nlambda i: p[39 - i]", t, 40 - t[:40], schedule),
    )


@pytest.mark.fault(kind=10)
def test_the_next_iteration_waits_for_this_ones_reads():
    body = """
    s, a = T.alloc_shared(64, "int32"), 0
    for k in range(3):
        s[t] = 100 * k + t
        a += s[63 - t]
    y[t] = a
    """
    stages = "p = te.compute((3, 64), lambda k, i: 100 * k + x[i])\nk = te.reduce_axis((0, 3))\n"
    schedule = REVERSED_THROUGH_SHARED.format(outer="k", inner="y.op.axis[0]")
    assert_right(
        tile(body, on=("sm_80",), y=489 - 3 * t),
        formula(stages + "lambda i: te.sum(p[k, 63 - i], k)", t, 489 - 3 * t, schedule),
    )


@pytest.mark.fault(kind=11)
def test_a_tile_takes_anothers_bytes_only_after_its_last_read():
    body = """
    P, Q = T.alloc_shared(64, "float32"), T.alloc_shared(64, "float16")
    P[t] = t
    a = P[63 - t]
    Q[t] = 1000 + t
    y[t] = a + Q[(t + 1) % 64]
    """
    assert_right(tile(body, on=("sm_75", "sm_90"), y=np.float32([1064] * 63 + [1000])))


@pytest.mark.fault(kind=12)
def test_fewer_iterations_than_stages():
    """Block n runs n iterations, and the last one iterations 2 and 3.

    Tiles that no iteration may read hold a large number.
    """
    body = """
    s, total = T.alloc_shared(64, "int32"), T.alloc_fragment(64, "int32")
    T.clear(total)
    for k in T.Pipelined(limits[bx, 0], limits[bx, 1], num_stages=4):
        T.copy(x[bx, k, :], s)
        for i in T.Parallel(64):
            total[i] += s[63 - i]
    T.copy(total, y[bx, :])
    """
    limits, k = np.int32([*((0, n) for n in range(6)), (2, 4)]), np.arange(6)
    x = np.int32(np.where(k < limits[:, 1:], k + 1, 1000)[..., None].repeat(64, 2))
    sums = np.int32([0, 1, 3, 6, 10, 15, 7])[:, None].repeat(64, 1)
    stages = (
        "p = te.compute(x.shape, lambda k: x[k] + 1)\nk = te.reduce_axis((0, x.shape[0]))\nlambda i: te.sum(p[k], k)"
    )
    assert_right(
        tile(body, 64, 7, EVERYWHERE, limits=limits, x=x, y=sums),
        *(formula(stages, t[:n], sums[n, :1], "s[p].compute_at(s[y], k)\ns[p].double_buffer()") for n in (1, 2)),
    )


@pytest.mark.fault(kind=13)
@pytest.mark.parametrize("store", ["X[k + 1, j] = 2 * s[j]", "T.atomic_add(X[k + 1, j], 2 * s[j])"])
def test_a_load_does_not_overtake_the_store_that_it_depends_on(store):
    body = f"""
    s = T.alloc_shared(32, "float32")
    for k in T.Pipelined(4, num_stages=3):
        T.copy(X[k, :], s)
        for j in T.Parallel(32):
            {store}
    """
    rows = np.float32([1, 2, 4, 8, 16])[:, None].repeat(32, 1)
    assert_right(tile(body, on=EVERYWHERE, start=np.float32(rows == 1), X=rows))
