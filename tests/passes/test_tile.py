import itertools
import re

import numpy as np
import pytest

import workbench as wb
from tests.passes.layouts import LAYOUTS, gemm, inferred, recorded
from tests.support import check_every_snapshot, check_launch, kernel

random = np.random.default_rng(0)


def assert_is_recorded_fragment(layout, case):
    assert layout.registers == case["registers"]
    for r in range(case["replicate"]):
        held = layout.table[recorded(case, "thread", r), recorded(case, "index")]
        np.testing.assert_array_equal(held.ravel(), np.arange(held.size))


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name.startswith("mma")])
def test_accumulator_layouts(name):
    case = LAYOUTS[name]
    assert_is_recorded_fragment(inferred(gemm(*case["shape"], 16, policy=case["given"]["policy"]))["c"], case)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name.startswith("swizzle")])
def test_swizzles(name):
    rows, columns = LAYOUTS[name]["shape"]
    np.testing.assert_array_equal(inferred(gemm(rows, 64, columns))["a"].table, recorded(LAYOUTS[name], "offset"))


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name.startswith("free_loop")])
def test_free_layouts(name):
    case = LAYOUTS[name]
    spec = f"{tuple(case['shape'])}, '{case['given']['dtype']}'"
    program = kernel({"x": spec}, f"f = T.alloc_fragment({spec})\nT.copy(x, f)", "1, threads=128")
    assert_is_recorded_fragment(inferred(program)["f"], case)


@pytest.mark.parametrize(
    ("flip_a", "flip_b", "target"), list(itertools.product([False, True], [False, True], ["sm_75", "sm_80"]))
)
def test_gemm_with_transposed_operands(flip_a, flip_b, target):
    a, b = random.integers(-3, 4, (32, 48)), random.integers(-3, 4, (48, 48))
    inputs = [np.float16(a.T if flip_a else a), np.float16(b.T if flip_b else b)]
    check_every_snapshot(
        wb.compile(gemm(32, 48, 48, 128, flip_a, flip_b), target=target), inputs, np.float32(a @ b + 1)
    )


X = random.integers(-9, 10, (10, 30)).astype(np.float32)
PROGRAMS = {
    "a ragged fragment": 'f = T.alloc_fragment((10, 30), "float32")\nT.copy(x, f)\nT.copy(f, y)',
    "a copy past both edges": "T.fill(y, 7)\nT.copy(x[T.int32(-2), T.int32(-3)], y[0:4, 0:8])",
    "a broadcast row value": """
        f, m = T.alloc_fragment((8, 16), "float32"), T.alloc_fragment(8, "float32")
        T.copy(x, y)
        T.copy(x[0, 0], f)
        T.copy(x[9, 0], m)
        for i, j in T.Parallel(8, 16):
            y[i, j] = f[i, j] * m[i]
        """,
    "a replicated fragment adds once": """
        m = T.alloc_fragment(4, "float32")
        T.copy(x, y)
        T.copy(x[1, 0], m)
        for i in T.Parallel(4):
            y[0, i] += m[i]
        """,
    "loops of two lengths over a fragment": """
        f = T.alloc_fragment(30, "float32")
        T.copy(x, y)
        for i in T.Parallel(30):
            f[i] = 1
        for i in T.Parallel(20):
            f[i] += x[0, i]
        T.copy(f, y[0, :])
        """,
}


def expected_of(name):
    y = X.copy()
    match name:
        case "a copy past both edges":
            y[...], y[:4, :8] = 7, np.pad(X, ((2, 0), (3, 0)))[:4, :8]
        case "a broadcast row value":
            y[:8, :16] *= X[9, :8, None]
        case "a replicated fragment adds once":
            y[0, :4] += X[1, :4]
        case "loops of two lengths over a fragment":
            y[0] = 1 + np.where(np.arange(30) < 20, X[0], 0)
    return y


@pytest.mark.parametrize("name", PROGRAMS)
def test_fragments_and_parallel_loops(name, emulated_gpu):
    trace = wb.compile(kernel({"x": "(10, 30)", "y": "(10, 30)"}, PROGRAMS[name], "1, threads=128"))
    check_every_snapshot(trace, [X], expected_of(name))
    check_launch(trace, [X], expected_of(name))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i, j in T.Parallel(8, 8):\n    y[i] += j", r"\(0, 0\) writes an element of `y` that \(0, 1\)"),
        ("for i in T.Parallel(63):\n    y[i] = y[i + 1]", "run in any order"),
        ("if t % 2:\n    T.copy(f, y)", "needs a fixed range of threads"),
        ("for i in T.Parallel(64):\n    y[i] = t", "differs from thread to thread"),
        ("T.copy(f, y[0:32])", r"reads \(64,\) elements of `f`, but writes \(32,\)"),
    ],
)
def test_what_cannot_be_shared_among_threads_is_refused(body, message):
    with pytest.raises(wb.Error, match=message) as refusal:
        wb.compile(kernel({"y": "64"}, f'f = T.alloc_fragment(64, "float32")\nT.clear(f)\n{body}'))
    assert refusal.value.span.line >= 7


@pytest.mark.parametrize(
    ("sizes", "reason"), [((48, 40, 16), r"4 warps.*48 × 40.*threads=96"), ((64, 64, 40), "k is 40.*of 16.*48")]
)
def test_a_gemm_that_does_not_fit_the_instruction_runs_without_it_and_says_what_would(sizes, reason):
    m, n, k = sizes
    trace = wb.compile(gemm(*sizes), target="sm_80")
    check_every_snapshot(trace, [np.ones((m, k), "f2"), np.ones((k, n), "f2")], np.full((m, n), k + 1, "f4"))
    assert any(re.search(reason, remark.text) for remark in trace["lower_ops"].remarks)


def test_vector_width_follows_alignment_and_says_why():
    for columns, width in [(64, 4), (62, 2)]:
        body = 's = T.alloc_shared((16, 32), "float32")\nT.copy(x[0, 0], s)'
        (remark,) = wb.compile(kernel({"x": f"(16, {columns})"}, body))["vectorize"].remarks
        assert f"move {width} elements at a time" in remark.text
