import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.ir.expr import Binary
from workbench.ir.rewrite import rewrite


@pytest.fixture(scope="module")
def trace():
    return wb.compile(*blur(8, 32))


def arrays():
    return np.ones((10, 34), np.float32), np.zeros((8, 32), np.float32)


def test_snapshots_are_found_by_position_and_by_name(trace):
    names = [snapshot.name for snapshot in trace]
    assert names[0] == "input"
    assert len(set(names)) == len(trace)
    assert trace["compute_at"].ir is trace[names.index("compute_at")].ir
    assert str(trace[-1].ir) == trace[-1].text
    with pytest.raises(wb.Error, match="compute_at, which is the nearest"):
        trace["computeat"]


def test_every_pass_explains_itself():
    assert all(len(each.doc.split()) > 30 for each in wb.pipeline("sm_80"))


def test_each_directive_is_a_step(trace):
    titles = " ".join(step.title for snapshot in trace for step in snapshot.steps)
    assert [titles.count(f"T.{name}(") for name in ("tile", "bind", "compute_at")] == [1, 3, 1]


def test_the_ir_after_each_step_runs(trace):
    for step in (step for snapshot in trace for step in snapshot.steps if step.ir):
        image, output = arrays()
        wb.compile(step.ir, passes=[])[0].run(image, output)
        assert (output == 1).all()


def test_any_snapshots_text_compiles_to_the_same_cuda():
    for trace in (wb.compile(*blur(61, 70), target="sm_80"), wb.compile(matmul(), target="sm_80")):
        for snapshot in trace:
            later = [
                each for each in wb.pipeline("sm_80") if each.name in [s.name for s in trace[snapshot._index + 1 :]]
            ]
            assert wb.compile(wb.parse(snapshot.text), target="sm_80", passes=later)[-1].ir == trace[-1].ir


def test_a_users_pass_gets_a_snapshot_and_a_diff():
    @wb.compiler_pass
    def times_instead(module):
        """Multiply where the program divides."""
        return rewrite(
            module, lambda n: Binary("*", n.left, n.right) if isinstance(n, Binary) and n.op == "/" else None
        )

    trace = wb.compile(*blur(8, 32), passes=[times_instead, *wb.pipeline(), times_instead])
    assert (trace[1].name, trace[-1].name) == ("times_instead", "times_instead_1")
    assert (trace[1].diff.added, trace[1].diff.removed) == (1, 1)
    image, output = arrays()
    trace.run(image, output)
    assert (output == 81).all()


def test_a_refusal_carries_the_snapshots_before_it():
    with pytest.raises(wb.Error, match=r"262,144 bytes of shared memory on sm_75 .* limit is 65,536") as refusal:
        wb.compile(matmul(tile=(256, 256, 256), threads=512), target="sm_75")
    assert "T.alloc_shared" in str(refusal.value)
    assert refusal.value.trace[-1].name == "vectorize"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wb.compile(matmul(), target="sm_08"), "Unknown target 'sm_08'"),
        (lambda: wb.compile(matmul(), disable_tma=True), "disable_tma_lower, which is the nearest"),
        (lambda: wb.compile(matmul), "function is not a program"),
        (lambda: wb.compile(blur()[0]), "list of its inputs and outputs"),
        (lambda: wb.compile(matmul(), passes=[print]), "is not a pass"),
        (lambda: wb.show(3), "no picture of this int"),
    ],
)
def test_a_bad_call_names_the_users_line(call, message):
    with pytest.raises(wb.Error, match=message) as refusal:
        call()
    assert "test_trace.py" in str(refusal.value)
    assert "(lambda: wb." in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x,), r"blur\(image, blur\) takes 2 arguments, but was given 1"),
        (lambda x, y: (y, x), r"`image` must have shape \(10, 34\), but has shape \(8, 32\)"),
        (lambda x, y: (x.astype(float), y), "`image` must be float32, but is float64"),
        (lambda x, y: (x.tolist(), y), "must be a NumPy, CuPy or PyTorch array, not a list"),
        (lambda x, y: (x, x[1:9, 1:33]), "`image` and `blur` share memory"),
        (lambda x, y: (x, np.broadcast_to(y, y.shape)), "read-only"),
    ],
)
@pytest.mark.parametrize("how", ["run", "launch"])
def test_wrong_arguments_are_refused(trace, change, message, how):
    with pytest.raises(wb.Error, match=message) as refusal:
        getattr(trace, how)(*change(*arrays()))
    assert "getattr(trace, how)" in str(refusal.value)


def test_views_are_read_and_written_in_place(trace):
    image, whole = np.arange(340, dtype=np.float32).reshape(34, 10).T, np.zeros((8, 64), np.float32)
    trace.run(image, whole[::-1, ::2])
    np.testing.assert_array_equal(whole[::-1, ::2], image[1:-1, 1:-1])
    assert not whole[:, 1::2].any()


def test_pytorch_tensors_are_written_in_place():
    torch = pytest.importorskip("torch")
    a, b, c = (torch.randint(-2, 3, (64, 64)).bfloat16() for _ in range(3))
    wb.compile(matmul(64, 64, 64, dtype="bfloat16")).run(a.requires_grad_(), b.T, c)
    assert torch.equal(c, a @ b.T)


def test_compiling_imports_no_widget_library():
    program = """
import sys, workbench as wb
from workbench.assets.samples.blur import blur
wb.compile(*blur()).source
assert not {"anywidget", "ipywidgets", "traitlets", "graphviz", "pygments", "cupy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
