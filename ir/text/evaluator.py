"""Gives a value to a Python expression's syntax tree, without running it as Python.

What is known at compile time comes out as a Python value, and the rest as IR: with `n = 64`,
`n // 2` is 32 and `x[i] // 2` is a node. Text can reach nothing but the words of the language.
A decorated function is the user's own code, so it may also use the Python objects around it.
"""

from __future__ import annotations

import ast
import enum
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from workbench.ir import build
from workbench.ir.arith.simplify import simplify
from workbench.ir.build import Value, unwrap
from workbench.ir.errors import Error
from workbench.ir.expr import ZERO, Buffer, Const, Expr, Load, Region, constant
from workbench.ir.text import scalar_words, vocabulary
from workbench.ir.text.definitions import Macro
from workbench.ir.text.scope import Scope

_BINARY: dict[type[ast.AST], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Is: ("is", operator.is_),
    ast.IsNot: ("is not", operator.is_not),
    ast.In: ("in", lambda item, items: item in items),
    ast.NotIn: ("not in", lambda item, items: item not in items),
}
_UNARY: dict[type[ast.AST], tuple[str, Callable[[Any], Any]]] = {
    ast.USub: ("-", operator.neg),
    ast.Invert: ("~", operator.invert),
    ast.Not: ("not", operator.not_),
}
_CONSTRUCTS = {
    ast.While: "`while` loops",
    ast.Break: "`break`",
    ast.Continue: "`continue`",
    ast.Return: "`return`",
    ast.Try: "`try`",
    ast.FunctionDef: "nested functions",
    ast.ListComp: "comprehensions",
    ast.GeneratorExp: "generator expressions",
    ast.NamedExpr: "`:=`",
    ast.JoinedStr: "f-strings",
    ast.MatMult: "the operator `@`",
}
_BUILTINS = ((range, "serial"), (min, "min"), (max, "max"), (abs, "abs"), (float, "float32"), (int, "int32"))
_MAX_CONSTANT_BITS = 2048
LANGUAGE = object()
"""What the name `T` means in text."""


@dataclass(frozen=True)
class _Flat:
    """`A.flat`, waiting for its index."""

    buffer: Buffer


def unsupported(node: ast.AST) -> Error:
    construct = _CONSTRUCTS.get(type(node), f"Python's {type(node).__name__}")
    return Error(f"The tile language does not support {construct}.", "`for`, `if`, assignments and the T.* operators.")


def is_runtime(value: object) -> bool:
    return isinstance(value, Expr | Buffer | Region)


class Evaluator:
    def __init__(self, scope: Scope, trusted: bool, thread_index: Callable[[int], Expr]) -> None:
        self.scope, self.trusted, self.thread_index = scope, trusted, thread_index
        self.perform: Callable[[ast.Call, Any, list[Any], dict[str, Any], set[Buffer]], Any] = _without_statements
        """Calls a macro or an operation, which may add statements before the current one."""
        self.read: set[Buffer] = set()
        """The buffers whose elements the current statement has named so far."""
        self.conditional = False
        """Whether the expression being read is evaluated only if some run-time condition holds."""

    def under(self, condition: Any, node: ast.expr) -> Any:
        outer = self.conditional
        self.conditional |= is_runtime(condition)
        try:
            return self(node)
        finally:
            self.conditional = outer

    def __call__(self, node: ast.expr) -> Any:
        value = self.unresolved(node)
        return self.thread_index(value.axis) if isinstance(value, vocabulary.ThreadIndex) else value

    def unresolved(self, node: ast.expr) -> Any:
        """The value, except that a thread index is left for the caller to name."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return unwrap(self.scope[name])
            case ast.Tuple(items) | ast.List(items):
                return tuple(self.spread(items))
            case ast.Dict(keys, values) if None not in keys:
                return {self(key): self(value) for key, value in zip(keys, values, strict=True) if key}
            case ast.Attribute(owner, name):
                return unwrap(self.attribute(self(owner), name))
            case ast.Subscript(ast.Subscript(owner, start), ast.Slice(None, ast.expr() as length, None)):
                return self.first_elements(self(owner), self.index(start), self(length))
            case ast.Subscript(owner, index):
                return self.subscript(self(owner), self.index(index))
            case ast.Call():
                return self.call(node)
            case ast.Lambda(ast.arguments(args=params), body):
                return self.closure([param.arg for param in params], body)
            case ast.BinOp(left, op, right):
                return self.binary(op, self(left), self(right))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self(operand)
            case ast.UnaryOp(op, operand):
                (symbol, function), value = _UNARY[type(op)], self(operand)
                return build.unary(symbol, value) if is_runtime(value) else function(value)
            case ast.BoolOp(op, operands):
                return self.logical("and" if isinstance(op, ast.And) else "or", self.in_turn(operands))
            case ast.Compare(first, ops, others):
                sides = [self(side) for side in (first, *others)]
                return self.logical("and", map(self.binary, ops, sides, sides[1:]))
            case ast.IfExp(test, then, otherwise):
                condition = self(test)
                if is_runtime(condition):
                    return build.select(condition, self.under(condition, then), self.under(condition, otherwise))
                return self(then if condition else otherwise)
        raise unsupported(node)

    def in_turn(self, nodes: list[ast.expr]) -> Iterator[Any]:
        guard = None
        for node in nodes:
            yield (value := self.under(guard, node))
            guard = value if is_runtime(value) else guard

    def spread(self, nodes: list[ast.expr]) -> list[Any]:
        return [
            item for node in nodes for item in (self(node.value) if isinstance(node, ast.Starred) else [self(node)])
        ]

    def binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        if type(op) not in _BINARY:
            raise unsupported(op)
        symbol, function = _BINARY[type(op)]
        if symbol in ("in", "not in") and (is_runtime(left) or any(map(is_runtime, right))):
            raise Error(f"`{symbol}` only works on values known at compile time.", "== and `or`.")
        if (is_runtime(left) or is_runtime(right)) and symbol not in ("is", "is not"):
            return build.binary(symbol, left, right)
        if isinstance(op, ast.operator) and not self.trusted:
            _check_small(symbol, left, right)
        return unwrap(function(left, right))

    def logical(self, op: str, operands: Any) -> Any:
        """`and` or `or`. A Python value settles it or drops out, as in Python."""
        result = next(operands)
        while is_runtime(result) or bool(result) == (op == "and"):
            following = next(operands, self)
            if following is self:
                break
            result = build.binary(op, result, following) if is_runtime(result) else following
        return result

    def attribute(self, owner: Any, name: str) -> Any:
        match owner, name:
            case _ if owner is LANGUAGE:
                return vocabulary.look_up(name)
            case Buffer(shape=shape), "shape":
                return tuple(extent.value if isinstance(extent, Const) else extent for extent in shape)
            case Buffer(), "flat" if owner.shape:
                return _Flat(owner)
            case Buffer() | Expr(), "dtype":
                return vocabulary.DType(owner.dtype)
            case Expr(), "astype":
                return Value(owner).astype
            case vocabulary.DType(), "bits":
                return owner.bits
            case enum.EnumType(), _ if name in owner.__members__:
                return owner[name]
        if is_runtime(owner) or not self.trusted:
            raise Error(f"The tile language has no attribute `.{name}` on this value.")
        return getattr(owner, name)

    def first_elements(self, owner: Any, key: Any, length: Any) -> Any:
        """`A[i, j:][:8]`, which as in NumPy is `A[i, j:j + 8]`."""
        *outer, last = key if isinstance(key, tuple) else (key,)
        is_open = isinstance(last, slice) and last.start is not None and last.stop is None
        if not (isinstance(owner, Buffer | _Flat) and is_open) or any(isinstance(part, slice) for part in outer):
            return self.subscript(self.subscript(owner, key), slice(length))
        return self.subscript(owner, (*outer, slice(last.start, build.binary("+", last.start, length), last.step)))

    def subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Region | Expr):
            raise Error("Only a whole buffer can be indexed.", "giving all indices at once, as in A[i, j].")
        if not isinstance(owner, Buffer | _Flat):
            if is_runtime(key):
                raise Error(f"A Python {type(owner).__name__} cannot be indexed at run time.", "a buffer.")
            return unwrap(owner[key])
        parts = key if isinstance(key, tuple) else (key,)
        if isinstance(owner, _Flat):
            shape: tuple[Expr, ...]
            buffer, shape = owner.buffer, (functools.reduce(operator.mul, owner.buffer.shape),)
        else:
            build.check_rank(owner, len(parts))
            buffer, shape = owner, owner.shape
        if not any(isinstance(part, slice) for part in parts):
            self.read.add(buffer)
            return Load(buffer, tuple(map(build.as_index, parts)))
        starts, extents = zip(*map(_start_and_extent, parts, shape), strict=True)
        return Region(buffer, starts, extents)

    def index(self, node: ast.expr) -> Any:
        match node:
            case ast.Slice(lower, upper, step):
                return slice(*(self(part) if part else None for part in (lower, upper, step)))
            case ast.Tuple(items) if any(isinstance(item, ast.Slice) for item in items):
                return tuple(map(self.index, items))
        return self(node)

    def call(self, node: ast.Call) -> Any:
        function, read_before = self(node.func), set(self.read)
        args = list(self.in_turn(node.args)) if function is scalar_words.if_then_else else self.spread(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            keywords.update({keyword.arg: self(keyword.value)} if keyword.arg else self(keyword.value))
        if isinstance(function, vocabulary.OperationWord | Macro):
            return self.perform(node, function, args, keywords, read_before)
        for builtin, replacement in _BUILTINS:
            if function is builtin and (builtin is range or any(map(is_runtime, args))):
                function = vocabulary.WORDS[replacement]
        if function is print:
            raise Error("`print` would run once, at compile time.", "T.print.")
        if not self.trusted and getattr(function, "__module__", None) == __name__:
            raise Error("In IR text a lambda can only be an argument.")
        return _unwrapped(function(*map(_wrapped, args), **{name: _wrapped(value) for name, value in keywords.items()}))

    def closure(self, params: list[str], body: ast.expr) -> Callable[..., Any]:
        captured = dict(self.scope.bindings)

        def apply(*args: Any) -> Any:
            if len(args) != len(params):
                raise Error(f"This lambda takes {len(params)} arguments, but is given {len(args)}.")
            scope = Scope(self.scope.outside)
            scope.bindings = captured | self.scope.bindings
            for name, value in zip(params, args, strict=True):
                scope.bind(name, unwrap(value))
            return _wrapped(Evaluator(scope, self.trusted, self.thread_index)(body))

        return apply


def _without_statements(*_: Any) -> None:
    raise Error("A macro or an operator cannot be called here.", "moving the call to a line of its own.")


def _wrapped(value: Any) -> Any:
    return Value(value) if isinstance(value, Expr) else tuple(map(_wrapped, value)) if type(value) is tuple else value


def _unwrapped(value: Any) -> Any:
    return tuple(map(_unwrapped, value)) if type(value) in (tuple, list) else unwrap(value)


def _start_and_extent(part: Any, length: Expr) -> tuple[Expr, int]:
    if not isinstance(part, slice):
        return build.as_index(part), 1
    if part.step not in (None, 1):
        raise Error("A slice of a buffer cannot have a step.", "a T.Parallel loop.")
    start = ZERO if part.start is None else build.as_index(part.start)
    stop = length if part.stop is None else build.as_index(part.stop)
    extent = constant(simplify(build.binary("-", stop, start)), "The length of a slice")
    if extent < 1:
        raise Error(f"The slice {start}:{stop} is empty.", "ends counted from the start of the axis.")
    return start, extent


def _check_small(symbol: str, left: object, right: object) -> None:
    """Text must not be able to fill memory with `9 ** 9 ** 9` or `"a" * 10 ** 12`."""
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        raise Error(f"In IR text `{symbol}` takes numbers.")
    if isinstance(left, int) and isinstance(right, int):
        bits = {"**": left.bit_length() * right, "<<": right}.get(symbol, left.bit_length() + right.bit_length())
        if bits > _MAX_CONSTANT_BITS:
            raise Error("This constant is too large for any dtype.")
