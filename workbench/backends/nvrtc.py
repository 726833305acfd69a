"""Builds CUDA source into machine code with NVRTC, which needs neither a GPU nor a driver."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.backends.cuda import CudaProgram
from workbench.ir.errors import Error


@dataclass(frozen=True)
class Build:
    """Machine code, and what it uses. With several kernels, each figure is the largest among them."""

    registers: int
    """For each thread."""
    spilled_bytes: int
    """Written to local memory by each thread, for want of registers."""
    shared_bytes: int
    """For each block."""
    cubin: bytes = field(repr=False)
    log: str = field(repr=False)


def build(program: CudaProgram) -> Build:
    code, log = _compile(program.source, architecture_of(program))

    def largest(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)), default=0)

    shared_bytes = max((signature.shared_bytes for signature in program.signatures), default=0)
    return Build(largest(r"Used (\d+) registers"), largest(r"(\d+) bytes spill stores"), shared_bytes, code, log)


def cubin(program: CudaProgram) -> bytes:
    return _compile(program.source, architecture_of(program))[0]


def architecture_of(program: CudaProgram) -> str:
    name = program.module.target.name
    return "sm_90a" if name == "sm_90" else name


def library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        raise Error(
            "NVRTC, which builds CUDA, is not installed. It exists for Linux and WSL, but not for macOS.",
            "`workbench doctor`, which says how to get it. trace.source and trace.run work without it.",
        ) from None
    return nvrtc


class NvrtcOutput(NamedTuple):
    cubin: bytes
    log: str
    ptx: str


def _compile(source: str, architecture: str) -> tuple[bytes, str]:
    return run(source, architecture)[:2]


@functools.lru_cache(maxsize=32)
def run(source: str, architecture: str, *extra_options: str) -> NvrtcOutput:
    # CuPy's own route to NVRTC flushes denormals to zero, which NumPy and the simulator do not.
    nvrtc = library()
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--ptxas-options=-v"]
    options += [option.encode() for option in extra_options]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        text = log.decode(errors="replace").rstrip("\0")
        if status == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:
            version = "{1}.{2}".format(*nvrtc.nvrtcVersion())
            raise Error(f"NVRTC {version} cannot build for {architecture}: {text.strip()}", "the NVRTC of CUDA 13.")
        if status:
            raise Error(f"NVRTC could not build this for {architecture}:\n{text}")
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
        return NvrtcOutput(bytes(code), text, ptx.decode().rstrip("\0"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
