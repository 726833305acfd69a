"""What NVIDIA's tools make of the CUDA: PTX, then SASS. Each line keeps the origin of the CUDA line behind it."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path

from workbench.backends import nvrtc
from workbench.backends.cuda import CudaProgram
from workbench.backends.mixed import emit
from workbench.ir.errors import Error
from workbench.ir.module import Module
from workbench.ir.origin import Origin
from workbench.ir.text.printer import Line

_PTX_POSITION = re.compile(r"\s*\.loc\s")
_SASS_POSITION = re.compile(r"\s*//## File ")


def cuda_parts(program: object) -> list[CudaProgram]:
    return [part for part in getattr(program, "parts", [program]) if isinstance(part, CudaProgram)]


def ptx(program: object) -> list[Line]:
    """The virtual instructions that NVRTC makes, before registers are allocated."""
    lines = []
    for part in _required(program):
        text = _with_line_numbers(part).ptx.partition("\t.section\t.debug")[0]
        lines += _attributed(text.expandtabs(2), part, _PTX_POSITION, r"(?:\.loc|inlined_at)\s+1 (\d+)")
    return [line for line in lines if not re.match(r"\s*(//|\.file|\$L__(tmp|func))", line.text)]


def sass(program: object) -> list[Line]:
    """The instructions that the GPU runs."""
    lines = []
    for part in _required(program):
        with tempfile.TemporaryDirectory() as folder:
            cubin = Path(folder, "kernel.cubin")
            cubin.write_bytes(_with_line_numbers(part).cubin)
            command = [disassembler(), "--print-code", "--print-line-info-inline", str(cubin)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise Error(f"nvdisasm could not read the kernel: {result.stderr.strip()}", "an nvdisasm as new as NVRTC.")
        text = re.sub(r"[ \t]+", " ", result.stdout).replace(" ;", ";")
        lines += _attributed(text, part, _SASS_POSITION, r"line (\d+)")
    return [line for line in lines if not re.match(r"\s*(//|\.(?!L_))", line.text) or line.text.startswith(".text")]


def resources(module: Module) -> dict[int, int]:
    """The registers of each kernel's threads, by the kernel's `id`. Empty if the module cannot be built here."""
    try:
        builds = [(part, nvrtc.build(part).log) for part in cuda_parts(emit(module))]
    except Error:
        return {}
    return {
        id(signature.kernel): int(used[1])
        for part, log in builds
        for signature in part.signatures
        if (used := re.search(rf"entry function '{signature.name}'.*?Used (\d+) registers", log, re.DOTALL))
    }


def _required(program: object) -> list[CudaProgram]:
    if parts := cuda_parts(program):
        return parts
    raise Error("This trace has no CUDA.", 'a target such as "sm_80".')


def _with_line_numbers(program: CudaProgram) -> nvrtc.NvrtcOutput:
    return nvrtc.run(program.source, nvrtc.architecture_of(program), "--generate-line-info")


def disassembler() -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    if path := find_nvidia_binary_utility("nvdisasm"):
        return str(path)
    raise Error("nvdisasm, which prints SASS, is not installed.", "pip install nvidia-cuda-nvdisasm.")


def _attributed(text: str, program: CudaProgram, marker: re.Pattern[str], number: str) -> list[Line]:
    """The lines of a listing, each with the origin of the CUDA line that the last `marker` before it names.

    Inside an inlined helper, whose lines have no origin, a marker also names the line that called it.
    """
    lines: list[Line] = []
    origin: Origin | None = None
    for line in filter(str.strip, text.splitlines()):
        if marker.match(line):
            numbers = map(int, re.findall(number, line))
            origins = [program.lines[at - 1].origin for at in numbers if 0 < at <= len(program.lines)]
            origin = next(filter(None, origins), origin)
        else:
            is_instruction = line.rstrip().endswith(";") and not line.lstrip().startswith(".")
            lines.append(Line(line.rstrip(), origin if is_instruction else None))
    return lines
