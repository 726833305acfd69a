"""Every sample, at every snapshot, against NumPy; then its CUDA, built and run."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, needs_gpu, needs_nvrtc
from workbench.assets.samples.blur import blur
from workbench.assets.samples.matmul import matmul
from workbench.assets.samples.transpose import transpose

random = np.random.default_rng(0)


def blur_case(height, width, tile=(8, 32)):
    image = random.standard_normal((height + 2, width + 2), np.float32)
    expected = sum(image[y : y + height, x : x + width].astype(float) for y in range(3) for x in range(3)) / 9
    return blur(height, width, tile), [image], expected.astype(np.float32), 1e-6


def matmul_case(m, n, k, dtype=np.float16, **options):
    a, b = random.integers(-3, 4, (m, k)), random.integers(-3, 4, (k, n))
    program = matmul(m, n, k, dtype=np.dtype(dtype).name, **options)
    return (program,), [a.astype(dtype), b.astype(dtype)], (a @ b).astype(dtype), 0


def transpose_case(m, n):
    x = random.standard_normal((m, n), np.float32)
    return (transpose(m, n),), [x], x.T.copy(), 0


CASES = {
    "blur": lambda: blur_case(64, 64),
    "blur, ragged": lambda: blur_case(61, 70),
    "blur, smaller than a tile": lambda: blur_case(5, 20),
    "blur, one pixel": lambda: blur_case(1, 1),
    "blur, odd tiles": lambda: blur_case(40, 33, (3, 7)),
    "matmul": lambda: matmul_case(256, 256, 256),
    "matmul, ragged": lambda: matmul_case(100, 136, 72),
    "matmul, odd": lambda: matmul_case(33, 45, 67),
    "matmul, bfloat16": lambda: matmul_case(64, 64, 64, ml_dtypes.bfloat16, tile=(64, 64, 64)),
    "matmul, one warp": lambda: matmul_case(32, 48, 32, tile=(16, 24, 16), threads=32),
    "matmul, over 48 KB": lambda: matmul_case(128, 128, 128, tile=(128, 128, 64), threads=256),
    "transpose": lambda: transpose_case(128, 96),
    "transpose, ragged": lambda: transpose_case(37, 50),
}
every_case = pytest.mark.parametrize("name", CASES)


@every_case
def test_every_snapshot_agrees_with_numpy_and_parses_back(name):
    program, inputs, expected, tolerance = CASES[name]()
    check_every_snapshot(wb.compile(*program, target="sm_80"), inputs, expected, tolerance)


@every_case
def test_the_cuda_text_agrees_with_numpy(name, emulated_gpu):
    program, inputs, expected, tolerance = CASES[name]()
    check_launch(wb.compile(*program, target="sm_80"), inputs, expected, tolerance)


@needs_nvrtc
@every_case
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_nvrtc_builds_it_without_headers_or_spills(name, target):
    trace = wb.compile(*CASES[name]()[0], target=target)
    build = trace.build()
    assert "#include" not in trace.source
    assert 0 < build.registers <= 255
    assert build.spilled_bytes == 0
    assert "0 bytes stack frame" in build.log


@needs_gpu
@every_case
def test_a_real_gpu_agrees_with_numpy(name):
    program, inputs, expected, tolerance = CASES[name]()
    check_launch(wb.compile(*program), inputs, expected, tolerance)


@needs_nvrtc
def test_the_matmul_builds_for_a_t4():
    program, inputs, expected, _ = matmul_case(128, 128, 64)
    trace = wb.compile(*program, target="sm_75")
    check_every_snapshot(trace, inputs, expected)
    assert "m16n8k8" in trace.source
    assert trace.build().shared_bytes == 32768
