"""Reductions whose loops are bound to threads or fused with other axes, and the range of a thread axis."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel
from workbench import te

X = (np.arange(5 * 150).reshape(5, 150) ** 2 % 23 - 11).astype(np.int32)


def row_sums(dtype="int32"):
    x, k = te.placeholder(X.shape, dtype, "x"), te.reduce_axis((0, X.shape[1]), "k")
    total = te.compute(X.shape[:1], lambda i: te.sum(x[i, k], axis=k), "total")
    return te.create_schedule(total.op), x, total


@pytest.mark.parametrize(
    ("lanes", "rows", "dtype", "shuffles", "barriers"),
    [
        (32, 1, "int32", 5, 0),
        (16, 2, "float16", 4, 0),
        (96, 2, "float32", 5, 1),
        (24, 4, "int8", 3, 1),
        (20, 1, "int32", 0, 1),
        (75, 1, "int32", 0, 3),
    ],
)
def test_a_warp_combines_its_results_by_shuffles(lanes, rows, dtype, shuffles, barriers, emulated_gpu):
    s, x, total = row_sums(dtype)
    block, row = s[total].split(total.op.axis[0], rows)
    _, lane = s[total].split(total.op.reduce_axis[0], lanes)
    for loop, axis in {block: "blockIdx.x", row: "threadIdx.y", lane: "threadIdx.x"}.items():
        s[total].bind(loop, te.thread_axis(axis))
    trace = wb.compile(s, [x, total], target="sm_80")
    assert trace[-1].text.count("T.shuffle(") == shuffles
    assert trace[-1].text.count("T.sync_threads()") <= barriers
    for check in (check_every_snapshot, check_launch):
        check(trace, [X.astype(dtype)], X.sum(axis=1).astype(dtype))


@pytest.mark.parametrize(("lanes", "axis"), [(32, "x"), (64, "x"), (7, "x"), (16, "y")])
def test_threads_break_a_tie_as_the_plain_loop_does(lanes, axis, emulated_gpu):
    def pick(a, b):
        return te.Select(a[1] >= b[1], a[0], b[0]), te.Select(a[1] >= b[1], a[1], b[1])

    argmax = te.comm_reducer(pick, lambda index, value: (te.const(-1, index), te.min_value(value)))
    x, k = te.placeholder(X.shape, "int8", "x"), te.reduce_axis((0, X.shape[1]), "k")
    where, _ = te.compute(X.shape[:1], lambda i: argmax((k, x[i, k]), axis=k), "where")
    s = te.create_schedule(where.op)
    block, row = s[where].split(where.op.axis[0], 2)
    _, lane = s[where].split(k, lanes)
    other = "y" if axis == "x" else "x"
    for loop, tag in {block: "blockIdx.x", row: f"threadIdx.{other}", lane: f"threadIdx.{axis}"}.items():
        s[where].bind(loop, te.thread_axis(tag))
    trace = wb.compile(s, [x, where], target="sm_80")
    assert "T.all_reduce((" in trace["form_kernels"].text
    for check in (check_every_snapshot, check_launch):
        check(trace, [X.astype(np.int8)], X.argmax(axis=1).astype(np.int32))


def test_idle_threads_add_nothing_to_a_sum_of_constants():
    k = te.reduce_axis((0, 20), "k")
    x = te.placeholder((5,), "int32", "x")
    total = te.compute((5,), lambda i: te.sum(x[i], axis=k), "total")
    s = te.create_schedule(total.op)
    s[total].reorder(k, total.op.axis[0])
    s[total].bind(k, te.thread_axis((0, 32), "threadIdx.x"))
    check_every_snapshot(wb.compile(s, [x, total], target="sm_80"), [X[:, 0].copy()], X[:, 0] * 20)


@pytest.mark.parametrize("team", [((4, 1),), ((2, 1), (3, 32)), ((3, 2), (2, 6)), ((96, 1),), ((48, 2),), ()])
@pytest.mark.parametrize("whole_warps", [True, False])
def test_every_thread_gets_the_total_of_its_team(team, whole_warps):
    body = f"""
        own = T.alloc_local((1,), "int32")
        own[0] = x[t]
        T.all_reduce(own, thread=t, threads=96, team={team}, whole_warps={whole_warps})
        y[t] = own[0]
    """
    program = kernel({"x": "96, 'int32'", "y": "96, 'int32'"}, body, "1, threads=96, level='thread'")
    values, t = X[1, :96].copy(), np.arange(96)
    rest = t - sum(t // stride % count * stride for count, stride in team)
    check_every_snapshot(wb.compile(program, target="sm_80"), [values], np.int32((rest[:, None] == rest) @ values))


@pytest.mark.parametrize("team", ["((5, 1),)", "((2, 4), (2, 1))", "(4, 1)", "((0, 1),)"])
def test_a_team_must_divide_the_threads(team):
    body = f'own = T.alloc_local((1,), "int32")\nT.all_reduce(own, thread=t, threads=64, team={team})'
    with pytest.raises(wb.Error, match="does not divide 64 threads"):
        kernel({"y": "1"}, body, "1, threads=64, level='thread'")


def test_an_all_reduce_among_warps_survives_their_spreading_over_lanes():
    body = """
        warp = T.get_thread_binding(1)
        tile = T.alloc_local((16, 16), "float32")
        own = T.alloc_local((1,), "float32")
        own[0] = x[warp]
        T.all_reduce(own, thread=warp, threads=4, team=((4, 1),), whole_warps=False)
        T.warp_fill(tile, own[0])
        T.warp_store(tile, y[warp, 0:16, 0:16])
    """
    program = kernel({"x": "4", "y": "(4, 16, 16)"}, body, "1, threads=(1, 4), level='thread'")
    check_every_snapshot(wb.compile(program, target="sm_80"), [np.float32([1, 2, 4, 8])], np.full((4, 16, 16), 15, "f"))


def test_a_launch_is_as_large_as_the_range_of_its_axes():
    s, x, total = row_sums()
    s[total].bind(total.op.axis[0], te.thread_axis((0, 8), "blockIdx.x"))
    s[total].bind(s[total].split(total.op.reduce_axis[0], 20)[1], te.thread_axis((0, 32), "threadIdx.x"))
    trace = wb.compile(s, [x, total], target="sm_80")
    assert "T.Kernel(8, threads=32" in trace[-1].text
    assert trace[-1].text.count("T.shuffle(") == 5
    check_every_snapshot(trace, [X], X.sum(axis=1, dtype=np.int32))
    check_launch(wb.compile(s, [x, total], target="c"), [X], X.sum(axis=1, dtype=np.int32))


def test_a_loop_that_is_longer_than_its_range_is_refused():
    s, x, total = row_sums()
    s[total].bind(total.op.axis[0], te.thread_axis((0, 4), "threadIdx.x"))
    with pytest.raises(wb.Error, match=r"5 iterations, but this threadIdx\.x was given a range of 4"):
        wb.compile(s, [x, total])


@pytest.mark.parametrize("how", ["fused", "split", "reordered", "reduction first"])
def test_a_reduction_axis_fuses_with_an_axis_of_the_result(how):
    s, x, total = row_sums()
    loops = [*total.op.axis, *total.op.reduce_axis][:: -1 if how == "reduction first" else 1]
    s[total].reorder(*loops)
    fused = s[total].fuse(*loops)
    if how != "fused":
        outer, inner = s[total].split(fused, 7)
        s[total].reorder(*((outer, inner) if how == "split" else (inner, outer)))
    check_every_snapshot(wb.compile(s, [x, total], target="c"), [X], X.sum(axis=1, dtype=np.int32))


def test_threads_cannot_share_a_reduction_of_which_another_part_is_fused_with_the_result():
    s, x, total = row_sums()
    outer, inner = s[total].split(total.op.reduce_axis[0], 32)
    s[total].fuse(total.op.axis[0], outer)
    s[total].bind(inner, te.thread_axis("threadIdx.x"))
    with pytest.raises(wb.Error, match="part of `k`, which is a reduction axis of `total`"):
        wb.compile(s, [x, total])
