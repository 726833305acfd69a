"""Element types. In the IR a dtype is its NumPy name."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir.errors import Error, one_of

Array = NDArray[Any]

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
NAMES = ("bool", *INTEGERS, *FLOATS)


@functools.cache
def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        # This teaches NumPy the name. It waits until now because it can take longer to load than the whole compiler.
        importlib.import_module("ml_dtypes")
    return np.dtype(dtype)


def checked(dtype: object) -> str:
    """The IR's name for a dtype given as a string or as a NumPy type."""
    name = str(getattr(dtype, "__name__", dtype))
    name = {"float": "float32", "int": "int32", "half": "float16", "double": "float64"}.get(name, name)
    if name not in NAMES:
        raise Error(f"{name!r} is not a dtype.", one_of(name, NAMES))
    return name


def size_of(dtype: str) -> int:
    return to_numpy(dtype).itemsize


def fits(value: int, dtype: str) -> bool:
    bits = 8 * size_of(dtype)
    return 0 <= value < 1 << bits if dtype.startswith("u") else -(1 << bits - 1) <= value < 1 << bits - 1


def common(left: str, right: str) -> str:
    """The type in which two operands meet: a float beats an integer, and otherwise neither loses a value."""
    if left == right:
        return left
    if (left in FLOATS) != (right in FLOATS):
        return left if left in FLOATS else right
    if left in FLOATS:
        return "float64" if "float64" in (left, right) else "float32"
    wider = np.promote_types(to_numpy(left), to_numpy(right)).name
    if wider not in INTEGERS:
        raise Error(f"No integer type holds both {left} and {right}.", "converting one side with .astype(...).")
    return wider
