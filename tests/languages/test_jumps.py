"""`while`, `break`, `continue` and `return`. tests/fuzz/jumps.py has many more programs, drawn at random."""

import itertools
import textwrap

import numpy as np
import pytest

import workbench as wb
from tests.fuzz.checks import emulating
from tests.support import check_every_snapshot, check_launch, kernel
from workbench import tile as T
from workbench.backends.c_safety import is_harmless
from workbench.rewriting import While, rewrite
from workbench.simulator import endless, step_limit

X = np.int32([3, 0, 7, 2, -1, 5, 0, 4])
ONE_THREAD = "1, threads=1"
TENSORS = {"x": "8, 'int32'", "y": "8, 'int32'"}


def check_everywhere(program, inputs, expected, targets=("sm_80", "c")):
    for target in targets:
        trace = wb.compile(program, target=target)
        check_every_snapshot(trace, inputs, expected)
        with emulating(target):
            check_launch(trace, inputs, expected)


def remarks(trace):
    return " ".join(str(remark) for snapshot in trace for remark in snapshot.remarks)


# ---- Python's meaning

SCALAR_PROGRAMS = {
    "the index outlives a loop with a break": """
        for i in range(8):
            if x[i] < 0:
                break
        y[0] = i
        for i in range(1, 8, 2):
            if x[i] > 100:
                break
        y[1] = i
        """,
    "a name that every exit sets outlives the loop": """
        for i in range(8):
            if x[i] == 7:
                found = i
                break
        else:
            found = -1
        y[0] = found
        k = 0
        while True:
            last = x[k]
            if last < 0:
                break
            k += 1
        y[1] = last
        """,
    "a name that the side without a jump sets": """
        for i in range(8):
            if x[i] > 0:
                half = x[i] // 2
            else:
                continue
            y[i] = half
        """,
    "an unrolled loop": """
        total = 0
        for step in (1, 2, 3, 4, 5):
            if step == 2:
                continue
            if x[step] < 0:
                break
            total += step
        else:
            total = 99
        y[0] = total
        for step in (1, 2, 3):
            if step == 2:
                break
        y[1] = step
        """,
    "a break in an else leaves the outer loop": """
        for i in range(8):
            j = 0
            while j < x[i]:
                j += 1
                if j == 2:
                    break
            else:
                break
            y[i] = j
        """,
    "a return from two loops": """
        for i in range(8):
            for j in range(8):
                if x[j] < 0 and i == 2:
                    return
                y[j] += 1
        y[7] = 99
        """,
    "the condition is not evaluated after a break": """
        i = 0
        while x[i] != 100:
            i += 1
            if i == 8:
                break
        y[0] = i
        while False:
            y[1] = 1
        else:
            y[2] = 1
        """,
}


@pytest.mark.parametrize("name", SCALAR_PROGRAMS)
def test_jumps_mean_what_they_mean_in_python(name):
    body = "for each in range(8):\n    y[each] = 0" + textwrap.dedent(SCALAR_PROGRAMS[name])
    names, expected = {}, np.zeros(8, np.int32)
    exec("def oracle(x, y):\n" + textwrap.indent(body, "    "), names)
    names["oracle"](X, expected)
    check_everywhere(kernel(TENSORS, body, ONE_THREAD), [X], expected)


@T.macro
def position(x, wanted):
    for i in range(8):
        if x[i] == wanted:
            return i, 0.5
    return -1, x[0] * 2.0


@T.macro
def store_unless_zero(y, at, value):
    if value == 0:
        return
    y[at] += 10


def test_a_macro_returns_from_a_loop_or_a_branch():
    @T.prim_func
    def search(x: T.Tensor((8,), "int32"), y: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=32):
            for wanted in T.Parallel(8):
                at, extra = position(x, wanted)
                y[wanted] = at + extra
                store_unless_zero(y, wanted, wanted)

    expected = [(list(X).index(each) + 0.5 if each in X else 5) + 10 * bool(each) for each in range(8)]
    check_everywhere(search, [X], np.float32(expected))


def test_a_macro_must_return_a_value_on_every_path():
    @T.macro
    def positive(value):
        if value > 0:
            return value

    with pytest.raises(wb.Error, match="a value on some paths"):

        @T.prim_func
        def partial(y: T.Tensor((8,), "int32")):
            with T.Kernel(1, threads=1):
                y[0] = positive(y[1])


def test_an_atomic_in_the_condition_runs_before_each_test():
    body = """
        ticket = T.alloc_shared((1,), "int32")
        T.clear(ticket)
        T.clear(y)
        while T.atomic_add(ticket[0], 1) < 100:
            T.atomic_add(y[0], 1)
        else:
            T.atomic_add(y[1], 1)
        """
    check_everywhere(kernel(TENSORS, body), [X], np.int32([100, 64, 0, 0, 0, 0, 0, 0]), ["sm_80"])


def test_outside_a_kernel_a_while_loop_runs_at_compile_time():
    @T.prim_func
    def padded(y: T.Tensor((8,), "int32")):
        size = 1
        while size < 5:
            size *= 2
        with T.Kernel(1, threads=size):
            for i in T.Parallel(size):
                y[i] = size

    check_everywhere(padded, [], np.full(8, 8, np.int32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("break", "no loop around it"),
        ("continue", "no loop around it"),
        ("return 1", "cannot return a value"),
        ("for i in T.Parallel(8): break", "T.Parallel run in no order.*`continue`"),
        ("for i in T.Parallel(8): return", "T.Parallel run in no order"),
        ("for i in T.vectorized(8): break", "meant to run at once"),
        ("for i in T.Pipelined(8, order=[0], stage=[0]): break", "`order` or a `stage`"),
        ("while x[t % 8] > 0: T.clear(y)", "whether it runs depends on the thread"),
        ("if x[t % 8] > 0: return\nT.clear(y)", "whether it runs depends on the thread .line 5"),
    ],
)
def test_what_has_no_meaning_is_refused_at_its_line(body, message):
    with pytest.raises(wb.Error, match=f"(?s){message}") as refusal:
        wb.compile(kernel(TENSORS, body))
    assert body.splitlines()[-1] in str(refusal.value)


def test_the_vector_unit_refuses_while_and_runs_a_break():
    with pytest.raises(wb.Error, match="vector unit has no `while` loops"):
        wb.compile(kernel(TENSORS, "i = 0\nwhile i < 3:\n    i += 1", ONE_THREAD), target="vector")
    body = "for i in range(8):\n    y[i] = 0\nfor i in range(8):\n    if x[i] < 0: break\n    y[i] = 1"
    trace = wb.compile(kernel(TENSORS, body, ONE_THREAD), target="vector")
    check_every_snapshot(trace, [X], np.int32([1, 1, 1, 1, 0, 0, 0, 0]))


# ---- Ending


@pytest.mark.parametrize("done", ["s[0] >= 200", "s[t] == 213 - t"], ids=["uniform", "divergent"])
def test_a_break_really_ends_a_loop_with_barriers(done):
    body = f"""
        s = T.alloc_shared((64,), "int32")
        s[t] = t
        for k in range(2_000_000_000):
            if {done}:
                break
            s[t] = s[63 - t] + 50
        y[t] = s[t]
        """
    with step_limit(1000):
        check_everywhere(kernel({"y": "64, 'int32'"}, body), [], 213 - np.arange(64, dtype=np.int32), ["sm_80"])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("i = 4 - i; y[0] = y[1] + i", "Block 0 never leaves this `while` loop"),
        ("i += 2", "Thread 1 .* after 600 iterations"),
    ],
)
def test_an_endless_loop_is_an_error_in_the_simulator(step, message, monkeypatch):
    monkeypatch.setattr(endless, "MAX_WHILE_ITERATIONS", 600)
    trace = wb.compile(kernel(TENSORS, f"i = t\nwhile i % 2 == 1:\n    {step}", "1, threads=2"))
    with pytest.raises(wb.Error, match=message) as error:
        trace.run(X, X.copy())
    assert "while i % 2 == 1:" in str(error.value)


def test_native_code_with_a_while_loop_runs_where_it_can_be_interrupted():
    trace = wb.compile(kernel(TENSORS, "while y[0] != 1:\n    y[0] += 2", ONE_THREAD), target="c")
    assert not is_harmless(trace[-1].ir.entry.body[0], {})


def test_a_long_loop_whose_condition_seldom_changes_is_not_taken_for_endless():
    body = "count = 0\nwhile True:\n    count += 1\n    enough = count == 700\n    if enough: break\nT.fill(y, count)"
    check_every_snapshot(wb.compile(kernel(TENSORS, body, ONE_THREAD)), [X], np.full(8, 700, np.int32))


# ---- Barriers and races


def test_a_condition_that_reads_shared_memory_gets_barriers_on_both_sides():
    body = """
        s = T.alloc_shared((64,), "int32")
        s[t] = t
        while s[63] < 100:
            s[t] += 10
        s[t] += 1
        y[t] = s[t]
        """
    check_everywhere(kernel({"y": "64, 'int32'"}, body), [], np.arange(64, dtype=np.int32) + 41, ["sm_80"])


def test_a_tree_reduction_carries_its_hazard_round_the_loop():
    body = """
        s = T.alloc_shared((64,), "int32")
        s[t] = t
        stride = 32
        while stride > 0:
            if t < stride:
                s[t] += s[t + stride]
            stride //= 2
        y[t] = s[0]
        """
    check_everywhere(kernel({"y": "64, 'int32'"}, body), [], np.full(64, 2016, np.int32), ["sm_80"])


def test_threads_that_leave_at_different_times_vote():
    body = """
        s = T.alloc_shared((64,), "int32")
        s[t] = t
        left = t % 5
        while left > 0:
            s[t] = s[(t + 1) % 64] + 1
            left -= 1
        y[t] = s[t]
        """
    expected = np.arange(64, dtype=np.int32)
    for done in range(4):
        expected = np.where(np.arange(64) % 5 > done, np.roll(expected, -1) + 1, expected)
    program = kernel({"y": "64, 'int32'"}, body)
    check_everywhere(program, [], expected, ["sm_80"])
    assert "__syncthreads_or" in wb.compile(program, target="sm_80").source


def test_a_loop_that_one_warp_runs_votes_with_the_whole_block():
    body = "T.clear(y)\nif t < 32:\n    i = t\n    while i < 100:\n        y[i] = i\n        i += 32"
    expected = np.arange(128, dtype=np.int32) * (np.arange(128) < 100)
    check_everywhere(kernel({"y": "128, 'int32'"}, body), [], expected, ["sm_80"])


def test_a_barrier_after_some_threads_have_returned_is_a_fault():
    trace = wb.compile(kernel(TENSORS, "if t >= 8: return\nT.sync_threads()\ny[t] = x[t]"))
    for snapshot in trace[0], trace[-1]:
        with pytest.raises(wb.Fault, match="56 of 64 threads never reach this barrier"):
            snapshot.run(X, X.copy())


def test_a_race_inside_a_while_loop_is_found():
    trace = wb.compile(
        kernel(TENSORS, "for i in T.Parallel(8):\n    k = i\n    while k < 8:\n        y[k] += 1\n        k += 4")
    )
    with pytest.raises(wb.Fault, match="Race on y"):
        trace.run(X, X.copy())


def test_a_tile_that_a_later_iteration_reads_keeps_its_bytes():
    body = """
        kept = T.alloc_shared((64,), "int32")
        scratch = T.alloc_shared((64,), "int32")
        kept[t] = t
        y[t] = 0
        k = 0
        while k < 3:
            y[t] += kept[63 - t]
            scratch[t] = 1
            y[t] += scratch[63 - t]
            k += 1
        """
    check_everywhere(kernel({"y": "64, 'int32'"}, body), [], 3 * np.arange(64, 0, -1, dtype=np.int32), ["sm_80"])


# ---- Bounds


@pytest.mark.parametrize(
    "loop",
    [
        "i = 0\nwhile i < 8:\n    y[i] = x[i]\n    i += 1",
        "i = 7\nwhile i >= 0:\n    y[i] = x[i]\n    i -= 1",
        "for i in range(100):\n    if i >= 8:\n        break\n    y[i] = x[i]",
    ],
)
def test_a_loop_that_stays_inside_needs_no_check(loop):
    trace = wb.compile(kernel(TENSORS, loop, ONE_THREAD))
    assert "in_bounds" not in trace.source
    check_every_snapshot(trace, [X], X)


@pytest.mark.parametrize("target", ["sm_80", "c"])
@pytest.mark.parametrize(
    "loop",
    [
        "while x[i] != 100:\n    i += 1",
        "while True:\n    if x[i] == 100:\n        break\n    i = T.min(i + 1, 8)",
        "while i < 8:\n    y[0] = x[i]\n    i -= 1",
    ],
)
def test_a_search_past_the_end_ends_in_a_fault(loop, target):
    trace = wb.compile(kernel(TENSORS, f"i = 0\n{loop}", ONE_THREAD), target=target)
    with emulating(target):
        for run in trace.run, trace.launch:
            with pytest.raises(wb.Fault, match=r"x\[(8|-1)\]"):
                run(X, X.copy())


def test_edge_guards_reach_into_a_while_loop():
    body = """
        for i in T.Parallel(16):
            k = i
            while x[k] != 0:
                k += 1
            y[i] = k - i
        """
    check_everywhere(kernel(TENSORS, body), [X], np.int32([1, 0, 4, 3, 2, 1, 0, 1]))


# ---- Tile operators


@pytest.mark.parametrize("header", ["while True:", "for iteration in range(100):"])
def test_a_reduction_decides_when_to_stop(header):
    body = f"""
        values = T.alloc_fragment((128,), "float32")
        largest = T.alloc_fragment((1,), "float32")
        T.copy(x, values)
        {header}
            T.reduce_max(values, largest, dim=0)
            if largest[0] < 1:
                break
            for i in T.Parallel(128):
                values[i] /= 2
        T.copy(values, y)
        """
    x = np.arange(128, dtype=np.float32)
    check_everywhere(kernel({"x": "128", "y": "128"}, body), [x], x / 128)


GEMM_LOOPS = {
    "break": ("for k in T.Pipelined(8, num_stages=3):\n    if k == n[0]: break\n{step}", 3),
    "continue": ("for k in T.Pipelined(8, num_stages=3):\n{step}\n    if k < n[0]: continue\n    T.clear(c)", 0),
    "while": ("left = n[0]\nwhile left > 0:\n  left -= 1\n  for k in T.Pipelined(8, num_stages=3):\n{step}", 24),
    "vote": ("for k in T.Pipelined(8, num_stages=3):\n{step}\ni = t\nwhile i < 64:\n  C[0, i] = 0\n  i += 128", 8),
    "return": ("if n[0] == 0: return\nfor k in T.Pipelined(8, num_stages=3):\n{step}", 8),
}


@pytest.mark.parametrize(("name", "target"), list(itertools.product(GEMM_LOOPS, ["sm_80", "sm_90"])))
def test_a_pipelined_gemm_with_a_jump(name, target):
    loop, count = GEMM_LOOPS[name]
    step = "    T.copy(A[0, k * 32], a)\n    T.copy(B[k * 32, 0], b)\n    T.gemm(a, b, c)"
    body = "\n".join(
        [
            'a = T.alloc_shared((64, 32), "float16")',
            'b = T.alloc_shared((32, 64), "float16")',
            'c = T.alloc_fragment((64, 64), "float32")',
            "T.clear(c)",
            loop.format(step=step),
            "T.copy(c, C)",
        ]
    )
    tensors = {"A": "(64, 256), 'float16'", "B": "(256, 64), 'float16'", "n": "1, 'int32'", "C": "(64, 64)"}
    trace = wb.compile(kernel(tensors, body, "1, threads=128"), target=target)
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((64, 256), (256, 64)))
    depth = np.arange(count * 32) % 256
    check_every_snapshot(trace, [a, b, np.int32([3])], np.float32(a[:, depth]) @ np.float32(b[depth]))
    if name == "break":
        assert "`a` is not loaded early, because a `break`" in remarks(trace)
        assert ("gets no producer" in remarks(trace)) == (target == "sm_90")
    if (name, target) == ("while", "sm_90"):
        assert "only the consumers have" in remarks(trace)


# ---- The debugger

COLLATZ = """
    for i in T.Parallel(8):
        n = x[i]
        count = 0
        while n > 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            count += 1
        y[i] = count
    """


def test_the_debugger_follows_a_while_loop():
    trace = wb.compile(kernel(TENSORS, COLLATZ))
    assert trace.verify().first_bad is None
    edited = trace.resume("lower_ops", trace["lower_ops"].text.replace("> 1:", "> 2:"))
    assert edited.verify().first_bad == "lower_ops"
    counts = np.zeros(8, np.int32)
    trace.run(X, counts)
    assert list(counts) == [7, 0, 16, 1, 0, 5, 0, 2]
    assert trace.profile(X, counts).counters["global_bytes"] == 64


def test_verify_finds_data_on_which_a_loop_ends():
    assert wb.compile(kernel(TENSORS, COLLATZ.replace("n > 1", "n != 1"))).verify().ok


def test_a_pass_that_makes_a_loop_endless_is_blamed_and_its_program_reduced():
    @wb.compiler_pass
    def loosen(module):
        return rewrite(module, lambda node: While(node.condition.left >= 1, node.body) if type(node) is While else None)

    passes = [loosen, *wb.pipeline()]
    trace = wb.compile(kernel(TENSORS, COLLATZ), passes=passes)
    verdict = trace.verify()
    assert verdict.first_bad == "loosen" and "never leaves this `while` loop" in str(verdict)
    small = wb.reduce(trace)
    assert "count" not in str(small) and wb.compile(small, passes=passes).verify().first_bad == "loosen"


def test_the_stepper_records_each_test_of_the_condition():
    trace = wb.compile(kernel(TENSORS, "i = 0\nwhile i < t:\n    i += 1\ny[t] = i", "1, threads=4"))
    run = trace[0].debug(X, X.copy())
    tests = []
    for step in range(len(run) + 1):
        run.go(step)
        if "while" in trace[0].text.splitlines()[run.line - 1]:
            tests.append(list(run.threads))
    assert tests == [[0, 1, 2, 3], [1, 2, 3], [2, 3], [3]]


@pytest.mark.parametrize("target", ["sm_80", "c"])
@pytest.mark.parametrize("step", ["1 << 28", "-(1 << 28)", "steps[i]"])
def test_a_range_with_a_step_counts_as_pythons_does_at_any_distance(step, target):
    start, stop = np.int32([-1, 2**31 - 1, -(2**30), 5]), np.int32([2**31 - 1, -5, 2**30 + 9, 5])
    steps = np.int32([1 << 29, -(1 << 29), -3, 1])
    body = f"for i in T.Parallel(4):\n    y[i] = 0\n    for j in range(start[i], stop[i], {step}):\n        y[i] += j"
    arrays = dict.fromkeys(("start", "stop", "steps"), "4, 'int32'") | {"y": "4, 'int64'"}
    trace = wb.compile(kernel(arrays, body), target=target)
    expected = np.int64([sum(range(start[i], stop[i], eval(step, {"steps": steps, "i": i}))) for i in range(4)])
    check_every_snapshot(trace, [start, stop, steps], expected)


def test_c_gives_an_atomic_add_its_old_value():
    body = "for i in T.Parallel(8):\n    if x[i] > 0:\n        y[T.atomic_add(count[0], 1)] = x[i]"
    trace = wb.compile(kernel({"x": "8, 'int32'", "count": "1, 'int32'", "y": "8, 'int32'"}, body), target="c")
    count, y = np.zeros(1, "int32"), np.zeros(8, "int32")
    trace.launch(np.int32([3, -1, 0, 7, 2, -5, 0, 9]), count, y)
    assert count[0] == 4 and sorted(y[:4]) == [2, 3, 7, 9]
