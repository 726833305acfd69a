"""A host function with both CPU and GPU kernels. It is cut into runs of one kind, which meet in host memory."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from workbench.backends import nvrtc
from workbench.backends.c_launch import launch_c
from workbench.backends.c_source import CProgram, emit_c
from workbench.backends.cuda import CudaProgram, emit_cuda
from workbench.backends.device import Device
from workbench.backends.launch import Launch, launch
from workbench.ir import dtypes
from workbench.ir.arguments import Argument, Call
from workbench.ir.effects import written_buffers
from workbench.ir.expr import Buffer
from workbench.ir.module import Module
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc, Kernel, Stmt
from workbench.ir.text.printer import Line


@dataclass(frozen=True)
class MixedProgram:
    module: Module
    parts: list[CProgram | CudaProgram]

    @property
    def lines(self) -> list[Line]:
        lines = []
        for number, part in enumerate(self.parts, 1):
            language = "C, for the CPU" if isinstance(part, CProgram) else "CUDA, for the GPU"
            lines += [Line(f"// ---- File {number} of {len(self.parts)}: {language}"), *part.lines, Line("")]
        return lines[:-1]

    @property
    def source(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)


def emit(module: Module) -> CProgram | CudaProgram | MixedProgram:
    """The code for a module, in the language or languages that its kernels need."""
    entry = module.entry
    kernels = [stmt for stmt in entry.body if not isinstance(stmt, Alloc)]
    runs = [(on_cpu, tuple(run)) for on_cpu, run in itertools.groupby(kernels, _is_on_cpu)]
    if module.target.kind == "cpu" or [on_cpu for on_cpu, _ in runs] == [True]:
        return emit_c(module)
    if len(runs) <= 1:
        return emit_cuda(module)
    params, parts = (*entry.params, *_workspaces(module)), list[CProgram | CudaProgram]()
    for number, (on_cpu, run) in enumerate(runs, 1):
        part = replace(module, functions=(replace(entry, name=f"{entry.name}_{number}", params=params, body=run),))
        parts.append(emit_c(part) if on_cpu else emit_cuda(part))
    return MixedProgram(module, parts)


def build_mixed(program: MixedProgram) -> nvrtc.Build:
    """Builds each GPU part, and reports the one that needs most registers."""
    builds = [nvrtc.build(part) for part in program.parts if isinstance(part, CudaProgram)]
    return max(builds, key=lambda build: build.registers)


def launch_mixed(program: MixedProgram, call: Call, device: Device) -> Launch:
    arrays = call.arrays | {
        buffer: Argument(np.empty(call.shape_of(buffer), dtypes.to_numpy(buffer.dtype)), "numpy")
        for buffer in _workspaces(program.module)
    }
    milliseconds = 0.0
    for part in program.parts:
        body = part.module.entry.body
        used = {buffer: arrays[buffer] for buffer in find(body, Buffer) if buffer in arrays}
        own = Call(used, call.scalars, written_buffers(body) & used.keys())
        ran = launch_c(part, own) if isinstance(part, CProgram) else launch(part, nvrtc.build(part).cubin, own, device)
        milliseconds += ran.milliseconds
    return Launch(f"{device.name} and the CPU", program.module.target.name, lambda: milliseconds)


def _is_on_cpu(stmt: Stmt) -> bool:
    return isinstance(stmt, Kernel) and stmt.level == "cpu"


def _workspaces(module: Module) -> list[Buffer]:
    return [stmt.buffer for stmt in module.entry.body if isinstance(stmt, Alloc)]
