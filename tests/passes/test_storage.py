"""Where a moved stage is kept: sliding windows, workspaces, and what run-time sizes must satisfy."""

import cProfile
import pstats

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch
from workbench import te
from workbench.assets.samples.harris import harris


def column_blur(height, width):
    image = te.placeholder((height, width), "int32", "image")
    rows = te.compute((height, width), lambda y, x: image[y, x] * 2, "rows")
    out = te.compute((height - 2, width), lambda y, x: rows[y, x] + rows[y + 1, x] + rows[y + 2, x], "out")
    return te.create_schedule(out.op), image, rows, out


IMAGE = np.arange(60, dtype=np.int32).reshape(12, 5) ** 2
BLURRED = 2 * (IMAGE[:-2] + IMAGE[1:-1] + IMAGE[2:])


@pytest.mark.parametrize(
    ("height", "store", "evaluations"),
    [(12, None, 10 * 3), (12, "strip", 6 + 6 + 4), (12, "root", 12), (te.var("h"), "root", 12)],
)
def test_a_sliding_window_computes_each_row_once_in_three_rows_of_storage(height, store, evaluations):
    s, image, rows, out = column_blur(height, 5)
    strip, row = s[out].split(out.op.axis[0], 4)
    s[rows].compute_at(s[out], row)
    if store:
        s[rows].store_at(s[out], strip) if store == "strip" else s[rows].store_root()
    trace = wb.compile(s, [image, out], target="c")
    assert 'rows = T.alloc_local((3, 5), "int32")' in trace["compute_at"].text
    assert trace["compute_at"].run(IMAGE, BLURRED.copy()).counters["local_stores"] == evaluations * 5
    for check in (check_every_snapshot, check_launch):
        check(trace, [IMAGE], BLURRED)


def test_a_footprint_that_grows_with_a_size_gets_a_slice_for_each_parallel_iteration():
    s, image, rows, out = column_blur(te.var("h"), te.var("w"))
    strip, row = s[out].split(out.op.axis[0], 4)
    s[out].parallel(strip)
    s[rows].compute_at(s[out], row)
    s[rows].store_at(s[out], strip)
    trace = wb.compile(s, [image, out], target="c")
    assert 'rows = T.alloc_global(((h + 1) // 4, 3, w), "int32")' in trace["compute_at"].text
    for check in (check_every_snapshot, check_launch):
        check(trace, [IMAGE], BLURRED)


def test_sizes_that_the_loops_cannot_serve_are_refused_by_the_call():
    m, n = te.var("m"), te.var("n")
    x, y = te.placeholder((m,), name="x"), te.placeholder((n,), name="y")
    pairs = te.compute((m - 1, n), lambda i, j: x[i + 1] * y[j], "pairs")
    out = te.compute((n,), lambda j: te.sum(pairs[k := te.reduce_axis((0, m - 1)), j], axis=k), "out")
    s = te.create_schedule(out.op)
    s[pairs].fuse(*pairs.op.axis)
    trace = wb.compile(s, [x, y, out])
    check_every_snapshot(trace, [np.float32([1, 2, 3]), np.float32([1, 10])], np.float32([5, 50]))
    for rows, message in ((1, "at least one element"), (2**16, "counts in 32 bits")):
        with pytest.raises(wb.Error, match=message):
            trace.run(np.ones(rows, np.float32), np.ones(2**16, np.float32), np.ones(2**16, np.float32))


def corners_of(image):
    def window(a, weights):
        height, width = a.shape[0] - 2, a.shape[1] - 2
        return sum(weights[i][j] * a[i : i + height, j : j + width] for i, j in np.ndindex(3, 3))

    sobel = np.outer([1, 2, 1], [-1, 0, 1])
    dx, dy = window(image.astype(float), sobel), window(image.astype(float), sobel.T)
    xx, yy, xy = (window(product, np.ones((3, 3))) for product in (dx * dx, dy * dy, dx * dy))
    return (xx * yy - xy**2 - (xx + yy) ** 2 / 16).astype(np.float32)


@pytest.mark.parametrize(("device", "target"), [("gpu", "sm_80"), ("cpu", "c")])
def test_harris_agrees_with_numpy(device, target, emulated_gpu):
    image = np.random.default_rng(0).integers(0, 2, (15, 41)).astype(np.float32)
    trace = wb.compile(*harris(11, 37, device=device), target=target)
    for check in (check_every_snapshot, check_launch):
        check(trace, [image], corners_of(image))


def test_the_compilers_work_does_not_depend_on_the_size():
    def calls(size):
        with cProfile.Profile() as profile:
            wb.compile(*harris(size, size))
        return pstats.Stats(profile).total_calls

    assert calls(16384) < 1.5 * calls(256)


@pytest.mark.parametrize("shape", [(5, 7), (6, 1), (2, 3)])
def test_a_chunk_of_a_fused_run_time_shape_computes_no_more_than_the_box_around_its_needs(shape):
    n, m = te.var("n"), te.var("m")
    x = te.placeholder((n, m), "int32", "x")
    q = te.compute((n, m), lambda i, j: x[i, j] + 1, "Q")
    p = te.compute((n, m), lambda i, j: q[i, j] * 3, "P")
    c = te.compute((n, m), lambda i, j: 2 * p[i, j], "C")
    s = te.create_schedule(c.op)
    chunk, _ = s[c].split(s[c].fuse(*c.op.axis), 4)
    for tensor in (p, q):
        s[tensor].compute_at(s[c], chunk)
    trace, values = wb.compile(s, [x, c], target="c"), np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for check in (check_every_snapshot, check_launch):
        check(trace, [values], 6 * values + 6)
    points = list(np.ndindex(shape))
    boxes = sum(np.prod(np.ptp(points[at : at + 4], axis=0) + 1) for at in range(0, len(points), 4))
    assert trace.run(values, values.copy()).counters["global_stores"] <= values.size + 2 * boxes


@pytest.mark.parametrize(("level", "slides"), [(1, False), (3, False), (2, True)])
def test_footprints_stay_simple_along_a_chain_of_clamped_stencils(level, slides, depth=4):
    def cross(p, i, j, low, high):
        return p[low(i - 1, 0), j] + p[high(i + 1, 12), j] - p[i, low(j - 1, 0)] + p[i, high(j + 1, 10)]

    tensors = [te.placeholder((13, 11), "int32", "x")]
    values = expected = np.arange(143, dtype=np.int32).reshape(13, 11) ** 2 % 17
    for _ in range(depth):
        tensors.append(te.compute((13, 11), lambda i, j: cross(tensors[-1], i, j, te.max, te.min)))
        expected = cross(expected, *np.indices((13, 11)), np.maximum, np.minimum)
    image, *middle, out = tensors
    s = te.create_schedule(out.op)
    loops = s[out].tile(*out.op.axis, 4, 4)
    for tensor in middle:
        s[tensor].compute_at(s[out], loops[level])
        s[tensor].store_at(s[out], loops[1 if slides else level])
    trace = wb.compile(s, [image, out], target="c")
    assert len(trace["compute_at"].text) < 1500 * depth
    check_every_snapshot(trace, [values], expected)


@pytest.mark.parametrize("never", [lambda i, j: i > 0, lambda i, j: te.all(j > 3, j < 2)])
def test_a_producer_that_is_never_needed_is_not_computed(never):
    q = te.compute((1, 6), lambda i, j: j, "Q")
    p = te.compute((1, 6), lambda i, j: q[i, j] + 1, "P")
    c = te.compute((1, 6), lambda i, j: te.if_then_else(never(i, j), p[i - 1, j], 7), "C")
    s = te.create_schedule(c.op)
    s[p].compute_at(s[c], s[c].split(c.op.axis[1], 4)[0])
    s[q].compute_at(s[p], s[p].split(p.op.axis[1], 2)[0])
    check_every_snapshot(wb.compile(s, [c]), [], np.full((1, 6), 7, np.int32))


def test_the_box_of_a_chunk_of_a_fused_loop_starts_where_a_person_would_put_it():
    p = te.compute((5, 7), lambda i, j: 10 * i + j, "P")
    c = te.compute((5, 7), lambda i, j: 2 * p[i, j], "C")
    s = te.create_schedule(c.op)
    s[p].compute_at(s[c], s[c].split(s[c].fuse(*c.op.axis), 4)[0])
    assert "2 × 7 that starts at `P[i_jo * 4 // 7, 0]`" in wb.compile(s, [c])["compute_at"].steps[1].why


@pytest.mark.parametrize("level", [0, 1])
def test_a_hashed_index_gets_the_whole_axis_without_asking_isl(level):
    p = te.compute((204,), lambda i: i * i, "p")
    c = te.compute((9, 9), lambda i, j: p[(7 * i + 11 * j) % 101 + (8 * i + 13 * j) % 103], "c")
    s = te.create_schedule(c.op)
    s[p].compute_at(s[c], c.op.axis[level])
    trace, (i, j) = wb.compile(s, [c], target="c"), np.indices((9, 9), np.int32)
    assert "not affine" in str(trace["compute_at"].remarks[0])
    check_every_snapshot(trace, [], ((7 * i + 11 * j) % 101 + (8 * i + 13 * j) % 103) ** 2)
