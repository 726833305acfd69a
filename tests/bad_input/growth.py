"""Programs of any length, and measures of their cost that are the same on every run."""

import cProfile
import gc
import json
import pstats
import sys
import types

import workbench as wb
from workbench import dt, te


def stages(count, is_attached=False):
    """A chain of stencils. Each is a kernel of its own, or else every other one is computed inside the next."""
    tensors = [te.placeholder((32, 64 + count), name="image")]
    for number in range(1, count + 1):
        last = tensors[-1]
        tensors.append(te.compute((32, 64 + count - number), lambda y, x: last[y, x] + last[y, x + 1], f"s{number}"))  # noqa: B023
    s = te.create_schedule(tensors[-1].op)
    for number in range(count, 0, -2 if is_attached else -1):
        stage = s[tensors[number]]
        outer, inner = stage.split(stage.op.axis[1], factor=32)
        stage.bind(outer, te.thread_axis("blockIdx.x"))
        stage.bind(inner, te.thread_axis("threadIdx.x"))
        if is_attached:
            s[tensors[number - 1]].compute_at(stage, inner)
    return wb.compile(s, [tensors[0], tensors[-1]], target="sm_80")


def attached_stages(count):
    return stages(count, is_attached=True)


def tile_operators(count):
    """One kernel, in which a tile passes through so many rounds of a product, a reduction and a parallel loop."""
    rounds = "".join(
        f"""
        tile{at}, top{at} = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32,), "float32")
        T.copy(w[{at * 32}, 0], b)
        T.gemm(a, b, tile{at}, clear_accum=True)
        T.reduce_max(tile{at}, top{at})
        for i, j in T.Parallel(32, 32):
            a[i, j] = tile{at}[i, j] - top{at}[i]"""
        for at in range(count)
    )
    text = f"""
def rounds(x: T.Tensor((32, 32), "float16"), w: T.Tensor(({count * 32}, 32), "float16")):
    with T.Kernel(1, threads=64):
        a, b = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
        T.copy(x, a){rounds}
        T.copy(a, x)"""
    return wb.compile(wb.parse(text), target="sm_80")


def layers(count):
    """A residual network, as MLIR text."""
    lines = "".join(
        f"""
  %c{at} = dt.conv2d(%x{at}, %w) {{padding = 1}} -> !t
  %s{at} = dt.add(%c{at}, %x{at}) -> !t
  %x{at + 1} = dt.relu(%s{at}) -> !t"""
        for at in range(count)
    )
    text = f"""!t = !infrt.tensor<X86, NHWC, F32>
func @main(%x0: !t, %w: !t) -> !t {{{lines}
  infrt.return %x{count} : !t
}}"""
    return wb.compile(dt.parse(text), [(1, 8, 8, 8), (8, 3, 3, 8)], target="c")


PROGRAMS = {
    "stages": (stages, 4),
    "attached stages": (attached_stages, 4),
    "rounds of tile operators": (tile_operators, 2),
    "residual layers": (layers, 3),
}
"""Each with its usual size."""


def calls(work):
    """The calls of Python functions that `work` makes, which unlike its time are the same on every run."""
    with cProfile.Profile() as profile:
        result = work()
    return sum(count for (file, _, _), (_, count, *_) in pstats.Stats(profile).stats.items() if file != "~"), result


def held_bytes(trace):
    """The objects that the snapshots keep alive, short of the classes and functions that all traces share."""
    seen, pending, total = set(), [trace.records], 0
    while pending:
        each = pending.pop()
        if id(each) not in seen and not isinstance(each, type | types.ModuleType | types.FunctionType):
            seen.add(id(each))
            total += sys.getsizeof(each)
            pending += gc.get_referents(each)
    return total


def payload_bytes(trace):
    """What displaying it sends to the browser, apart from the scripts."""
    stepper = trace.stepper()
    stepper.close()
    return len(json.dumps([stepper.data, stepper.static_view()]))


def counts(program, size):
    def compile_to_source():
        trace = program(size)
        assert trace.source
        return trace

    count, trace = calls(compile_to_source)
    return {"calls": count, "memory": held_bytes(trace), "payload": payload_bytes(trace)}
