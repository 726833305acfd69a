"""Rounding up, for Python's integers and for arrays of them."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = TypeVar("Integers", int, NDArray[np.int64])


def ceildiv(a: Integers, b: int) -> Integers:
    """`a / b`, rounded up."""
    return -(-a // b)


def round_up(a: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `a`."""
    return ceildiv(a, unit) * unit
