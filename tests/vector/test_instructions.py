"""Padding, instruction selection, and the simulated unit."""

import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import check_every_snapshot
from tests.vector.programs import check_snapshots, module, program, region, without_the_pass
from workbench.assets.samples.vector_rows import vector_rows

ROWS = program(
    {"X": 32, "Y": 160, "B": 32, "A": 160, "C": 160},
    region("dma_copy", [("i", 32)], "B", "i", "X[i]"),
    region("dma_copy", [("i", 32), ("j", 5)], "A", "i * 5 + j", "B[i]"),
    region("vec_single_adds", [("k", 160)], "C", "k", "A[k] + 1.0"),
    region("dma_copy", [("k", 160)], "Y", "k", "C[k]"),
)
WINDOW = program(
    {"X": 48, "Y": 48, "A": 48},
    region("dma_copy", [("k", 48)], "A", "k", "X[k]"),
    region("broadcast", [("j", 5)], "A", "j + 3", "0.0"),
    region("dma_copy", [("k", 48)], "Y", "k", "A[k]"),
)
NAMES = ("dma", "set_mask", "dup", "vec", "scalar")


def instructions(trace):
    return [line for line in trace.source.splitlines() if not line.startswith("#")]


def function(body, params='X: T.Tensor((100,), "float32"), Y: T.Tensor((100,), "float32")'):
    return wb.parse(f"@T.prim_func\ndef f({params}):\n{textwrap.indent(textwrap.dedent(body), '    ')}")


@pytest.mark.parametrize(
    ("inputs", "passes", "counts", "room"),
    [
        (ROWS, without_the_pass(), (33, 1, 32, 32, 0), 2112),
        (ROWS, None, (2, 34, 32, 2, 0), 704),
        (WINDOW, without_the_pass(), (32, 2, 2, 0, 0), 512),
        (WINDOW, None, (2, 1, 1, 0, 0), 96),
    ],
)
def test_costs_with_and_without_the_pass(inputs, passes, counts, room):
    trace, counters = check_snapshots(inputs, passes)
    assert tuple(counters.get(name, 0) for name in NAMES) == counts
    assert counters["instructions"] == sum(counts) == len(instructions(trace))
    assert trace.source.startswith(f"# unified buffer: {room} bytes")
    assert f"costs {sum(counts)} instructions" in str(trace[-1].remarks[-1])


def test_the_listing():
    trace = wb.compile(module(WINDOW), target="vector")
    assert instructions(trace) == ["dma A+0, X+0, 48", "set_mask 3, 5", "dup A+0, 0.0, 1", "dma Y+0, A+0, 48"]


@pytest.mark.parametrize("passes", [None, without_the_pass()])
def test_the_sample(passes):
    x = np.arange(32, dtype=np.float16)
    check_every_snapshot(wb.compile(vector_rows(), target="vector", passes=passes), [x], x.repeat(5) + 1)


def test_a_long_fill_is_a_head_whole_repeats_and_a_tail():
    length = 125 + 300 * 128 + 8
    trace, _ = check_snapshots(program({"A": 40000}, region("broadcast", [("j", length)], "A", "j + 3", "2.0")))
    assert instructions(trace) == [
        *("set_mask 3, 125", "dup A+0, 2.0, 1"),
        *("set_mask 0, 128", "dup A+128, 2.0, 255", "dup A+32768, 2.0, 45"),
        *("set_mask 0, 8", "dup A+38528, 2.0, 1"),
    ]


@pytest.mark.parametrize(
    ("label", "index", "value", "reason"),
    [
        ("vadd", "j * 2", "B[j]", "no loop has stride 1"),
        ("vadd", "i * 8 + j", "B[j * 2]", "stride 2"),
        ("vadd", "i * 8 + j", "B[j // 2]", "no constant stride"),
        ("vadd", "i * 2 + j", "B[j] + i", "twice"),
        ("vadd", "i * 8 + j + 1", "A[i * 8 + j]", "while it writes"),
        ("vadd", "i * 8 + j", "B[j] * j", "uses the number `j`"),
        ("vadd", "i * 8 + j", "X[j] + 1.0", "is global"),
        ("mad", "i * 8 + j", "B[j]", "no instruction"),
        ("mask_broadcast", "i * 8 + j", "B[j]", "only for fills"),
    ],
)
def test_what_fits_no_instruction_is_scalar(label, index, value, reason):
    inputs = program({"A": 40, "B": 40, "X": 8}, region(label, [("i", 3), ("j", 5)], "A", index, value))
    trace, counters = check_snapshots(inputs)
    assert counters["scalar"] == counters["instructions"] == 15
    assert reason in str(trace[-1].remarks[0])


def test_one_element_can_be_both_a_stream_and_a_number():
    _, counters = check_snapshots(program({"A": 20, "B": 20}, region("vsub", [("j", 20)], "A", "j", "B[j] - B[0]")))
    assert counters["vec"] == 1


@st.composite
def regions(draw):
    def index():
        return f"i * {draw(st.sampled_from([0, 1, 3, 5, 8, 16, 20]))} + {draw(st.sampled_from([0, 0, 0, 2, 6, 16]))}"

    loops = draw(st.permutations([("i", draw(st.integers(1, 4))), ("j", draw(st.sampled_from([1, 3, 5, 8, 20, 70])))]))
    target, source, other = (draw(st.sampled_from(names)) for names in ("ABCY", "ABCX", "ABC"))
    stream, number = f"{source}[{index()} + j]", f"{other}[{index()}]"
    label, value = draw(
        st.sampled_from(
            [
                *[("dma_copy", stream), ("dma_copy", number), ("opt_broadcast", number)],
                *[("vadd", f"{stream} + {other}[{index()} + j]"), ("vadds", f"{stream} - {number} + i")],
                *[("broadcast", "3"), ("broadcast", number)] * (target != "Y"),
            ]
        )
    )
    return region(label, loops, target, f"{index()} + j", value)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(regions(), min_size=1, max_size=3), st.sampled_from(["float16", "float32", "int32"]), st.booleans())
def test_random_programs_equal_their_plain_loops(drawn, dtype, optimized):
    inputs = program(dict.fromkeys("ABCXY", 150), *drawn, dtype=dtype)
    check_snapshots(inputs, None if optimized else without_the_pass())


TILED = """
    for t in range(3):
        A = T.alloc_ub((40,), "float32")
        base = t * 40
        with T.pragma("dma_copy"):
            for i in range(40):
                if base + i < 100:
                    A[i] = X[base + i]
        with T.pragma("vmuls"):
            for i in range(T.min(40, 100 - base)):
                A[i] = A[i] * 2.0
        with T.pragma("dma_copy"):
            for i in range(40):
                if base + i < 100:
                    Y[base + i] = A[i]
"""
IN_A_KERNEL = (TILED.replace("for t in range(3)", "with T.Kernel(3) as t").replace("alloc_ub", "alloc_shared")).replace(
    "range(40)", "T.Parallel(40)"
)


@pytest.mark.parametrize("text", [TILED, IN_A_KERNEL])
def test_tiles_with_a_ragged_end_stay_vectorised(text):
    x, trace = np.arange(100, dtype=np.float32), wb.compile(function(text), target="vector")
    check_every_snapshot(trace, [x], 2 * x)
    assert [line.split()[0] for line in instructions(trace)].count("dma") == 6
    assert "scalar" not in trace.source


@pytest.mark.parametrize(
    ("listing", "kind", "words"),
    [
        ("T.set_mask(0, 5)\nT.dup(A[5], 1.0, 1)", "alignment", r"A\[5\].*multiple of 8"),
        ("T.set_mask(0, 5)\nT.vec(A[0], A[3], 1)", "alignment", r"A\[3\]"),
        ("T.dma(A[4:8], A_global[0:4])", "alignment", r"A\[4\]"),
        ("T.dup(A[0], 1.0, 1)", "uninitialized", "before any mask"),
        ("T.set_mask(0, 17)\nT.dup(A[0], 1.0, 1)", "bounds", r"A\[16\]"),
    ],
)
def test_the_simulator_faults(listing, kind, words):
    params = 'A: T.Tensor((16,), "float32", scope="ub"), A_global: T.Tensor((16,), "float32")'
    with pytest.raises(wb.Fault, match=words) as fault:
        wb.compile(function(listing, params), target="vector").run(*np.zeros((2, 16), np.float32))
    assert fault.value.kind == kind


def test_a_layout_of_your_own_is_kept():
    text = """
        A = T.alloc_ub((20, 5), "float32", layout=T.Layout((20, 5), lambda i, j: i * 16 + j))
        with T.pragma("dma_copy"):
            for k in range(100):
                A.flat[k] = X[k]
        for k in range(100):
            Y[k] = A.flat[99 - k]
    """
    x, trace = np.arange(100, dtype=np.float32), wb.compile(function(text), target="vector")
    check_every_snapshot(trace, [x], x[::-1].copy())
    assert instructions(trace)[:2] == ["dma A+0, X+0, 5", "dma A+16, X+5, 5"]


def test_copies_and_fills_become_regions():
    text = """
        A = T.alloc_ub((100,), "float32")
        T.copy(X, A)
        T.fill(A[3:8], 7.0)
        with T.pragma("mine"):
            T.clear(A[16:32])
        T.copy(A, Y)
    """
    x, trace = np.arange(100, dtype=np.float32), wb.compile(function(text), target="vector")
    check_every_snapshot(trace, [x], np.concatenate([x[:3], [7] * 5, x[8:16], [0] * 16, x[32:]], dtype="float32"))
    assert [line[10:] for line in trace.source.splitlines() if "region" in line] == [
        *("dma_copy", "mask_broadcast", "mine", "dma_copy")
    ]
    assert len(instructions(trace)) == 6


def test_ub_arguments_in_a_kernel_of_many_threads():
    text = """
        with T.Kernel(1):
            with T.pragma("vec_binary_add"):
                for i, j in T.Parallel(4, 5):
                    A[i * 5 + j] = A[i * 5 + j] + B[i]
    """
    params = 'B: T.Tensor((4,), "float16", scope="ub"), A: T.Tensor((20,), "float16", scope="ub")'
    for snapshot in wb.compile(function(text, params), target="vector"):
        a, b = np.ones(20, "float16"), np.arange(4, dtype="float16")
        snapshot.run(b, a)
        np.testing.assert_array_equal(a, b.repeat(5) + 1)


def test_dropping_the_padding_shows_why_it_is_there():
    passes = [each for each in without_the_pass() if each.name != "pad_buffers"]
    with pytest.raises(wb.Fault, match=r"A\[5\], inside a 32-byte block"):
        wb.compile(vector_rows(), target="vector", passes=passes).run(np.ones(32, "float16"), np.ones(160, "float16"))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('A = T.alloc_ub((70000,), "float32")\nA[0] = 1.0', "280000 bytes.* holds 262144"),
        ("with T.Kernel(1):\n    Y[T.get_thread_binding()] = 1.0", "no threads"),
        ("with T.Kernel(1):\n    T.sync_threads()", r"has no T\.sync_threads"),
        ('if X[0] > 0.0:\n    with T.pragma("a"):\n        Y[0] = 1.0', "fixed list of instructions"),
        ('for i in range(9999):\n    with T.pragma("a"):\n        Y[0] = 1.0', "more than 4096 regions"),
        ('with T.pragma("a"):\n    T.set_mask(100, 50)', "lanes 0 to 127"),
        ('with T.pragma("a"):\n    T.dup(Y[0], 1.0, 1)', "`Y` is global"),
    ],
)
def test_what_the_unit_cannot_run_is_refused(body, words):
    with pytest.raises(wb.Error, match=words):
        wb.compile(function(body), target="vector")


def test_the_unit_and_the_other_targets_do_not_mix():
    with pytest.raises(wb.Error, match='target="vector"'):
        wb.compile(vector_rows(), target="sm_80")
    with pytest.raises(wb.Error, match="only in the simulator"):
        wb.compile(vector_rows(), target="vector").launch(np.ones(32, "float16"), np.ones(160, "float16"))
    dynamic = 'n = T.dynamic("n")\n@T.prim_func\ndef f(A: T.Tensor((n,), "float32", scope="ub")):\n    A[0] = 1.0'
    with pytest.raises(wb.Error, match="static shapes"):
        wb.compile(wb.parse(dynamic), target="vector")
