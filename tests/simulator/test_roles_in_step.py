"""In a kernel with warp roles, what stands outside their branches is still done by the block as one."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, kernel

X = np.arange(256, dtype=np.int32) * 3
OPENING = """
s, f = T.alloc_shared(256, "int32"), T.alloc_fragment(256, "int32")
ready = T.alloc_shared(1, "uint64")
if t == 0:
    T.mbarrier_init(ready[0], 128)
T.clear(y)
"""
SIGNAL = """
if t < 128:
    T.mbarrier_arrive(ready[0])
else:
    T.mbarrier_wait(ready[0], 0)
"""
COMMON = {
    "T.atomic_add(y, x)": X,
    "for k in range(3):\n    T.atomic_add(y, x)": X * 3,
    "for i in T.Parallel(256):\n    y[i] += x[i]": X,
    "T.copy(x, s)\nT.cumsum(s)\nT.copy(s, y)": X.cumsum(dtype=np.int32),
    "T.copy(x, f)\nf[0] += 5\nT.copy(f, y)": X + (X == 0) * 5,
    "s[t] = x[t]\ns[t] = s[255 - t]\ny[t] = s[t]": X[::-1],
    "T.copy(x, f)\ntop = T.alloc_fragment(1, 'int32')\nT.reduce_max(f, top)\ny[t] = top[0]": X * 0 + X.max(),
    "if t >= 64:\n    T.atomic_add(y, x)": X,
    "T.copy(x, f)\nif t >= 128:\n    T.copy(f, y)": X,
}


def compiled(body):
    return wb.compile(kernel({"x": "256, 'int32'", "y": "256, 'int32'"}, body, "1, threads=256"), target="sm_90")


@pytest.mark.parametrize("order", ["{common}\n{signal}", "{signal}\n{common}"], ids=["before", "after"])
@pytest.mark.parametrize("common", COMMON)
def test_a_statement_for_all_roles_happens_once(common, order):
    trace = compiled(OPENING + order.format(common=common, signal=SIGNAL))
    check_every_snapshot(trace, [X], COMMON[common].astype(np.int32))


def test_a_tile_is_printed_once():
    trace = compiled(f"{OPENING}T.print(x[0:2]){SIGNAL}")
    assert trace[0].run(X, X * 0).stdout == trace.run(X, X * 0).stdout != ""


def test_a_role_that_waits_for_a_later_line_does_not_hold_the_others_up():
    body = """
if t >= 128:
    T.mbarrier_wait(ready[0], 0)
T.atomic_add(y, x)
if t < 128:
    T.mbarrier_arrive(ready[0])
"""
    y = X * 0
    compiled(OPENING + "T.sync_threads()\n" + body)[0].run(X, y)
    np.testing.assert_array_equal(y, X)


def test_threads_of_two_roles_lose_an_update():
    trace = compiled(f"{OPENING}if x[t] % 384 == 0:\n    y[0] += 1{SIGNAL}")
    for program in (trace[0], trace):
        with pytest.raises(wb.Fault, match=r"Race on y\[0\]"):
            program.run(X, X * 0)


def test_two_roles_that_do_different_jobs_are_ordered_only_by_their_mbarriers():
    body = """
if t < 128:
    T.mbarrier_arrive(ready[0])
    T.mbarrier_wait(ready[0], 0)
    T.copy(x, s)
else:
    T.mbarrier_wait(ready[0], 0)
    T.copy(s, y)
"""
    trace = compiled(OPENING + body)
    for program in (trace[0], trace):
        with pytest.raises(wb.Fault, match="Race on s"):
            program.run(X, X * 0)


@pytest.mark.parametrize("snapshot", [0, -1])
def test_the_array_of_a_tma_load_is_in_flight_until_the_wait(snapshot):
    body = """
    s, full = T.alloc_shared(256, "int32"), T.alloc_shared(1, "uint64")
    if t == 0:
        T.mbarrier_init(full[0], 1)
        T.mbarrier_expect(full[0], 1024)
        T.bulk_load(y, s, full[0])
        y[0] = 1
    T.mbarrier_wait(full[0], 0)
    """
    with pytest.raises(wb.Fault, match=r"Race on y\[0\].*still in flight"):
        compiled(body)[snapshot].run(X, X * 0)


@pytest.mark.parametrize(
    ("test", "is_split"), [("t < 128", True), ("T.role(t < 128)", True), ("x[0] == 0", False)], ids=str
)
def test_a_branch_on_the_thread_whose_sides_both_wait_is_a_split_into_roles(test, is_split):
    wait = "T.mbarrier_wait(ready[0], 0)"
    trace = compiled(f"{OPENING}{SIGNAL}if {test}:\n    {wait}\n    y[t] = x[t]\nelse:\n    {wait}\n    y[t] = x[t]")
    assert {"if T.role(" in snapshot.text for snapshot in (trace[0], trace[-1])} == {is_split}
    check_every_snapshot(trace, [X], X)


def test_roles_without_mbarriers_are_not_ordered():
    trace = compiled('s = T.alloc_shared(256, "int32")\nif T.role(t < 128):\n    T.copy(x, s)\nelse:\n    T.copy(s, y)')
    for program in (trace[0], trace):
        with pytest.raises(wb.Fault, match="Race on s"):
            program.run(X, X * 0)


def test_data_cannot_decide_a_role():
    with pytest.raises(wb.Error, match="Only the thread's index"):
        compiled("if T.role(x[t] > 0):\n    y[t] = 1")


def test_roles_may_be_told_apart_by_a_name_for_the_warpgroup():
    body = """
s, ready = T.alloc_shared(256, "int32"), T.alloc_shared(2, "uint64")
if t == 0:
    T.mbarrier_init(ready[0], 128)
    T.mbarrier_init(ready[1], 128)
warpgroup = t // 128
if warpgroup == 0:
    T.mbarrier_wait(ready[0], 0)
    s[t] = x[t]
    T.mbarrier_arrive(ready[1])
    y[t] = s[t + 128]
else:
    s[t] = x[t]
    T.mbarrier_arrive(ready[0])
    T.mbarrier_wait(ready[1], 0)
    y[t] = s[t - 128]"""
    check_every_snapshot(compiled(body), [X], np.roll(X, 128))


RELAY = """
s, ready = T.alloc_shared(64, "int32"), T.alloc_shared(2, "uint64")
if t == 0:
    T.mbarrier_init(ready[0], 64)
    T.mbarrier_init(ready[1], 64)
y[t] = 0
T.sync_threads()
if t >= 128:
    return
if t >= 64:
    k = 0
    while k < 3:
        T.mbarrier_wait(ready[1], (k + 1) % 2)
        s[t - 64] = x[t - 64]
        T.mbarrier_arrive(ready[0])
        k += 1
    return
for j in range(3):
    T.mbarrier_wait(ready[0], j % 2)
    y[t] += s[63 - t]
    T.mbarrier_arrive(ready[1])"""


def test_roles_may_end_in_a_return_and_stand_behind_one():
    expected = np.zeros_like(X)
    expected[:64] = 3 * X[63::-1]
    check_every_snapshot(compiled(RELAY), [X], expected)


def test_a_block_may_wait_for_the_one_before_it():
    body = """
if t == 0:
    while T.atomic_add(y[0], 0) != bx:
        pass
    so_far = T.atomic_add(y[1], 0)
    T.atomic_add(y[1], so_far * 9 + bx + 1)
    T.atomic_add(y[0], 1)"""
    y = np.zeros(2, np.int32)
    wb.compile(kernel({"y": "2, 'int32'"}, body, "3, threads=32"), target="sm_80").run(y)
    assert y.tolist() == [3, 123]


HANDOVER = """
s, ready = T.alloc_shared(128, "int32"), T.alloc_shared(2, "uint64")
if t < 2:
    T.mbarrier_init(ready[t], {arrivals})
T.sync_threads()
"""
WAYS_TO_HAND_OVER = {
    "the waiter first": """
if t < 128:
    T.mbarrier_wait(ready[0], 0)
    y[t], y[t + 128] = s[127 - t], s[t]
else:
    s[t - 128] = x[t]
    T.mbarrier_arrive(ready[0])""",
    "two branches in a row": """
if T.role(t < 128):
    T.mbarrier_wait(ready[0], 0)
    y[t], y[t + 128] = s[127 - t], s[t]
if T.role(t >= 128):
    s[t - 128] = x[t]
    T.mbarrier_arrive(ready[0])""",
    "a line between the branches": """
if t < 128:
    T.mbarrier_wait(ready[0], 0)
    y[t], y[t + 128] = s[127 - t], s[t]
lane = t - 128
if t >= 128:
    s[lane] = x[t]
    T.mbarrier_arrive(ready[0])""",
    "one thread fills the tile": """
if t == 255:
    T.mbarrier_wait(ready[1], 1)
    for i in range(128):
        s[i] = x[128 + i]
    T.mbarrier_arrive(ready[0])
elif t < 128:
    T.mbarrier_wait(ready[0], 0)
    y[t], y[t + 128] = s[127 - t], s[t]""",
    "one thread arrives for four warps": """
if t >= 128:
    T.mbarrier_wait(ready[1], 1)
    s[t - 128] = x[t]
    if t == 128:
        T.mbarrier_arrive(ready[0])
else:
    T.mbarrier_wait(ready[0], 0)
    y[t], y[t + 128] = s[127 - t], s[t]""",
}


@pytest.mark.parametrize("way", WAYS_TO_HAND_OVER)
def test_the_added_barriers_neither_block_a_handover_nor_let_it_come_early(way):
    opening = HANDOVER.format(arrivals=1 if way.startswith("one") else 128)
    check_every_snapshot(compiled(opening + WAYS_TO_HAND_OVER[way]), [X], np.concatenate([X[:127:-1], X[128:]]))
