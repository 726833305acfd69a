import random
import textwrap

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel
from workbench import tile as T
from workbench.ir.instructions import SyncThreads
from workbench.ir.rewrite import find
from workbench.ir.stmt import For
from workbench.passes.memory.insert_barriers.hazards import Hazards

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
        ("for i in range(2):\n    for j in range(2):\n        s[t] = t\n        y[t] = s[63 - t]", 2, 63 - t),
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


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if t < 40:\n    s[t] = t + 1\n    y[t] = s[39 - t]", np.maximum(40 - t, 0)),
        ("if t < 32:\n    s[t] = t + 1\n    y[t] = s[31 - t]", np.maximum(32 - t, 0)),
        ("if t < 32:\n    s[t] = t\nelse:\n    y[t] = s[t - 32]", np.maximum(t - 32, 0)),
        ("if y[t] < 40 - t:\n    y[t] = 99\n    s[t] = t\n    v = s[39 - t]\n    y[t] = v", np.maximum(39 - t, 0)),
        (
            "s[t] = t\nif t < 40:\n    for k in range(3):\n        s[t] = s[39 - t]\ny[t] = s[t]",
            np.where(t < 40, 39 - t, t),
        ),
        (
            "if t < 40:\n    if t % 2 == 0:\n        s[t] = t\n    else:\n        y[t] = s[t - 1]",
            np.where((t < 40) & (t % 2 == 1), t - 1, 0),
        ),
    ],
)
def test_a_branch_that_only_some_threads_take_gets_its_barrier_too(body, expected, emulated_gpu):
    trace = wb.compile(kernel({"y": "64, 'int32'"}, SHARED + "y[t] = 0\n" + body), target="sm_80")
    check_every_snapshot(trace, [], np.int32(expected))
    check_launch(trace, [], np.int32(expected))


def rounds_in_lockstep():
    s, y = np.zeros(64, np.int32), np.zeros(64, np.int32)
    for k in range(63):
        s[t > k] = k + 1
        y[t > k] += s[::-1][t > k]
    return y


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s[t] = 0\nfor k in range(t):\n    s[t] = k + 1\n    y[t] += s[63 - t]", rounds_in_lockstep()),
        (
            "s[t] = t * t\nfor row in T.Parallel(7):\n    for k in range(s[row], s[row + 1]):\n        y[k] = row",
            np.where(t < 49, np.sqrt(t), 0),
        ),
        (
            "y[t] = t\nif t < 8:\n    for j in range(t):\n        a = t*8+j; b = j*8+t; y[a], y[b] = y[b], y[a]",
            t.reshape(8, 8).T.ravel(),
        ),
    ],
    ids=["exchanges", "rows of different lengths", "a transpose in place"],
)
def test_a_loop_whose_length_depends_on_the_thread_gets_its_barriers_too(body, expected, emulated_gpu):
    trace = wb.compile(kernel({"y": "64, 'int32'"}, SHARED + "y[t] = 0\n" + body), target="sm_80")
    check_every_snapshot(trace, [], np.int32(expected))
    check_launch(trace, [], np.int32(expected))


def test_a_grid_stride_loop_needs_no_barrier_however_long_it_is():
    n = T.dynamic("n")

    @T.prim_func
    def double(x: T.Tensor((n,), "int32"), y: T.Tensor((n,), "int32")):
        with T.Kernel(2, threads=48) as bx:
            for i in range(bx * 48 + T.get_thread_binding(), n, 96):
                y[i] = x[i]
                y[i] += x[i]

    trace = wb.compile(double, target="sm_80")
    assert "__syncthreads" not in trace.source
    check_every_snapshot(trace, [np.arange(500, dtype="int32")], np.arange(0, 1000, 2, dtype="int32"))


@pytest.mark.fault(kind=9)
def test_a_barrier_that_the_user_puts_in_a_branch_is_reported_with_the_threads_that_miss_it():
    body = "if t < 40:\n    s[t] = t + 1\n    T.sync_threads()\n    y[t] = s[39 - t]"
    with pytest.raises(wb.Fault, match=r"24 of 64 threads never reach .* first is 40") as fault:
        wb.compile(kernel({"y": "64, 'int32'"}, SHARED + body)).run(np.zeros(64, np.int32))
    assert (fault.value.kind, fault.value.span.text) == ("barrier", "T.sync_threads()")


@pytest.mark.fault(kind=10)
def test_a_loop_needs_its_second_barrier_even_where_the_numbers_come_out_right():
    body = "a = 0\nfor k in range(3):\n    s[t] = 100 * k + t\n    a += s[63 - t]\ny[t] = a"
    text = wb.compile(kernel({"y": "64, 'int32'"}, SHARED + body))[-1].text
    with pytest.raises(wb.Fault, match=r"Race on s\[0\]: thread 63 .* reads .* thread 0 .* writes") as fault:
        wb.compile(wb.parse(text.replace("T.sync_threads()", "pass", 1)), passes=[]).run(np.zeros(64, np.int32))
    assert len(fault.value.statements) == 2


def test_atomics_need_no_barrier_between_them():
    body = "s[t] = 0\nT.atomic(s[0], t)\nT.atomic(s[0], 1)\ny[t] = s[0]"
    trace = wb.compile(kernel({"y": "64, 'int32'"}, SHARED + body))
    assert trace.source.count("__syncthreads") == 2
    check_every_snapshot(trace, [], np.full(64, t.sum() + 64, np.int32))


def random_body(draw, depth, loops, divergent):
    """Reads and writes of three tiles, in branches and loops. Every store's index is a permutation of the threads."""
    lines = []
    for _ in range(draw.randint(1, 4)):
        indices = ["t", "t", "63 - t", "(t + 1) % 64", "t ^ 32", *(f"t ^ ({k} % 2 * 32)" for k in loops)]
        here, there = (f"{draw.choice('PQR')}[{draw.choice(indices)}]" for _ in range(2))
        choices = [f"{here} = a + 1", f"a = (a * 3 + {here}) % 1000", f"{here} = {there} + 1"]
        kind = draw.choice([*choices * 2, *["T.sync_threads()"] * (not divergent), *["if", "for"] * bool(depth)])
        if kind == "if":
            condition = draw.choice(["t < 32", "t < 40", "t % 2 == 0", "a % 2 == 0", "bx == 0"])
            for head in (f"if {condition}:", "else:")[: draw.randint(1, 2)]:
                inner = random_body(draw, depth - 1, loops, divergent or condition != "bx == 0")
                lines += [head, textwrap.indent(inner, "    ")]
        elif kind == "for":
            inner = random_body(draw, depth - 1, [*loops, f"k{depth}"], divergent)
            lines += [f"for k{depth} in range({draw.choice([2, 10, 'bx'])}):", textwrap.indent(inner, "    ")]
        else:
            lines.append(kind)
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_has_no_race_and_the_same_result_with_its_barriers(seed):
    tiles = "".join(f'{name} = T.alloc_shared(64, "int32")\n{name}[t] = t\n' for name in "PQR")
    ending = f"\n{SHARED}s[t] = a + P[t]\ny[bx, t] = s[63 - t]"
    body = f'a = T.alloc_var("int32", init=t)\n{tiles}{random_body(random.Random(seed), 3, [], False)}{ending}'
    trace = wb.compile(kernel({"y": "(2, 64), 'int32'"}, body, "2, threads=64"))
    before, after = np.zeros((2, 2, 64), np.int32)
    trace[0].run(before)
    trace.run(after)
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("line", ["s[{i} * 8 + t] = t", "s[t * 100 + {i}] += t", "if t < 4: s[{i} * 4 + t] = t"])
def test_each_of_many_stores_is_compared_with_only_a_few_others(line, monkeypatch):
    compared, collision = [], Hazards.collision
    monkeypatch.setattr(Hazards, "collision", lambda *args: compared.append(1) or collision(*args))
    stores = "\n".join(line.format(i=i) for i in range(100))
    body = f's = T.alloc_shared(800, "int32")\nT.clear(s)\nT.sync_threads()\n{stores}\ny[t] = s[397 - t % 2 * 98]'
    trace = wb.compile(kernel({"y": "8, 'int32'"}, body, "1, threads=8"), target="sm_80")
    assert trace.source.count("__syncthreads") == 2
    assert len(compared) < 20 * 100
    before, after = np.zeros((2, 8), np.int32)
    trace[0].run(before)
    trace.run(after)
    np.testing.assert_array_equal(after, before)


def test_stores_to_a_tile_that_a_persistent_block_works_out_need_no_barriers_between_them():
    body = """
    for wave in range(3):
        tile = wave * 5 + bx
        for r in T.unroll(4):
            y[tile // 4, tile % 4 * 256 + r * 64 + t] = t
    """
    program = kernel({"y": "(4, 1024), 'int32'"}, body, "5, threads=64")
    inner = find(wb.compile(program, target="sm_80")[-1].ir, For)[-1]
    assert not find(inner, SyncThreads)
