"""The part of CuPy that launching uses, on host memory. A "cubin" is the path of a shared library."""

import ctypes
import threading
import time
from types import SimpleNamespace

import numpy as np

THREADS_WITH_CONTEXT = set()
"""A call to the runtime gives its thread the context. A call to the driver needs it to be there."""


class ndarray:
    def __init__(self, host):
        self.host, self.device = host, Device()
        self.shape, self.dtype, self.nbytes, self.flags = host.shape, host.dtype, host.nbytes, host.flags
        self.strides, self.data = host.strides, SimpleNamespace(ptr=host.ctypes.data)

    def __getitem__(self, key):
        return ndarray(self.host[key])

    def get(self):
        return self.host.copy()

    def set(self, values):
        self.host[...] = values


def asarray(values):
    return ndarray(np.array(values))


def empty(shape, dtype=float):
    return ndarray(np.empty(shape, dtype))


def zeros(shape, dtype=float):
    return ndarray(np.zeros(shape, dtype))


class Device:
    def __init__(self, index=0):
        self.id = index

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return False


class Event:
    def __init__(self):
        THREADS_WITH_CONTEXT.add(threading.current_thread())

    def record(self):
        self.time = time.perf_counter()

    def synchronize(self):
        pass


class Function:
    def __init__(self, entry):
        self.entry, self.ptr, self.shared_limit = entry, self, 48 * 1024

    def __call__(self, grid, block, arguments, shared_mem):
        assert shared_mem <= self.shared_limit
        sizes = np.array([(*shape, 1, 1)[:3] for shape in (grid, block)], np.uint32)
        values = [np.array(argument) for argument in arguments]
        pointers = np.array([value.ctypes.data for value in values], np.uint64)
        self.entry(sizes.ctypes, pointers.ctypes)


class Module:
    def load(self, cubin):
        THREADS_WITH_CONTEXT.add(threading.current_thread())
        self.library = ctypes.CDLL(cubin.decode())

    def get_function(self, name):
        return Function(self.library[f"launch_{name}"])


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    get_elapsed_time=lambda start, end: (end.time - start.time) * 1000,
    function=SimpleNamespace(Module=Module),
    driver=SimpleNamespace(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES="shared_limit", funcSetAttribute=setattr),
)
