"""Kernels that are bound by memory must use it as a copy does: once, 16 bytes at a time, and from many warps."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.support import check_every_snapshot, check_launch, kernel, needs_nvrtc
from workbench.assets.samples.rms_norm import rms_norm
from workbench.assets.samples.softmax import resident_softmax
from workbench.assets.samples.transpose import swizzled_transpose
from workbench.backends.machine_code import sass
from workbench.ir.analysis.occupancy import occupancy

KERNELS = {
    # The program, its threads, the bytes that one block reads, and the most instructions for each 16 of them.
    "softmax": (lambda: resident_softmax(2, 4096), 128, 8192, 100),
    "rms norm": (lambda: rms_norm(2, 4096, rows=1, dtype="float16"), 128, 2 * 8192, 35),
    "transpose": (lambda: swizzled_transpose(128, 128), 256, 16384, 25),
}


@needs_nvrtc
@pytest.mark.parametrize("name", KERNELS)
def test_the_machine_code_moves_each_byte_once_in_wide_accesses(name):
    program, threads, bytes_read, budget = KERNELS[name]
    trace = wb.compile(program(), target="sm_90")
    opcodes = re.findall(r"\*/ (?:@\S+ )?(?!NOP)([A-Z][\w.]*)", "\n".join(line.text for line in sass(trace.program)))
    loads, stores = ([each for each in opcodes if each.startswith(kind)] for kind in ("LDG", "STG"))
    assert all(".128" in each for each in loads + stores)
    assert len(loads) * 16 * threads == bytes_read
    assert len(opcodes) <= budget * len(loads)
    build = trace.build()
    assert "0 bytes stack frame, 0 bytes spill stores" in build.log
    assert occupancy(trace[0].ir.target, threads, build.shared_bytes, build.registers).fraction >= 0.5
    accesses = [line for line in repr(trace.profile()).splitlines() if "sectors" in line or "wavefronts" in line]
    assert accesses
    assert not [line for line in accesses if "-way" in line or ("sectors" in line and "100% coalesced" not in line)]


def test_they_are_right_also_at_ragged_edges(emulated_gpu):
    x = np.float16(np.random.default_rng(0).standard_normal((3, 520)) * 9)
    powers = np.exp(np.float64(x) - x.max(axis=1, keepdims=True))
    normed = x / np.sqrt((np.float64(x) ** 2).mean(axis=1, keepdims=True) + 1e-6) * x[0]
    image = np.arange(40 * 68, dtype=np.float32).reshape(40, 68)
    for program, inputs, expected in [
        (resident_softmax(3, 520, rows=2, threads=32), [x], np.float16(powers / powers.sum(axis=1, keepdims=True))),
        (rms_norm(3, 520, threads=32, dtype="float16"), [x, x[0]], np.float16(normed)),
        (swizzled_transpose(40, 68, threads=64), [image], image.T),
    ]:
        trace = wb.compile(program, target="sm_80")
        for check in (check_every_snapshot, check_launch):
            check(trace, inputs, expected, 1e-3 if expected.dtype == np.float16 else 0)


@pytest.mark.parametrize(("stored", "run"), [("float16", 8), ("float32", 4)])
def test_the_widest_elements_in_memory_decide_how_a_fragment_is_dealt_out(stored, run):
    body = 'f = T.alloc_fragment(1024, "float32")\nT.copy(x, f)\nT.copy(f, y)'
    trace = wb.compile(kernel({"x": "1024, 'float16'", "y": f"1024, '{stored}'"}, body), target="sm_80")
    assert f"{run} neighbours at a time" in trace["infer_layouts"].steps[0].why
