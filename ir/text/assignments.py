"""What `=` means: a store, a new buffer, a name for a value, or a variable that changes at run time."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.ir import build, dtypes, promotion
from workbench.ir.errors import Error
from workbench.ir.expr import Binary, Buffer, Expr, Load, Var
from workbench.ir.instructions.atomic import Contribute
from workbench.ir.rewrite import find, mentions_buffer
from workbench.ir.stmt import Alloc, Let, Store
from workbench.ir.support.phrases import counted
from workbench.ir.text import vocabulary
from workbench.ir.text.block_words import ThreadBinding
from workbench.ir.text.memory_words import ReducerAlloc, Variable
from workbench.ir.text.runtime_values import bounded, map_expressions
from workbench.ir.text.scope import Binding

if TYPE_CHECKING:
    from workbench.ir.text.statements import Reader

_SCALARS = (Expr, build.Choice, int, float, np.number, np.bool_)


def held(reader: Reader, value: Any, name: str = "held") -> Any:
    """`value` as it is now, whatever is overwritten before it is used: `a, b = b, a` swaps."""

    def named(expr: Expr) -> Expr:
        if not mentions_buffer(expr):
            return expr
        var = Var(name, expr.dtype)
        reader.emit(Let(var, expr))
        return var

    return map_expressions(value, named)


def store(reader: Reader, place: Any, value: Any) -> None:
    if not isinstance(place, Load):
        raise Error("Only a name or one element of a buffer can be assigned to.", "T.copy or T.fill for a slice.")
    if op := reader.reducers.get(place.buffer):
        old = build.cast(place, value.dtype) if isinstance(value, Binary) else None
        match value:
            case Binary("-", left, right) if op == "sum" and left == old:
                return store(reader, place, Binary("+", left, build.unary("-", right)))
            case Binary(symbol, left, right) if symbol == Contribute.SYMBOLS[op] and old in (left, right):
                share = build.cast(right if left == old else left, place.dtype)
                return reader.emit(Contribute(build.as_region(place), share, op))
    reader.emit(Store(place.buffer, place.indices, build.cast(value, place.dtype)))


def assign_name(reader: Reader, name: str, value: Any, site: Hashable) -> None:
    known = reader.scope.bindings.get(name)
    is_declared = known and known.is_variable and known.site not in reader.variables  # by T.alloc_var
    if known and (is_declared or known.depth < reader.scope.depth):
        reassign(reader, name, known, value)
        return
    if site in reader.variables:
        value = Variable(reader.variables[site], value)
    match value:
        case Variable(dtype, initial):
            place = Load(Buffer(name, (), dtype, "local"), ())
            reader.emit(Alloc(place.buffer))
            store(reader, place, initial)
            is_widened = site in reader.variables and isinstance(initial, Expr) and initial.dtype != dtype
            first_value = build.cast(place, initial.dtype) if is_widened else None  # type: ignore[attr-defined]
            reader.scope.bindings[name] = Binding(place, reader.scope.depth, site, True, first_value)
            return
        case ReducerAlloc(alloc, op):
            dtype = promotion.for_sums(alloc.buffer.dtype) if op == "sum" else alloc.buffer.dtype
            assign_name(reader, name, replace(alloc, buffer=replace(alloc.buffer, dtype=dtype)), site)
            reader.reducers[reader.scope[name]] = op
            return
        case vocabulary.Constants() | vocabulary.OutputArray():
            raise Error("T.const and T.empty belong at the top of a kernel under @wb.jit.", "T.Tensor parameters.")
        case Alloc(buffer):
            alloc, value = value, replace(buffer, name=name)
            reader.emit(replace(alloc, buffer=value))
        case ThreadBinding(axis):
            value = reader.thread_index(axis, name)
        case Expr() if reader.scope.depth or find(value, Load):  # outside a kernel, a size is just written out
            expr, value = value, Var(name, value.dtype)
            reader.emit(Let(value, expr))
        case _:
            value = held(reader, value, f"{name}_if" if isinstance(value, build.Choice) else name)
    reader.scope.bind(name, bounded(value), site)


def reassign(reader: Reader, name: str, known: Binding, value: Any) -> None:
    """An assignment whose effect must outlast the loop or branch that it is in."""
    if known.is_variable and known.site not in reader.variables:
        store(reader, known.value, value)
        return
    if known.site is None or not all(isinstance(side, _SCALARS) for side in (known.value, value)):
        hint = f"`{name}[i] = ...` or T.copy, to write to it." if isinstance(known.value, Buffer) else "a new name."
        raise Error(f"`{name}` cannot be given another meaning inside a loop or branch.", hint)
    dtype = reader.variable_dtype(name, known.value, value)
    if not known.is_variable or known.value.dtype != dtype:  # this reading is void now, but may find other variables
        reader.variables[known.site] = dtype
        place = Load(Buffer(name, (), dtype, "local"), ())
        known = replace(known, value=place, is_variable=True)
    reader.scope.bindings[name] = replace(known, first_value=None)
    store(reader, known.value, value)


def always_assigned(nodes: Sequence[ast.stmt]) -> set[str]:
    """The names that some statements set, whichever way their branches go."""
    names = set()
    for node in nodes:
        match node:
            case ast.Assign([target]) | ast.AnnAssign(target):
                names |= {each.id for each in getattr(target, "elts", [target]) if isinstance(each, ast.Name)}
            case ast.If(_, body, otherwise):
                names |= always_assigned(body) & always_assigned(otherwise)
    return names


def make_variable(reader: Reader, name: str, site: Hashable) -> None:
    value = reader.scope.ended[name]
    if isinstance(value, _SCALARS):
        reader.variables.setdefault(site, reader.variable_dtype(name, value, value))


def dtype_for_both(name: str, old: Any, new: Any, has_float64: bool) -> str:
    """A Python name has no dtype, but a run-time variable has one for life. It must hold all that it is given."""
    numbers = build.numbers_in(old) + build.numbers_in(new)
    typed = [build.as_expr(side).dtype for side in (old, new) if not build.numbers_in(side)]
    if not typed:
        dtype = promotion.alone(numbers)
        return "float64" if dtype == "float32" and has_float64 else dtype
    if len(typed) == 1:
        if typed[0] in dtypes.FLOATS or promotion.alone(numbers) not in dtypes.FLOATS:
            dtype = promotion.for_sums(promotion.beside(typed[0], numbers, "="))
            is_rounded = any(type(each) is int and not build.holds_exactly(dtype, each) for each in numbers)
            return "float64" if is_rounded else dtype
        typed.append("float32")
    if holding := promotion.holding(*typed):
        return holding
    raise Error(
        f"`{name}` is given both {typed[0]} and {typed[1]} values, and no one dtype keeps the meaning of both.",
        f"converting one of them, as in T.{typed[1]}(...), or a new name.",
    )


def declare(reader: Reader, target: ast.expr, types: Sequence[str] | None = None) -> tuple[Var, ...]:
    """New index variables for the names after `for` or `as`."""
    targets = getattr(target, "elts", [target])
    names = [each.id for each in targets if isinstance(each, ast.Name)]
    if len(names) != len(targets):
        raise Error(f"An index needs a plain name, not `{ast.unparse(target)}`.")
    if types is not None and len(types) != len(names):
        message = f"This line has {counted(len(types), 'extent')} but {counted(len(names), 'name')}."
        raise Error(message, "one name for the index along each extent.")
    indices = tuple(map(Var, names, types or ["int32"] * len(names)))
    for index in indices:
        known = reader.scope.bindings.get(index.name)
        if known and index.name != "_" and (reader.in_schedule or known.depth < reader.scope.depth - 1):
            raise Error(f"`{index.name}` is already in use here.", "another name for this index.")
        reader.scope.bind(index.name, index)
    return indices
