"""A label decides nothing. Those that did in format 1 are read as the fields and nodes that have replaced them."""

import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.support import blank, check_every_snapshot, data
from workbench import te
from workbench.debugger.archive import from_json
from workbench.trace import Trace

OLD_LABELS = [
    "threadIdx.x=256", "blockIdx.x=9", "reduce_across_threads", "reduce", "store_root", "vthread", "double_buffer",
    "computes", "body", "vadd.body", "vadd.reduce_init", "argument",
]  # fmt: skip
X = (np.arange(120).reshape(3, 40) ** 2 % 23).astype(np.int32)
SUMS = X.sum(axis=1, dtype=np.int32)


def labelled_sum(*pragma):
    x, k = te.placeholder(X.shape, "int32", "x"), te.reduce_axis((0, 40), "k")
    total = te.compute((3,), lambda i: te.sum(x[i, k], axis=k), "total")
    s = te.create_schedule(total.op)
    outer, lane = s[total].split(k, 20)
    s[total].bind(total.op.axis[0], te.thread_axis("blockIdx.x"))
    s[total].bind(lane, te.thread_axis((0, 32), "threadIdx.x"))
    for loop in (total.op.axis[0], outer):
        s[total].pragma(loop, *pragma)
    return wb.compile(s, [x, total], target="sm_80")


def without_comments(source):
    return re.sub(r"\{  // .*", "{", source)


@pytest.mark.parametrize("pragma", [("threadIdx.x", 256), *((label,) for label in OLD_LABELS)])
def test_the_text_of_a_pragma_changes_nothing(pragma):
    trace, plain = labelled_sum(*pragma), labelled_sum("note")
    assert "T.Kernel(3, threads=32" in trace[-1].text
    assert [each.name for each in trace] == [each.name for each in plain]
    assert without_comments(trace.source) == without_comments(plain.source)
    assert trace.resume("bind_loops", trace["bind_loops"].text).source == trace.source


def test_a_region_of_the_vector_unit_may_be_called_argument():
    text = """
@T.prim_func
def f(y: T.Tensor(8, "float32", scope="ub")):
    with T.pragma("argument"):
        for i in range(8):
            y[i] = 1.0
"""
    assert "dup y+0" in wb.compile(wb.parse(text), target="vector").source


def saved(name):
    return Trace(*from_json(data(f"{name}_format_1"), []))


@pytest.mark.parametrize(
    ("name", "inputs", "expected", "launch"),
    [
        ("thread_sum", X, SUMS, "T.Kernel(8, threads=64"),
        ("tile_sum", X, SUMS, "T.Kernel(3, threads=64"),
        ("intrinsic", X[0, :8].copy(), X[0, :8] + 1, 'T.Kernel(1, threads=1, level="cpu"'),
    ],
)
def test_a_saved_trace_resumes_from_every_snapshot(name, inputs, expected, launch):
    trace = saved(name)
    check_every_snapshot(trace, [inputs], expected)
    for snapshot in trace:
        resumed = trace.resume(snapshot.name, snapshot.text)
        assert launch in resumed[-1].text and resumed.source, snapshot.name
        output = blank(expected)
        resumed.run(inputs, output)
        np.testing.assert_array_equal(output, expected, snapshot.name)


def test_a_saved_trace_still_compiles_for_the_sizes_of_each_call():
    trace, output = saved("any_size"), blank(X[0])
    assert "T.specialize()" not in trace["compute_at"].text and "T.specialize()" in trace["bind_loops"].text
    trace.run(X[0], output)
    np.testing.assert_array_equal(output, X[0] + 1)
    assert "threads=40" in trace._variants.for_call([X[0], output])[-1].text


def test_a_saved_hand_over_is_still_the_callers_work():
    module = wb.parse((Path(__file__).parents[1] / "data" / "hand_over_format_1.txt").read_text())
    assert str(module).count("with T.hand_over():") == 3
    selection = [each for each in wb.pipeline("vector") if each.name == "select_instructions"]
    listing = wb.compile(module, target="vector", passes=selection).source
    assert "unified buffer: 128 bytes" in listing and listing.count("# region") == 1 and "scalar" not in listing
