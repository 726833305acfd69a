"""Near misses, wrong intrinsics, and the corners of matching."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch
from tests.tensorize.cases import intrinsic
from workbench import te
from workbench import tile as T
from workbench.views.pictures import picture_of

random = np.random.default_rng(0)


def small(*shape):
    return random.integers(-4, 5, shape).astype("float32")


def product_16x8x16():
    a, b, k = (
        te.placeholder((16, 16), "float16", "a"),
        te.placeholder((16, 8), "float16", "b"),
        te.reduce_axis((0, 16), "k"),
    )
    c = te.compute((16, 8), lambda i, j: te.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), k), "c")

    def statements(ins, outs):
        def body():
            for i in range(16):
                for j in range(8):
                    outs[0][i, j] = 0.0
                    for k in range(16):
                        outs[0][i, j] += T.float32(ins[0][i, k]) * T.float32(ins[1][k, j])

        return body

    return te.decl_tensor_intrin(c.op, statements, "product", {a: te.decl_buffer(a.shape, a.dtype, "a", [te.var(), 1])})


def offered(reducer=te.sum, index=lambda i, k: (i, k), dtype="float16", depth=16, scope=None):
    A, B, k = te.placeholder((16, 32), dtype, "A"), te.placeholder((depth, 8), dtype, "B"), te.reduce_axis((0, depth))
    C = te.compute((16, 8), lambda i, j: reducer(A[index(i, k)].astype("float32") * B[k, j].astype("float32"), k), "C")
    s = te.create_schedule(C.op)
    whole, rows = s[C].split(C.op.axis[0], 16)
    if scope:
        s[s.cache_read(A, scope, [C])].compute_at(s[C], whole)
    s[C].tensorize(rows, product_16x8x16())
    return wb.compile(s, [A, B, C], target="sm_80")


def test_the_exact_formula_is_accepted():
    a, b = np.arange(16, dtype="float16")[:, None].repeat(32, 1), np.ones((16, 8), "float16")
    check_every_snapshot(offered(), [a, b], 16 * a[:, :8].astype("float32"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reducer": te.max}, "body_mismatch: `product` has `sum of` where the stage has `max of`"),
        ({"index": lambda i, k: (k, i)}, r"body_mismatch: `product` has `a\[i, k\]` where the stage has `A\[k, i\]`"),
        ({"index": lambda i, k: (i, 2 * k)}, "shape_mismatch: .*length of axis 1 of `a`.* `16`, but it is `31`"),
        ({"index": lambda i, k: (i, 15 - k)}, r"body_mismatch: .*`A\[i, 15 - k\]`"),
        ({"dtype": "float32"}, "dtype_mismatch: .*`float16`, but it is `float32`"),
        ({"depth": 20}, "shape_mismatch: .*`16`, but it is `20`"),
        ({"scope": "shared"}, "scope_mismatch: .*`global`, but it is `shared`"),
    ],
)
@pytest.mark.fault(kind=19)
def test_a_near_miss_is_refused_at_its_first_difference(change, words):
    with pytest.raises(wb.Error, match=words) as refusal:
        offered(**change)
    assert "tensorize(rows" in refusal.value.span.text
    picture = picture_of(refusal.value.figure)
    if words.startswith("body"):
        assert picture["svg"].count("differs") == 2
    else:
        assert picture["rows"][-1]["tone"] == "bad"


def matrix_times_vector(intrin, swapped=False, depth=64):
    W, x, k = te.placeholder((32, depth), name="W"), te.placeholder((depth,), name="x"), te.reduce_axis((0, depth))
    y = te.compute((32,), lambda i: te.sum(x[k] * W[i, k] if swapped else W[i, k] * x[k], k), "y")
    s = te.create_schedule(y.op)
    _, step, inner, _ = s[y].tile(y.op.axis[0], k, 16, 16)
    s[y].tensorize(inner, intrin)
    return s, [W, x, y], step


def test_swapped_operands_are_pointed_out():
    with pytest.raises(wb.Error, match=r"`w` with `x`, `x` with `W`\), so swapping"):
        wb.compile(*matrix_times_vector(intrinsic("gemv16x16"), swapped=True)[:2])


def test_a_reduction_loop_of_one_iteration_still_counts():
    trace = wb.compile(*matrix_times_vector(intrinsic("gemv16x16"), depth=16)[:2], target="c")
    assert "gemv16x16.reduce_init" in trace["tensorize"].text
    assert "gemv16x16.body" not in trace["tensorize"].text


@pytest.mark.parametrize("name", ["gemv16x16", "gemv16x16_no_init"])
def test_a_guard_on_the_reduction_needs_an_init(name):
    s, args, step = matrix_times_vector(intrinsic(name))
    s[args[-1]].split(step, 3)
    # The guard that the split leaves speaks of the outer loops alone.
    if name == "gemv16x16":
        w, x = small(32, 64), small(64)
        check_every_snapshot(wb.compile(s, args, target="c"), [w, x], w @ x)
    else:
        with pytest.raises(wb.Error, match="guarded_first_step"):
            wb.compile(s, args, target="c")


def test_a_stage_takes_one_intrinsic():
    s, args, step = matrix_times_vector(intrinsic("gemv16x16"))
    with pytest.raises(wb.Error, match="nested_tensorize"):
        s[args[-1]].tensorize(step, intrinsic("gemv16x16"))


def gemv_with(mistake):
    w, x, r = te.placeholder((16, 16), name="w"), te.placeholder((16,), name="x"), te.reduce_axis((0, 16), "r")
    y = te.compute((16,), lambda a: te.sum(w[a, r] * x[r], r), "y")

    def statements(ins, outs):
        (matrix, vector), (total,) = ins, outs
        pitch = 16 if mistake == "ignores the stride" else matrix.strides[0]

        def init():
            for a in range(16):
                total[a] = 1.0 if mistake == "starts at 1" else 0.0

        def update():
            for a in range(16):
                for r in range(15 if mistake == "drops a term" else 16):
                    total[a] += matrix.flat[a * pitch + r] * vector[r]

        return None, init, update

    return te.decl_tensor_intrin(y.op, statements, "gemv", {w: te.decl_buffer(w.shape, strides=[te.var("ld"), 1])})


@pytest.mark.parametrize("mistake", [None, "ignores the stride", "starts at 1", "drops a term"])
def test_verify_catches_a_wrongly_written_intrinsic(mistake):
    report = wb.compile(*matrix_times_vector(gemv_with(mistake))[:2], target="c").verify()
    assert (report.ok, report.first_bad) == ((False, "tensorize") if mistake else (True, None))


def test_a_demand_on_a_run_time_size_is_asserted():
    n = te.var("n")
    X, Y = te.placeholder((3, n), name="X"), te.placeholder((3, n), name="Y")
    Z = te.compute((3, n), lambda i, j: X[i, j] + Y[i, j], "Z")
    s = te.create_schedule(Z.op)
    s[Z].tensorize(Z.op.axis[1], intrinsic("vadd16"))
    trace, x = wb.compile(s, [X, Y, Z], target="c"), small(3, 16)
    check_every_snapshot(trace, [x, x], 2 * x)
    check_launch(trace, [x, x], 2 * x)
    for call in (trace.run, trace.launch):
        with pytest.raises(wb.Error, match=r"shape_mismatch: .* n = 20"):
            call(*np.zeros((3, 3, 20), "float32"))


def test_a_flexible_length_can_be_a_run_time_size():
    n = te.var("n")
    X = te.placeholder((3, n), name="X")
    Z = te.compute((3, n), lambda i: intrinsic("vadd_any_length")(X[i, :], X[2 - i, :]), "Z")
    x = small(3, 7)
    check_every_snapshot(wb.compile(te.create_schedule(Z.op), [X, Z], target="c"), [x], x + x[::-1])


def test_fused_loops_in_the_scope_are_taken_apart():
    A = te.placeholder((5, 5), name="A")
    B = te.compute((9, 9), lambda i, j: A[j // 3 + i % 3, j % 3 + i // 3], "B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(s[B].fuse(*B.op.axis), 27)[0], intrinsic("shuffle9x9"))
    a, (i, j) = small(5, 5), np.indices((9, 9))
    check_every_snapshot(wb.compile(s, [A, B], target="c"), [a], a[j // 3 + i % 3, j % 3 + i // 3])


def test_scalars_follow_the_axes_through_a_schedule():
    A = te.placeholder((6, 8), name="A")
    by_schedule = te.compute((6, 8), lambda i, j: A[i, j] * (i * i) + 3, "B")
    by_call = te.compute((6, 8), lambda i: intrinsic("scale_shift")(i * i, A[i, 0:8], 3), "B")
    a = small(6, 8)
    for B in (by_schedule, by_call):
        s, i = te.create_schedule(B.op), B.op.axis[0]
        s[B].reorder(*s[B].split(i, 4)[::-1])
        if B is by_schedule:
            s[B].tensorize(B.op.axis[1], intrinsic("scale_shift"), i * i, 3)
        check_every_snapshot(
            wb.compile(s, [A, B], target="c"), [a], a * np.arange(6, dtype="float32")[:, None] ** 2 + 3
        )


def test_a_call_binds_the_buffer_that_compute_at_has_shrunk():
    A = te.placeholder((20, 20), name="A")
    B = te.compute((20, 20), lambda i, j: A[i, j] * 2, "B")
    x = te.placeholder((3, 20), name="x")
    out = te.compute((20,), lambda j: x[0, j] - x[2, j], "out")

    def statements(ins, outs):
        def body():
            for j in range(20):
                outs[0][j] = ins[0].flat[j] - ins[0].flat[40 + j]

        return body

    difference = te.decl_tensor_intrin(out.op, statements, binds={x: te.decl_buffer(x.shape, scope="local")})
    C = te.compute((8, 20), lambda i: difference(B[i + 1 : i + 4, :]), "C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[0])
    a = small(20, 20)
    check_every_snapshot(wb.compile(s, [A, C], target="c"), [a], 2 * (a[1:9] - a[3:11]))


def test_a_region_must_survive_compute_at():
    A = te.placeholder((20, 20), name="A")
    B = te.compute((20, 20), lambda i, j: A[i, j] * 2, "B")
    x = te.placeholder((4, 20), name="x")
    row = te.compute((20,), lambda j: x[0, j], "row")

    def statements(ins, outs):
        def body():
            for j in range(20):
                outs[0][j] = ins[0][0, j]

        return body

    first_row = te.decl_tensor_intrin(row.op, statements, binds={x: te.decl_buffer(x.shape, scope="local")})
    C = te.compute((8, 20), lambda i: first_row(B[i : i + 4, :]), "C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[0])
    with pytest.raises(wb.Error, match=r"out_of_region: .* not inside a shape of 1 × 20"):
        wb.compile(s, [A, C], target="c")


def test_one_step_of_a_scan():
    X, state = te.placeholder((5, 16), name="X"), te.placeholder((5, 16), name="state")
    init = te.compute((1, 16), lambda t, i: X[0, i], "init")
    update = te.compute((5, 16), lambda t, i: state[t - 1, i] + X[t, i], "update")
    sums = te.scan(init, update, state, inputs=[X])
    s = te.create_schedule(sums.op)
    s[update].tensorize(update.op.axis[1], intrinsic("vadd16"))
    x = small(5, 16)
    check_every_snapshot(wb.compile(s, [X, sums], target="c"), [x], x.cumsum(0))


def test_an_intrinsic_can_have_two_outputs():
    def pair(source, shape):
        return te.compute(shape, lambda i: (source[i] + 1.0, source[i] * 2.0), "pair")

    def statements(ins, outs):
        def body():
            for i in range(4):
                outs[0][i], outs[1][i] = ins[0][i] + 1.0, ins[0][i] * 2.0

        return body

    both = te.decl_tensor_intrin(pair(te.placeholder((4,)), (4,))[0].op, statements)
    X = te.placeholder((12,), name="X")
    first, second = pair(X, (12,))
    s = te.create_schedule(first.op)
    s[first].tensorize(s[first].split(first.op.axis[0], 4)[1], both)
    x, results = small(12), np.zeros((2, 12), "float32")
    wb.compile(s, [X, first, second], target="c").run(x, *results)
    np.testing.assert_array_equal(results, [x + 1, x * 2])


def test_bad_declarations():
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda i: x[i] + 1.0, "y")

    def overwrites_its_input(ins, outs):
        def body():
            ins[0][0] = 0.0

        return body

    for op, fcompute, binds, words in [
        (x.op, overwrites_its_input, {}, "one te.compute over placeholders"),
        (te.compute((4,), lambda i: y[i]).op, overwrites_its_input, {}, "one te.compute over placeholders"),
        (y.op, overwrites_its_input, {}, "writes its input `x`"),
        (y.op, overwrites_its_input, {x: te.decl_buffer((8,))}, "but its buffer is 8 float32"),
        (y.op, overwrites_its_input, {te.placeholder((4,)): te.decl_buffer((4,))}, "some of x, y"),
        (y.op, lambda ins, outs: 3, {}, "returns a function"),
    ]:
        with pytest.raises(wb.Error, match=f"bad_declaration: .*{words}"):
            te.decl_tensor_intrin(op, fcompute, binds=binds)
