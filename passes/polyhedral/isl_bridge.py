"""From IR expressions to isl sets and back.

isl reasons exactly about *quasi-affine* integer expressions: sums, multiples, and `//` and `%` by constants.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import islpy as isl

from workbench.ir.arith.bounds import SIZE, Ranges, bounds
from workbench.ir.arith.linear import Linear
from workbench.ir.build import as_condition, as_expr, binary, select
from workbench.ir.errors import Error
from workbench.ir.expr import Binary, Cast, Const, Expr, Select, Unary, Var, conjuncts
from workbench.ir.functions import COMPARISONS
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import For
from workbench.ir.text.names import Names

MAX_OPERATIONS = 5_000_000
_KEYWORDS = "exists and or implies not infty infinity nan min max rat true false ceild floord mod ceil floor sym"


class NotAffine(Exception):
    """An expression is beyond what isl can describe."""


def isl_identifier(name: str) -> str:
    text = re.sub(r"\W", "_", name, flags=re.ASCII)
    return f"v{text}" if not text[:1].isalpha() or text.lower() in _KEYWORDS.split() else text


@contextlib.contextmanager
def bounded_effort() -> Iterator[None]:
    """Turns a question that isl would think about for minutes into an error.

    At its limit isl may give a wrong answer in silence, or blame the syntax. So the limit is checked afterwards.
    """
    context = isl.DEFAULT_CONTEXT
    outer = context.get_max_operations()
    if not outer:  # a question inside another shares its allowance
        context.reset_operations()
    context.set_max_operations(MAX_OPERATIONS)
    try:
        yield
    except (isl.Error, Error) as error:
        _check_allowance()
        if isinstance(error, Error):
            raise
        raise Error(f"isl cannot do this: {error}") from None
    else:
        _check_allowance()
    finally:
        context.set_max_operations(outer)


def _check_allowance() -> None:
    try:
        isl.Val.zero(isl.DEFAULT_CONTEXT)  # every allocation counts as an operation, so this fails past the limit
    except isl.Error:
        message = f"These index expressions are too hard for isl, which gave up after {MAX_OPERATIONS:,} operations."
        raise Error(message, "fewer nested fuses and splits.") from None


def _is_tangled(expr: Expr) -> bool:
    """Whether one variable is divided in unrelated sums, as in a hash: `(7 * i + j) % 101 + (8 * i + j) % 103`.

    isl would work on such a set for minutes, with numbers so long that it stays within its count of operations.
    The divisions that a fuse leaves all take apart one sum, and are easy.
    """

    def numerators(tree: Expr) -> set[Expr]:
        return {each.left for each in find(tree, Binary) if each.op in ("//", "%")}

    innermost = (Linear.of(each).terms for each in numerators(expr) if not numerators(each))
    sums = {frozenset(terms.items()) for terms in innermost if len(terms) > 1}
    uses = Counter(atom for terms in sums for atom, _ in terms)
    return max(uses.values(), default=0) > 1


class Translator:
    """Writes isl text. `parameters` are the variables that stay symbolic.

    An index that hashes its variables counts as not affine, unless the formulas are `from_isl` in the first place.
    """

    def __init__(self, parameters: Iterable[Var] = (), from_isl: bool = False) -> None:
        self.names, self.from_isl = Names(isl_identifier), from_isl
        self.parameters = list(parameters)
        for parameter in self.parameters:  # isl matches parameters by name, so a loop must not take one's name first
            self.names.declare(parameter)
        self.exact = True
        """False once a condition has been left out."""
        self._declared: frozenset[Var] | None = None

    @property
    def by_name(self) -> dict[str, Var]:
        """The parameters, by the names that isl knows them by."""
        return {self.names[var]: var for var in self.parameters}

    def affine(self, expr: Expr) -> str:
        match expr:
            case Const(int(value)) if expr.dtype != "bool":
                return str(value)
            case Var(dtype="int32" | "int64") if self._declared is None or expr in self._declared:
                return self.names[expr]
            case Cast(value, "int64"):
                return self.affine(value)
            case Unary("-", operand):
                return f"(-1 * ({self.affine(operand)}))"
            case Binary("+" | "-" as op, left, right):
                text = f"({self.affine(left)} {op} ({self.affine(right)}))"
                divisions = text.count(" mod ") + text.count(" / ")
                if self.from_isl or divisions < 2 or not _is_tangled(expr):
                    return text
            case Binary("*", other, Const(int(factor))) | Binary("*", Const(int(factor)), other):
                return f"({factor} * ({self.affine(other)}))"
            case Binary("//", left, Const(int(divisor))) if divisor > 0:
                return f"floor(({self.affine(left)}) / {divisor})"
            case Binary("%", left, Const(int(divisor))) if divisor > 0:
                return f"(({self.affine(left)}) mod {divisor})"
            case Binary("//", left, Const(int(divisor))) if divisor < 0:
                return f"floor((-1 * ({self.affine(left)})) / {-divisor})"
            case Binary("%", left, Const(int(divisor))) if divisor < 0:
                return f"(-1 * ((-1 * ({self.affine(left)})) mod {-divisor}))"
            case Binary("ceildiv", left, Const() as divisor):
                return self.affine(Unary("-", Binary("//", Unary("-", left), divisor)))
            case Unary("abs", operand):
                return self.affine(Binary("max", operand, Unary("-", operand)))
            case Binary("min" | "max" as op, left, right):
                return f"{op}({self.affine(left)}, {self.affine(right)})"
        raise NotAffine

    def condition(self, expr: Expr) -> str:
        match expr:
            case Const(holds, "bool"):
                return "true" if holds else "false"
            case Binary("and" | "or" | "&" | "|" as op, left, right) if expr.dtype == "bool":
                return f"({self.condition(left)} {'and' if op in ('and', '&') else 'or'} {self.condition(right)})"
            case Unary("not", operand):
                return f"not ({self.condition(operand)})"
            case Binary(op, left, right) if op in COMPARISONS:
                try:
                    return f"{self.affine(left)} {'=' if op == '==' else op} {self.affine(right)}"
                except NotAffine:
                    return self.condition(_by_cases(expr))
        raise NotAffine

    def constraints(self, conditions: Iterable[Expr]) -> str:
        """The text of those conditions that are affine. Leaving out the others can only make a set larger."""
        parts = []
        for condition in conditions:
            for part in conjuncts(condition):
                try:
                    parts.append(self.condition(part))
                except NotAffine:
                    self.exact = False
        return " and ".join(parts) or "true"

    def is_affine(self, condition: Expr) -> bool:
        try:
            self.condition(condition)
        except NotAffine:
            return False
        return True

    def point(self, name: str, dims: Sequence[Var]) -> str:
        return f"{isl_identifier(name) if name else ''}[{', '.join(self.names[dim] for dim in dims)}]"

    def _braces(self, space: str, dims: Sequence[Var], conditions: Iterable[Expr]) -> str:
        self._declared = frozenset((*self.parameters, *dims))
        text = f"{self.point('', self.parameters)} -> {{ {space} : {self.constraints(conditions)} }}"
        self._declared = None
        return text

    def set(self, name: str, dims: Sequence[Var], conditions: Iterable[Expr]) -> isl.Set:
        return isl.Set(self._braces(self.point(name, dims), dims, conditions))

    def relation(
        self, source: str, dims: Sequence[Var], target: str, outputs: Sequence[Var], conditions: Iterable[Expr]
    ) -> isl.Map:
        """The pairs `source[dims] -> target[outputs]` that meet the conditions."""
        space = f"{self.point(source, dims)} -> {self.point(target, outputs)}"
        return isl.Map(self._braces(space, [*dims, *outputs], conditions))

    def map(
        self, source: str, dims: Sequence[Var], target: str, images: Sequence[Expr], conditions: Iterable[Expr] = ()
    ) -> isl.Map:
        """`source[dims] -> target[images]`. An image that is not affine may be anything."""
        outputs = [Var(f"o{axis}", image.dtype) for axis, image in enumerate(images)]
        equations = [output.equals(image) for output, image in zip(outputs, images, strict=True)]
        return self.relation(source, dims, target, outputs, [*conditions, *equations])

    def function(self, value: Expr) -> isl.PwAff:
        """An affine expression in the parameters."""
        return isl.PwAff(f"{self.point('', self.parameters)} -> {{ [({self.affine(value)})] }}")

    def example(self, points: isl.Set, dims: Sequence[Var]) -> dict[Var, int]:
        """The values of the parameters and of `dims` at an early point of a set, which must not be empty."""
        count = points.dim(isl.dim_type.param)
        order = [*(self.by_name[points.get_dim_name(isl.dim_type.param, at) or ""] for at in range(count)), *dims]
        flat = points.move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, count)
        values = []
        for axis in range(len(order)):
            least = flat.dim_min_val(axis)
            value = least if least.is_int() else flat.sample_point().get_coordinate_val(isl.dim_type.set, axis)
            flat = flat.fix_val(isl.dim_type.set, axis, value)
            values.append(value.to_python())
        return dict(zip(order, values, strict=True))


def union(maps: Iterable[isl.Map]) -> isl.Map:
    """In as few pieces as isl finds. A map on its own is left as it is."""
    first, *others = maps
    return functools.reduce(isl.Map.union, others, first).coalesce() if others else first


def limits(variables: Iterable[Var], ranges: Ranges) -> list[Expr]:
    """What `ranges` knows of some variables, as conditions."""
    conditions = []
    for var in variables:
        low, high = bounds(var, ranges)
        if math.isfinite(low):
            conditions.append(var >= int(low))
        if high < SIZE.high:  # the limit that every size has would tell isl nothing of use
            conditions.append(var < int(high) + 1)
    return conditions


def _by_cases(comparison: Expr) -> Expr:
    """`(a if c else b) < n` as `(c and a < n) or (not c and b < n)`."""
    choice = next(iter(find(comparison, Select)), None)
    if choice is None:
        raise NotAffine
    then = rewrite(comparison, lambda node: choice.then if node == choice else None)
    otherwise = rewrite(comparison, lambda node: choice.otherwise if node == choice else None)
    return Binary("or", Binary("and", choice.condition, then), Binary("and", Unary("not", choice.condition), otherwise))


def iterations(loops: Sequence[For]) -> list[Expr]:
    """The iteration domain of some loops: the conditions for their variables to be in range."""
    return [part for loop in loops for part in (loop.var >= loop.start, loop.var < loop.stop)]


_OPERATORS = {
    **{"add": "+", "sub": "-", "mul": "*", "min": "min", "max": "max"},
    **{"div": "//", "fdiv_q": "//", "pdiv_q": "//", "pdiv_r": "%", "zdiv_r": "%"},
    **{"eq": "==", "le": "<=", "lt": "<", "ge": ">=", "gt": ">"},
    **{"and_": "and", "and_then": "and", "or_": "or", "or_else": "or"},
}


def _from_ast(node: Any, variables: Mapping[str, Expr]) -> Expr:
    if node.get_type() == isl.ast_expr_type.int:
        return as_expr(node.get_val().to_python())
    if node.get_type() == isl.ast_expr_type.id:
        return variables[node.get_id().get_name()]
    op = node.get_op_type().name
    operands = [_from_ast(node.get_op_arg(index), variables) for index in range(node.get_op_n_arg())]
    if op == "minus":
        return Unary("-", operands[0])
    if op in ("cond", "select"):
        return select(*operands)
    if op == "le" and isinstance(operands[1], Const) and operands[1].value + 1 < 2**31:
        return operands[0] < int(operands[1].value) + 1  # as a loop's limit is written
    if _OPERATORS[op] in ("and", "or"):
        operands = list(map(as_condition, operands))
    return functools.reduce(functools.partial(binary, _OPERATORS[op]), operands)


def value_of(function: isl.PwAff, variables: Mapping[str, Expr]) -> Expr:
    """A function of parameters as an expression. Where the function is undefined, the value is arbitrary."""
    defined = function.domain().params()
    simpler = function.gist_params(defined).coalesce()
    return _from_ast(isl.AstBuild.from_context(defined.simple_hull().to_set()).expr_from_pw_aff(simpler), variables)


def membership(
    points: isl.Set, dims: Sequence[Expr], variables: Mapping[str, Expr], given: isl.Set | None = None
) -> Expr:
    """The condition for `dims` to be in a set. Whatever holds throughout `given` is not tested again."""

    def as_parameters(original: isl.Set) -> isl.Set:
        for axis in range(len(dims)):
            original = original.set_dim_name(isl.dim_type.set, axis, f"_dim_{axis}")
        count = original.dim(isl.dim_type.param)
        return original.move_dims(isl.dim_type.param, count, isl.dim_type.set, 0, len(dims)).params()

    tested = as_parameters(points)
    space = tested.get_space()
    context = isl.Set.universe(space) if given is None else as_parameters(given).align_params(space)
    test = isl.AstBuild.from_context(context).expr_from_set(tested.gist(context).coalesce())
    return as_condition(_from_ast(test, {**variables, **{f"_dim_{axis}": dim for axis, dim in enumerate(dims)}}))
