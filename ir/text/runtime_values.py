"""Values that exist only when the program runs, and the Python containers that hold some.

Python would compare, hash or print the *node* of such a value, and give an answer that has nothing to do with the
number. So a run-time value may reach only the operations here, which know what it is. Any other is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from workbench.ir import build
from workbench.ir.build import Choice, Value
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Expr, Region
from workbench.ir.text.block_words import LoopHeader, ThreadBinding, grid
from workbench.ir.verify import check_size

_RUNTIME = (Expr, Value, Buffer, Region, ThreadBinding)


def is_runtime(value: object) -> bool:
    return isinstance(value, _RUNTIME)


def leaves(value: object) -> Iterator[Any]:
    """Everything in some nested containers that is not a container itself."""
    match value:
        case tuple() | list():
            for item in value:
                yield from leaves(item)
        case dict():
            yield from leaves(tuple(value.items()))
        case slice():
            yield from (value.start, value.stop, value.step)
        case _:
            yield value


def holds_runtime(value: object) -> bool:
    return any(map(is_runtime, leaves(value)))


def holds_scalar(value: object) -> bool:
    """Whether it holds a run-time number. Buffers do not count, since which buffer is meant is known."""
    return any(is_runtime(leaf) and not isinstance(leaf, Buffer) for leaf in leaves(value))


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same containers around other leaves. One in which nothing changes stays the same object."""
    match value:
        case tuple() | list():
            items = [map_leaves(item, change) for item in value]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return value._make(items) if hasattr(value, "_make") else type(value)(items)
        case dict():
            pairs = tuple(value.items())
            changed = map_leaves(pairs, change)
            return value if changed is pairs else dict(changed)
        case slice():
            return slice(*map(change, (value.start, value.stop, value.step)))
    return change(value)


def map_expressions(value: Any, change: Callable[[Expr], Expr]) -> Any:
    """Applies `change` to every expression that a value of the program holds."""

    def of_leaf(leaf: Any) -> Any:
        match leaf:
            case Expr():
                return change(leaf)
            case Choice():
                return Choice(change(leaf.condition), of_leaf(leaf.then), of_leaf(leaf.otherwise))
            case Region():
                return replace(leaf, starts=tuple(map(change, leaf.starts)))
            case LoopHeader():
                step = leaf.step if isinstance(leaf.step, int) else change(leaf.step)
                return replace(leaf, start=change(leaf.start), stop=change(leaf.stop), step=step)
            case grid():
                return grid(*map(change, leaf.extents))
        return leaf

    return map_leaves(value, of_leaf)


def bounded(value: Any) -> Any:
    """Checks the size of a value that is about to be used twice, since thirty doublings make a billion nodes."""
    if isinstance(value, Expr):
        check_size(value)
    return value


def logical(op: str, operands: Iterator[Any]) -> Any:
    """`and` or `or`. A Python value settles it or drops out, and later operands are not evaluated, as in Python."""
    result = next(operands)
    while is_runtime(result) or bool(result) == (op == "and"):
        try:
            following = next(operands)
        except StopIteration:
            break
        result = build.binary(op, result, following) if is_runtime(result) else following
    return result


def on_containers(symbol: str, left: Any, right: Any, equal: Callable[[Any, Any], Any]) -> Any:
    """`==`, `!=`, `in` and `not in`, item by item, where a side holds a run-time value."""
    if symbol in ("!=", "not in"):
        opposite = on_containers("==" if symbol == "!=" else "in", left, right, equal)
        return build.unary("not", opposite) if is_runtime(opposite) else not opposite
    if symbol == "in" and isinstance(right, tuple | list | set | frozenset | dict):
        items = sorted(right, key=repr) if isinstance(right, set | frozenset) else right
        return _joined("or", [equal(bounded(left), item) for item in items])
    if symbol == "in" and isinstance(right, LoopHeader):
        return _in_range(bounded(left), right)
    if symbol == "==" and isinstance(left, tuple | list) and isinstance(right, tuple | list):
        is_alike = isinstance(left, list) == isinstance(right, list) and len(left) == len(right)
        return is_alike and _joined("and", list(map(equal, left, right)))
    raise Error(
        f"`{symbol}` cannot work on these, because they hold values that exist only at run time.",
        "comparing the items one at a time.",
    )


def _joined(op: str, conditions: list[Any]) -> Any:
    neutral = op == "and"
    undecided = [each for each in conditions if is_runtime(each) or bool(each) != neutral]
    return bounded(logical(op, iter(undecided))) if undecided else neutral


def _in_range(item: Any, loop: LoopHeader) -> Expr:
    index = build.as_index(item)
    if not isinstance(loop.step, int):
        raise Error("`in` needs a range whose step is known at compile time.", "comparisons and `%`.")
    after_start, before_stop = (">=", "<") if loop.step > 0 else ("<=", ">")
    conditions = [build.binary(after_start, index, loop.start), build.binary(before_stop, index, loop.stop)]
    if abs(loop.step) > 1:
        remainders = (build.binary("%", each, abs(loop.step)) for each in (index, loop.start))
        conditions.append(build.binary("==", *remainders))
    return functools.reduce(functools.partial(build.binary, "and"), conditions)
