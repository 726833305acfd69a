"""Reads IR text of format 1, with the meaning that it was saved with.

In that format a Python number took the dtype of the operand beside it, so `x * 0.5` was a float16 product for a
float16 `x`. Here each operand is first converted as it was then. Today's rule leaves operands of one dtype alone, so
the program that comes out is the one that was saved, and it prints as `x * T.float16(0.5)`.
"""

from __future__ import annotations

import ast
import functools
from typing import Any

from workbench.ir import build, dtypes
from workbench.ir.expr import Expr
from workbench.ir.promotion import keeping_signs
from workbench.ir.text import scalar_words as words
from workbench.ir.text.evaluator import SyntaxEvaluator
from workbench.ir.text.statements import Reader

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


def _converted(operands: list[Any], to_float: bool = False) -> list[Expr]:
    beside = next((each.dtype for each in operands if isinstance(each, Expr)), None)
    dtype = functools.reduce(_common, (_dtype_of(each, beside) for each in operands))
    return [build.cast(each, "float32" if to_float and dtype not in dtypes.FLOATS else dtype) for each in operands]


def _common(left: str, right: str) -> str:
    """Even a 16-bit float kept its dtype beside an integer."""
    floats = [dtype for dtype in (left, right) if dtype in dtypes.FLOATS]
    return floats[0] if len(floats) == 1 else keeping_signs(left, right)


def _dtype_of(operand: Any, beside: str | None) -> str:
    if beside and isinstance(operand, int | float):
        is_held = isinstance(operand, int) and beside in dtypes.INTEGERS and dtypes.fits(operand, beside)
        if is_held or beside in dtypes.FLOATS:
            return beside
    return build.as_expr(operand).dtype
