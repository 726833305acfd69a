"""Programs as users write them, with what random ones lack: rounding, masks, scalars and free sizes."""

import numpy as np

import workbench as wb
from tests.debugger.programs import row_sums
from workbench import dt, te
from workbench.assets.samples.attention import attention
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.assets.samples.rms_norm import rms_norm
from workbench.assets.samples.softmax import softmax
from workbench.assets.samples.split_k import split_k

KERNELS = {
    "masked scores": """
def f(x: T.Tensor((24, 24), "float32"), y: T.Tensor((24, 24), "float32"), scale: T.float32, bias: T.float32):
    with T.Kernel(3, threads=32) as b:
        for i, j in T.Parallel(8, 24):
            y[b * 8 + i, j] = x[b * 8 + i, j] * scale + bias if j <= b * 8 + i else -1e9
""",
    "requantise": """
def f(x: T.Tensor((6, 40), "int8"), w: T.Tensor((40,), "int8"), y: T.Tensor((6,), "uint8"), zero: T.int32):
    with T.Kernel(6, threads=1) as row:
        total = T.alloc_var("int32")
        total = 0
        for k in range(40):
            total += T.int32(x[row, k]) * T.int32(w[k])
        y[row] = T.uint8(T.min(T.max((total >> 7) + zero, 0), 255))
""",
    "hash": """
def f(x: T.Tensor((100,), "int64"), y: T.Tensor((100,), "int64")):
    with T.Kernel(2, threads=64) as b:
        for i in T.Parallel(64):
            y[b * 64 + i] = (x[b * 64 + i] ^ (x[b * 64 + i] >> 33)) // 7 - x[b * 64 + i] % 10
""",
    "leaky clamp": """
def f(x: T.Tensor((70,), "bfloat16"), y: T.Tensor((70,), "bfloat16")):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(70):
            v = T.float32(x[i])
            y[i] = T.min(v, 6.0) if v > 0.5 else v * 0.1
""",
    "embedding": """
def f(table: T.Tensor((50, 12), "float16"), ids: T.Tensor((20,), "int32"), y: T.Tensor((20, 12), "float32")):
    with T.Kernel(5, threads=32) as b:
        for i, j in T.Parallel(4, 12):
            y[b * 4 + i, j] = T.float32(table[ids[b * 4 + i], j]) * 3.5
""",
    "scatter": """
def f(x: T.Tensor((48,), "int16"), order: T.Tensor((48,), "int32"), y: T.Tensor((48,), "int16")):
    with T.Kernel(1, threads=48):
        t = T.get_thread_binding()
        y[order[t]] = x[t]
""",
    "histogram": """
def f(x: T.Tensor((96,), "float32"), bins: T.Tensor((96,), "int32"), y: T.Tensor((10,), "float32")):
    with T.Kernel(3, threads=32) as b:
        t = T.get_thread_binding()
        T.atomic_add(y[bins[b * 32 + t]], x[b * 32 + t])
""",
    "sparse rows": """
def f(starts: T.Tensor((9,), "int32"), columns: T.Tensor((40,), "int32"), a: T.Tensor((40,), "float64"),
      x: T.Tensor((15,), "float64"), y: T.Tensor((8,), "float64")):
    with T.Kernel(1, threads=8):
        row = T.get_thread_binding()
        y[row] = 0
        for k in range(starts[row], starts[row + 1]):
            y[row] += a[k] * x[columns[k]]
""",
    "pages": """
def f(pool: T.Tensor((96, 16), "float32"), pages: T.Tensor((2, 3), "int32"), lengths: T.Tensor((2,), "int32"),
      y: T.Tensor((2, 16), "float32")):
    with T.Kernel(2, threads=32) as b:
        page = T.alloc_fragment((8, 16), "float32")
        peak = T.alloc_fragment((16,), "float32")
        T.fill(peak, -1e30)
        for p in range(3):
            T.copy(pool[pages[b, p] * 8, 0], page)
            for i, j in T.Parallel(8, 16):
                page[i, j] = page[i, j] if p * 8 + i < lengths[b] else -1e30
            T.reduce_max(page, peak, dim=0, clear=False)
        T.copy(peak, y[b, 0])
""",
}
INDICES = {
    "ids": lambda random, shape: random.integers(0, 50, shape),
    "order": lambda random, shape: random.permutation(48),
    "bins": lambda random, shape: random.integers(0, 10, shape),
    "starts": lambda random, shape: np.sort(random.integers(0, 41, shape)),
    "columns": lambda random, shape: random.integers(0, 15, shape),
    "pages": lambda random, shape: random.integers(0, 12, shape),
    "lengths": lambda random, shape: random.integers(0, 25, shape),
}
"""Valid values for the parameters of these names."""


def variance():
    m, n = te.var("m"), te.var("n")
    x = te.placeholder((m, n), name="x")
    j, k = te.reduce_axis((0, n), "j"), te.reduce_axis((0, n), "k")
    total = te.compute((m,), lambda i: te.sum(x[i, j], axis=j), name="total")
    y = te.compute((m,), lambda i: te.sum((x[i, k] - total[i] / n) * (x[i, k] - total[i] / n), axis=k), name="y")
    s = te.create_schedule(y.op)
    s[total].split(j, 4)
    s[y].split(y.op.axis[0], 8)
    return s, [x, y]


def pooling():
    m, n = te.var("m"), te.var("n")
    x = te.placeholder((m, n), "int16", name="x")
    k = te.reduce_axis((0, n), "k")
    y = te.compute((m,), lambda i: te.max(x[i, k], axis=k), name="y")
    s = te.create_schedule(y.op)
    outer, inner = s[y].split(y.op.axis[0], 32)
    s[y].bind(outer, te.thread_axis("blockIdx.x"))
    s[y].bind(inner, te.thread_axis("threadIdx.x"))
    return s, [x, y]


def classifier():
    random, graph = np.random.default_rng(0), dt.Graph()
    features = graph.conv2d(graph.input("image", (1, 2, 6, 6)), random.normal(size=(4, 2, 3, 3)), padding=1)
    features = graph.batch_norm(features, *random.uniform(0.5, 2, (4, 4)))
    features = graph.reshape(graph.max_pool2d(graph.relu(features), 2), (1, 36))
    return [graph.module(graph.softmax(graph.matmul(features, random.normal(size=(36, 5)) / 20)))]


EVERYDAY = {name: (lambda text=text: [wb.parse(f"@T.prim_func{text}")], "sm_80") for name, text in KERNELS.items()} | {
    "variance": (variance, "c"),
    "pooling": (pooling, "sm_80"),
    "row sums": (row_sums, "sm_80"),
    "blur": (lambda: blur(12, 40), "sm_80"),
    "classifier": (classifier, "c"),
    "softmax": (lambda: [softmax(4, 100)], "sm_80"),
    "norm": (lambda: [rms_norm(4, 256)], "sm_80"),
    "ampere": (lambda: [matmul(64, 72, 96, tile=(64, 64, 32))], "sm_80"),
    "hopper": (lambda: [matmul(64, 64, 256, tile=(64, 64, 64))], "sm_90"),
    "split": (lambda: [split_k(64, 64, 128, splits=2)], "sm_80"),
    "attention": (lambda: [attention(heads=1, length=100, causal=True)], "sm_80"),
}
