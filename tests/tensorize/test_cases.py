"""Every conformance case. Its expected values come from enumerating the loops, not from a running TVM."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch
from tests.tensorize.cases import CASES, inputs_and_result, points, schedule
from workbench.ir.arith.tables import tabulate
from workbench.ir.rewrite import find
from workbench.ir.stmt import For
from workbench.passes.schedule.tensorize.timeline import calls_in_order
from workbench.views.pictures import picture_of

ACCEPTED = [name for name, case in CASES.items() if case["expected"]["outcome"] == "accepted"]


@pytest.mark.parametrize("name", [name for name in CASES if name not in ACCEPTED])
def test_refusal(name):
    with pytest.raises(wb.Error, match=f"^{CASES[name]['expected']['cause']}: ") as refusal:
        wb.compile(*schedule(CASES[name]), target="c")
    assert refusal.value.span.source.name in ("cases.py", "<string>")


@pytest.mark.parametrize("name", ACCEPTED)
def test_results(name):
    trace = wb.compile(*schedule(CASES[name]), target="c")
    check_every_snapshot(trace, *inputs_and_result(CASES[name]))


@pytest.mark.parametrize("name", ["outer_reduction_without_init", "call_with_reduce_axis"])
def test_natively(name):
    check_launch(wb.compile(*schedule(CASES[name]), target="c"), *inputs_and_result(CASES[name]))


@pytest.mark.parametrize("name", ACCEPTED)
def test_calls_and_bindings(name):
    expected, snapshot = CASES[name]["expected"], wb.compile(*schedule(CASES[name]), target="c")["tensorize"]
    calls = [call.statement.removeprefix("reduce_") for call in calls_in_order(snapshot.steps[-1].figure)]
    assert {kind: calls.count(kind) for kind in ("body", "init", "update")} == expected["calls"]
    assert calls[: len(expected.get("first_calls", []))] == expected.get("first_calls", [])

    matched = snapshot.steps[0].figure
    outer = {loop.var.name: loop for loop in find(snapshot.ir, For) if loop.var in matched.outer}
    assert [(var.name, outer[var.name].stop.value) for var in matched.outer] == list(expected["outer_loops"].items())
    operands = {operand.buffer.name: operand for operand in matched.operands}
    for point in points(expected["outer_loops"]):
        values = {outer[name].var: value for name, value in point.items()}

        def agree(exprs, texts, values=values, point=point):
            return [tabulate(expr, values) for expr in exprs] == [eval(str(text), dict(point)) for text in texts]

        for buffer, binding in expected["bindings"].items():
            operand = operands[buffer]
            assert operand.tensor.name == binding["tensor"]
            assert agree(operand.region.starts, binding["start"])
            assert agree(operand.region.extents, binding["extent"])
            assert agree([operand.offset], [binding["offset"]])
        bound = {var.name: value for var, value in matched.values.items()}
        for variable, text in expected.get("variables", {}).items():
            assert agree([bound[variable]], [text])


def test_the_regions_of_all_calls_are_what_is_needed():
    case = CASES["call_regions_bound_the_producer"]
    picture = picture_of(wb.compile(*schedule(case), target="c")["tensorize"].steps[-1])
    starts, extents = np.array([call["boxes"][0] for call in picture["calls"]]).swapaxes(0, 1)
    assert np.stack([starts.min(0), (starts + extents).max(0)], 1).tolist() == case["expected"]["needed"]["B"]


def test_a_refusal_names_the_buffer_and_both_values():
    with pytest.raises(wb.Error, match=re.escape("stride of axis 0 of `w` (here `B`) to be `16`, but it is `64`")):
        wb.compile(*schedule(CASES["compact_buffer_strided_tile"]))
    with pytest.raises(wb.Error, match=re.escape("to be `0`, but it is `io * 16`, which is 16 at io = 1")):
        wb.compile(*schedule(CASES["offset_fixed_at_zero"]))
    with pytest.raises(
        wb.Error, match=re.escape("At i = 9, `add_three_rows` reads `x[1, b]`, outside `B[i:10, 0:20]`")
    ):
        schedule(CASES["call_reads_past_its_region"])
