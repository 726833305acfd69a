"""Python's operators, for values that are known at compile time, with limits so that no line can fill memory."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sized
from typing import Any

from workbench.ir.build import PYTHON
from workbench.ir.errors import Error

MAX_BITS = 2048
MAX_ITEMS = 1_000_000

SYMBOLS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"},
}
BINARY: dict[str, Callable[[Any, Any], Any]] = PYTHON | {
    "is": operator.is_,
    "is not": operator.is_not,
    "in": lambda item, items: item in items,
    "not in": lambda item, items: item not in items,
}
UNARY: dict[type[ast.AST], tuple[str, Callable[[Any], Any]]] = {
    ast.USub: ("-", operator.neg),
    ast.Invert: ("~", operator.invert),
    ast.Not: ("not", operator.not_),
}


def check_result_size(symbol: str, left: Any, right: Any) -> None:
    """Refuses `9 ** 9 ** 9` and `"a" * 10 ** 12`, which Python could not even be interrupted in."""
    match left, symbol, right:
        case int(), "**", int():
            _check_bits(left.bit_length() * right if abs(left) > 1 else 0)
        case int(), "<<", int():
            _check_bits(left.bit_length() + right)
        case int(), "*", int():
            _check_bits(left.bit_length() + right.bit_length())
        case (Sized() as items, "*", int() as times) | (int() as times, "*", Sized() as items):
            _check_items(len(items) * times)


def within_limit(value: tuple[Any, ...] | list[Any] | dict[Any, Any]) -> Any:
    """Refuses a container with too many items. They share their parts, so thirty lines could spell a billion."""
    pending = [value]
    count = 0
    while pending:
        inner = pending.pop()
        items = [*inner, *inner.values()] if isinstance(inner, dict) else inner
        count += len(items)
        _check_items(count)
        pending += [item for item in items if type(item) in (tuple, list, dict)]
    return value


def _check_bits(count: int) -> None:
    if count > MAX_BITS:
        raise Error(f"This number would have more than {MAX_BITS} bits, which is too large for any dtype.")


def _check_items(count: int) -> None:
    if count > MAX_ITEMS:
        raise Error(f"This value would have more than {MAX_ITEMS:,} items.", "an array, passed as an argument.")
