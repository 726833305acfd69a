"""The few calls to CuPy that put a built program on a GPU. Everything here is plain data, so a worker can run it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error

_DEFAULT_SHARED_LIMIT = 48 * 1024


@dataclass(frozen=True)
class TensorMapRequest:
    """What TMA must be told of a row-major array. The map holds the array's address, so it is made at the launch."""

    array: int
    shape: tuple[int, ...]
    itemsize: int
    box: tuple[int, ...]
    swizzle: int

    def encode(self, address: int) -> Array:
        from cuda.bindings import driver

        extents = self.shape[::-1]
        strides = [self.itemsize * math.prod(extents[:axis]) for axis in range(1, len(extents))]
        status, encoded = driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * self.itemsize}"),
            len(extents),
            address,
            list(map(driver.cuuint64_t, extents)),
            list(map(driver.cuuint64_t, strides or [0])),  # the driver refuses a null list, even for one axis
            list(map(driver.cuuint32_t, self.box[::-1])),
            [driver.cuuint32_t(1)] * len(extents),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle((0, 32, 64, 128).index(self.swizzle)),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        if status:
            raise Error(f"The driver refused a tensor map for {self}: {status!r}.", "disable_tma_lower=True.")
        words = np.array([int(word) for word in encoded.opaque], np.uint64)
        return words.view(np.dtype([("opaque", np.uint64, 16)]))  # CuPy passes one structured element by value


@dataclass(frozen=True)
class KernelLaunch:
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    arguments: tuple[int | np.generic, ...]
    """An `int` is the number of an array, and a NumPy scalar is itself."""
    tensor_maps: tuple[TensorMapRequest, ...] = ()


@dataclass(frozen=True)
class Job:
    cubin: bytes
    launches: tuple[KernelLaunch, ...]
    workspaces: tuple[int, ...]
    """The sizes, in bytes, of the arrays that are numbered after the caller's."""
    prints: bool = False
    """If so, it is never run a second time just to be timed."""


@functools.lru_cache(maxsize=32)
def _load(cubin: bytes, device: int) -> Any:
    import cupy

    cupy.empty(1)  # creates the context that the module loads into
    module = cupy.cuda.function.Module()
    module.load(cubin)
    return module


def enqueue(job: Job, addresses: Sequence[int]) -> Callable[[], float]:
    """Start the kernels on the current stream. The function returned waits for them, and gives their milliseconds."""
    import cupy

    # First, since this call to the runtime gives a new thread the context that calls to the driver need.
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    module = _load(job.cubin, cupy.cuda.Device().id)
    workspaces = [cupy.empty(size, np.uint8) for size in job.workspaces]
    pointers = [np.uint64(address) for address in (*addresses, *(array.data.ptr for array in workspaces))]
    kernels = [module.get_function(launch.name) for launch in job.launches]
    for kernel, launch in zip(kernels, job.launches, strict=True):
        if launch.shared_bytes > _DEFAULT_SHARED_LIMIT:
            limit = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            cupy.cuda.driver.funcSetAttribute(kernel.ptr, limit, launch.shared_bytes)
    maps = [tuple(each.encode(int(pointers[each.array])) for each in launch.tensor_maps) for launch in job.launches]
    start.record()
    for kernel, launch, encoded in zip(kernels, job.launches, maps, strict=True):
        arguments = tuple(pointers[each] if isinstance(each, int) else each for each in launch.arguments)
        kernel(launch.grid, launch.block, arguments + encoded, shared_mem=launch.shared_bytes)
    end.record()

    def wait() -> float:
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end))

    return wait


def as_bytes(array: Array) -> Array:
    """CuPy need not know a dtype such as bfloat16 to carry it."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def run_on_copies(job: Job, arrays: list[Array], outputs: list[int]) -> tuple[list[Array], float]:
    """Upload, run and download arrays of bytes. The time is that of a second run, since a first one loads the code."""
    import cupy

    copies = [cupy.asarray(array) for array in arrays]
    addresses = [copy.data.ptr for copy in copies]
    if not job.prints:
        enqueue(job, addresses)()
        for number in outputs:
            copies[number].set(arrays[number])
    milliseconds = enqueue(job, addresses)()
    return [copies[number].get() for number in outputs], milliseconds
