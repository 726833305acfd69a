"""The expected values come from the occupancy calculator that NVIDIA ships as a header."""

import itertools
import shutil
import subprocess

import pytest

from tests.support import needs_nvrtc
from workbench.ir.analysis.occupancy import occupancy
from workbench.ir.target import TARGETS

CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  int capability, warps, most_shared, threads, shared, registers;
  while (scanf("%d %d %d %d %d %d", &capability, &warps, &most_shared, &threads, &shared, &registers) == 6) {
    cudaOccDeviceProp gpu;
    gpu.computeMajor = capability / 10, gpu.computeMinor = capability % 10, gpu.numSms = 1, gpu.warpSize = 32;
    gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = warps * 32;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.reservedSharedMemPerBlock = capability >= 80 ? 1024 : 0;
    gpu.sharedMemPerBlock = 49152, gpu.sharedMemPerBlockOptin = most_shared;
    gpu.sharedMemPerMultiprocessor = most_shared + gpu.reservedSharedMemPerBlock;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = threads, kernel.numRegs = registers;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = most_shared;
    cudaOccDeviceState state;
    cudaOccResult result;
    int status = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared);
    printf("%d\\n", status ? -status : result.activeBlocksPerMultiprocessor);
  }
}
"""


@needs_nvrtc
@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
def test_resident_blocks_agree_with_nvidias_calculator(tmp_path):
    from cuda.pathfinder import find_nvidia_header_directory

    program = tmp_path / "calculator"
    command = ["g++", "-x", "c++", "-", "-I", find_nvidia_header_directory("cudart"), "-o", program]
    subprocess.run(command, input=CALCULATOR, text=True, check=True)
    gpus = [target for target in TARGETS.values() if target.kind == "gpu"]
    cases = list(
        itertools.product(gpus, [1, 96, 128, 384, 1024], [0, 100, 16384, 33000, 65536], [16, 40, 65, 168, 255])
    )
    fits = [occupancy(*case) for case in cases]
    rows = [
        f"{gpu.capability} {fit.most_warps} {gpu.shared_bytes} {threads} {shared} {registers}"
        for (gpu, threads, shared, registers), fit in zip(cases, fits, strict=True)
    ]
    expected = subprocess.check_output(program, input="\n".join(rows), text=True).split()
    assert [row for row, fit, blocks in zip(rows, fits, expected, strict=True) if fit.blocks != int(blocks)] == []
