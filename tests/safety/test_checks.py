"""An access that depends on data is checked: each snapshot, the C and the CUDA give one result, or one fault."""

import numpy as np
import pytest

import workbench as wb
from tests.fuzz.checks import emulating
from tests.safety.cases import CASES
from tests.support import check_every_snapshot, check_launch, kernel, needs_nvrtc
from workbench import te
from workbench import tile as T
from workbench.assets.samples.stencils import slide_in_registers
from workbench.ir.analysis.safety.doubts import doubts
from workbench.rewriting import Binary, rewrite

EVERY = [(name, target) for name, case in CASES.items() for target in case.targets]


@pytest.mark.parametrize(("name", "target"), EVERY)
def test_every_snapshot_and_the_launch_give_the_same_result_or_the_same_fault(name, target):
    case = CASES[name]
    trace = case.compile(target)
    assert any("bounds check" in remark.text for remark in trace["check_bounds"].remarks)
    snapshots = {snapshot.text: snapshot for snapshot in trace}.values()
    assert all(wb.parse(snapshot.text) == snapshot.ir for snapshot in snapshots)
    with emulating(target):
        for run in (*(snapshot.run for snapshot in snapshots), trace.launch):
            arguments = case.arguments(0)
            run(*arguments)
            np.testing.assert_array_equal(arguments[-1], case.result())
            for at in case.outside:
                arguments = case.arguments(at)
                with pytest.raises(wb.Fault) as caught:
                    run(*arguments)
                case.check(caught.value, at)
                assert not arguments[-1].any()


@needs_nvrtc
def test_nvrtc_builds_a_check_and_a_wait_that_gives_up():
    trace = CASES["a TMA load that others wait for"].compile("sm_90")
    assert "mbarrier_wait_or_give_up(" in trace.source
    assert trace.build().spilled_bytes == 0


@pytest.mark.parametrize("name", [name for name in CASES if "whole warp" not in name])  # its swizzle defeats the proof
def test_no_access_of_the_final_code_is_left_in_doubt(name):
    """The pass works on the first snapshot, and trusts the later passes to keep each access under its check."""
    trace = CASES[name].compile("sm_90")
    assert [doubt.stmt for doubt in doubts(trace[-1].ir.entry)] == []


def gathering(where="(4,)", launch="1, threads=4", body="y[t] = x[where[t]]"):
    return kernel({"x": '(8,), "int32"', "where": f'{where}, "int32"', "y": '(4,), "int32"'}, body, launch)


X = np.arange(8, dtype=np.int32) * 10
INSIDE, OUTSIDE = np.int32([7, 0, 3, 3]), np.int32([7, 0, 8, 3])


def test_the_fault_names_the_thread_the_element_and_the_line(emulated_gpu):
    trace = wb.compile(gathering(), target="sm_80")
    for run in (trace[0].run, trace.run, trace.launch):
        with pytest.raises(wb.Fault, match=r"Thread 2 of block 0 reads x\[8\], but its shape is \(8,\)") as caught:
            run(X, OUTSIDE, np.zeros(4, np.int32))
        assert (caught.value.threads, caught.value.span.text) == (((0, 2),), "y[t] = x[where[t]]")


def test_an_index_is_read_once_and_each_check_has_a_remark():
    trace = wb.compile(gathering(body="y[where[t] % 4] += x[where[t]]\ny[where[t]] += 1", launch="1, threads=1"))
    assert [str(remark) for remark in trace["check_bounds"].remarks] == [
        f"`{access}` may be outside its array, since its index depends on data. It gets a bounds check."
        for access in ("x[where[t]]", "y[where[t]]")
    ]
    arguments = X, np.int32([3, 0, 0, 0]), np.zeros(4, np.int32)
    assert trace[-1].text.count("T.in_bounds") == 2
    assert trace.run(*arguments).counters["global_loads"] <= trace[0].run(*arguments).counters["global_loads"]


def test_the_read_is_blamed_before_the_write(emulated_gpu):
    trace = wb.compile(gathering(body="y[where[t] + 4] = x[where[t] + 8]"), target="sm_80")
    for run in (trace[0].run, trace.run, trace.launch):
        with pytest.raises(wb.Fault, match=r"reads x\[8\]"):
            run(X, np.zeros(4, np.int32), np.zeros(4, np.int32))


@pytest.mark.parametrize(
    "body",
    [
        "y[t] = x[where[t]] if t != 2 else 0",
        "y[t] = 30 if t == 3 else (x[where[t]] if t != 2 and x[where[t]] > 0 else 0)",
        "for k in range(where[t] // 8, 1):\n    y[t] = x[where[t]]",
    ],
)
def test_an_access_that_does_not_happen_is_no_fault(body, emulated_gpu):
    expected = np.int32([70, 0, 111 if "for" in body else 0, 30])  # 111 is what an unwritten element holds
    check_launch(wb.compile(gathering(body=body), target="sm_80"), [X, OUTSIDE], expected)


def test_a_check_is_not_moved_out_of_a_loop_that_never_runs():
    module = wb.parse("""
@T.prim_func
def f(k: T.int32, n: T.int32, y: T.Tensor((4,), "int32")):
    with T.Kernel(1, threads=1):
        for i in range(n):
            y[k] += 1
""")
    y = np.zeros(4, np.int32)
    wb.compile(module, target="c").launch(9, 0, y)
    assert not y.any()


@pytest.mark.parametrize("mixed", [False, True])
def test_a_launch_on_device_arrays_raises_and_skips_only_the_access(mixed, emulated_gpu):
    import cupy

    trace = wb.compile(gathering(body="y[where[t]] = x[t] + 1"), target="sm_80")
    memory = cupy.zeros(12, np.int32)
    x, where = X if mixed else cupy.asarray(X), cupy.asarray(np.int32([0, 1, -1, 3]))
    for _ in range(2):  # the second launch is one that has been prepared
        with pytest.raises(wb.Fault, match=r"writes y\[-1\]"):
            trace.launch(x, where, memory[4:8])
    assert memory.get().tolist() == [0, 0, 0, 0, 1, 11, 0, 31, 0, 0, 0, 0]
    where.set(np.int32([3, 2, 1, 0]))
    assert trace.launch(x, where, memory[4:8]).milliseconds > 0
    assert memory.get()[4:8].tolist() == [31, 21, 11, 1]


def test_a_fault_comes_back_from_the_worker():
    """The loop's length is data, so the C runs in the worker."""
    body = "for i in range(where[0] - 3):\n    y[i] = x[where[i]]"
    trace = wb.compile(gathering(launch="1, threads=1", body=body), target="c")
    check_launch(trace, [X, INSIDE], X[INSIDE])
    with pytest.raises(wb.Fault, match=r"The program reads x\[8\]"):
        trace.launch(X, OUTSIDE, np.zeros(4, np.int32))


MIXED = """
n = T.dynamic("n")
m = T.dynamic("m")
@T.prim_func
def f(x: T.Tensor((n,), "int32"), y: T.Tensor((m,), "int32")):
    between = T.alloc_global((4,), "int32")
    with T.Kernel(4, threads=1) as i:
        between[i] = x[i]
    with T.Kernel(1, threads=1, level="cpu"):
        for i in range(4):
            y[i] = between[i]
"""


@pytest.mark.parametrize(("n", "m", "fault"), [(3, 4, r"x\[3\], but its shape is \(3,\)"), (4, 3, r"writes y\[3\]")])
def test_run_time_sizes_are_checked_on_both_sides_of_a_mixed_program(n, m, fault, emulated_gpu):
    trace = wb.compile(wb.parse(MIXED), target="sm_80")
    check_launch(trace, [X], X[:4])
    for run in (trace.run, trace.launch):
        with pytest.raises(wb.Fault, match=fault):
            run(X[:n], np.zeros(m, np.int32))


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_a_jit_call_raises(target):
    @wb.jit(target=target)
    def shifted(x, by: T.int32):
        x: T.Tensor((4, 8), "float32")
        y = T.empty((3, 8), "float32")
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((4, 8), "float32")
            T.copy(x, s)
            for i, j in T.Parallel(3, 8):
                y[i, j] = s[i, j + by]
        return y

    x = np.arange(32, dtype=np.float32).reshape(4, 8)
    np.testing.assert_array_equal(shifted(x, 0), x[:3])
    with pytest.raises(wb.Fault, match=r"reads s\[\d, 8\], but its shape is \(4, 8\)"):
        shifted(x, 1)


def looked_up(schedule):
    """A table of 6 rows is computed from an array of 8, so rows 6 and 7 exist in memory but not in the table."""
    x, where = te.placeholder((8, 2), "int32", name="x"), te.placeholder((4,), "int32", name="where")
    table = te.compute((6, 2), lambda i, j: x[i, j] + 1, name="table")
    y = te.compute((4, 2), lambda i, j: table[where[i], j], name="y")
    s = te.create_schedule(y.op)
    schedule(s, table, y)
    return s, [x, where, y]


SCHEDULES = {
    "plain": lambda s, table, y: None,
    "inlined": lambda s, table, y: s[table].compute_inline(),
    "moved": lambda s, table, y: s[table].compute_at(s[y], y.op.axis[1]),
    "cached": lambda s, table, y: s.cache_read(table, "local", [y]),
    "vectorized": lambda s, table, y: s[y].vectorize(y.op.axis[1]),
}


@pytest.mark.parametrize("target", ["c", "sm_80", "vector"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_no_schedule_hides_a_read_outside_a_tensor(name, target, emulated_gpu):
    trace = wb.compile(*looked_up(SCHEDULES[name]), target=target)
    x, where = np.arange(16, dtype=np.int32).reshape(8, 2), np.int32([5, 0, 3, 3])
    check_every_snapshot(trace, [x, where], x[where] + 1)
    for run in [snapshot.run for snapshot in trace] + [trace.launch] * (target != "vector"):
        with pytest.raises(wb.Fault, match=r"reads table\[6, 0\], but its shape is \(6, 2\)") as caught:
            run(x, np.int32([5, 6, 3, 3]), np.zeros((4, 2), np.int32))
        assert "table[where[i], j]" in caught.value.span.text


def test_without_the_option_the_code_has_no_check_but_the_simulator_has():
    module = wb.parse(CASES["a shared read"].text)
    for target in ("c", "sm_80"):
        trace = wb.compile(module, target=target, check_bounds=False)
        assert "in_bounds" not in trace.source + trace[-1].text
        assert "takes it on trust" in str(*trace["check_bounds"].remarks)
        assert wb.parse(trace[-1].text).options.check_bounds is False
        with pytest.raises(wb.Fault, match=r"s\[3, 64\]"):
            trace.run(*CASES["a shared read"].arguments(1))


@pytest.mark.parametrize("target", ["c", "sm_80"])
def test_a_launch_checks_what_an_edit_or_a_pass_of_your_own_has_done(target, emulated_gpu):
    module = gathering(launch="1, threads=1", body="for i in range(4):\n    y[i] = x[where[i] % 8]")
    trace = wb.compile(module, target=target)

    @wb.compiler_pass
    def drop_remainders(module):
        return rewrite(module, lambda node: node.left if isinstance(node, Binary) and node.op == "%" else None)

    edited = trace.resume(-1, trace[-1].text.replace(" % 8", ""))
    changed = wb.compile(module, target=target, passes=[*wb.pipeline(target), drop_remainders])
    for altered in (edited, changed):
        check_launch(altered, [X, INSIDE], X[INSIDE])
        with pytest.raises(wb.Fault, match=r"x\[8\]"):
            altered.launch(X, OUTSIDE, np.zeros(4, np.int32))


def test_a_saved_trace_keeps_its_checks(tmp_path):
    module = gathering(launch="1, threads=1", body="for i in range(4):\n    y[i] = x[where[i]]")
    trace = wb.load(wb.compile(module, target="c").save(tmp_path / "gather.html"))
    with pytest.raises(wb.Fault, match=r"x\[8\]"):
        trace.launch(X, OUTSIDE, np.zeros(4, np.int32))


def test_the_debugger_works_on_checked_code(emulated_gpu):
    trace = wb.compile(gathering(), target="sm_80")
    arguments = X, INSIDE, np.zeros(4, np.int32)
    assert trace.verify(*arguments).ok
    assert trace.debug(*arguments).fault is None
    assert repr(trace.profile(*arguments))
    verdict = trace.verify(X, OUTSIDE, np.zeros(4, np.int32))
    assert (verdict.first_bad, verdict.fault.element) == ("input", (8,))


def test_a_long_chain_of_reads_grows_by_one_line_for_each():
    trace = wb.compile(gathering(body=f"y[t] = {'x[' * 30}t{']' * 30}"), target="sm_80")
    assert trace.source.count("in_bounds_1d(fault") == 29


def test_no_check_runs_for_a_row_past_the_edge():
    """`drop_guards` would let the last, partial tile compute all its rows."""
    image = te.placeholder((13, 8), "float32", name="image")
    table = te.placeholder((te.var("m"),), "float32", name="table")
    lifted = te.compute((13, 8), lambda y, x: image[y, x] + table[y * y], name="lifted")
    pairs = te.compute((12, 8), lambda y, x: lifted[y, x] + lifted[y + 1, x], name="pairs")
    trace = wb.compile(slide_in_registers(image, pairs, 8, 4, 2), [image, table, pairs], target="sm_80")
    assert "bounds check" in str(*trace["drop_guards"].remarks)
    given, numbers = np.ones((13, 8), np.float32), np.arange(12 * 12 + 1, dtype=np.float32)
    rows = given + numbers[np.arange(13) ** 2, None]
    check_every_snapshot(trace, [given, numbers], rows[:-1] + rows[1:])


def test_an_intrinsic_cannot_point_past_its_tensor():
    w, k = te.placeholder((4, 16), name="w"), te.reduce_axis((0, 16), "k")
    sums = te.compute((4,), lambda i: te.sum(w[i, k], k), "sums")

    def statements(ins, outs):
        def body():
            for i in range(4):
                outs[0][i] = ins[0].flat[i * 16 + 16]

        return body

    rows, j = te.placeholder((8, 16), name="rows"), te.reduce_axis((0, 16), "j")
    out = te.compute((8,), lambda i: te.sum(rows[i, j], j), "out")
    s = te.create_schedule(out.op)
    s[out].tensorize(s[out].split(out.op.axis[0], 4)[1], te.decl_tensor_intrin(sums.op, statements, "sums"))
    with pytest.raises(wb.Fault, match=r"reads rows.flat\[128\]"):
        wb.compile(s, [rows, out], target="c")


def test_a_column_past_its_row_is_found_after_an_edit_too():
    body = 's = T.alloc_shared((2, 4), "int32")\nT.clear(s)\ny[t] = s[0, t]'
    trace = wb.compile(gathering(body=body), target="sm_80")
    edited = trace.resume("simplify", trace["simplify"].text.replace("= s[0, t]", "= s[0, t + 1]"))
    with pytest.raises(wb.Fault, match=r"reads s\[0, 4\]"):
        edited.run(X, INSIDE, np.zeros(4, np.int32))
