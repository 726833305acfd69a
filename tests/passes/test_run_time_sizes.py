"""`fuse` and `nparts` by sizes that only a call knows."""

import numpy as np
import pytest

import workbench as wb
from tests.support import blank, check_every_snapshot, check_launch
from workbench import te
from workbench.views.pictures import picture_of


def doubled():
    n, m = te.var("n"), te.var("m")
    x = te.placeholder((n, m), "int32", "x")
    p = te.compute((n, m), lambda i, j: x[i, j] + 1, "p")
    c = te.compute((n - 1, m), lambda i, j: p[i, j] + p[i + 1, j], "c")
    return te.create_schedule(c.op), x, p, c


def numbers(shape):
    values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) ** 2
    return values, values[:-1] + values[1:] + 2


@pytest.mark.parametrize("shape", [(5, 7), (3, 2)])
def test_each_call_gets_exact_footprints_for_its_own_shape(shape):
    s, x, p, c = doubled()
    chunk, _ = s[c].split(s[c].fuse(*c.op.axis), 4)
    s[p].compute_at(s[c], chunk)
    trace, (values, expected) = wb.compile(s, [x, c], target="c"), numbers(shape)
    for check in (check_every_snapshot, check_launch):
        check(trace, [values], expected)
    points = list(np.ndindex(expected.shape))
    needs = [{(i + down, j) for i, j in points[at : at + 4] for down in (0, 1)} for at in range(0, len(points), 4)]
    assert trace.run(values, blank(expected)).counters["local_stores"] == sum(map(len, needs))
    assert trace.specialized(values, expected) is trace.specialized(values.copy(), expected.copy())


def test_the_request_for_sizes_is_a_line_of_the_program():
    s, x, p, c = doubled()
    s[p].compute_at(s[c], s[c].split(s[c].fuse(*c.op.axis), 4)[0])
    trace = wb.compile(s, [x, c], target="c")
    values, expected = numbers((5, 7))

    def stores(each):
        output = blank(expected)
        count = each.run(values, output).counters.get("local_stores", 0)  # a box of run-time size is not local
        np.testing.assert_array_equal(output, expected)
        return count

    assert "T.specialize()" in trace["compute_at"].text
    assert "T.specialize()" in wb.compile(wb.parse(trace["compute_at"].text))[-1].text
    assert stores(trace.resume("transform_loops", trace["transform_loops"].text)) == stores(trace) > 0
    assert stores(trace.resume("compute_at", trace["compute_at"].text.replace("T.specialize()", ""))) == 0
    assert trace.profile(values, blank(expected)).kernels

    edited = trace.resume("compute_at", trace["compute_at"].text.replace("+ 1\n", "+ 2\n"))
    check_launch(edited, [values], expected + 2)


def test_a_window_slides_through_each_of_a_number_of_parts():
    s, x, p, c = doubled()
    part, row = s[c].split(c.op.axis[0], nparts=2)
    s[p].compute_at(s[c], row)
    s[p].store_at(s[c], part)
    trace, (values, expected) = wb.compile(s, [x, c], target="c"), numbers((9, 3))
    for check in (check_every_snapshot, check_launch):
        check(trace, [values], expected)
    assert 'p = T.alloc_local((2, 3), "int32")' in trace.specialized(values, expected)["compute_at"].text
    assert trace.run(values, blank(expected)).counters["local_stores"] == 2 * 5 * 3


def test_the_steps_are_drawn_at_example_sizes():
    s, x, p, c = doubled()
    chunk, _ = s[c].split(s[c].fuse(*c.op.axis), nparts=3)
    s[p].compute_at(s[c], chunk)
    trace = wb.compile(s, [x, c])
    for step in (*trace["transform_loops"].steps, trace["compute_at"].steps[0]):
        assert "The picture is for `n = 5`, `m = 7`." in step.why
        assert picture_of(step)["tab"] == "Domains"


def test_a_call_decides_the_number_of_threads(emulated_gpu):
    s, x, p, c = doubled()
    block, thread = s[c].split(c.op.axis[1], nparts=2)
    s[c].bind(block, te.thread_axis("blockIdx.x"))
    s[c].bind(thread, te.thread_axis("threadIdx.x"))
    s[p].compute_inline()
    trace, (values, expected) = wb.compile(s, [x, c], target="sm_80"), numbers((3, 11))
    for check in (check_every_snapshot, check_launch):
        check(trace, [values], expected)
    assert "T.Kernel(2, threads=6" in trace.specialized(values, expected)[-1].text


def test_the_general_program_stays_short_along_a_chain_of_fused_stages():
    n, m = te.var("n"), te.var("m")
    tensors = [te.placeholder((n, m), "int32", "x")]
    for _ in range(4):
        tensors.append(te.compute((n, m), lambda i, j: tensors[-1][n - 1 - i, j] + 1, "p"))
    x, *middle, out = tensors
    s = te.create_schedule(out.op)
    chunk, _ = s[out].split(s[out].fuse(*out.op.axis), 4)
    for tensor in middle:
        s[tensor].compute_at(s[out], chunk)
        s[tensor].fuse(*tensor.op.axis)
    trace, (values, _) = wb.compile(s, [x, out], target="c"), numbers((3, 5))
    assert len(trace["compute_at"].text) < 30_000
    trace[-1].run(values, result := blank(values))
    np.testing.assert_array_equal(result, values + 4)


@pytest.mark.parametrize("axis", ["blockIdx.x", "threadIdx.x"])
def test_a_workspace_that_is_filled_outside_a_bound_loop_passes_only_between_threads(axis):
    n = te.var("n")
    x, k = te.placeholder((n,), "int32", "x"), te.reduce_axis((0, n), "k")
    p = te.compute((n,), lambda i: x[i] * 2, "p")
    total = te.compute((3,), lambda i: te.sum(p[k] + i, axis=k), "total")
    out = te.compute((3, 2), lambda i, j: total[i] + j, "out")
    s = te.create_schedule(out.op)
    s[out].bind(out.op.axis[1], te.thread_axis(axis))
    for tensor in (p, total):
        s[tensor].compute_at(s[out], out.op.axis[0])
    if axis == "blockIdx.x":
        with pytest.raises(wb.Error, match="Blocks cannot wait"):
            wb.compile(s, [x, out])
    else:
        check_every_snapshot(
            wb.compile(s, [x, out]), [np.int32([1, 2, 3, 4])], np.int32([[20, 21], [24, 25], [28, 29]])
        )


def test_a_call_with_too_many_threads_warns_and_is_still_right():
    s, x, p, c = doubled()
    s[c].bind(c.op.axis[1], te.thread_axis("threadIdx.x"))
    s[p].compute_inline()
    trace, (values, expected) = wb.compile(s, [x, c], target="sm_80"), numbers((2, 1025))
    with pytest.warns(UserWarning, match="1025 threads"):
        trace.run(values, result := blank(expected))
    np.testing.assert_array_equal(result, expected)
    with pytest.raises(wb.Error, match="1025 threads"):
        trace.specialized(values, expected)


def test_a_cached_read_that_a_calls_sizes_simplify_away():
    rows, columns = te.var("rows"), te.var("columns")
    x = te.placeholder((rows, columns), "int32", name="x")
    y = te.compute((rows, columns), lambda i, j: x[i, j] % 1, name="y")
    s = te.create_schedule(y.op)
    cached = s.cache_read(x, "local", [y])
    outer, _ = s[y].split(s[y].fuse(*y.op.axis), 4)
    s[cached].compute_at(s[y], outer)
    result = np.ones((3, 5), "int32")
    wb.compile(s, [x, y], target="c").run(np.arange(15, dtype="int32").reshape(3, 5), result)
    assert not result.any()
