"""A trace, and whatever holds one, can be copied and pickled."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.debugger.programs import PROGRAMS
from tests.support import kernel
from workbench import dt, te
from workbench.rewriting import Const, rewrite

DOUBLE = kernel({"x": '(64,), "float32"', "y": '(64,), "float32"'}, "y[t] = x[t] * 2")


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


every_way = pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, through_pickle])


@wb.compiler_pass
def triple(module):
    return rewrite(module, lambda node: Const(3, "float32") if node == Const(2, "float32") else None)


@pytest.mark.parametrize("copied", [copy.deepcopy, through_pickle])
@pytest.mark.parametrize("name", ["blur", "sums in C", "norm", "vector"])
def test_a_copy_verifies_resumes_and_saves(name, copied, tmp_path):
    build, target = PROGRAMS[name]
    trace = wb.compile(*build(), target=target)
    assert trace.verify().ok  # which fills its caches, among them a loaded library
    twin = copied(trace)
    assert [each.text for each in twin] == [each.text for each in trace]
    assert twin.verify().ok and twin.source == trace.source
    assert twin.resume(0, twin[0].text)[-1].ir == trace[-1].ir
    assert len(wb.load(twin.save(tmp_path / "twin.html"))) == len(trace)


@every_way
def test_a_copy_keeps_the_users_pass_and_a_verdict_its_witness(copied):
    trace = wb.compile(DOUBLE, passes=[triple, *wb.pipeline()])
    assert copied(trace).resume(0, trace[0].text).verify().first_bad == "triple"
    assert copied(trace["triple"]).text == trace["triple"].text
    verdict = trace.verify()
    assert str(copied(verdict)) == str(verdict)


@every_way
def test_an_error_carries_its_trace_along(copied):
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda i: x[i + 1], name="y")
    with pytest.raises(wb.Error) as caught:
        wb.compile(te.create_schedule(y.op), [x, y])
    twin = copied(caught.value)
    assert str(twin) == str(caught.value) and not twin.trace.is_complete


def test_a_pickle_remembers_that_each_call_compiles_for_its_sizes():
    n, m = te.var("n"), te.var("m")
    x = te.placeholder((n, m), name="x")
    doubled = te.compute((n, m), lambda i, j: x[i, j] * 2, name="doubled")
    y = te.compute((n, m), lambda i, j: doubled[i, j] + 1, name="y")
    s = te.create_schedule(y.op)
    outer, _ = s[y].split(s[y].fuse(*y.op.axis), 4)
    s[doubled].compute_at(s[y], outer)
    twin = through_pickle(wb.compile(s, [x, y], target="c"))
    assert "T.specialize()" in twin[-1].text


def test_another_process_gets_weights_that_a_saved_page_leaves_out():
    weights = np.arange(1100 * 1000, dtype=np.float32).reshape(1100, 1000)
    graph = dt.Graph()
    module = graph.module(graph.add(graph.input("x", weights.shape), weights))
    program = """
import pickle, sys
import numpy as np
x, y = np.ones((2, 1100, 1000), np.float32)
pickle.load(sys.stdin.buffer)[0].run(x, y)
print(int(y[-1, -1]))
"""
    sent = pickle.dumps(wb.compile(module, target="c", passes=[]))
    assert subprocess.check_output([sys.executable, "-c", program], input=sent) == b"1100000\n"
