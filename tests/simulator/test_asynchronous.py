"""Each wait, barrier and fence that the compiler emits is needed, and the simulator says so when one goes."""

import functools
import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.support import kernel
from workbench.assets.samples.matmul import matmul
from workbench.simulator import plan, shadow_memory

EXPLICIT = 'threads=64, level="thread", barriers="explicit"'


@functools.cache
def last_snapshot(target, disable_tma):
    return wb.compile(matmul(64, 64, 224, tile=(64, 64, 32)), target=target, disable_tma_lower=disable_tma)[-1].text


def fault_of(module, *arrays):
    with pytest.raises(wb.Fault) as caught:
        wb.compile(module, target=module.target.name, passes=[]).run(*arrays)
    return caught.value


@pytest.mark.parametrize(
    ("route", "old", "new", "kind", "said"),
    [
        ("sm_75", "T.sync_threads()", "pass", "race", "no barrier between"),
        ("sm_80", "T.sync_threads()", "pass", "race", "no barrier between"),
        ("sm_80", "pending=1", "pending=2", "race", "still in flight"),
        ("sm_90", "T.mbarrier_wait(full[k % 3], k // 3 % 2)", "pass", "race", "Race on|still in flight"),
        (
            "sm_90",
            "T.mbarrier_wait(full[k % 3], k // 3 % 2)",
            "T.mbarrier_wait(full[k % 3], 0)",
            "deadlock",
            "waits for ever",
        ),
        (
            "sm_90",
            "T.mbarrier_arrive(empty[held[()]])",
            "pass",
            "deadlock",
            r"empty\[0\], whose phase 0 has 0 of its 128",
        ),
        ("sm_90", "T.mbarrier_wait(empty[k % 3], (k // 3 + 1) % 2)", "pass", "race", "still in flight"),
        ("sm_90", "full[k % 3], 8192)", "full[k % 3], 8200)", "deadlock", "8 bytes still due"),
        ("sm_90", "empty[stage], 128)", "empty[stage], 64)", "barrier", "more often than one phase"),
        ("sm_90", 'T.wait_group("wgmma")', "pass", "race", r"total\[0\].*still in flight"),
        ("sm_90", "T.wgmma_fence()", "pass", "race", "no fence came between"),
        ("sm_90", "T.sync_threads()", "pass", "race", r"full\[0\]|empty\[0\]"),
        ("sm_90", "offset=12288", "offset=12800", "alignment", "multiple of 1024"),
        ("sm_90 without TMA", "T.fence_async()", "pass", "race", "no fence came between"),
    ],
)
def test_a_planted_bug_is_found(route, old, new, kind, said):
    text = last_snapshot(route[:5], route != route[:5])
    assert old in text
    arrays = [np.ones(shape, np.float16) for shape in ((64, 224), (224, 64), (64, 64))]
    fault = fault_of(wb.parse(text.replace(old, new)), *arrays)
    assert fault.kind == kind
    with pytest.raises(wb.Fault, match=said):
        raise fault
    assert fault.buffer
    assert fault.threads
    assert fault.statements[-1].span == fault.span


def test_releasing_a_stage_before_wgmma_has_read_it_is_a_race():
    text = last_snapshot("sm_90", False).replace("pending=1", "pending=3")
    fault = fault_of(wb.parse(text), *(np.ones(shape, np.float16) for shape in ((64, 224), (224, 64), (64, 64))))
    assert (fault.kind, fault.buffer) == ("race", "a")
    assert [stmt.name for stmt in fault.statements] == ["wgmma", "tma_load"]


TILES = 'P, Q = T.alloc_shared(64, "float32", offset=0), T.alloc_shared(64, "float16", offset=128)\nP[t] = t\n'


@pytest.mark.parametrize(
    ("body", "kind", "buffer", "element"),
    [
        ("T.sync_threads()\ny[t] = P[63 - t]\nQ[t] = 1", "race", "P", (32,)),
        ("T.sync_threads()\nQ[t] = 1\nT.sync_threads()\ny[t] = P[t]", "uninitialized", "P", (32,)),
        ('T.cp_async(y[t], P[t], True)\nT.commit_group("copy")', "race", "P", (0,)),
        ('T.cp_async(y[t], P[t], True)\nT.wait_group("copy")\ny[t] = P[t]', "race", "P", (0,)),
        ("T.cp_async(y[t], P[t], True)\ny[t] = 1", "race", "y", (0,)),
        ("T.atomic(y[0], 1.0)\nP[t] = y[0]", "race", "y", (0,)),
        ("if t < 32:\n    T.sync_threads(barrier=1, threads=32)\n    y[t] = P[t + 32]", "race", "P", (32,)),
        ("if t < 32:\n    T.sync_threads(barrier=1, threads=64)", "barrier", None, None),
        ("if t < 32:\n    T.sync_threads(barrier=1, threads=32)\n    T.sync_threads()", "barrier", None, None),
    ],
)
def test_a_fault_has_its_witness_as_data(body, kind, buffer, element):
    fault = fault_of(kernel({"y": "64"}, TILES + body, f"1, {EXPLICIT}"), np.zeros(64, np.float32))
    assert (fault.kind, fault.buffer, fault.element) == (kind, buffer, element)
    assert fault.span.text in TILES + body


def test_packed_epochs_still_name_the_block_that_came_first(monkeypatch):
    monkeypatch.setattr(shadow_memory, "OPEN_EPOCHS", 128)
    monkeypatch.setattr(plan, "LANE_BUDGET", 64)
    program = kernel({"y": "(40, 64)"}, "y[bx if bx < 39 else 7, t] += 1", f"40, {EXPLICIT}")
    fault = fault_of(program, np.zeros((40, 64), np.float32))
    assert (fault.element, fault.threads) == ((7, 0), ((7, 0), (39, 0)))


def test_memory_stays_bounded_as_the_grid_grows(monkeypatch):
    monkeypatch.setattr(shadow_memory, "OPEN_EPOCHS", 1 << 14)
    monkeypatch.setattr(plan, "LANE_BUDGET", 1 << 14)

    def overhead(blocks):
        y = np.zeros((blocks, 64), np.int8)
        trace = wb.compile(kernel({"y": f"{y.shape}, 'int8'"}, "y[bx, t] = 1", f"{blocks}, {EXPLICIT}"), passes=[])
        tracemalloc.start()
        trace.run(y)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert y.all()
        return peak - y.nbytes  # the simulator works on a copy

    assert overhead(1 << 15) - overhead(1 << 12) < (1 << 15) * 64 // 2  # half a byte an element
