"""Which GPU is attached, asked of the driver itself. That takes no context, and does not need CuPy."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from dataclasses import dataclass

from workbench.ir.errors import Error
from workbench.ir.target import DEFAULT_TARGET, TARGETS, Target

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


@dataclass(frozen=True)
class Device:
    name: str
    capability: int

    @property
    def target(self) -> Target:
        if f"sm_{self.capability}" not in TARGETS:
            raise Error(f"This {self.name} is sm_{self.capability}, which is not among the targets.", "trace.run.")
        return TARGETS[f"sm_{self.capability}"]

    def runs(self, target: Target) -> bool:
        """Machine code runs on later GPUs of its own generation only."""
        same_generation = target.capability // 10 == self.capability // 10
        return (
            same_generation and target.capability <= self.capability and target.shared_bytes <= self.target.shared_bytes
        )


@functools.cache
def attached(index: int = 0) -> Device | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    handle, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(handle), index):
        return None
    driver.cuDeviceGetName(name, len(name), handle)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, handle)
    return Device(name.value.decode(), major.value * 10 + minor.value)


def default_target() -> Target:
    device = attached()
    return TARGETS.get(f"sm_{device.capability}", DEFAULT_TARGET) if device else DEFAULT_TARGET


def require_device(index: int = 0) -> Device:
    """The GPU to launch on, or an error that says what is missing."""
    device = attached(index)
    if device is None:
        raise Error(
            "This machine has no NVIDIA GPU, or no driver for it.", "trace.run, which simulates the same kernel."
        )
    if importlib.util.find_spec("cupy") is None:
        raise Error(f"There is a {device.name}, but launching needs CuPy.", 'pip install ".[gpu]" in the checkout.')
    return device
