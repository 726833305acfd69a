"""Small pieces of integer arithmetic: rounding up, and the indices at a position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = TypeVar("Integers", int, NDArray[np.int64])


def ceildiv(a: Integers, b: int) -> Integers:
    """`a / b`, rounded up."""
    return -(-a // b)


def round_up(a: int, unit: int) -> int:
    """The least multiple of `unit` that is at least `a`."""
    return ceildiv(a, unit) * unit


def unraveled(position: Any, shape: Sequence[int]) -> tuple[int, ...]:
    """The indices of the element at a row-major position, as Python integers."""
    return tuple(map(int, np.unravel_index(position, shape)))
