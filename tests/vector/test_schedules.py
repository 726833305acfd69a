"""The vector unit from the schedule language."""

import numpy as np

import workbench as wb
from tests.support import check_every_snapshot
from workbench import te
from workbench import tile as T


def repeat_rows(rows, tile=None):
    X = te.placeholder((rows,), "float16", "X")
    B = te.compute((rows,), lambda i: X[i], "B")
    A = te.compute((rows, 5), lambda i, j: B[i], "A")
    C = te.compute((rows, 5), lambda i, j: A[i, j] + 1, "C")
    Y = te.compute((rows, 5), lambda i, j: C[i, j], "Y")
    s = te.create_schedule(Y.op)
    outer, inner = s[Y].split(Y.op.axis[0], tile) if tile else (None, Y.op.axis[0])
    s[Y].pragma(inner, "emit_insn", "dma_copy")
    for tensor, label in ((B, "dma_copy"), (A, "dma_copy"), (C, "vec_single_adds")):
        s[tensor].set_scope("ub")
        s[tensor].pragma(tensor.op.axis[0], label)
        if tile:
            s[tensor].compute_at(s[Y], outer)
    trace, x = wb.compile(s, [X, Y], target="vector"), np.arange(rows, dtype="float16")
    check_every_snapshot(trace, [x], x[:, None].repeat(5, 1) + 1)
    return trace, trace.run(x, np.empty((rows, 5), "float16")).counters


def test_it_costs_the_same_as_in_the_tile_language():
    trace, counters = repeat_rows(32)
    assert "opt_broadcast" in trace["optimize_pragma"].text
    assert counters["instructions"] == 70


def test_tiles_with_a_ragged_end():
    _, counters = repeat_rows(40, tile=16)
    assert (counters["dma"], counters["dup"], counters.get("scalar")) == (6, 40, None)


def test_an_intrinsic_whose_statement_is_a_region():
    x = te.placeholder((64,), name="x")
    y = te.compute((64,), lambda i: x[i] * 2.0, "y")

    def statements(ins, outs):
        def body():
            with T.pragma("vadd"):
                for i in range(64):
                    outs[0][i] = ins[0][i] + ins[0][i]

        return body

    double = te.decl_tensor_intrin(y.op, statements, default_buffer_params={"scope": "ub", "offset_factor": 8})
    X = te.placeholder((128,), name="X")
    Y = te.compute((128,), lambda i: X[i] * 2, "Y")
    s = te.create_schedule(Y.op)
    source, result = s.cache_read(X, "ub", [Y]), s.cache_write(Y, "ub")
    s[result].tensorize(s[result].split(result.op.axis[0], 64)[1], double)
    for copy in (source, Y):
        s[copy].pragma(s[copy].op.axis[0], "dma_copy")
    trace, values = wb.compile(s, [X, Y], target="vector"), np.arange(128, dtype="float32")
    check_every_snapshot(trace, [values], 2 * values)
    assert trace.run(values, np.empty_like(values)).counters["vec"] == 2
