"""Calls of Python's own functions, and of the user's, from inside a kernel.

On values that are known at compile time any function simply runs. A run-time value has no number yet, so it may go
only to a function that is known to handle that: a word of the language, a builtin that has a counterpart here or
only moves its arguments about, or a function of the user's own, which gets a `Value` that refuses what it cannot do.
"""

from __future__ import annotations

import dis
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from workbench.ir import build, dtypes, promotion
from workbench.ir.build import Choice, Value
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Expr, Region
from workbench.ir.text import scalar_words, vocabulary
from workbench.ir.text.known_values import MAX_ITEMS, within_limit
from workbench.ir.text.mistakes import check_signature
from workbench.ir.text.runtime_values import bounded, holds_runtime, is_runtime, leaves, logical, map_leaves
from workbench.ir.text.subscripts import check_not_from_end, subscript

_ARITHMETIC = "add sub mul truediv floordiv mod pow neg pos abs and_ or_ xor invert lshift rshift lt le gt ge"
_PASS_ITEMS_ON = (
    *(tuple, list, zip, enumerate, reversed, len, slice, sum, math.prod, functools.reduce, map),
    *(itertools.product, itertools.chain, *(getattr(operator, name) for name in _ARITHMETIC.split())),
)
"""These never look at an item, except through the operators that a `Value` has."""
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "torch", "cupy", "jax"}
_WORDS_HINT = "the language's own words, such as T.exp, T.max, T.cast, T.reduce_sum or x.shape[0]."


def shape_of(buffer: Buffer) -> tuple[Any, ...]:
    return tuple(extent.value if isinstance(extent, Const) else extent for extent in buffer.shape)


class _Array(Value):
    """A buffer in the hands of the user's Python function, which may read it as a kernel does."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer)  # type: ignore[arg-type]
        self.buffer = buffer
        self.shape = tuple(map(build.wrap, shape_of(buffer)))

    def __hash__(self) -> int:
        return hash(self.buffer)

    def __getitem__(self, key: Any) -> Any:
        check_not_from_end(self.buffer, key)
        return build.wrap(subscript(self.buffer, from_python(key)))

    def __iter__(self) -> Iterator[Any]:
        raise self._refused("loop over", "a loop over its indices, or an operator such as T.reduce_sum.")

    def __repr__(self) -> str:
        return self.buffer.name


def from_python(value: Any) -> Any:
    """What Python code gives back, with nodes in place of their proxies."""
    value = map_leaves(value, build.unwrap)
    return tuple(value) if type(value) is list else value


def call(name: str, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """`name` is the function as the line spells it."""
    if function is print:
        raise Error("`print` would run once, at compile time.", "T.print.")
    if function is range:
        function = vocabulary.WORDS["serial"]
    try:
        if is_ours(function):
            return _call_word(function, args, keywords)
        if holds_runtime((args, keywords)):
            return _call_with_symbols(name, function, args, keywords)
        return from_python(function(*args, **keywords))
    except TypeError:
        check_signature(name, function, args, keywords)
        raise


def is_ours(function: Any) -> bool:
    return _package_of(function) == "workbench" and not function.__module__.startswith("workbench.assets")


def _package_of(function: Any) -> str:
    return str(getattr(function, "__module__", None) or type(function).__module__).partition(".")[0]


def _call_word(function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    """To a scalar function a NumPy scalar has a dtype. To any other word it is just a size."""
    is_scalar = function.__module__ == scalar_words.__name__ or function is vocabulary.WORDS["alloc_var"]

    def given(leaf: Any) -> Any:
        return build.wrap(leaf if is_scalar else build.plain(leaf))

    return from_python(function(*map_leaves(args, given), **map_leaves(keywords, given)))


def _call_with_symbols(name: str, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    for builtin, counterpart in _COUNTERPARTS:
        if function is builtin and not keywords:
            return from_python(counterpart(*map_leaves(args, build.wrap)))
    if function is map or function is functools.reduce:
        inner = args[0]
        args = [lambda *items: map_leaves(call(name, inner, list(from_python(items)), {}), _proxy), *args[1:]]
    elif not any(function is each for each in _PASS_ITEMS_ON):
        _check_callee(name, function)
    try:
        result = build.run_on_symbols(function, *map_leaves(args, _proxy), **map_leaves(keywords, _proxy))
        if isinstance(result, Iterator):
            result = within_limit(build.run_on_symbols(tuple, itertools.islice(result, MAX_ITEMS + 1)))
    except TypeError as error:
        check_signature(name, function, args, keywords)
        message = f"`{name}` is Python's, and fails on a value that exists only at run time: {error}."
        raise Error(message, _WORDS_HINT) from error
    result = from_python(result)
    for leaf in leaves(result):
        if not (is_runtime(leaf) or _package_of(type(leaf)) in ("builtins", "numpy", "workbench")) or callable(leaf):
            raise Error(
                f"`{name}` gives a {type(leaf).__name__}, which could hide a value that exists only at run time.",
                "returning numbers, or a tuple of them.",
            )
    return result


def _proxy(leaf: Any) -> Any:
    return _Array(leaf) if isinstance(leaf, Buffer) else build.wrap(leaf)


def _check_callee(name: str, function: Any) -> None:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return
    if _package_of(function) in _LIBRARIES or isinstance(function, type):
        raise Error(f"`{name}` is Python's, and cannot take a value that exists only at run time.", _WORDS_HINT)
    check_identity_tests(name, function)


def check_identity_tests(name: str, function: Any) -> None:
    """`is` is the one operator that a `Value` cannot see being used on it, so the function's code is searched."""
    code = getattr(function, "__code__", None)
    if code and (line := _compares_identity_with_truth(code)):
        raise Error(
            f"`{name}` uses `is True` or `is False` on line {line}, which cannot test a value at run time.",
            "the condition itself, or `== True`.",
        )


@functools.lru_cache(maxsize=256)
def _compares_identity_with_truth(code: CodeType) -> int | None:
    for first, second in itertools.pairwise(dis.get_instructions(code)):
        if second.opname == "IS_OP" and first.opname == "LOAD_CONST" and isinstance(first.argval, bool):
            return second.positions and second.positions.lineno
    inner = (_compares_identity_with_truth(each) for each in code.co_consts if isinstance(each, CodeType))
    return next(filter(None, inner), None)


# ---- Python's builtins, for run-time values


def _int(value: Value) -> Expr:
    """A Python integer has no limit, so it gets a dtype that holds every value."""
    holds_all = {"float16": "int32", "uint64": "uint64", "uint32": "int64", "int64": "int64"}
    dtype = build.as_expr(value).dtype
    return build.cast(value, holds_all.get(dtype, "int64" if dtype in dtypes.FLOATS else "int32"))


def _float(value: Value) -> Any:
    if isinstance(value, Choice):
        return value * 1.0
    return build.cast(value, promotion.beside(build.as_expr(value).dtype, [1.0], "*"))


def _extremum(word: Callable[..., Any]) -> Callable[..., Any]:
    def of(*values: Any) -> Any:
        items = _items(*values) if len(values) == 1 else values
        return word(*items) if len(items) > 1 else items[0]

    return of


def _connective(op: str) -> Callable[..., Any]:
    def of(values: Any) -> Any:
        truths = (build.as_condition(item) if is_runtime(item) else bool(item) for item in _items(values))
        return bounded(logical(op, truths))

    return of


def _items(values: Any) -> tuple[Any, ...]:
    if isinstance(values, Buffer | Region):
        raise Error("Python's builtins cannot run over the elements of a buffer.", "T.reduce_max, or a loop.")
    return tuple(values)


_COUNTERPARTS: tuple[tuple[Callable[..., Any], Callable[..., Any]], ...] = (
    (int, _int),
    (float, _float),
    (bool, build.as_condition),
    (abs, scalar_words.ELEMENTWISE["abs"]),
    (min, _extremum(scalar_words.min_)),
    (max, _extremum(scalar_words.max_)),
    (all, _connective("and")),
    (any, _connective("or")),
    (pow, operator.pow),
    (divmod, lambda a, b: (a // b, a % b)),
)
