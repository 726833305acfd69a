"""An integer expression in affine form, as a sum of terms, in which index algebra is easy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.ir import dtypes
from workbench.ir.arith.bounds import Interval, Ranges, bounds
from workbench.ir.expr import Binary, Const, Expr, Unary


@dataclass(slots=True)  # never changed, but not frozen either: that would double the cost of making one
class Linear:
    """`constant + sum(coefficient * atom)`. An atom is whatever is not a sum itself: `i`, `t // 4`, `x[k]`."""

    terms: dict[Expr, int] = field(default_factory=dict)
    constant: int = 0

    @staticmethod
    def of(expr: Expr) -> Linear:
        match expr:
            case Binary():
                op, left, right = expr.op, expr.left, expr.right
                if op in ("+", "-"):
                    return Linear.of(left).plus(Linear.of(right), 1 if op == "+" else -1)
                if op == "*" and isinstance(right, Const):
                    return Linear.of(left) * int(right.value)
                if op == "*" and isinstance(left, Const):
                    return Linear.of(right) * int(left.value)
            case Const():
                return Linear({}, int(expr.value))
            case Unary("-", operand):
                return Linear.of(operand) * -1
        return Linear({expr: 1})

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        """`self + other * factor`."""
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + coefficient * factor:
                terms[atom] = total
            else:
                del terms[atom]
        return Linear(terms, self.constant + other.constant * factor)

    __add__ = plus

    def __sub__(self, other: Linear) -> Linear:
        return self.plus(other, -1)

    def __mul__(self, factor: int) -> Linear:
        terms = {atom: coefficient * factor for atom, coefficient in self.terms.items()} if factor else {}
        return Linear(terms, self.constant * factor)

    def divmod(self, divisor: int) -> tuple[Linear, Linear]:
        """`(quotient, rest)` with `self == quotient * divisor + rest`. The rest keeps the terms that do not divide."""
        whole = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        rest = {atom: factor for atom, factor in self.terms.items() if factor % divisor}
        return Linear(whole, self.constant // divisor), Linear(rest, self.constant % divisor)

    @property
    def lone_atom(self) -> Expr | None:
        """The atom, if the sum is nothing more."""
        return next(iter(self.terms)) if not self.constant and [*self.terms.values()] == [1] else None

    def partition(self, chosen: Callable[[Expr], bool]) -> tuple[Linear, Linear]:
        """The terms whose atom is chosen, and all the rest with the constant."""
        picked = Linear({atom: factor for atom, factor in self.terms.items() if chosen(atom)})
        return picked, self - picked

    def bounds(self, ranges: Ranges, within_dtype: bool = False) -> Interval:
        """The range of the exact sum, before it wraps."""
        low: float = self.constant
        high: float = self.constant
        for atom, coefficient in self.terms.items():
            least, most = bounds(atom, ranges, within_dtype)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return Interval(low, high)

    def expr(self, dtype: str | None = None) -> Expr:
        """The sum as a person writes it: big strides first, then what is subtracted, then the constant."""
        dtype = dtype or ("int32" if abs(self.constant) < 2**31 else "int64")
        if not all(dtypes.fits(abs(each), dtype) for each in (self.constant, *self.terms.values())):
            return self._wrapped(dtype)
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, -abs(term[1])))
        starts_negative = bool(ordered) and ordered[0][1] < 0
        constant_first = starts_negative and self.constant > 0
        total: Expr | None = Const(self.constant, dtype) if constant_first or not ordered else None
        for atom, coefficient in ordered:
            term = atom if abs(coefficient) == 1 else Binary("*", atom, Const(abs(coefficient), atom.dtype))
            if total is None:
                total = term if coefficient > 0 else Unary("-", term)
            else:
                total = Binary("+" if coefficient > 0 else "-", total, term)
        assert total is not None
        if constant_first or not ordered or not self.constant:
            return total
        return total + self.constant if self.constant > 0 else total - -self.constant

    def _wrapped(self, dtype: str) -> Expr:
        """The sum as an expression, with each coefficient wrapped round to fit the dtype, as the program would."""
        least, greatest = dtypes.LIMITS[dtype]

        def low_bits(number: int) -> Const:
            return Const((number - least) % (greatest - least + 1) + least, dtype)

        total: Expr = low_bits(self.constant)
        for atom, coefficient in self.terms.items():
            total += atom * low_bits(coefficient)
        return total
