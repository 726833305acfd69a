import pytest

import workbench as wb
from tests.debugger.planting import after
from tests.support import kernel
from workbench.rewriting import Binary, Const, rewrite

BODY = """
    s = T.alloc_shared((64,), "int32")
    s[t] = x[t] + w[t]
    for k in range(6):
        if t < 50:
            z[bx, t] = s[63 - t] + k
        for j in range(3):
            if t > j:
                y[bx, t] = x[t] * 3 + (s[t] - 2) // 4 + w[j]
    z[bx, t] = w[t] * 2
"""
SHAPES = {"x": '(64,), "int32"', "w": '(64,), "int32"', "y": '(4, 64), "int32"', "z": '(4, 64), "int32"'}
PROGRAM = kernel(SHAPES, BODY, "4, threads=64")


@wb.compiler_pass
def shift(module):
    def rule(node):
        match node:
            case Binary("//", value, Const(4)):
                return Binary(">>", value, Const(1))

    return rewrite(module, rule)


@wb.compiler_pass
def fussy(module):
    def rule(node):
        match node:
            case Binary("*", _, Const(3)):
                raise ValueError("three is not a power of two")

    return rewrite(module, rule)


def test_a_wrong_result_shrinks_to_the_one_statement():
    passes = [shift, *wb.pipeline()]
    small = wb.reduce(wb.compile(PROGRAM, passes=passes))
    assert wb.compile(small, passes=passes).verify().first_bad == "shift"
    assert len(str(small).splitlines()) <= 7 and "// 4" in str(small) and len(small.entry.params) <= 2
    assert wb.compile(small).verify().ok


def test_a_crash_shrinks_too():
    passes = after("simplify", fussy)
    with pytest.raises(ValueError) as caught:
        wb.compile(PROGRAM, passes=passes)
    small = wb.reduce(caught.value)
    assert len(str(small).splitlines()) <= 7
    with pytest.raises(ValueError, match="three"):
        wb.compile(small, passes=passes)


def test_a_race_from_a_dropped_pass_keeps_its_two_statements():
    passes = [each for each in wb.pipeline() if each.name != "insert_barriers"]
    small = wb.reduce(wb.compile(PROGRAM, passes=passes))
    assert wb.compile(small, passes=passes).verify().fault.kind == "race" and len(str(small).splitlines()) <= 9


def test_a_right_trace_is_refused_and_running_out_of_time_is_said():
    with pytest.raises(wb.Error, match="does not fail"):
        wb.reduce(wb.compile(PROGRAM))
    with pytest.warns(UserWarning, match="stopped after 0 s"):
        assert wb.reduce(wb.compile(PROGRAM, passes=[shift]), seconds=0) == PROGRAM
