"""The relabelling pass. The cases were traced through the source of MindSpore AKG, not recorded from it."""

import pytest

import workbench as wb
from tests.support import data
from tests.vector.programs import check_snapshots, module, program, region, without_the_pass
from workbench.ir.rewrite import find
from workbench.ir.stmt import Pragma

CASES = {case["name"]: case for case in data("pragma")["cases"]}


def labels(trace):
    return [each.label for each in find(trace["optimize_pragma"].ir, Pragma)]


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    inputs, expected = CASES[name]["inputs"], CASES[name]["expected"]
    if "error" in expected:
        with pytest.raises(wb.Error, match=expected["error"]) as refusal:
            wb.compile(module(inputs), target="vector")
        assert refusal.value.span.text == 'with T.pragma("broadcast"):'
        return
    trace, _ = check_snapshots(inputs)
    assert labels(trace) == expected["pragmas"]
    check_snapshots(inputs, without_the_pass())


def test_only_labels_change():
    trace = wb.compile(module(CASES["gate_open_in_a_full_kernel"]["inputs"]), target="vector")
    assert trace["optimize_pragma"].text.replace("opt_broadcast", "dma_copy") == trace[0].text


def test_a_remark_lists_every_condition_with_its_value():
    trace = wb.compile(module(CASES["gate_shut_by_two_candidates"]["inputs"]), target="vector")
    gate, first, _ = map(str, trace["optimize_pragma"].remarks)
    assert "shut: 2 of 2" in gate
    assert all(f"D{number} " in first for number in range(1, 8))
    assert "rows are ragged: yes (a row of 5 is not a multiple of 16, the elements in a block)" in first
    assert "D7 the gate is open: no" in first
    assert "`A[i * 5 + j]` has the signature (i, j), but `B[i]` has (i)" in first


def test_a_label_stays_with_its_own_region():
    trace = wb.compile(
        wb.parse("""
@T.prim_func
def f(A: T.Tensor((64,), "float16", scope="ub"), Y: T.Tensor((1,), "float16")):
    with T.pragma("tile"):
        for i in range(4):
            with T.pragma("broadcast"):
                for j in range(5):
                    A[i * 16 + j] = 0.0
    Y[0] = 1.0
"""),
        target="vector",
    )
    assert labels(trace) == ["tile", "mask_broadcast"]


def test_a_loop_outside_the_region_is_no_lane():
    trace = wb.compile(
        wb.parse("""
@T.prim_func
def f(A: T.Tensor((4, 16), "float16", scope="ub")):
    for j in range(5):
        with T.pragma("broadcast"):
            for i in range(4):
                A[i, j] = 0.0
"""),
        target="vector",
    )
    assert labels(trace) == ["broadcast"]


def test_an_empty_region_is_refused():
    empty = region("broadcast", [], "A", "0", "0.0") | {"stores": []}
    with pytest.raises(wb.Error, match=r"store count.* 0 stores"):
        wb.compile(module(program({"A": 16}, empty), extra="        pass"), target="vector")
