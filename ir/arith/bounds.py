"""Interval analysis: the least and greatest value that an integer expression can take.

Integers wrap. So `i * 1103515245` is not positive just because `i` is: once it may overflow, it may be anything.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from workbench.ir import dtypes
from workbench.ir.expr import Binary, Cast, Const, Expr, Node, Select, Unary, Var
from workbench.ir.functions import COMPARISONS
from workbench.ir.module import Function
from workbench.ir.rewrite import statements
from workbench.ir.stmt import Body, For, Kernel, Let, Parallel
from workbench.ir.target import MAX_RUN_TIME_SIZE


class Interval(NamedTuple):
    """Both ends are included. An unknown end is infinite."""

    low: float
    high: float

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


ANYTHING = Interval(-math.inf, math.inf)
SIZE = Interval(1, MAX_RUN_TIME_SIZE)
"""The range of a size that is known only at run time."""
Ranges = Mapping[Var, Interval]


def upto(extent: float) -> Interval:
    return Interval(0, extent - 1)


def bounds(expr: Expr, ranges: Ranges, within_dtype: bool = False) -> Interval:
    """An interval that holds every value of an integer expression, given those of its variables.

    What is not known is infinite. With `within_dtype` it has its dtype's range, so `x[i] // 64` is below 2 ** 25.
    """
    found = ANYTHING
    match expr:
        case Var():
            found = ranges.get(expr, ANYTHING)
        case Const() if isinstance(expr.value, int):
            return Interval(expr.value, expr.value)
        case Binary() if (dtype := expr.right.dtype) in dtypes.INTEGERS and expr.op not in COMPARISONS:
            left = bounds(expr.left, ranges, within_dtype)
            right = bounds(expr.right, ranges, within_dtype)
            found = _combine(expr.op, left, right)
            if not _fits(found, dtype) and _overflows(expr.op, left, right, dtype):
                found = ANYTHING
        case Unary("-", operand) if operand.dtype in dtypes.INTEGERS:
            return bounds(Binary("-", Const(0, operand.dtype), operand), ranges, within_dtype)
        case Cast(value, dtype) if dtype in dtypes.INTEGERS and value.dtype not in dtypes.FLOATS:
            inner = bounds(value, ranges, within_dtype or dtypes.size_of(value.dtype) < 4)
            found = inner if _fits(clamped(inner, value.dtype), dtype) else ANYTHING
        case Select(_, then, otherwise) if then.dtype in dtypes.INTEGERS:
            found = hull(bounds(then, ranges, within_dtype), bounds(otherwise, ranges, within_dtype))
    return clamped(found, expr.dtype) if within_dtype and expr.dtype in dtypes.LIMITS else found


def may_overflow(expr: Binary, ranges: Ranges) -> bool:
    """Whether this one operation on integers can have a result that its dtype does not hold."""
    left = bounds(expr.left, ranges, within_dtype=True)
    right = bounds(expr.right, ranges, within_dtype=True)
    return _overflows(expr.op, left, right, expr.dtype)


def clamped(interval: Interval, dtype: str) -> Interval:
    least, greatest = dtypes.LIMITS[dtype]
    return Interval(max(interval.low, least), min(interval.high, greatest))


def _fits(interval: Interval, dtype: str) -> bool:
    return interval.within(*dtypes.LIMITS[dtype])


def _overflows(op: str, left: Interval, right: Interval, dtype: str) -> bool:
    return not _fits(_combine(op, clamped(left, dtype), clamped(right, dtype)), dtype)


def hull(a: Interval, b: Interval) -> Interval:
    """The least interval that holds both."""
    return Interval(min(a.low, b.low), max(a.high, b.high))


def _combine(op: str, a: Interval, b: Interval) -> Interval:
    match op:
        case "+":
            return Interval(a.low + b.low, a.high + b.high)
        case "-":
            return Interval(a.low - b.high, a.high - b.low)
        case "*":
            corners = [x * y if x and y else 0 for x in a for y in b]  # 0 times infinity would be NaN
            return Interval(min(corners), max(corners))
        case "//" if b.low > 0:
            corners = [x if math.isinf(x) else x // y for x in a for y in b]
            return Interval(min(corners), max(corners))
        case "ceildiv" if b.low > 0:
            low, high = _combine("//", Interval(-a.high, -a.low), b)
            return Interval(-high, -low)
        case ">>" if b.within(0, 63):
            return _combine("//", a, Interval(2**b.low, 2**b.high))
        case "<<" if b.within(0, 63):
            return _combine("*", a, Interval(2**b.low, 2**b.high))
        case "%" if b.low > 0:
            return Interval(0, min(b.high - 1, a.high if a.low >= 0 else math.inf))
        case "min":
            return Interval(min(a.low, b.low), min(a.high, b.high))
        case "max":
            return Interval(max(a.low, b.low), max(a.high, b.high))
        case "&" if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
        case "^" | "|" if hull(a, b).within(0, 2**62):
            return upto(1 << int(max(a.high, b.high)).bit_length())
    return ANYTHING


def ranges_of(tree: Node | Body, outside: Ranges | None = None) -> dict[Var, Interval]:
    """The range of every variable that is bound in `tree`, added to those known from `outside`."""
    ranges = dict(outside or {})

    def note(var: Var, interval: Interval) -> None:
        ranges[var] = hull(ranges[var], interval) if var in ranges else interval

    for stmt in statements(tree):
        match stmt:
            case Function():
                for size in stmt.sizes:
                    note(size, SIZE)
            case For(var, start, stop):
                first = bounds(start, ranges).low
                note(var, Interval(first, max(first, bounds(stop, ranges, within_dtype=True).high - 1)))
            case Let(var, value):
                note(var, bounds(value, ranges))
            case Parallel(indices, extents):
                for var, extent in zip(indices, extents, strict=True):
                    note(var, upto(extent))
            case Kernel(blocks, grid, threads, block_shape):
                for var, count in zip(blocks + threads, grid + tuple(map(Const, block_shape)), strict=True):
                    note(var, upto(max(1, bounds(count, ranges, within_dtype=True).high)))
    return ranges
