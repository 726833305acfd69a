"""`@wb.jit` on the arrays of PyTorch and CuPy."""

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot
from workbench import tile as T
from workbench.backends import device

X = np.arange(200, dtype=np.float32).reshape(2, 100) % 7


def doubling(x):
    m, n = T.const("m, n")
    x: T.Tensor((m, n), x.dtype)
    y = T.empty((m, n), x.dtype)
    with T.Kernel(m, threads=64) as row:
        for i in T.Parallel(n):
            y[row, i] = x[row, i] * 2
    return y


def comparing(dtype):
    rows = T.dynamic("rows")

    @T.prim_func
    def compare(
        above: T.Tensor((rows, 100), "bool"), by: T.int32, x: T.Tensor((rows, 100), dtype), y: T.Tensor(100, dtype)
    ):
        with T.Kernel(rows, threads=64) as row:
            for i in T.Parallel(100):
                above[row, i] = x[row, i] > by
                T.atomic_add(y[i], x[row, i])

    return compare


@pytest.fixture(params=["simulator", "gpu"])
def ran(request, monkeypatch):
    """The name of the class that `last_run` must have."""
    if request.param == "gpu":
        request.getfixturevalue("emulated_gpu")
        return "Launch"
    monkeypatch.setattr(device, "attached", lambda index=0: None)
    return "Run"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64"])
def test_tensors_come_back_as_tensors(dtype, ran):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X).to(getattr(torch, dtype))
    doubled, kernel = wb.jit(doubling)(x), wb.jit(comparing, out_idx=[0, -1])(dtype)
    above, sums = kernel(3, x)
    assert type(kernel.last_run).__name__ == ran
    assert (doubled.dtype, above.dtype, sums.dtype) == (x.dtype, torch.bool, x.dtype)
    assert (doubled.tolist(), above.tolist(), sums.tolist()) == ((X * 2).tolist(), (X > 3).tolist(), X.sum(0).tolist())


def test_views_and_tensors_with_gradients(ran):
    torch = pytest.importorskip("torch")
    double = wb.jit(doubling)
    assert double(torch.nn.Parameter(torch.tensor(X)).T).tolist() == (X.T * 2).tolist()
    check_every_snapshot(double.trace, [torch.tensor(X).T], X.T * 2)
    sums = torch.ones(200)
    wb.jit(comparing, out_idx=0)("float32")(3, torch.tensor(X), sums[::2])
    np.testing.assert_array_equal(sums.reshape(100, 2).T, [X.sum(0) + 1, np.ones(100)])


def test_a_tensor_that_cannot_be_used_is_refused_by_name():
    torch = pytest.importorskip("torch")
    kernel = wb.jit(comparing, out_idx=[0, -1])("float32")
    with pytest.raises(wb.Error, match="`x` must be float32, but is float64"):
        kernel(3, torch.tensor(X).double())
    for unusable in (torch.tensor(X).to_sparse(), torch.tensor(X).to("meta"), torch.tensor(X).to(torch.float8_e5m2)):
        with pytest.raises(wb.Error, match="`x`"):
            kernel(3, unusable)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_cupy_arrays_come_back_on_the_device(dtype, emulated_gpu):
    import cupy

    x, double = cupy.asarray(X.astype(dtype)), wb.jit(doubling)
    results = double(x), *wb.jit(comparing, out_idx=[0, -1])(dtype)(3, x)
    for got, expected in zip(results, (X.astype(dtype) * 2, X > 3, X.sum(0).astype(dtype)), strict=True):
        assert isinstance(got, cupy.ndarray)
        np.testing.assert_array_equal(got.get(), expected, strict=True)
    check_every_snapshot(double.trace, [x], X.astype(dtype) * 2)
