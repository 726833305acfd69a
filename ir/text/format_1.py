"""Reads IR text of format 1, with the meaning that it was saved with.

In that format a Python number took the dtype of the operand beside it, so `x * 0.5` was a float16 product for a
float16 `x`. Here each operand is first converted as it was then. Today's rule leaves operands of one dtype alone, so
the program that comes out is the one that was saved, and it prints as `x * T.float16(0.5)`.

Some labels of `T.pragma` also had a meaning then. Each becomes the field or the node that says the same today.
"""

from __future__ import annotations

import ast
import functools
from dataclasses import replace
from typing import Any

from workbench.ir import build, dtypes
from workbench.ir.expr import Expr, Node
from workbench.ir.instructions.tma import kept_rolled
from workbench.ir.module import Function
from workbench.ir.ops.intrinsics import PARTS, IntrinsicPart
from workbench.ir.promotion import keeping_signs
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, For, Kernel, Pragma, Schedule, Stmt
from workbench.ir.text import scalar_words as words
from workbench.ir.text.evaluator import SyntaxEvaluator
from workbench.ir.text.statements import Reader
from workbench.ir.vector import HandOver

_OF_NUMBERS = (words.min_, words.max_, words.clamp, words.ceildiv, words.floordiv, words.floormod, min, max)
_OF_FLOATS = (words.pow_, words.sigmoid, *(word for name, word in words.ELEMENTWISE.items() if name != "abs"))


class _Format1Evaluator(SyntaxEvaluator):
    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        if symbol == "**" and type(right) is int and 1 <= right <= 8:
            return functools.reduce(functools.partial(build.binary, "*"), [left] * right)
        return build.binary(symbol, *_converted([left, right], to_float=symbol == "/"))

    def choose(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return build.select(condition, *_converted([then, otherwise]))

    def called(self, node: ast.Call, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if function is words.if_then_else and len(args) == 3:
            return self.choose(*args)
        if function in _OF_FLOATS:
            args = _converted(args, to_float=True)
        elif function in _OF_NUMBERS and not all(isinstance(each, int) for each in args):
            args = _converted(args)
        return super().called(node, function, args, keywords)


class Format1Reader(Reader):
    evaluator = _Format1Evaluator

    def variable_dtype(self, name: str, old: Any, new: Any) -> str:
        return _converted([old, new])[0].dtype


def without_magic_labels(function: Function) -> Function:
    def upgrade(node: Node) -> Stmt | None:
        match node:
            case Kernel(level="intrinsic"):
                return replace(node, body=tuple(_as_part(stmt) or stmt for stmt in node.body))
            case Kernel(level="vector"):
                return replace(node, body=tuple(map(_as_hand_over, node.body)))
            case Kernel(level="thread"):  # it was the CUDA printer that kept these loops rolled
                return rewrite(node, kept_rolled, expressions=False)
            case Schedule():
                nests = tuple(map(_with_axis_extents, node.body))
                return replace(node, body=rewrite(nests, _as_copy_of_part, expressions=False))
        return None

    return rewrite(function, upgrade, expressions=False)


def _as_part(stmt: Stmt) -> IntrinsicPart | None:
    if isinstance(stmt, Pragma) and stmt.label.rpartition(".")[2] in PARTS:
        return IntrinsicPart.named(stmt.label, stmt.body, stmt.origin)
    return None


def _as_copy_of_part(stmt: Stmt) -> IntrinsicPart | None:
    return _as_part(stmt) if isinstance(stmt, Pragma) and "." in stmt.label else None


def _as_hand_over(stmt: Stmt) -> Stmt:
    return HandOver.of(stmt.body, stmt.origin) if isinstance(stmt, Pragma) and stmt.label == "argument" else stmt


def _with_axis_extents(nest: Stmt) -> Stmt:
    """Turns labels such as "threadIdx.x=64", anywhere in a nest, into the `axis_extent` of the loops on that axis."""
    extents: dict[str, int] = {}
    for pragma in find(nest, Pragma):
        axis, _, size = pragma.label.partition("=")
        if axis in BLOCK_AXES + THREAD_AXES and size.isdecimal():
            extents[axis] = max(int(size), extents.get(axis, 0))

    def widen(node: Node) -> For | None:
        return replace(node, axis_extent=extents[node.kind]) if isinstance(node, For) and node.kind in extents else None

    return rewrite(nest, widen, expressions=False)


def _converted(operands: list[Any], to_float: bool = False) -> list[Expr]:
    beside = next((each.dtype for each in operands if isinstance(each, Expr)), None)
    dtype = functools.reduce(_common, (_dtype_of(each, beside) for each in operands))
    return [build.cast(each, "float32" if to_float and dtype not in dtypes.FLOATS else dtype) for each in operands]


def _common(left: str, right: str) -> str:
    """Type promotion in format 1, where even a 16-bit float kept its dtype beside an integer."""
    floats = [dtype for dtype in (left, right) if dtype in dtypes.FLOATS]
    return floats[0] if len(floats) == 1 else keeping_signs(left, right)


def _dtype_of(operand: Any, beside: str | None) -> str:
    if beside and isinstance(operand, int | float):
        is_held = isinstance(operand, int) and beside in dtypes.INTEGERS and dtypes.fits(operand, beside)
        if is_held or beside in dtypes.FLOATS:
            return beside
    return build.as_expr(operand).dtype
