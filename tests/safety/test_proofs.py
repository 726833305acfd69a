"""What is proved costs nothing, what is certainly outside is refused, and the rest is checked."""

import numpy as np
import pytest

import workbench as wb
from tests.safety.random_indices import outcome, random_kernel
from workbench import te
from workbench import tile as T
from workbench.assets.samples import (
    attention,
    blur,
    gemv,
    harris,
    matmul,
    networks,
    softmax,
    split_k,
    stencils,
    tensor_cores,
    transpose,
)
from workbench.ir.analysis.safety.doubts import doubts
from workbench.simulator import simulate


def program(body, launch="4, threads=32"):
    """`x` has 100 elements, `a` has n, and `grid` has n rows of m. `k` and what the other arrays hold are data."""
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    return wb.parse(f"""
n, m = T.dynamic("n, m")
@T.prim_func
def f(x: T.Tensor((100,)), a: T.Tensor((n,)), grid: T.Tensor((n, m)), line: T.Tensor((n * m,)), table: T.Tensor((256,)),
      at: T.Tensor((128,), "int32"), byte: T.Tensor((128,), "uint8"), k: T.int32):
    with T.Kernel({launch}) as bx:
        t = T.get_thread_binding()
{lines}""")


def verdict(body, **launch):
    found = list(doubts(program(body, **launch).entry))
    return "refused" if any(doubt.fault for doubt in found) else "checked" if found else "proved"


VARIABLE = 'j = T.alloc_var("int32")\nj = at[t]\n'
PROVED = [
    "if bx * 32 + t < 100:\n    x[bx * 32 + t] = 0",
    "i = bx * 32 + t\ninside = i < 100\nif inside:\n    x[i] = 0",
    "if bx * 32 + t >= 100:\n    pass\nelse:\n    x[bx * 32 + t] = 0",
    "x[t] = x[t - 1] if t != 0 else 0",
    "if t == 0 or x[t - 1] > 0:\n    x[t] = 0",
    "if (bx * 32 + t) // 4 < 25:\n    x[bx * 32 + t] = 0",
    "for i in range(t):\n    x[t - i - 1] = 0",
    "x[t * t % 4 * 99 + (t ^ 5) // 32] = 0",
    "table[byte[t]] = 0",
    "x[byte[t] >> 2] = 0",
    "x[at[t] & 63] = 0",
    "x[at[t] * 1103515245 % 100] = 0",
    "a[at[t] % n] = 0",
    "a[T.clamp(at[t], 0, n - 1)] = 0",
    "x[T.int32(T.clamp(T.floor(table[t]), 0.0, 99.0))] = 0",
    "if 0 <= at[t] and at[t] < n:\n    a[at[t]] = 0",
    "if T.uint32(k) < T.uint32(100):\n    x[k] = 0",
    "if k >= 0 and k < 3:\n    x[k * 32 + t] = 0",
    "i = k * 32 + t\nif i >= 0 and i < 99:\n    x[k * 32 + t + 1] = 0",
    "for i in range(T.max(at[t], 0), T.min(at[t + 1], n)):\n    a[i] = 0",
    f"{VARIABLE}if j < 0:\n    j = 0\nif j >= n:\n    j = n - 1\na[j] = 0",
    'best = T.alloc_var("int32")\nbest = 0\nfor i in range(100):\n    if x[i] > x[best]:\n        best = i',
    "for i in range(n):\n    a[n - 1 - i] = a[i // 2]",
    "for i in range(n):\n    if i + 4 <= n:\n        a[i + 3] = a[n - 1]",
    "for i in range(n // 4):\n    for v in range(4):\n        a[i * 4 + v] = 0",
    "for i in range(T.ceildiv(n, 128)):\n    j = i * 128 + bx * 32 + t\n    if j < n:\n        a[j] = 0",
    "for i in range(n):\n    for j in range(m):\n        line[i * m + j] = grid.flat[i * m + j]",
    "for i in range(n):\n  for j in range(m):\n    if i * m + j + 1 < n * m:\n      line[i * m + j + 1] = 0",
    "for i in range(n):\n    if 0 <= i * -7 + m and i * -7 + m < n:\n        a[i * -7 + m] = 0",
    "for i in range(n * m):\n    grid[i // m, i % m] = line[i]",
    "for i in T.Parallel(128):\n    a[at[i] + i] = x[at[i]]",
    "if t > 40:\n    x[-1 - t] = 0",
]
CHECKED = [
    "x[at[t]] = 0",
    "x[byte[t]] = 0",
    "a[t] = 0",
    "x[k] = 0",
    "if at[t] < 100:\n    x[at[t]] = 0",
    "if at[t] > 0:\n    x[100 + t] = 0",
    "x[T.min(T.abs(k), 99)] = 0",  # the least int32 has no opposite
    "if k >= 0 and k + 1 < 100:\n    x[k] = 0",  # the greatest wraps
    "if k >= 0 and k * 4 < 100:\n    x[k * 4] = 0",
    "x[T.min(k * k, 99)] = 0",
    "for i in range(n):\n    if i * i < n:\n        a[i * i] = 0",
    "x[t % k] = 0",
    "x[T.int32(T.min(table[t], 99.0))] = 0",
    "if 0 <= at[t] and at[t] < 100:\n    at[t] += 1\n    x[at[t]] = 0",
    "if 0 <= at[t] and at[t] < 100:\n    for i in range(2):\n        x[at[t]] = 0\n        at[t] += 1",
    "if t < 32:\n    if 0 <= at[0] and at[0] < 100:\n        T.sync_threads()\n        x[at[0]] = 0\nat[t] = k",
    f"{VARIABLE}j = 0\nfor i in range(k):\n    x[j] = 0\n    j += 1",
    f"{VARIABLE}if t > 0:\n    j = 0\nx[j] = 0",
    "for i in range(n):\n    for j in range(n):\n        grid[i, j] = 0",
    "for i in range(n - 1):\n    a[i + 2] = 0",  # if n is 1, it never runs
]
REFUSED = {
    "x[bx * 32 + t] = 0": r"Thread 4 of block 3 writes x\[100\], but its shape is \(100,\)",
    "x[t] = x[t - 1]": r"Thread 0 of block 0 reads x\[-1\]",
    "i = bx * 32 + t\nif i <= 100:\n    x[i] = 0": r"writes x\[100\]",
    "for i in range(12):\n    x[i * i] = 0": r"writes x\[100\] when i = 10",
    "for i in range(2**30):\n    for j in range(2**30):\n        x[(i + j) // 2**24] = 0": r"writes x\[1\d\d\]",
    "if t == 3:\n    x[t * 2**30] = 0": r"writes x\[-1073741824\]",
    's = T.alloc_shared((4, 8), "int32")\nfor i, j in T.Parallel(3, 8):\n    s[i, j + 1] = 0': r"s\[0, 8\] when i = 0",
    's = T.alloc_local((4, 8), "int32")\ns[at[t], t] = 0': r"writes s\[at\[t\], 8\]",
    "T.atomic_add(x[t + 69], 1.0)": r"Thread 31 of block 0 accesses x\[100\]",
    "T.move(table[0:4], x[98:102])": r"accesses x\[100\]",
    "T.copy(x[at[128]], table)": r"reads at\[128\]",
    "x[at[t] % 4 + 100] = 0": r"writes x\[at\[t\] % 4 \+ 100\]",
    "for i in range(n):\n    a[i] = a[i + 1]": r"reads a\[i \+ 1\] when i = n - 1, but its shape is \(n,\)",
    "for i in range(n):\n    a[i] = a[i - 1]": r"reads a\[i - 1\] when i = 0",
    "for i in range(n):\n    a[2 * i + 1] = 0": r"when i = n - 1",
    "for i in range(n):\n    for j in range(m + 1):\n        grid[i, j] = 0": r"grid\[i, j\] when i = 0 and j = m",
}


@pytest.mark.parametrize("body", PROVED)
def test_it_is_proved(body):
    assert verdict(body) == "proved"


@pytest.mark.parametrize("body", CHECKED)
def test_it_is_checked(body):
    assert verdict(body) == "checked"


@pytest.mark.parametrize("body", REFUSED)
def test_it_is_refused_with_a_witness(body):
    with pytest.raises(wb.Fault, match=REFUSED[body]) as caught:
        wb.compile(program(body), target="sm_80")
    assert (caught.value.kind, caught.value.span.text) == ("bounds", body.splitlines()[-1].strip())


def test_a_column_past_its_row_is_refused_though_memory_goes_on():
    @wb.jit
    def shift_left(x):
        x: T.Tensor((4, 8), "float32")
        y = T.empty((3, 8), "float32")
        with T.Kernel(1, threads=32):
            s = T.alloc_shared((4, 8), "float32")
            T.copy(x, s)
            for i, j in T.Parallel(3, 8):
                y[i, j] = s[i, j + 1]
        return y

    with pytest.raises(wb.Fault) as caught:
        shift_left(np.zeros((4, 8), "float32"))
    assert (caught.value.buffer, caught.value.element) == ("s", (0, 8))


@pytest.mark.parametrize("target", ["c", "sm_80", "vector"])
@pytest.mark.parametrize("check_bounds", [True, False])
def test_a_read_past_the_end_is_refused_and_the_first_snapshot_agrees(target, check_bounds):
    @T.prim_func
    def shift(x: T.Tensor((8,), "float32"), y: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1):
            for i in range(8):
                y[i] = x[i + 1]

    with pytest.raises(wb.Fault, match=r"reads x\[8\] when i = 7") as refused:
        wb.compile(shift, target=target, check_bounds=check_bounds)
    with pytest.raises(wb.Fault) as simulated:
        refused.value.trace[0].run(np.ones(8, "float32"), np.zeros(8, "float32"))
    assert refused.value.element == simulated.value.element == (8,)


def test_a_stage_that_is_not_affine_is_refused_too():
    x = te.placeholder((50,), "float32", name="x")
    y = te.compute((9,), lambda i: x[i * i], name="y")
    with pytest.raises(wb.Fault, match=r"reads x\[64\] when i = 8"):
        wb.compile(te.create_schedule(y.op), [x, y], target="c")


def test_a_size_that_would_wrap_is_refused():
    """The proof that `line[i * m + j]` is inside takes `n * m` for the true product."""
    module = wb.parse("""
n = T.dynamic("n")
@T.prim_func
def f(x: T.Tensor((n,), "int8"), line: T.Tensor((n * n,), "int8")):
    with T.Kernel(n, threads=1) as i:
        line[i * n] = x[i]
""")
    with pytest.raises(wb.Error, match="4,295,098,369"):
        wb.compile(module, target="c").launch(np.zeros(65537, np.int8), np.zeros(131073, np.int8))


SAMPLES = {
    "attention": lambda: [attention.attention(2, 150, 64, causal=True)],
    "blur": lambda: blur.blur(61, 70),
    "gemv": lambda: [gemv.gemv(13, 301)],
    "harris": harris.harris,
    "matmul": lambda: [matmul.matmul(100, 136, 72)],
    "network": lambda: networks.small_network()[:1],
    "softmax": lambda: [softmax.softmax()],
    "split_k": lambda: [split_k.split_k()],
    "stencils": lambda: stencils.blurs(100, 101),
    "tensor cores": tensor_cores.tensorized_convolution,
    "transpose": lambda: [transpose.swizzled_transpose()],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_needs_no_check_at_its_first_snapshot_or_its_last(name):
    trace = wb.compile(*SAMPLES[name](), target="sm_90")
    assert "check_bounds" not in trace
    assert not any(doubts(trace[-1].ir.entry))


def test_random_indices_against_the_first_snapshot():
    """What is proved never faults, and what is refused always does."""
    counts = {"proved": 0, "checked": 0, "refused": 0}
    for seed in range(400):
        module, calls = random_kernel(seed)
        found = list(doubts(module.entry))
        faults = [outcome(lambda *given: simulate(module, given), each) == "x" for each in calls]  # noqa: B023
        said = "refused" if any(doubt.fault for doubt in found) else "checked" if found else "proved"
        counts[said] += 1
        assert {"proved": not any(faults), "checked": True, "refused": all(faults)}[said], module
    assert min(counts.values()) > 10


@pytest.mark.parametrize(("target", "seeds"), [("c", range(60)), ("sm_80", range(60, 90))])
def test_a_launch_of_a_random_index_raises_exactly_when_the_first_snapshot_faults(target, seeds, emulated_gpu):
    seen = set()
    for module, calls in map(random_kernel, seeds):
        found = list(doubts(module.entry))
        if found and not any(doubt.fault for doubt in found):
            trace = wb.compile(module, target=target)
            for arguments in calls:
                expected = outcome(trace[0].run, arguments)
                assert outcome(trace.run, arguments) == outcome(trace.launch, arguments) == expected, module
                seen.add(expected == "x")
    assert seen == {True, False}
