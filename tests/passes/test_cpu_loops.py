"""Guards become bounds and full tiles lose their tests, and no result changes."""

import random

import numpy as np
import pytest

import workbench as wb
from tests.backends.cases import on_cpu
from tests.support import check_every_snapshot, check_launch

X = np.arange(100, dtype=np.int32)


def test_a_guard_becomes_a_bound():
    body = "for o in range(13):\n  for i in range(8):\n    if o * 8 + i < 100:\n      y[o * 8 + i] = x[o * 8 + i]"
    trace = on_cpu({"x": X, "y": X}, body)
    assert "for i in range(T.min(8, 100 - o * 8)):" in trace["tighten_loops"].text
    assert "if" not in trace.source
    check_every_snapshot(trace, [X], X)


def test_full_tiles_are_vectorized_without_a_test():
    body = (
        "for o in range(13):\n  for i in T.vectorized(8):\n    if o * 8 + i < 100:\n      y[o * 8 + i] = x[o * 8 + i]"
    )
    trace = on_cpu({"x": X, "y": X}, body)
    lines = [line.strip() for line in trace["tighten_loops"].text.splitlines()]
    at = lines.index("for o in range(12):")
    assert lines[at + 1 : at + 3] == ["for i in T.vectorized(8):", "y[o * 8 + i] = x[o * 8 + i]"]
    check_every_snapshot(trace, [X], X)


def test_the_middle_of_a_clamped_row_has_no_clamp():
    trace = on_cpu({"x": X, "y": X}, "for i in T.vectorized(100):\n  y[i] = x[T.max(i - 1, 0)] + x[T.min(i + 1, 99)]")
    assert "y[i_run * 16 + i] = x[i_run * 16 + i - 1] + x[i_run * 16 + i + 1]" in trace[-1].text
    padded = np.pad(X, 1, "edge")
    for check in (check_every_snapshot, check_launch):
        check(trace, [X], padded[:-2] + padded[2:])


def random_nest(rng):
    """The same three loops as IR and as Python, with random guards, clamps and selects."""

    def affine():
        return " + ".join(f"{rng.choice([-3, -1, 0, 0, 1, 2, 8])} * {var}" for var in "abc")

    def condition():
        parts = (f"{affine()} {rng.choice(['<', '<=', '>', '>='])} {rng.randint(-9, 30)}" for _ in range(3))
        return " and ".join(list(parts)[: rng.randint(1, 3)])

    value = rng.choice([f"T.min({affine()}, 20)", f"T.max({affine()}, 3)", f"(1 if {condition()} else 2)"])
    kinds = [rng.choice(each) for each in (["range", "T.parallel"], ["range", "T.unroll"], ["range", "T.vectorized"])]
    extents = [5, rng.choice([3, 7]), rng.choice([4, 40, f"T.min(8, {rng.randint(5, 30)} - a * 4)"])]
    lines = [f"{' ' * at}for {var} in {kinds[at]}({extents[at]}):" for at, var in enumerate("abc")]
    lines += [f"   if {condition()}:", f"    y[a, b, c] = {value}"] + ["   else:", "    y[a, b, c] = -1"] * rng.randint(
        0, 1
    )
    return "\n".join(lines)


class Python:
    parallel = unroll = vectorized = range
    min, max = min, max


@pytest.mark.parametrize("seed", range(40))
def test_random_guards_agree_with_python(seed):
    body, expected = random_nest(random.Random(seed)), np.full((5, 7, 40), 111, np.int32)
    exec(body, {"T": Python, "y": expected})
    trace = on_cpu({"y": expected}, body)
    check_every_snapshot(trace, [], expected)
    if seed % 4 == 0:
        check_launch(trace, [], expected)


@pytest.mark.parametrize("kind", ["vectorized", "parallel"])
@pytest.mark.parametrize("block", ['T.Kernel(1, threads=1, level="cpu")', "T.Kernel(1, threads=1)", "T.Schedule()"])
def test_a_mark_on_dependent_iterations_changes_no_result(block, kind):
    program = wb.parse(f"""
@T.prim_func
def f(y: T.Tensor((100,), "int32")):
    with {block}:
        for i in T.{kind}(100):
            y[i] = 0 if i == 0 else y[i - 1] + 1
""")
    try:
        trace = wb.compile(program, target="c")
    except wb.Error as refusal:
        assert block == "T.Schedule()", refusal
    else:
        assert "omp" not in trace.source
        check_launch(trace, [], X)
