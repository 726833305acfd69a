"""Symbolic evaluation: a program's integers and conditions at one place in it, in terms of unknowns.

Nothing is taken for granted. Every sum may wrap, and what is read from memory may be any number of its dtype.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.bounds import ANYTHING, Interval
from workbench.ir.arith.elimination import Either, Facts
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.unknowns import Unknowns, at_most, below, equal, key_of, number
from workbench.ir.expr import Binary, Buffer, Cast, Const, Expr, Load, RuntimeCheck, Select, Unary, Var
from workbench.ir.functions import OPPOSITES
from workbench.ir.rewrite import names

_NEVER: Facts = (number(1),)


def range_of_dtype(dtype: str) -> Interval:
    return Interval(*dtypes.LIMITS[dtype])


class SymbolicState(Unknowns):
    """The symbolic value of each variable. A walk over the program reports each binding and each write to it."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[Var, Linear] = {}
        self._float_ranges: dict[Var, Interval] = {}
        self._versions: dict[Var | Buffer, int] = {}
        """Two reads of an element are one unknown only if its buffer has the same version at both."""
        self._clock = itertools.count(1)
        self._by_identity: dict[int, tuple[Expr, Linear]] = {}
        """A cache by `id`, for a formula that was inlined in several places."""

    def bind(self, var: Var, value: Linear) -> None:
        self.forget([var])
        self._values[var] = value

    def let(self, var: Var, value: Expr) -> None:
        if var.dtype in dtypes.FLOATS:
            self.forget([var])
            self._float_ranges[var] = self._float_range(value)
        else:
            self.bind(var, self.value(value))

    def forget(self, changed: Iterable[Var | Buffer]) -> None:
        self._versions.update(zip(changed, self._clock, strict=False))
        self._by_identity.clear()

    def assign(self, variable: Buffer, value: Linear) -> None:
        """Records a store to a scalar variable: a buffer without axes that only one thread has."""
        self.forget([variable])
        self.made[self._element(Load(variable, ()))] = value

    # ---- Conditions

    def facts(self, condition: Expr, holds: bool = True) -> Facts:
        """What is known where a condition holds, or else where it does not."""
        match condition:
            case Const(truth):
                return () if bool(truth) == holds else _NEVER
            case Unary("not", operand):
                return self.facts(operand, not holds)
            case Binary("and" | "&" | "or" | "|" as op, left, right):
                sides = self.facts(left, holds), self.facts(right, holds)
                needs_both = (op in ("and", "&")) == holds
                return sides[0] + sides[1] if needs_both else (Either(sides),)
            case Binary(op, left, right) if op in OPPOSITES and left.dtype not in dtypes.FLOATS:
                return _compared(op if holds else OPPOSITES[op], self.value(left), self.value(right))
            case RuntimeCheck():
                return self.facts(condition.condition, holds)
        return equal(self.value(condition), number(holds))

    # ---- Integers

    def value(self, expr: Expr) -> Linear:
        """The value of an integer expression after it wraps, or of a condition as 0 or 1."""
        if id(expr) not in self._by_identity:
            self._by_identity[id(expr)] = expr, self.wrapped(self.exact(expr), range_of_dtype(expr.dtype))
        return self._by_identity[id(expr)][1]

    def exact(self, expr: Expr) -> Linear:
        """The value before it wraps. Sums and products give the same word whether they wrap at each step or once."""
        match expr:
            case Const(value):
                return number(value)
            case Var() if expr in self._values:
                return self._values[expr]
            case Load():
                return self.new(*range_of_dtype(expr.dtype), self._element(expr))
            case Select(condition, then, otherwise):
                return self._choice(expr, condition, self.value(then), self.value(otherwise))
            case _ if expr.dtype == "bool":
                return self._truth(expr)
            case Binary("+" | "-" as op, left, right):
                return self._operand(left).plus(self._operand(right), 1 if op == "+" else -1)
            case Binary("*", left, right):
                return self.product(self._operand(left), self._operand(right))
            case Binary(op, left, right):
                return self._binary(expr, op, self.value(left), self.value(right))
            case Unary("-" | "~" as op, operand):
                return number(0 if op == "-" else -1) - self._operand(operand)
            case Unary("abs", operand):
                return self.greatest(self.value(operand), self.value(operand) * -1)
            case Cast(value) if value.dtype not in dtypes.FLOATS:
                return self._operand(value) if _keeps_bits(expr) else self.value(value)
            case Cast(value) if (ends := self._float_range(value)).within(*range_of_dtype(expr.dtype)):
                return self.new(math.trunc(ends.low), math.trunc(ends.high), self._key(expr))
        return self._anything(expr)

    def _operand(self, expr: Expr) -> Linear:
        """Some number with the same bits as `expr`, chosen so that a sum has one form whether signed or unsigned."""
        if isinstance(expr, Const) and expr.dtype in dtypes.INTEGERS:
            return self.wrapped(number(expr.value), range_of_dtype(expr.dtype.removeprefix("u")))
        is_sum = isinstance(expr, Binary) and expr.op in ("+", "-", "*")
        return self.exact(expr) if is_sum or _keeps_bits(expr) else self.value(expr)

    def _truth(self, condition: Expr) -> Linear:
        match condition:
            case Unary("not") | Binary("and" | "&" | "or" | "|") | RuntimeCheck():
                return self._choice(condition, condition, number(1), number(0))
            case Binary(op, left) if op in OPPOSITES and left.dtype not in dtypes.FLOATS:
                return self._choice(condition, condition, number(1), number(0))
        return self._anything(condition)

    def _choice(self, expr: Expr, condition: Expr, then: Linear, otherwise: Linear) -> Linear:
        return self.chosen(self.facts(condition), then, self.facts(condition, False), otherwise, self._key(expr))

    def _binary(self, expr: Expr, op: str, a: Linear, b: Linear) -> Linear:
        first, second = self.range_of(a), self.range_of(b)
        is_shift = second.within(0, 8 * dtypes.size_of(expr.dtype) - 1)
        match op:
            case "min":
                return self.least(a, b)
            case "max":
                return self.greatest(a, b)
            case "//" | "%":
                return self._division(expr, op, a, b)
            case "ceildiv":
                return self._division(expr, "//", a * -1, b) * -1
            case "<<" if is_shift:
                return self.product(a, self._power_of_two(b))
            case ">>" if is_shift:
                return self.divided(a, self._power_of_two(b))[0]
            case "&" if not b.terms and b.constant >= 0 and (b.constant + 1).bit_count() == 1:  # a mask of low bits
                return self.divided(a, number(b.constant + 1))[1]
            case "&":
                # Clearing bits cannot make a number negative or larger, unless it is negative itself.
                highs = [side.high for side in (first, second) if side.low >= 0]
                result = self.new(0, min(highs), self._key(expr)) if highs else self._anything(expr)
                limits = [(below(side, number(0)),) for side in (a, b)]
                within = [(at_most(number(0), result), at_most(result, side)) for side in (a, b)]
                return self.define(result, *map(Either, zip(limits, within, strict=True)))
            case "|" | "^" if min(first.low, second.low) >= 0:
                bits = int(max(first.high, second.high)).bit_length()
                return self.new(0, 2**bits - 1, self._key(expr))
        return self._anything(expr)

    def _power_of_two(self, exponent: Linear) -> Linear:
        low, high = self.range_of(exponent)
        return self.new(2 ** int(low), 2 ** int(high), ("2 **", key_of(exponent)))

    def _division(self, expr: Expr, op: str, a: Linear, b: Linear) -> Linear:
        divisors = self.range_of(b)
        if divisors.high < 0:
            quotient, remainder = self.divided(a * -1, b * -1)
            return quotient if op == "//" else remainder * -1
        quotient, remainder = self.divided(a, self.greatest(b, number(1)))
        result = quotient if op == "//" else remainder
        if divisors.low > 0:
            return result
        is_positive = (below(number(0), b),)
        is_not = (at_most(b, number(0)),)
        return self.chosen(is_positive, result, is_not, self._anything(expr), self._key(expr))

    def _float_range(self, expr: Expr) -> Interval:
        """The range of a float, such as an index that is clamped and then converted. Only `ANYTHING` may be NaN."""
        match expr:
            case Const(value) if math.isfinite(value):
                return Interval(value, value)
            case Var():
                return self._float_ranges.get(expr, ANYTHING)
            case Binary("min" | "max" as op, left, right):
                a, b = self._float_range(left), self._float_range(right)
                pick = min if op == "min" else max
                return Interval(pick(a.low, b.low), pick(a.high, b.high))
            case Unary("floor" | "ceil", operand):
                low, high = self._float_range(operand)
                return Interval(float(np.floor(low)), float(np.ceil(high)))
        return ANYTHING

    def _anything(self, expr: Expr) -> Linear:
        return self.new(*range_of_dtype(expr.dtype), ("anything", self._key(expr)))

    def _key(self, expr: Expr) -> Hashable:
        return expr, frozenset((name, self._versions.get(name)) for name in names(expr))

    def _element(self, load: Load) -> Hashable:
        return load.buffer, self._versions.get(load.buffer), *(key_of(self.value(index)) for index in load.indices)


def _keeps_bits(expr: Expr) -> bool:
    """Whether it converts between the signed and the unsigned integer of one width."""
    return isinstance(expr, Cast) and expr.dtype.removeprefix("u") == expr.value.dtype.removeprefix("u")


def _compared(op: str, a: Linear, b: Linear) -> Facts:
    match op:
        case "<" | ">":
            return (below(a, b) if op == "<" else below(b, a),)
        case "<=" | ">=":
            return (at_most(a, b) if op == "<=" else at_most(b, a),)
        case "==":
            return equal(a, b)
    return (Either(((below(a, b),), (below(b, a),))),)
