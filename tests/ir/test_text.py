import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import kernel
from workbench.assets.samples.matmul import matmul
from workbench.ir import build, dtypes
from workbench.ir.diff import Diff
from workbench.ir.expr import ZERO, Buffer, Const, Load
from workbench.ir.functions import BINARY, UNARY
from workbench.ir.module import Function, Module
from workbench.ir.stmt import Kernel, Store, Var
from workbench.ir.text.printer import Line

BUFFERS = [Buffer(dtype, (Const(1),), dtype) for dtype in dtypes.NAMES]
TEXT = wb.compile(matmul(), target="sm_80")["vectorize"].text


def attempt(builder):
    def call(*args):
        try:
            return builder(*args)
        except wb.Error:
            return args[-1] if not isinstance(args[-1], str) else args[0]

    return call


constants = st.builds(Const, st.floats(), st.sampled_from(dtypes.FLOATS)) | st.builds(
    Const, st.integers(0, 127), st.sampled_from([*dtypes.INTEGERS, "bool"])
)
expressions = st.recursive(
    constants | st.sampled_from([Const(-3), Const(-(2**31)), *(Load(buffer, (ZERO,)) for buffer in BUFFERS)]),
    lambda inner: (
        st.builds(attempt(build.binary), st.sampled_from(list(BINARY)), inner, inner)
        | st.builds(attempt(build.unary), st.sampled_from(list(UNARY)), inner)
        | st.builds(attempt(build.select), inner, inner, inner)
        | st.builds(build.cast, inner, st.sampled_from(dtypes.NAMES))
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(expressions)
def test_any_expression_parses_back(expr):
    store = Store(next(buffer for buffer in BUFFERS if buffer.dtype == expr.dtype), (ZERO,), expr)
    module = Module((Function("f", tuple(BUFFERS), (Kernel((Var("b"),), (Const(1),), (Var("t"),), (1,), (store,)),)),))
    assert wb.parse(str(module)) == module


def test_modules_are_equal_up_to_renaming_and_no_further():
    assert wb.parse(TEXT.replace("total", "sums")) == wb.parse(TEXT)
    for old, new in [("= 0.0", "= -0.0"), ("range(8)", "range(7)"), ("(bx, by)", "(by, bx)"), ("sm_80", "sm_90")]:
        assert wb.parse(TEXT.replace(old, new)) != wb.parse(TEXT)


@pytest.mark.parametrize(
    "saved",
    [TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, TEXT.replace("    ", "\t"), TEXT.rstrip(), "# заметка\n" + TEXT],
)
def test_text_as_editors_save_it(saved):
    assert wb.parse(saved) == wb.parse(TEXT)


@pytest.mark.parametrize(
    "line",
    [
        "y[0] = __import__('os').getpid()",
        "y[0] = T.float32.__class__",
        "y[0] = y.name",
        "y[0] = (lambda: 1)()",
        "y[0] = 9 ** 9 ** 9",
        "z = 'a' * 10 ** 12",
        "y[0] = " + "-" * 5000 + "1",
        "y[0] = y[0]" + " + y[0]" * 400,
        "y[0] = (",
    ],
)
def test_text_cannot_run_code_or_exhaust_the_machine(line):
    with pytest.raises(wb.Error):
        kernel({"y": "(1,)"}, line)


@settings(max_examples=300)
@given(
    st.integers(0, len(TEXT)),
    st.integers(0, 12),
    st.sampled_from(["", "0", "-", "()", "a", ",", "[0]", "T", "\n", "1.5"]),
)
def test_damaged_text_gives_a_module_or_an_error(at, length, patch):
    with contextlib.suppress(wb.Error):
        module = wb.parse(TEXT[:at] + patch + TEXT[at + length :])
        assert wb.parse(str(module)) == module


def test_a_later_format_is_refused_by_name():
    with pytest.raises(wb.Error, match="format 3"):
        wb.parse(TEXT.replace("version=2", "version=3"))


def test_a_diff_marks_only_the_changed_tokens():
    before, after = [Line("a = 1"), Line("y[i] = x[i] + 1")], [Line("    a = 1"), Line("y[i] = x[i * 2] + 1")]
    same, changed = Diff(before, after).rows
    assert same.same
    assert [after[1].text[start:stop] for start, stop in changed.added] == ["* 2"]
    assert not Diff(before, before)


def test_a_diff_pairs_a_lowered_statement_with_its_origin():
    diff = wb.compile(matmul(), target="sm_80")["lower_ops"].diff
    pairs = [
        (diff.before[row.before], diff.after[row.after]) for row in diff.rows if None not in (row.before, row.after)
    ]
    assert np.all([old.origin.span == new.origin.span for old, new in pairs if old.origin])
