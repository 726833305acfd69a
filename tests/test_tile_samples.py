"""The samples beyond the plain matrix product: at every snapshot against NumPy, as CUDA text, and built."""

import numpy as np
import pytest

import workbench as wb
from tests.sample_cases import attention_case, numpy_softmax, random
from tests.support import assert_close, check_every_snapshot, check_launch, needs_nvrtc
from workbench.assets.samples.attention import attention
from workbench.assets.samples.gemv import gemv
from workbench.assets.samples.rms_norm import rms_norm
from workbench.assets.samples.softmax import softmax
from workbench.assets.samples.split_k import split_k


def gemv_case(m, k):
    a, x = random.integers(-2, 3, (m, k)), random.integers(-2, 3, k)
    return gemv(m, k), [np.float16(a), np.float16(x)], np.float16(a @ x), 0


def softmax_case(x, **options):
    return softmax(*x.shape, **options), [np.float32(x)], np.float32(numpy_softmax(x)), 1e-6


def rms_norm_case(m, n):
    x, weight = random.standard_normal((m, n), np.float32), random.standard_normal(n, np.float32)
    expected = x / np.sqrt((np.float64(x) ** 2).mean(axis=1, keepdims=True) + 1e-6) * weight
    return rms_norm(m, n), [x, weight], np.float32(expected), 1e-5


CASES = {
    "attention": lambda: attention_case(128),
    "attention, causal and ragged": lambda: attention_case(150, causal=True),
    "attention, default policy": lambda: attention_case(100, policy="Square"),
    "gemv": lambda: gemv_case(16, 512),
    "gemv, ragged": lambda: gemv_case(13, 301),
    "softmax, ragged": lambda: softmax_case(np.float32(random.standard_normal((6, 300)) * 9)),
    "softmax, starting at -inf": lambda: softmax_case(np.array([[-np.inf, -np.inf, -200, -200]]), tile=(1, 2)),
    "rms norm": lambda: rms_norm_case(4, 1024),
    "rms norm, ragged": lambda: rms_norm_case(5, 300),
}


@pytest.mark.parametrize("name", CASES)
def test_every_snapshot_and_the_cuda_text_agree_with_numpy(name, emulated_gpu):
    program, inputs, expected, tolerance = CASES[name]()
    trace = wb.compile(program, target="sm_80")
    check_every_snapshot(trace, inputs, expected, tolerance)
    check_launch(trace, inputs, expected, tolerance)


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_attention_on_the_other_targets(target):
    program, inputs, expected, tolerance = attention_case(150, 64, causal=True)
    output = np.zeros_like(expected)
    wb.compile(program, target=target).run(*inputs, output)
    assert_close(output, expected, tolerance)


def test_split_k_adds_each_product_once(emulated_gpu):
    a, b = random.integers(-3, 4, (70, 200)), random.integers(-3, 4, (200, 72))
    trace = wb.compile(split_k(70, 72, 200, splits=3), target="sm_80")
    for run in (trace[0].run, trace["lower_ops"].run, trace.run, trace.launch):
        c = np.ones((70, 72), np.float32)
        run(np.float16(a), np.float16(b), c)
        assert_close(c, a @ b + 1)


@needs_nvrtc
@pytest.mark.parametrize("sample", [attention, gemv, rms_norm, softmax, split_k])
@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_it_builds_and_keeps_its_fragments_in_registers(sample, target):
    build = wb.compile(sample(), target=target).build()
    assert build.spilled_bytes == 0
    assert "0 bytes stack frame" in build.log
