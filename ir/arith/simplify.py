"""The simplifier. Its job is to make an index read the way a person would have written it.

Layouts cut a number into digits with `//` and `%`, and addresses glue digits together with `*` and `+`.
Composing the two piles up divisions that mostly cancel, given the range of each variable:

    (t // 4 * 32 + t % 4 * 8 + v) // 8      ->      t           if 0 <= v < 8

Integers wrap. Sums and products obey the same laws when they do, but division and comparison do not: `x * 3 // 12`
is not `x // 4` once `x * 3` has wrapped. So those rules apply only to a sum that cannot overflow. Floats are folded
but never rearranged, since `x - x` and `0 * x` are not 0 for an infinity.
"""

from __future__ import annotations

import math

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.bounds import ANYTHING, Interval, Ranges
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.tables import tabulate
from workbench.ir.build import PYTHON
from workbench.ir.expr import FALSE, TRUE, Binary, Cast, Const, Expr, Node, Select, Unary, Var
from workbench.ir.functions import COMPARISONS, MATHS
from workbench.ir.rewrite import Tree, map_children, variables
from workbench.ir.stmt import Stmt

_ORDER = (*COMPARISONS, "min", "max")
_SMALL = Interval(-(2**12), 2**12)
_INDEX = ("int32", "int64")
_LINEAR = ("+", "-", "*", "//", "%", "ceildiv")


def simplify(tree: Tree, ranges: Ranges | None = None) -> Tree:
    """`tree` with each of its expressions in the simplest form that is equal to it throughout `ranges`."""
    simplifier = _Simplifier(ranges or {})
    if isinstance(tree, tuple):
        return tuple(map(simplifier.node, tree))  # type: ignore[return-value]
    return simplifier.node(tree)  # type: ignore[return-value]


def proves(condition: Expr, ranges: Ranges) -> bool:
    return simplify(condition, ranges) == TRUE


def chunk_count(count: Expr, size: int) -> Expr:
    """How many chunks of `size` it takes to cover `count`, as a formula."""
    return simplify(Binary("ceildiv", count, Const(size, count.dtype)))


class _Simplifier:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.sums: dict[int, tuple[Expr, Linear]] = {}
        """A cache by `id`. A layout mentions each index several times, and all those places share one node."""
        self.results: dict[int, tuple[Expr, Expr]] = {}
        """Likewise, for a formula that was inlined in several places."""

    def node(self, node: Node) -> Node:
        if isinstance(node, Stmt):
            bound = node.binds()
            return map_children(node, lambda child: child if child in bound else self.node(child))
        if not isinstance(node, Expr):
            return map_children(node, self.node)
        if id(node) not in self.results:
            simpler = self.expr(node)
            is_unchanged = simpler is node or simpler == node  # then the old node stays, and snapshots share it
            self.results[id(node)] = node, (node if is_unchanged else simpler)
        return self.results[id(node)][1]

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Const):
            return expr
        if (dtype := expr.dtype) not in _INDEX:
            return self.fold(map_children(expr, self.node))
        total = self.rejoin(self.linear(expr))
        largest = max(map(abs, (total.constant, *total.terms.values())))
        return total.expr(dtype) if dtypes.fits(largest, dtype) else expr

    def linear(self, expr: Expr) -> Linear:
        match expr:
            case Const():
                return Linear({}, int(expr.value))
            case Var():
                low, high = self.ranges.get(expr, ANYTHING)
                return Linear({}, int(low)) if low == high else Linear({expr: 1})
            case _ if id(expr) in self.sums:
                return self.sums[id(expr)][1]
            case Binary() if expr.op in _LINEAR:
                total = self.arithmetic(expr.op, self.linear(expr.left), self.linear(expr.right), expr.dtype)
            case Unary("-", operand):
                total = self.linear(operand) * -1
            case _:
                total = Linear.of(self.fold(map_children(expr, self.node)))
        self.sums[id(expr)] = expr, total
        return total

    def arithmetic(self, op: str, a: Linear, b: Linear, dtype: str) -> Linear:
        match op:
            case "+":
                return a + b
            case "-":
                return a - b
            case "*" if not b.terms:
                return a * b.constant
            case "*" if not a.terms:
                return b * a.constant
            case "//" if (divisor := _positive(b)) and not self.may_wrap(a, dtype):
                return self.quotient(self.rejoin(a), divisor, dtype)
            # Wrapping takes away a multiple of 2 ** 32, which a smaller power of two does not notice.
            case "%" if (divisor := _positive(b)) and (divisor.bit_count() == 1 or not self.may_wrap(a, dtype)):
                return self.remainder(self.rejoin(a), divisor, dtype)
            case "ceildiv" if (divisor := _positive(b)) and not self.may_wrap(a, dtype):
                rounded_up = a + Linear({}, divisor - 1)
                if not self.may_wrap(rounded_up, dtype):
                    return self.quotient(self.rejoin(rounded_up), divisor, dtype)
        return Linear.of(self.fold(Binary(op, self.rejoin(a).expr(dtype), self.rejoin(b).expr(dtype))))

    def quotient(self, total: Linear, divisor: int, dtype: str) -> Linear:
        whole, rest = total.divmod(divisor)
        low, high = rest.bounds(self.ranges)
        if math.isfinite(high - low) and low // divisor == high // divisor:
            return whole + Linear({}, int(low // divisor))
        if digits := self.low_digit(rest, divisor):
            base, upper, _ = digits
            return whole + self.quotient(upper, divisor // base, dtype)
        match rest.lone_atom:
            case Binary("//", inner, Const(int(first))) if first > 0 and dtypes.fits(first * divisor, dtype):
                return whole + self.quotient(Linear.of(inner), first * divisor, dtype)
            case Binary("%", inner, Const(int(modulus))) if modulus > 0 and modulus % divisor == 0:
                upper = self.quotient(Linear.of(inner), divisor, dtype)
                return whole + self.remainder(upper, modulus // divisor, dtype)
        if rest.terms == total.terms:  # (n + 31) // 32 and (i - 1) // 2 read best as they are
            return Linear({total.expr(dtype) // divisor: 1})
        return whole + Linear({rest.expr(dtype) // divisor: 1})

    def remainder(self, total: Linear, divisor: int, dtype: str) -> Linear:
        _, rest = total.divmod(divisor)
        low, high = rest.bounds(self.ranges)
        if math.isfinite(high - low) and low // divisor == high // divisor:
            return rest - Linear({}, int(low // divisor) * divisor)
        if digits := self.low_digit(rest, divisor):
            base, upper, lower = digits
            return self.remainder(upper, divisor // base, dtype) * base + lower
        match rest.lone_atom:
            case Binary("%", inner, Const(int(modulus))) if modulus > 0 and modulus % divisor == 0:
                return self.remainder(Linear.of(inner), divisor, dtype)
        return Linear({rest.expr(dtype) % divisor: 1})

    def low_digit(self, total: Linear, divisor: int) -> tuple[int, Linear, Linear] | None:
        """Writes `total` as `upper * base + lower`, where base divides the divisor and 0 <= lower < base."""
        for base in sorted({math.gcd(divisor, factor) for factor in total.terms.values()} - {1}, reverse=True):
            upper, lower = total.divmod(base)
            if lower.bounds(self.ranges).within(0, base - 1):
                return base, upper, lower
        return None

    def rejoin(self, total: Linear) -> Linear:
        """Glue neighbouring digits of one number back together: `t // 4 * 4 + t % 4` is `t`."""
        for atom, factor in total.terms.items() if len(total.terms) > 1 else ():
            match atom:
                case Binary("%", number, Const(int(base))) if base > 0:
                    for other, weight in total.terms.items():
                        if weight == factor * base and (joined := self.join(number, base, other)):
                            return self.rejoin(total - Linear({atom: factor, other: weight}) + joined * factor)
        return total

    def join(self, number: Expr, base: int, upper: Expr) -> Linear | None:
        """`upper * base + number % base` as one piece, if `upper` is the next digit of `number`."""
        whole = Linear.of(number)
        above = self.quotient(whole, base, number.dtype)
        if above == Linear({upper: 1}):
            return whole
        match upper:
            case Binary("%", inner, Const(int(size))) if size > 0 and above == Linear({inner: 1}):
                return Linear({number % (base * size): 1})
        return None

    def fold(self, expr: Expr) -> Expr:
        """Constant folding and algebraic identities, for a node whose children are already simple."""
        match expr:
            case Binary() if not (isinstance(expr.left, Const) or isinstance(expr.right, Const) or expr.op in _ORDER):
                return expr
            case Binary("//" | "%" | "ceildiv", _, Const(0)) | Binary("pow"):
                return expr
            case Binary(_, Const(), Const()) | Cast(Const()):
                return _evaluated(expr)
            case Unary(op, Const()) if op not in MATHS:
                return _evaluated(expr)
            case Select(Const(holds), then, otherwise):
                return then if holds else otherwise
            case Binary("and", Const(holds), other) | Binary("and", other, Const(holds)):
                return other if holds else FALSE
            case Binary("or", Const(holds), other) | Binary("or", other, Const(holds)):
                return TRUE if holds else other
            case Binary("^" | "|", Const(0), other) | Binary("^" | "|" | "<<" | ">>", other, Const(0)):
                return other
            case Binary(op, left, right) if right.dtype in _INDEX and op in _ORDER:
                return self.decide(expr, op, left, right)
        return expr

    def decide(self, expr: Expr, op: str, left: Expr, right: Expr) -> Expr:
        """Settle a comparison, a minimum or a maximum if the ranges do."""
        sides = Linear.of(left), Linear.of(right)
        low, high = (sides[0] - sides[1]).bounds(self.ranges)
        if op in ("min", "max"):
            if low < 0 < high:
                return expr
            smaller, larger = (left, right) if high <= 0 else (right, left)
            settled = smaller if op == "min" else larger
        else:
            nearest_to_zero = min(max(0, low), high)
            outcomes = {bool(PYTHON[op](difference, 0)) for difference in (low, nearest_to_zero, high)}
            if len(outcomes) > 1:
                return expr
            settled = Const(outcomes.pop(), "bool")
        return expr if any(self.may_wrap(side, right.dtype) for side in sides) else settled

    def may_wrap(self, total: Linear, dtype: str) -> bool:
        if total.lone_atom or total.bounds(self.ranges).within(*dtypes.LIMITS[dtype]):
            return False
        # A pass may work out indices before it knows their ranges. Those it leaves out are taken to be small.
        ranges = {var: self.ranges.get(var, _SMALL) for var in variables(tuple(total.terms))}
        return not total.bounds(ranges, within_dtype=True).within(*dtypes.LIMITS[dtype])


def _positive(total: Linear) -> int | None:
    """The sum's value if it is a positive constant, and otherwise None."""
    return total.constant if not total.terms and total.constant > 0 else None


def _evaluated(expr: Expr) -> Const:
    with np.errstate(all="ignore"):
        return Const(tabulate(expr, {}).item(), expr.dtype)
