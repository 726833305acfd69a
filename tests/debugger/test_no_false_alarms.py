"""`verify` blames nothing in a correct program."""

import importlib
import pkgutil

import numpy as np
import pytest

import workbench as wb
from tests.debugger.programs import PROGRAMS, as_arguments
from workbench.assets import samples
from workbench.assets.samples.tensor_cores import tensorized_matmul

SMALLER = {
    "attention": {"heads": 1, "length": 128},
    "matmul": {"M": 128, "N": 136, "K": 104},
    "split_k": {"M": 64, "N": 64},
}
MODULES = {
    each.name: importlib.import_module(f"{samples.__name__}.{each.name}")
    for each in pkgutil.iter_modules(samples.__path__)
}
SAMPLES = {
    name: getattr(module, name) for name, module in MODULES.items() if hasattr(module, name) and name != "vector_rows"
}
"""Those for a GPU that are named as their file is. The others have tests of their own."""


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_a_sample_is_not_blamed(name, target):
    verdict = wb.compile(*as_arguments(SAMPLES[name](**SMALLER.get(name, {}))), target=target).verify()
    assert verdict.ok and verdict.checked.startswith("all "), verdict


def test_a_tensorized_schedule_is_not_blamed():
    verdict = wb.compile(*tensorized_matmul(128, 128, 64), target="sm_80").verify()
    assert verdict.ok, verdict


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_programs_in_which_bugs_are_planted_are_right_without_them(name):
    build, target = PROGRAMS[name]
    verdict = wb.compile(*build(), target=target).verify()
    assert verdict.ok and verdict.checked.startswith("all "), verdict


def test_terms_that_cancel_exactly_until_a_batch_norm_is_folded_into_their_weights():
    text = """T.module(version=2, target="c")
@T.prim_func
def f(x: T.Tensor((1, 3, 1, 1), "float32"), y: T.Tensor((1, 1, 1, 1), "float32")):
    T.dt_func("f")
    image = T.dt_input(x, type="X86 NCHW F32")
    weights = T.dt_constant((1, 3, 1, 1), "f32[7.0, -2.0, -5.0]", type="X86 NCHW F32")
    sums = T.dt_conv2d(image, weights, stride=(1, 1), padding=(0, 0), type="X86 NCHW F32")
    some = T.dt_constant((1,), "f32[0.75]", type="X86 NCHW F32")
    none = T.dt_constant((1,), "f32[0.0]", type="X86 NCHW F32")
    normal = T.dt_batch_norm(sums, some, none, none, some, type="X86 NCHW F32")
    T.dt_output(normal, y)
"""
    trace = wb.compile(wb.parse(text), target="c")
    x, y = np.full((1, 3, 1, 1), 12800, "float32"), np.zeros((1, 1, 1, 1), "float32")
    assert trace.verify(x, y).ok
    trace.run(x, y)
    assert 0 < abs(y.item()) < 0.05
