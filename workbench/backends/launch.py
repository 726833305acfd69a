"""Launches a built program on the caller's arrays."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.backends import gpu
from workbench.backends.cuda import CudaProgram
from workbench.backends.device import Device
from workbench.backends.worker import WORKER
from workbench.ir import dtypes
from workbench.ir.arguments import Call
from workbench.ir.arith.tables import tabulate
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer
from workbench.ir.instructions import Printf
from workbench.ir.rewrite import find
from workbench.ir.stmt import BLOCK_AXES, Alloc
from workbench.ir.target import MAX_GRID


@dataclass(frozen=True)
class Launch:
    """A run on real hardware. Like any CUDA launch on device arrays, it may not have finished yet."""

    device: str
    target: str
    _wait: Callable[[], float]

    @functools.cached_property
    def milliseconds(self) -> float:
        """The time that the kernels took, without any copies. Asking for it waits for them."""
        return self._wait()

    def __repr__(self) -> str:
        return f"Ran for {self.target} on {self.device} in {self.milliseconds:.4f} ms."


def launch(program: CudaProgram, cubin: bytes, call: Call, device: Device) -> Launch:
    job = _job(program, cubin, call)
    on_device = any(argument.on_device for argument in call.arrays.values())
    wait = _launch_here(program, job, call) if on_device else _launch_in_worker(job, call)
    return Launch(device.name, program.module.target.name, wait)


def device_index(call: Call) -> int:
    indices = {
        argument.given.device.index if argument.library == "torch" else argument.given.device.id
        for argument in call.arrays.values()
        if argument.on_device
    }
    if len(indices) > 1:
        raise Error(f"The arguments are on different GPUs: {sorted(indices)}.", "moving them to one.")
    return int(indices.pop()) if indices else 0


def _job(program: CudaProgram, cubin: bytes, call: Call) -> gpu.Job:
    workspaces = [stmt.buffer for stmt in program.module.entry.body if isinstance(stmt, Alloc)]
    numbers = {buffer: number for number, buffer in enumerate((*call.arrays, *workspaces))}
    launches = []
    for signature in program.signatures:
        grid = tuple(int(tabulate(extent, call.scalars)) for extent in signature.kernel.grid)
        for axis, count, most in zip(BLOCK_AXES, grid, MAX_GRID, strict=False):
            if count > most:
                raise Error(
                    f"These sizes need {count} blocks along {axis}, and the limit is {most}.",
                    span=signature.kernel.span,
                )
        # A scalar travels as its bits, since CuPy does not know every dtype.
        arguments = tuple(
            numbers[param] if isinstance(param, Buffer) else call.scalars[param].view(f"u{dtypes.size_of(param.dtype)}")
            for param in signature.params
        )
        maps = tuple(
            gpu.TensorMapRequest(
                numbers[each.array], call.shape_of(each.array), dtypes.size_of(each.array.dtype), each.box, each.swizzle
            )
            for each in signature.tensor_maps
        )
        if min(grid) > 0:
            block = signature.kernel.block_shape
            launches.append(gpu.KernelLaunch(signature.name, grid, block, signature.shared_bytes, arguments, maps))
    sizes = tuple(math.prod(call.shape_of(buffer)) * dtypes.size_of(buffer.dtype) for buffer in workspaces)
    return gpu.Job(cubin, tuple(launches), sizes, prints=bool(find(program.module, Printf)))


def _launch_in_worker(job: gpu.Job, call: Call) -> Callable[[], float]:
    outputs = {number: buffer for number, buffer in enumerate(call.arrays) if buffer in call.outputs}
    arrays = [gpu.as_bytes(argument.read()) for argument in call.arrays.values()]
    results, milliseconds = WORKER.call(gpu.run_on_copies, job, arrays, list(outputs))
    for buffer, result in zip(outputs.values(), results, strict=True):
        _write_back(call, buffer, result)
    return lambda: float(milliseconds)


def _launch_here(program: CudaProgram, job: gpu.Job, call: Call) -> Callable[[], float]:
    """Device arrays are used where they lie. Any host arrays among them are copied there and back."""
    import cupy

    for signature in program.signatures:
        for buffer, alignment in signature.alignments.items():
            if (argument := call.arrays.get(buffer)) and argument.on_device and argument.address % alignment:
                raise Error(
                    f"`{buffer.name}` starts {argument.address % alignment} bytes past a multiple of {alignment}, "
                    f"but the kernel accesses it {alignment} bytes at a time.",
                    "a copy of the view.",
                )
    with cupy.cuda.Device(index := device_index(call)), _callers_stream(call, index):
        copies = {buffer: cupy.asarray(gpu.as_bytes(a.given)) for buffer, a in call.arrays.items() if not a.on_device}
        wait = gpu.enqueue(job, [copies[b].data.ptr if b in copies else a.address for b, a in call.arrays.items()])
        for buffer in call.outputs & copies.keys():
            _write_back(call, buffer, copies[buffer].get())
    return wait


@contextlib.contextmanager
def _callers_stream(call: Call, index: int) -> Iterator[None]:
    """Queue the kernels behind the work that produces their arguments, and ahead of the work that uses them."""
    import cupy

    libraries = {argument.library for argument in call.arrays.values()}
    if "torch" not in libraries:
        yield
        return
    if "cupy" in libraries:
        cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.ExternalStream(sys.modules["torch"].cuda.current_stream(index).cuda_stream) as stream:
        yield
        if "cupy" in libraries:
            stream.synchronize()


def _write_back(call: Call, buffer: Buffer, raw: Array) -> None:
    call.arrays[buffer].write(raw.view(dtypes.to_numpy(buffer.dtype)).reshape(call.shape_of(buffer)))
