"""Conflicts between layouts: converted in a visible step, or refused with a figure."""

import numpy as np
import pytest

import workbench as wb
from tests.passes.layouts import LAYOUTS, gemm, inferred, recorded
from tests.support import check_every_snapshot, check_launch, kernel
from workbench.assets.samples.attention import attention
from workbench.ir.instructions import Shuffle
from workbench.ir.rewrite import find


def conversions(trace):
    return [step for step in trace["infer_layouts"].steps if step.title.startswith("Convert")]


def product_then(body, policy):
    start = f"""
    a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
    T.copy(A, a)
    T.gemm(a, a, c, policy="{policy}", clear_accum=True)
    """
    return kernel({"A": "(64, 64), 'float16'", "C": "(64, 64)"}, start + body, "1, threads=128")


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name.startswith("reduce")])
def test_a_reduction_leaves_its_result_on_the_recorded_threads(name):
    case = LAYOUTS[name]
    policy = LAYOUTS[case["given"]["source"]]["given"]["policy"]
    program = product_then("m = T.alloc_fragment(64, 'float32')\n    T.reduce_max(c, m)", policy)
    layout, i = inferred(program)["m"], np.arange(64)
    assert layout.registers == case["registers"]
    assert (layout.copies == case["replicate"]).all()
    for r in range(case["replicate"]):
        np.testing.assert_array_equal(
            layout.table[eval(case["thread"], {"i": i, "r": r}), eval(case["index"], {"i": i})], i
        )
    lowered = wb.compile(program, target="sm_80")["shuffle_reductions"]
    distances = [shuffle.lane.right.value for shuffle in find(lowered.ir, Shuffle)]
    assert distances == [distance for distance in case["xor_distances"] if distance < 32]
    assert ("m_parts" in lowered.text) == case["needs_workspace"]


def test_the_accumulator_of_wgmma_is_the_recorded_one():
    case = LAYOUTS["wgmma_128x128"]
    steps = wb.compile(gemm(128, 128, 64), target="sm_90")["infer_layouts"].steps
    (layout,) = (step.figure.layout for step in steps if step.title == "The layout of c")
    held = layout.table[recorded(case, "thread"), recorded(case, "index")]
    np.testing.assert_array_equal(held.ravel(), np.arange(held.size))


@pytest.mark.parametrize(("policy", "count"), [("FullRow", 0), ("Square", 1)])
def test_one_product_feeds_the_next(policy, count, emulated_gpu):
    body = f"""p, o = T.alloc_fragment((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
    T.copy(c, p)
    T.gemm(p, a, o, policy="{policy}", clear_accum=True)
    T.copy(o, C)
    """
    a = np.random.default_rng(0).integers(-2, 3, (64, 64))
    trace = wb.compile(product_then(body, policy), target="sm_80")
    assert len(conversions(trace)) == count
    check_every_snapshot(trace, [np.float16(a)], np.float32(a @ a @ a))
    check_launch(trace, [np.float16(a)], np.float32(a @ a @ a))


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_attention_needs_no_conversion_and_each_step_says_who_decided_and_why(target):
    trace = wb.compile(attention(), target=target)
    assert not conversions(trace)
    whys = {step.title: step.why for step in trace["infer_layouts"].steps}
    assert "T.gemm (line" in whys["The layout of scores"] and "strict level, because" in whys["The layout of scores"]
    assert "common level, because" in whys["The layout of peak"]


SQUARES = np.arange(64, dtype=np.int32) ** 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in T.Parallel(64):\n    y[i] = f[63 - i]", SQUARES[::-1]),
        ("for i in T.Parallel(64):\n    y[i] = f[i] + f[63 - i]", SQUARES + SQUARES[::-1]),
        ("for i in T.Parallel(64):\n    y[i] = f[f[i] % 64]", SQUARES[SQUARES % 64]),
        ("for i in T.Parallel(32):\n    f[2 * i] = f[2 * i + 1]\nT.copy(f, y)", SQUARES[1::2].repeat(2)),
        ("for i in range(64):\n    y[i] = f[63 - i]", SQUARES[::-1]),
        ("y[t] = f[63 - t]", SQUARES[::-1]),
        ("if t < 8:\n    T.copy(f, y)", SQUARES),
        (
            "for i in T.Parallel(8):\n    v = f[i]\n    for j in T.Parallel(8):\n        y[j * 8 + i] = v",
            [*SQUARES[:8]] * 8,
        ),
        ("for i in T.Parallel(40):\n    f[i] = 1\nT.copy(f, y)", np.where(np.arange(64) < 40, 1, SQUARES)),
        ("m = T.alloc_fragment(1, 'int32')\nT.reduce_max(f, m)\nm[0] += 1\ny[t] = m[0]", np.full(64, 3970)),
    ],
)
def test_any_thread_can_read_any_element_of_a_fragment(body, expected):
    start = "f = T.alloc_fragment(64, 'int32')\nfor i in T.Parallel(64):\n    f[i] = i * i\n"
    check_every_snapshot(wb.compile(kernel({"y": "64, 'int32'"}, start + body)), [], np.int32(expected))


def test_two_pinned_layouts_meet_in_a_visible_conversion():
    body = """
    P, Q = T.alloc_fragment((16, 16), "int32"), T.alloc_fragment((16, 16), "int32")
    T.annotate_layout({P: T.Fragment((16, 16), forward_thread_fn=lambda i, j: 2 * i + j // 8)})
    T.annotate_layout({Q: T.Fragment((16, 16), forward_thread_fn=lambda i, j: 2 * j + i // 8)})
    for i, j in T.Parallel(16, 16):
        P[i, j] = 16 * i + j
        Q[i, j] = 100 * P[i, j]
    for i, j in T.Parallel(16, 16):
        y[i, j] = P[i, j] + Q[i, j]
    """
    trace = wb.compile(kernel({"y": "(16, 16), 'int32'"}, body, "1, threads=32"))
    check_every_snapshot(trace, [], 101 * np.arange(256, dtype=np.int32).reshape(16, 16))
    step = conversions(trace)[-1]
    assert "Thread 0 needs Q[0, 1] here, but that is in register 0 of thread 2" in step.why
    assert step.figure.element == (0, 1)
    assert step.ir is not None and "Q_shared" in str(step.ir)


def test_a_reduction_converts_a_layout_whose_rows_are_irregular():
    body = """
    f = T.alloc_fragment((10, 30), "float32")
    T.annotate_layout({f: T.Fragment((10, 30), forward_thread_fn=lambda i, j: (i * 30 + j) % 100)})
    T.copy(x, f)
    T.reduce_sum(f, y)
    """
    x = np.arange(300, dtype=np.float32).reshape(10, 30)
    trace = wb.compile(kernel({"x": "(10, 30)", "y": "10"}, body, "1, threads=128"))
    assert conversions(trace)
    check_every_snapshot(trace, [x], x.sum(axis=1))


def test_a_pinned_accumulator_that_the_hardware_cannot_produce_is_refused_with_both_layouts():
    pin = "T.annotate_layout({c: T.Fragment((64, 64), forward_thread_fn=lambda i, j: 2 * i + j // 32)})"
    with pytest.raises(wb.Error, match=r"(?s)`c`.*The annotation \(line 5\).*T.gemm \(line 7\)") as refusal:
        wb.compile(product_then(pin, "Square"), target="sm_80")
    figure = refusal.value.figure
    first, second = (
        [thread for thread, _ in layout.holders(figure.element)] for _, layout in (figure.first, figure.second)
    )
    assert first != second
