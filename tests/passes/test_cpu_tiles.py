"""Tile kernels for the C target."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel
from workbench.assets.samples.attention import attention
from workbench.assets.samples.gemv import gemv
from workbench.assets.samples.matmul import matmul
from workbench.assets.samples.rms_norm import rms_norm
from workbench.assets.samples.softmax import softmax
from workbench.assets.samples.split_k import split_k
from workbench.assets.samples.transpose import transpose
from workbench.debugger.inputs import made_up_arguments

RANDOM = np.random.default_rng(0)


def check(program, inputs, expected, tolerance=0):
    trace = wb.compile(program, target="c")
    for each in (check_every_snapshot, check_launch):
        each(trace, inputs, expected, tolerance)
    return trace


def test_a_ragged_transpose():
    x = RANDOM.random((70, 45), np.float32)
    assert check(transpose(70, 45), [x], x.T).source.count("omp parallel") == 1


def test_a_ragged_product():
    a, b = (RANDOM.integers(-2, 3, shape).astype(np.float16) for shape in ((130, 40), (40, 24)))
    check(matmul(130, 24, 40), [a, b], a @ b)


def test_transposed_operands():
    a, b = (RANDOM.integers(-2, 3, shape).astype(np.float32) for shape in ((8, 16), (4, 8)))
    arrays = {"a": "(8, 16), 'float32'", "b": "(4, 8), 'float32'", "c": "(16, 4), 'float32'"}
    check(kernel(arrays, "T.gemm(a, b, c, transpose_A=True, transpose_B=True, clear_accum=True)"), [a, b], a.T @ b.T)


@pytest.mark.parametrize(("name", "dim"), [("sum", 0), ("max", 1), ("absmax", 2)])
def test_a_reduction(name, dim):
    x = RANDOM.integers(-9, 5, (4, 4, 4)).astype(np.float32)
    expected = abs(x).max(dim) if name == "absmax" else getattr(x, name)(dim)
    body = f'f = T.alloc_fragment((4, 4), "float32")\nT.reduce_{name}(x, f, dim={dim})\nT.copy(f, y)'
    check(kernel({"x": "(4, 4, 4), 'float32'", "y": "(4, 4), 'float32'"}, body), [x], expected)


@pytest.mark.parametrize("reverse", [False, True])
def test_running_sums(reverse):
    x, way = RANDOM.integers(-9, 9, (3, 5), np.int32), -1 if reverse else 1
    program = kernel({"x": "(3, 5), 'int32'", "y": "(3, 5), 'int32'"}, f"T.cumsum(x, y, dim=1, reverse={reverse})")
    check(program, [x], x[:, ::way].cumsum(1, np.int32)[:, ::way])


@pytest.mark.parametrize(
    "program",
    [attention(1, 70, 16, causal=True), gemv(9, 300), rms_norm(3, 100), softmax(5, 300), split_k(70, 20, 96, 3)],
    ids=lambda program: program.entry.name,
)
def test_a_sample_gives_natively_what_its_operators_mean(program):
    trace = wb.compile(program, target="c")
    got, expected = (made_up_arguments(program.entry) for _ in range(2))
    trace.launch(*got)
    trace[0].run(*expected)
    np.testing.assert_allclose(got[-1], expected[-1], rtol=2e-3, atol=2e-3)


def test_blocks_that_add_to_one_array_take_turns():
    body = "for i in T.Parallel(64):\n    T.atomic_add(y[i % 4], bx)"
    trace, y = wb.compile(kernel({"y": "4, 'int32'"}, body, "5, threads=64"), target="c"), np.zeros(4, np.int32)
    trace.launch(y)
    assert y.tolist() == [160] * 4
    assert "omp" not in trace.source


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[t] = t", "uses the thread index `t`"),
        ("T.atomic_add(y[0], 1)", "Every thread adds"),
        ("T.print(y)", "no T.print"),
        ("for i in T.Parallel(32):\n    y[i + 1] = y[i]", "run in any order"),
    ],
)
def test_what_needs_threads_is_refused(body, words):
    with pytest.raises(wb.Error, match=words):
        wb.compile(kernel({"y": "64, 'int32'"}, body), target="c")
