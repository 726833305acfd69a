"""Bugs that one tolerance for a whole output, or one kind of data, would hide."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.debugger.everyday import KERNELS


def elementwise(formula, dtype="float32", result=None, scalars=""):
    return f"""
def f(x: T.Tensor((64,), "{dtype}"), y: T.Tensor((64,), "{result or dtype}"){scalars}):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(64):
            y[i] = {formula}
"""


def by_rows(body, dtype="float32", shape="(8, 40)", result=None):
    lines = "".join(f"        {line}\n" for line in body.split("; "))
    return f"""
def f(x: T.Tensor({shape}, "{dtype}"), y: T.Tensor(({shape}[0],), "{result or dtype}")):
    with T.Kernel({shape}[0], threads=1) as i:
{lines}"""


def parsed(text):
    return wb.parse(f'm = T.dynamic("m")\nn = T.dynamic("n")\n@T.prim_func{text}')


def with_bug(text, old, new):
    """The bug comes from a pass that looks built-in, so it gets no special attention."""
    assert old in text
    bug = wb.compiler_pass(lambda module: parsed(text.replace(old, new, 1)))
    passes = [wb.rewriting.replace(bug, name="bug", group="loops"), *wb.pipeline("sm_80")]
    return wb.compile(parsed(text), target="sm_80", passes=passes)


ROW_SUM = by_rows("y[i] = 0; for j in range(n): y[i] += x[i, j]", shape="(m, n)")
ROW_MAX = by_rows("y[i] = -1e30; for j in range(40): y[i] = T.max(y[i], x[i, j])")
NORM = by_rows("y[i] = 0; for j in range(40): y[i] += x[i, j] * x[i, j]; y[i] = T.rsqrt(y[i] / 40 + 1e-6)")
BLOCKS = """
def f(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
    with T.Kernel(T.ceildiv(n, 1024), threads=128) as b:
        for i in T.Parallel(1024):
            y[b * 1024 + i] = x[b * 1024 + i] * 2
"""
SUMMED_AREA = """
def f(x: T.Tensor((24, 24), "float32"), y: T.Tensor((24, 24), "float32")):
    with T.Kernel(1, threads=1):
        for i in range(1, 24):
            for j in range(1, 24):
                y[i, j] = x[i, j] / 3 + y[i - 1, j] + y[i, j - 1] - y[i - 1, j - 1]
"""
ARGMAX = by_rows(
    "best = T.float32(-1e30); for j in range(40):;     if x[i, j] * 0.3 > best:;         best = x[i, j] * 0.3;"
    "         y[i] = j",
    result="int32",
)
PAGES = KERNELS["pages"]
AXPB = elementwise("x[i] * a + b", scalars=", a: T.float32, b: T.float32")
APPEND = """
def f(x: T.Tensor((64,), "float32"), count: T.Tensor((1,), "int32"), y: T.Tensor((64,), "float32")):
    with T.Kernel(1, threads=1):
        count[0] = 0
        for i in range(64):
            if x[i] > 0:
                slot = T.atomic_add(count[0], 1, return_prev=True)
                y[slot] = x[i] / 3
"""
PARALLEL_APPEND = """
def f(x: T.Tensor((64,), "float32"), count: T.Tensor((1,), "int32"), y: T.Tensor((64,), "float32")):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(64):
            if x[i] > 0:
                y[T.atomic_add(count[0], 1)] = x[i]
"""
LATE = """
def f(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
    with T.Kernel(T.ceildiv(n, 32), threads=32) as b:
        for i in T.Parallel(32):
            y[b * 32 + i] = x[b * 32 + i] * (0.5 if b * 32 + i >= 3000 else 1.0)
"""
DROPOUT = elementwise(
    "x[i] if ((seed + T.uint32(i)) * T.uint32(2246822519) >> 8) / 16777216 > p else 0.0",
    scalars=", seed: T.uint32, p: T.float32",
)
LOG_SUM_EXP = by_rows(
    "top = T.float32(-1e30); for j in range(90): top = T.max(top, x[i, j]); total = T.float32(0);"
    " for k in range(90): total += T.exp(x[i, k] - top); y[i] = T.log(total) + top",
    shape="(1, 90)",
)
LETTERS = by_rows("y[i] = x[i, x[i, 0] - 97]", "int32")
LOOKUP = by_rows("y[i] = x[i, T.int32(x[i, 0] * 39)]")
POOL = """
def f(x: T.Tensor((n,), "float32"), y: T.Tensor((m,), "float32")):
    with T.Kernel(m, threads=1) as b:
        y[b] = x[5 * b] + x[5 * b + 4]
"""

BUGS = {
    # Beside large values
    "a mask of -1e9": (elementwise("x[i] * 3 if i < 2 else -1e9"), "* 3", "+ 3"),
    "a mask that is added": (elementwise("x[i] * 0.3 + (0.0 if i < 9 else -1e9)"), "0.3", "0.3001"),
    "a mask in half precision": (elementwise("x[i] * 3 if i % 7 == 0 else -60000", "float16"), "* 3", "* 2"),
    "the least float as a mask": (elementwise("T.exp(x[i] + (0.0 if i < 9 else -3.4028234e38))"), "0.0", "0.01"),
    "a wrong mask": (elementwise("x[i] if i < 9 else -1e9"), "-1e9", "-1e8"),
    "outputs of many scales": (elementwise("x[i] * T.exp2(T.float32(i)) + 0.25"), "0.25", "0.26"),
    "the tail of an exponential": (elementwise("T.exp(x[i] - 60.0 * (i % 2))"), "60.0", "61.0"),
    "bounds that explode": (SUMMED_AREA, "x[i, j] / 3", "(x[i, j] / 3 if i + j < 46 else 5.0)"),
    # Precision
    "a step through float32": (elementwise("x[i] * 3", "float64"), "x[i]", "T.float64(T.float32(x[i]))"),
    "a step through half in a long sum": (
        by_rows("y[i] = 0; for j in range(600): y[i] += x[i, j]", shape="(2, 600)"),
        "x[i, j]",
        "T.float32(T.float16(x[i, j]))",
    ),
    "a rounding that is dropped": (elementwise("T.float32(T.float16(x[i]))"), "T.float16(x[i])", "x[i]"),
    "one unit of a half": (elementwise("T.exp(x[i] / 1024)", "float16"), "x[i]", "T.float16(T.bfloat16(x[i]))"),
    "a small constant": (NORM, "1e-6", "1e-5"),
    # Sizes and scalars
    "rows for columns": (ROW_SUM, "range(n)", "range(m)"),
    "the smaller size": (ROW_SUM, "range(n)", "range(T.min(m, n))"),
    "the larger size": (ROW_SUM, "range(n)", "range(T.max(m, n))"),
    "a size of one": (ROW_SUM, "range(n)", "range(T.max(n, 2))"),
    "only the first block is right": (BLOCKS, "x[b * 1024 + i]", "x[i]"),
    "a last tile that is whole": (BLOCKS, "T.ceildiv(n, 1024)", "n // 1024 + (1 if n % 1024 > 0 else -1)"),
    "two scalars": (AXPB, "* a + b", "* b + a"),
    "a negative scalar": (AXPB, "* a", "* T.abs(a)"),
    "two flags": (elementwise("x[i] if a and not b else 0.0", scalars=", a: T.bool, b: T.bool"), " and not b", ""),
    "a length": (elementwise("x[i] if i < k else 0.0", scalars=", k: T.int32"), "i < k", "i < T.min(k, 40)"),
    "a late element": (LATE, "0.5", "0.25"),
    "a late block": (LATE.replace("b * 32 + i >= 3000", "b > 90"), "0.5", "0.25"),
    "a hash beside a probability": (DROPOUT, "2246822519", "2246822518"),
    # Programs that take only some data
    "letters": (LETTERS, "x[i, 0] - 97", "T.min(x[i, 0] - 97, 20)"),
    "fractions": (LOOKUP, "* 39", "* 38"),
    "related sizes": (POOL, "+ 4", "+ 3"),
    # Places that an atomic chooses
    "an appended value": (APPEND, "x[i] / 3", "-x[i] / 3"),
    "a value appended in parallel": (PARALLEL_APPEND, "= x[i]", "= -x[i]"),
    "an appended constant": (APPEND, "x[i] / 3", "777.0"),
    "a dropped append": (APPEND, "y[slot] = x[i] / 3", "if i != 7: y[slot] = x[i] / 3"),
    # Integers
    "a dropped ReLU": (elementwise("T.max(x[i], 0)", "int32"), "T.max(x[i], 0)", "x[i]"),
    "a division that truncates": (elementwise("x[i] // 4", "int32"), "x[i] // 4", "T.int32(T.float64(x[i]) / 4)"),
    "a step through int16": (elementwise("x[i]", "int32"), "= x[i]", "= T.int32(T.int16(x[i]))"),
    "a step through int32": (elementwise("x[i]", "int64"), "= x[i]", "= T.int64(T.int32(x[i]))"),
    "an integer through a float": (elementwise("x[i]", "int64"), "= x[i]", "= T.int64(T.float64(x[i]))"),
    "a byte read as signed": (elementwise("T.int32(x[i])", "uint8", "int32"), "(x[i])", "(T.int8(x[i]))"),
    "a clamp": (elementwise("T.min(x[i], 30000)", "int32"), "30000", "30001"),
    "one value in four billion": (elementwise("x[i]", "int32"), "= x[i]", "= x[i] if x[i] != 123456 else 0"),
    "a divisor from data": (elementwise("1000 // x[i]", "int32"), "// x[i]", "// T.abs(x[i])"),
    # Particular floats
    "a tie": (elementwise("1.0 if x[i] > 0.37 else 0.0"), ">", ">="),
    "a tie between elements": (ARGMAX, "> best", ">= best"),
    "a maximum that starts from zero": (ROW_MAX, "-1e30", "0.0"),
    "a maximum without the last": (LOG_SUM_EXP, "range(90)", "range(89)"),
    "a maximum without the first": (LOG_SUM_EXP, "range(90)", "range(1, 90)"),
    "a NaN": (elementwise("T.max(0.0, x[i])"), "T.max(0.0, x[i])", "0.0 if x[i] < 0.0 else x[i]"),
    "an infinity": (elementwise("x[i] - x[i]"), "x[i] - x[i]", "0.0"),
    "an overflow": (elementwise("T.tanh(x[i])"), "T.tanh(x[i])", "(T.exp(2 * x[i]) - 1) / (T.exp(2 * x[i]) + 1)"),
    # Indices
    "a large index": (KERNELS["embedding"], "ids[b * 4 + i]", "ids[b * 4 + i] % 32"),
    "a late page": (PAGES, "pages[b, p] * 8", "T.min(pages[b, p], 10) * 8"),
    "a full length": (PAGES, "< lengths[b]", "< T.min(lengths[b], 20)"),
    "a scatter that is a gather": (KERNELS["scatter"], "y[order[t]] = x[t]", "y[t] = x[order[t]]"),
    "a sentinel": (elementwise("1 if x[i] < 0 else x[x[i] % 64]", "int32"), "x[i] < 0", "x[i] < -1"),
    # Dropped stores
    "of the old poison": (elementwise("111", "int32"), "Parallel(64)", "Parallel(63)"),
    "of a NaN": (elementwise("T.sqrt(-1.0 - T.abs(x[i]))"), "Parallel(64)", "Parallel(63)"),
    "of a truth value": (elementwise("i > 3", result="bool"), "Parallel(64)", "Parallel(63)"),
    "of a maximum's start": (ROW_MAX, "y[i] = -1e30", "pass"),
}


@pytest.mark.parametrize("name", BUGS)
def test_it_is_found(name):
    verdict = with_bug(*BUGS[name]).verify(launch=False)
    assert verdict.first_bad == "bug", verdict


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float32", "bool"])
def test_an_output_that_holds_the_right_result_hides_no_dropped_store(dtype):
    trace = with_bug(elementwise("x[i]", dtype), "Parallel(64)", "Parallel(32)")
    x = np.arange(64).astype(dtype)
    y = x.copy()
    verdict = trace.verify(x, y)
    assert (verdict.first_bad, verdict.failure.inputs, verdict.mismatch.count) == ("bug", "your arrays", 32)
    assert (y == x).all()


def test_an_output_of_zeros_hides_no_missing_clear():
    verdict = with_bug(ROW_SUM, "y[i] = 0", "pass").verify(np.ones((3, 5), "float32"), np.zeros(3, "float32"))
    assert (verdict.first_bad, verdict.failure.inputs) == ("bug", "your arrays")


def test_square_arrays_of_the_users_hide_no_confusion_of_sizes():
    trace = with_bug(ROW_SUM, "range(n)", "range(m)")
    verdict = trace.verify(np.ones((5, 5), "float32"), np.zeros(5, "float32"))
    assert verdict.first_bad == "bug" and re.search(r"m = \d+, n = \d+", verdict.failure.inputs)


def test_the_reference_is_not_fooled_by_a_mask_or_by_old_results():
    x = np.linspace(1, 2, 64, dtype="float32")
    masked = wb.compile(parsed(elementwise("x[i] * 3 if i < 2 else -1e9")), passes=[])
    assert masked.verify(reference=lambda x: np.where(np.arange(64) < 2, x * 3, -1e9)).ok
    assert masked.verify(reference=lambda x: np.where(np.arange(64) < 2, x * 3.01, -1e9)).first_bad == "input"
    half = wb.compile(parsed(elementwise("x[i]").replace("Parallel(64)", "Parallel(32)")), passes=[])
    assert half.verify(x, x.copy(), reference=lambda x: x).first_bad == "input"
    assert half.verify(x, np.zeros_like(x), reference=lambda x: x * (np.arange(64) < 32)).ok


def test_a_reference_may_use_a_formula_that_cancels():
    sigmoid = wb.compile(parsed(elementwise("1 / (1 + T.exp(-8 * x[i]))")), passes=[])
    assert sigmoid.verify(reference=lambda x: 0.5 + 0.5 * np.tanh(4 * x)).ok
    assert not sigmoid.verify(reference=lambda x: 0.5 + 0.5 * np.tanh(4.01 * x)).ok


def test_a_bug_that_a_later_pass_undoes_is_found_on_any_data():
    text = elementwise("T.max(x[i], -50)", "int32")

    @wb.compiler_pass
    def bug(module):
        return parsed(text.replace("-50", "-51"))

    @wb.compiler_pass
    def undo(module):
        return parsed(text)

    assert wb.compile(parsed(text), passes=[bug, undo]).verify(launch=False).first_bad == "bug"


def test_printed_numbers_are_judged_one_by_one():
    text = by_rows("v = x[i, 0] * 0.3; T.print(v); T.print(T.float32(1e9)); y[i] = 0")
    assert with_bug(text, "0.3", "0.31").verify().first_bad == "bug"
    assert with_bug(text, "* 0.3", "/ 3.3333333").verify().ok


# ---- What is only rounding

BACKWARDS = ("x[i, j]", "x[i, 119 - j]")
LONG = "(6, 120)"
SUM = "t = T.float32(0); for j in range(120): t += T.float32(x[i, j])"
REORDERED = {
    "a sum that cancels": by_rows(f"{SUM}; y[i] = 0; for k in range(120): y[i] += x[i, k] - t / 120", shape=LONG),
    "a mean in half precision": by_rows(
        f"{SUM}; mean = T.float16(t / 120); y[i] = 0; for k in range(120): y[i] += T.float32(x[i, k]) - mean",
        "float16",
        LONG,
        "float32",
    ),
    "a sum in bfloat16": by_rows("y[i] = 0; for j in range(120): y[i] += x[i, j]", "bfloat16", LONG),
    "a product": by_rows("y[i] = 1; for j in range(120): y[i] *= 1 + x[i, j] / 64", shape=LONG),
    "a rounded sum": by_rows(f"{SUM} / 3; y[i] = T.int32(T.floor(t))", shape=LONG, result="int32"),
    "the sign of a sum": by_rows(f"{SUM} / 3; y[i] = 0; if t > 0: y[i] = 1", shape=LONG),
    "a table at a sum": by_rows(f"{SUM} / 3; y[i] = x[i, T.int32(t) % 120]", shape=LONG),
    "the reciprocal of a sum": by_rows(f"{SUM} / 3; y[i] = 1 / t", shape=LONG),
    "the sine of a sum": by_rows(f"{SUM}; y[i] = T.sin(t * 100)", shape=LONG),
}


@pytest.mark.parametrize("name", REORDERED)
def test_a_sum_in_another_order_is_not_blamed(name):
    verdict = with_bug(REORDERED[name], *BACKWARDS).verify(launch=False)
    assert verdict.ok, verdict


@pytest.mark.parametrize(
    "row",
    [
        np.r_[np.full(118, 0.1), 1e8, -1e8],
        np.r_[np.full(119, 3.0), 1e8],
        np.r_[np.full(60, 0.1), np.full(60, -0.1)],
        np.r_[3e38, -3e38, 3e38, np.zeros(117)][[0, 1, *range(3, 120), 2]],
    ],
    ids=["cancelling", "absorbed", "biased", "huge"],
)
def test_nor_is_it_on_awkward_arrays(row):
    trace = with_bug(by_rows(f"{SUM}; y[i] = t", shape=LONG), *BACKWARDS)
    verdict = trace.verify(np.tile(row, (6, 1)).astype("float32"), np.zeros(6, "float32"), launch=False)
    assert verdict.ok, verdict


@pytest.mark.parametrize(
    "store", ["y[slot] = x[i] / 3", "y[slot] = x[i] + slot", "y[slot % 4] = x[i]", "if slot < 4: y[slot] = x[i]"]
)
def test_appending_in_another_order_is_not_blamed(store):
    text = APPEND.replace("y[slot] = x[i] / 3", store)
    verdict = with_bug(text, text, text.replace("x[i]", "x[63 - i]").replace("/ 3", "* (1 / 3)")).verify(launch=False)
    assert verdict.ok and "order of atomics" in str(verdict), verdict


@pytest.mark.parametrize("text", [LETTERS, LOOKUP, POOL], ids=["letters", "fractions", "related sizes"])
def test_a_program_that_takes_only_some_data_is_not_blamed(text):
    verdict = wb.compile(parsed(text), target="sm_80").verify(launch=False)
    assert verdict.ok and "cannot take" in str(verdict), verdict


def test_a_constant_that_no_affordable_size_passes_is_named():
    verdict = wb.compile(parsed(LATE.replace("3000", "100000000")), passes=[]).verify(launch=False)
    assert verdict.ok and "past 100,000,000" in str(verdict).partition("Not checked:")[2], verdict


def test_the_order_of_atomics_is_free_and_the_verdict_says_what_that_leaves_open():
    text = """
def f(count: T.Tensor((1,), "int32"), y: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32):
        t = T.get_thread_binding()
        y[t] = T.atomic_add(count[0], 1, return_prev=True)
"""
    verdict = with_bug(text, "y[t]", "y[31 - t]").verify(launch=False)
    assert verdict.ok and "order of atomics" in str(verdict)
    assert with_bug(text, "0], 1", "0], 2").verify().first_bad == "bug"
