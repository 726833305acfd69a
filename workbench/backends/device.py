"""Which GPU is attached, asked of the driver itself. That takes no context, and does not need CuPy."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from dataclasses import dataclass

from workbench.ir.errors import Error
from workbench.ir.target import DEFAULT_TARGET, TARGETS, Feature, Options, Target

_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _MULTIPROCESSORS = 75, 76, 16  # CUdevice_attribute


@dataclass(frozen=True)
class Device:
    name: str
    capability: int
    multiprocessors: int = Options().multiprocessors

    @property
    def target(self) -> Target:
        if f"sm_{self.capability}" not in TARGETS:
            raise Error(f"This {self.name} is sm_{self.capability}, which is not among the targets.", "trace.run.")
        return TARGETS[f"sm_{self.capability}"]

    def runs(self, target: Target) -> bool:
        return f"sm_{self.capability}" in TARGETS and self.target.runs_code_for(target)


@functools.cache
def attached(index: int = 0) -> Device | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(handle), index):
        return None

    def attribute(number: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), number, handle)
        return value.value

    driver.cuDeviceGetName(name, len(name), handle)
    capability = attribute(_CAPABILITY_MAJOR) * 10 + attribute(_CAPABILITY_MINOR)
    return Device(name.value.decode(errors="replace"), capability, attribute(_MULTIPROCESSORS))


def default_target() -> Target:
    device = attached()
    return TARGETS.get(f"sm_{device.capability}", DEFAULT_TARGET) if device else DEFAULT_TARGET


def default_options() -> dict[str, object]:
    """The options that depend on the attached GPU. Hopper's persistent kernels have a block per multiprocessor."""
    device = attached()
    if device and any(target.has(Feature.WGMMA) and device.runs(target) for target in TARGETS.values()):
        return {"multiprocessors": device.multiprocessors}
    return {}


def require_device(index: int = 0) -> Device:
    """The GPU to launch on, or an error that says what is missing."""
    device = attached(index)
    if device is None:
        raise Error("This machine has no NVIDIA GPU, or no driver for it.", "trace.run, which simulates the kernel.")
    if importlib.util.find_spec("cupy") is None:
        raise Error(f"There is a {device.name}, but launching needs CuPy.", "`workbench doctor`, to get it.")
    return device
