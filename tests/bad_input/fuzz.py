"""Feeds damaged input to each reader, and then uses whatever was accepted. Only `wb.Error` may come out.

python -m tests.bad_input.fuzz ir 0 5000      # a reader, the first seed, and the number of seeds
"""

import collections
import contextlib
import functools
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from importlib.resources import files
from pathlib import Path

import workbench as wb
from tests.bad_input import mutations
from tests.graphs.parameter_files import saved
from workbench import dt, te
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.assets.samples.softmax import softmax
from workbench.assets.samples.split_k import split_k
from workbench.assets.samples.tensor_cores import tensorized_matmul
from workbench.assets.samples.vector_rows import vector_rows
from workbench.debugger.inputs import made_up_arguments
from workbench.simulator import step_limit
from workbench.views.stepper import Page

EDGES = (files("workbench.assets.samples") / "edges.mlir").read_text()
OTHER_OPERATIONS = """!f = !infrt.tensor<X86, NCHW, F32> !i = !infrt.tensor<CUDA, NHWC, I32>
func @main() {
  %a = dt.create_uninit_tensor.f32 [1, 2, 2, 2] -> !f
  dt.fill_tensor_with_constant.f32 (%a : !f) {value=1.5:f32}
  %b = dt.shallow_copy_tensor %a : !f -> !f
  %c = dt.constant() {shape = [2], values = [1.0, 2.0]} -> !f
  %n = dt.batch_norm(%b, %c, %c, %c, %c) {epsilon = 1.0e-5} -> !f
  %p = dt.avg_pool2d(%n) {size = 2, stride = 1, padding = 1} -> !f
  %t = dt.transpose(%p) {axes = [0, 2, 3, 1]} -> !f
  %r = dt.reshape(%t) {shape = [-1, 2]} -> !f
  %m = dt.matmul(%r, %a) -> !f
  %s = dt.softmax(%m) {axis = -1} -> !f
  %k = dt.cast(%s) -> !i
  dt.print_tensor (%k : !i)
  %shape = dt.get_tensor_shape %k : !i -> !ts.shape
  ts.print_shape %shape
  %x = infrt.constant.i32 7
  %y = "infrt.div.i32"(%x, %x) : (i32, i32) -> i32
  "infrt.print.i32"(%y) : (i32) -> ()
  %text = infrt.get_string("hello")
  infrt.print_string(%text)
  infrt.return
}
"""


def _row_sums():
    n = te.var("n")
    A = te.placeholder((n, 40), name="A")
    doubled = te.compute((n, 40), lambda i, j: A[i, j] * 2, name="doubled")
    k = te.reduce_axis((0, 40), "k")
    B = te.compute((n,), lambda i: te.sum(doubled[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    s[doubled].compute_inline()
    _, inner = s[B].split(k, factor=32)
    s[B].bind(B.op.axis[0], te.thread_axis("blockIdx.x"))
    s[B].bind(inner, te.thread_axis("threadIdx.x"))
    return s, [A, B]


def _sliding_rows():
    A = te.placeholder((10, 16), name="A")
    P = te.compute((10, 16), lambda y, x: A[y, x] + 1, name="P")
    C = te.compute((8, 16), lambda y, x: P[y, x] + P[y + 2, x], name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[1], factor=4)
    s[C].vectorize(inner)
    s[C].unroll(outer)
    s[P].compute_at(s[C], C.op.axis[0])
    s[P].store_root()
    return s, [A, C]


def _layer():
    graph = dt.Graph("layer")
    image = graph.input("image", (1, 1, 4, 4))
    return (graph.module(graph.relu(graph.conv2d(image, [[[[1.0, -1.0]]]]) + 1)),)


PROGRAMS = [
    (lambda: blur(8, 8, (2, 4)), "sm_80"),
    (_row_sums, "sm_75"),
    (_sliding_rows, "c"),
    (lambda: tensorized_matmul(64, 64, 32), "sm_80"),
    (lambda: (matmul(32, 32, 48, (32, 32, 16), 32),), "sm_80"),
    (lambda: (matmul(64, 64, 64, (64, 64, 32)),), "sm_90"),
    (lambda: (split_k(16, 16, 32, 2, (16, 16, 16), 32),), "c"),
    (lambda: (softmax(2, 40, (2, 32), 32),), "sm_80"),
    (lambda: (vector_rows(16, 5),), "vector"),
    (_layer, "c"),
]


@functools.cache
def _trace(number):
    program, target = PROGRAMS[number]
    return wb.compile(*program(), target=target)


def _simulate(snapshot):
    """A fault does not end the attempt: the later passes have to cope with a faulty program too."""
    with contextlib.suppress(wb.Error), step_limit(20_000):
        snapshot.run(*made_up_arguments(snapshot.ir.entry))


def ir(random, note):
    trace = _trace(random.randrange(len(PROGRAMS)))
    snapshot = random.choice([trace[0], *(each for each in trace if each.diff)])
    mutate = random.choice([mutations.mutated_lines, mutations.mutated_token, *[mutations.mutated_python] * 4])
    text = mutate(snapshot.text, random)
    note(f"{snapshot.name} for {trace.target}", *set(text.split("\n")) - set(snapshot.text.split("\n")))
    module = wb.parse(text)
    if module != snapshot.ir:
        assert wb.parse(str(module)) == module
        _simulate(wb.compile(module, target=trace.target, passes=[])[0])
        resumed = trace.resume(snapshot.name, text)
        assert isinstance(resumed.source, str)  # which is empty if the program has no effect
        _simulate(resumed[-1])


def mlir(random, note):
    original = random.choice([EDGES, OTHER_OPERATIONS])
    text = random.choice([mutations.mutated_lines, *[mutations.mutated_token] * 5])(original, random)
    note(*set(text.split("\n")) - set(original.split("\n")))
    module = dt.parse(text)
    assert wb.parse(str(module)) == module
    with step_limit(20_000):
        dt.run(dt.parse(dt.write(module)))
    if random.random() < 0.1:
        assert wb.compile(module, target="c").source


def weights(random, note):
    with tempfile.TemporaryDirectory() as folder:
        path = saved(Path(folder), random.choice(["", ".npz", ".safetensors"]))
        file = random.choice(sorted(path.iterdir())) if path.is_dir() else path
        file.write_bytes(mutations.mutated_bytes(file.read_bytes(), random))
        note(file.name)
        dt.Graph().param(path, "conv.w_0")
        dt.Graph().param(path, "counts", precision="I32")


@functools.cache
def _saved_trace(number):
    with tempfile.TemporaryDirectory() as folder:
        return re.search('id="wb-trace">(.*?)</script>', _trace(number).save(Path(folder, "t.html")).read_text())[1]


def load(random, note):
    tree = json.loads(_saved_trace(random.choice([0, 8])))
    mutations.mutate_json(tree, random)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.html")
        path.write_text(f'<script type="application/json" id="wb-trace">{json.dumps(tree)}</script>')
        trace = wb.load(path)
        Page(trace).opening()


READERS = {reader.__name__: reader for reader in (ir, mlir, weights, load)}


def attempt(reader, seed, note=lambda *words: None):
    """Whether the damaged input was accepted all the way."""
    try:
        READERS[reader](random.Random(seed), note)
    except wb.Error as error:
        assert str(error)
        return False
    return True


def _too_slow(*_):
    raise TimeoutError("no answer in 3 s")


def campaign(reader, first, count):
    """Prints each distinct crash once, with its seed and the line that was changed."""
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    signal.signal(signal.SIGVTALRM, _too_slow)
    outcomes, notes = collections.Counter(), []
    for seed in range(first, first + count):
        notes.clear()
        signal.setitimer(signal.ITIMER_VIRTUAL, 3)
        try:
            outcomes["accepted" if attempt(reader, seed, lambda *words: notes.extend(words)) else "refused"] += 1
        except Exception as error:
            ours = [
                frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename
            ]
            places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in ours[-3:]]
            outcomes[kind := f"{type(error).__name__} at {places[-1]}"] += 1
            if outcomes[kind] == 1:
                changed = " | ".join(each.strip()[:200] for each in notes)
                print(f"seed {seed}: {error!r:.130} {' '.join(places)}\n    {changed}", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(dict(outcomes))


if __name__ == "__main__":
    campaign(sys.argv[1], *map(int, sys.argv[2:]))
