import itertools
import re

import islpy as isl
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import check_every_snapshot, check_launch, data
from workbench import te
from workbench.passes.polyhedral import isl_bridge

CASES = data("compute_at")["cases"]
STENCIL = next(case["inputs"] for case in CASES if case["name"] == "stencil_1d_tile")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_transform_on_bare_isl(case):
    transform, expected = wb.ComputeAtTransform(**case["inputs"]), case["expected"]
    assert transform.adjusted_pdomain.is_equal(isl.Set(expected["adjusted_pdomain"]))
    assert transform.shape == expected["shape"]
    assert transform.upstream_shape == expected["upstream_shape"]
    assert transform.producer_evaluations == expected["producer_evaluations"]


def test_the_worked_example():
    transform = wb.ComputeAtTransform(**STENCIL)
    origin = isl.PwAff("[_cp_c_0] -> { [(0)] : _cp_c_0 = 0; [(-1 + 4_cp_c_0)] : 0 < _cp_c_0 <= 3 }")
    assert transform.access_minima[0].is_equal(origin)
    assert transform.adjusted_ptransform.is_equal(isl.Map("[_cp_c_0] -> { p[i] -> p[o0, i] : 0 <= o0 <= 3 }"))
    assert "c2 = max(0, 4 * c0 - 1); c2 <= min(15, 4 * c0 + 4)" in transform.c_code
    assert "4 * _cp_c_0 - 1" in transform.open_c_code


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"level": 2}, "level must be from 0 to 1"),
        ({"ctransform": "{ c[i] -> c[i/4, i mod 4] }"}, "ctransform loses points"),
        ({"ctransform": "{ c[i] -> c[floor(i/4)] }"}, "coordinates of its own"),
        ({"access": "{ c[i] -> q[i] }"}, "range of access"),
        ({"access": "{ c[i] -> p[i + 99] }"}, "never reads"),
        ({"pdomain": "{ p[i"}, "pdomain is not one isl set"),
    ],
)
def test_the_transform_refuses(change, message):
    with pytest.raises(wb.Error, match=message):
        wb.ComputeAtTransform(**STENCIL | change)


READS = {
    "halo": lambda p, i, j, where: p[i, j] + p[i + 2, j + 1],
    "transposed": lambda p, i, j, where: p[j, i],
    "strided": lambda p, i, j, where: p[2 * i, j // 3],
    "reversed": lambda p, i, j, where: p[19 - i, j] + p[i, 19 - j],
    "padded": lambda p, i, j, where: where(i >= 1, p[i - 1, j], 0) + p[i, j],
    "wrapped": lambda p, i, j, where: p[(i - 2) % 5, j],
    "not affine": lambda p, i, j, where: p[i * j % 20, j],
}


@settings(max_examples=60)
@given(st.sampled_from(list(READS)), st.integers(1, 9), st.integers(1, 9), st.randoms(use_true_random=False))
def test_random_schedules_of_a_chain_agree_with_numpy(name, height, width, random):
    source = te.placeholder((21, 20), "int32", "source")
    first = te.compute((21, 20), lambda i, j: source[i, j] * 3, "first")
    second = te.compute((20, 20), lambda i, j: first[i, j] - first[i + 1, j], "second")
    last = te.compute((height, width), lambda i, j: READS[name](second, i, j, te.if_then_else), "last")
    s, loops = te.create_schedule(last.op), {}
    for tensor in (last, second):
        loops[tensor] = list(tensor.op.axis)
        if random.random() < 0.3:
            loops[tensor] = [s[tensor].fuse(*loops[tensor])]
        for _ in range(random.randint(0, 2)):
            at = random.randrange(len(loops[tensor]))
            how = {random.choice(["factor", "nparts"]): random.randint(1, 5)}
            loops[tensor][at : at + 1] = s[tensor].split(loops[tensor][at], **how)
        random.shuffle(loops[tensor])
        s[tensor].reorder(*loops[tensor])
    for loop, axis in zip(loops[last], random.sample(["blockIdx.y", "threadIdx.x", "threadIdx.y"], 2), strict=False):
        s[last].bind(loop, te.thread_axis(axis))
    s[second].compute_at(s[last], random.choice(loops[last]))
    if random.random() < 0.7:
        s[first].compute_at(s[second], random.choice(loops[second]))

    values = np.arange(420, dtype=np.int32).reshape(21, 20) ** 2
    expected = READS[name](3 * (values[:-1] - values[1:]), *np.indices((height, width)), np.where)
    check_every_snapshot(wb.compile(s, [source, last]), [values], expected)


def test_a_box_behind_two_remainders_starts_at_its_first_row():
    source = te.placeholder((21, 20), "int32", "source")
    first = te.compute((21, 20), lambda i, j: source[i, j] * 3, "first")
    second = te.compute((20, 20), lambda i, j: first[i, j] - first[i + 1, j], "second")
    last = te.compute((5, 8), lambda i, j: second[(i - 2) % 5, j], "last")
    s = te.create_schedule(last.op)
    jo, ji = s[last].split(last.op.axis[1], nparts=4)
    jio, jii = s[last].split(ji, nparts=1)
    s[last].reorder(jio, jii, jo)
    io, ii = s[second].split(second.op.axis[0], factor=3)
    s[second].reorder(io, *s[second].split(second.op.axis[1], nparts=5), ii)
    s[second].compute_at(s[last], jii)
    s[first].compute_at(s[second], io)
    s[last].bind(last.op.axis[0], te.thread_axis("threadIdx.x"))
    s[last].bind(jio, te.thread_axis("blockIdx.y"))

    values = np.arange(420, dtype=np.int32).reshape(21, 20) ** 2
    expected = 3 * (values[:-1] - values[1:])[[3, 4, 0, 1, 2], :8]
    check_every_snapshot(wb.compile(s, [source, last]), [values], expected)


def test_each_iteration_computes_exactly_its_footprint():
    p = te.compute((5, 7), lambda i, j: 10 * i + j, "P")
    c = te.compute((5, 7), lambda i, j: 2 * p[i, j], "C")
    s = te.create_schedule(c.op)
    s[p].compute_at(s[c], s[c].split(s[c].fuse(*c.op.axis), 4)[0])
    output = np.zeros((5, 7), np.int32)
    assert wb.compile(s, [c]).run(output).counters["local_stores"] == 35
    assert output.sum() == 1610


def test_a_size_known_only_at_run_time(emulated_gpu):
    n = te.var("n")
    x = te.placeholder((n,), name="x")
    doubled = te.compute((n,), lambda i: x[i] * 2, "doubled")
    y = te.compute((n,), lambda i: doubled[i] + te.if_then_else(i > 0, doubled[i - 1], 0), "y")
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(y.op.axis[0], 32)
    s[y].bind(outer, te.thread_axis("blockIdx.x"))
    s[y].bind(inner, te.thread_axis("threadIdx.x"))
    s[doubled].compute_at(s[y], inner)
    trace = wb.compile(s, [x, y])
    for size, check in itertools.product((1, 32, 77), (check_every_snapshot, check_launch)):
        values = np.arange(size, dtype=np.float32)
        check(trace, [values], 2 * values + 2 * np.r_[0, values[:-1]].astype(np.float32))


def test_root_stages_become_kernels_with_a_workspace(emulated_gpu):
    x = tensor = te.placeholder((4,), "int32", "x")
    for c in (1, 2, 3):
        tensor = te.compute((4,), lambda i: tensor[3 - i] + c)  # noqa: B023 (it is called at once)
    trace = wb.compile(te.create_schedule(tensor.op), [x, tensor])
    assert len(re.findall("__global__", trace.source)) == 3
    for check in (check_every_snapshot, check_launch):
        check(trace, [np.int32([6, 3, 1, -2])], np.int32([4, 7, 9, 12]))


def test_at_any_limit_on_its_effort_isl_gives_the_right_answer_or_a_refusal(monkeypatch):
    def evaluations():
        triangle = "{ %s[i, j] : 0 <= j <= i < 40 }"
        access, order = "{ c[i, j] -> p[i, k] : j - 1 <= k <= j }", "{ c[i, j] -> c[floor(j/3), i, j] }"
        transform = wb.ComputeAtTransform(triangle % "p", triangle % "c", access, "{ p[i, j] -> p[i, j] }", order, 0)
        return transform.shape, transform.producer_evaluations

    needs = {(j // 3, i, k) for i in range(40) for j in range(i + 1) for k in (j - 1, j) if k >= 0}
    outcomes = set()
    for limit in (int(1.5**power) for power in range(32)):
        monkeypatch.setattr(isl_bridge, "MAX_OPERATIONS", limit)
        try:
            outcomes.add(evaluations() == ([40, 4], len(needs)))
        except wb.Error as error:
            outcomes.add("too hard for isl" in error.message and "refused")
    assert outcomes == {True, "refused"}
