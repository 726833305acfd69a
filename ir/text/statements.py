"""Turns the statements of a Python function's syntax tree into IR."""

from __future__ import annotations

import ast
import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from workbench.ir import build
from workbench.ir.arith.simplify import ceildiv
from workbench.ir.errors import Error
from workbench.ir.expr import ZERO, Binary, Buffer, Expr, Load, Region, Var
from workbench.ir.instructions.atomic import Contribute
from workbench.ir.layout import Fragment
from workbench.ir.module import Function
from workbench.ir.operation import Operation
from workbench.ir.origin import Origin, Source, Span
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Let, Parallel, Pragma, Schedule, Stmt, Store
from workbench.ir.text import vocabulary
from workbench.ir.text.calls import Calls, Return
from workbench.ir.text.edges import guard_edges
from workbench.ir.text.evaluator import Evaluator, is_runtime, unsupported
from workbench.ir.text.scope import Binding, Scope
from workbench.ir.vector import as_program

MAX_STATEMENTS = 200_000
Result = TypeVar("Result")


class _ReadAgain(Exception):
    """A name that was taken for a constant turned out to change at run time, as `s` does in `s += x[i]`."""


def read_function(
    node: ast.FunctionDef,
    source: Source,
    outside: Mapping[str, Any],
    annotations: Mapping[str, Any],
    trusted: bool,
    printed: bool = False,
) -> Function:
    """`annotations` holds the parameters' types where Python has already evaluated them.

    A `printed` snapshot has all its edge guards written out, so it gets no more.
    """
    return until_settled(
        lambda variables: Reader(source, outside, trusted, variables, printed).function(node, annotations)
    )


def until_settled(read: Callable[[dict[Any, str]], Result]) -> Result:
    variables: dict[Any, str] = {}
    while True:
        with contextlib.suppress(_ReadAgain):
            return read(variables)


class Reader:
    def __init__(
        self,
        source: Source,
        outside: Mapping[str, Any],
        trusted: bool,
        variables: dict[Any, str],
        printed: bool = False,
    ) -> None:
        self.source, self.printed = source, printed
        self.scope = Scope(outside)
        self.value = Evaluator(self.scope, trusted, self.thread_index)
        self.calls = Calls(self)
        self.value.perform = self.calls.perform
        self.pins: dict[Buffer, Any] = {}
        self.reducers: dict[Buffer, str] = {}
        self.thread_count = 0
        self.variables = variables
        """The assignments that begin a run-time variable, with its dtype."""
        self.emitted: list[Stmt] = []
        self.count = 0
        self.span: Span | None = None
        self.thread_axes = 0
        self.threads: dict[int, Var] = {}
        self.in_schedule = False

    @contextlib.contextmanager
    def at(self, node: ast.stmt | ast.arg) -> Iterator[None]:
        """Statements made and errors raised inside point at `node`."""
        last = node.lineno if hasattr(node, "body") else node.end_lineno or node.lineno
        outer, self.span = self.span, Span(self.source, node.lineno, last)
        try:
            yield
        except Error as error:
            error.locate(self.span)
            raise
        except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError) as error:
            raise Error(f"{type(error).__name__}: {error}", span=self.span) from error
        self.span = outer

    def emit(self, stmt: Stmt) -> None:
        self.emitted.append(replace(stmt, origin=Origin(self.span)))

    def function(self, node: ast.FunctionDef, annotations: Mapping[str, Any]) -> Function:
        with self.at(node):
            given = node.args
            if given.vararg or given.kwarg or given.kwonlyargs or given.defaults:
                raise Error("A kernel takes plain positional parameters, without defaults.")
            params = tuple(self.parameter(arg, annotations) for arg in given.posonlyargs + given.args)
            body = as_program(params, self.block(node.body, scoped=False), Origin(self.span))
            return self.finished(Function(node.name, params, body, origin=Origin(self.span)))

    def finished(self, function: Function) -> Function:
        def pin(node: Stmt) -> Stmt | None:
            if isinstance(node, Alloc) and node.buffer in self.pins:
                return replace(node, layout=self.pins[node.buffer])
            return None

        function = rewrite(function, pin, expressions=False) if self.pins else function
        return function if self.printed else guard_edges(function)

    def parameter(self, arg: ast.arg, annotations: Mapping[str, Any]) -> Buffer | Var:
        with self.at(arg):
            given = annotations[arg.arg] if arg.arg in annotations else arg.annotation and self.value(arg.annotation)
            return self.declared(arg.arg, given)

    def declared(self, name: str, annotation: Any) -> Buffer | Var:
        param: Buffer | Var
        match annotation:
            case vocabulary.Tensor() as tensor:
                param = Buffer(name, tensor.shape, tensor.dtype, tensor.scope)
            case vocabulary.DType() as dtype:
                param = Var(name, str(dtype))
            case _:
                raise Error(f"The parameter `{name}` needs a type.", f'{name}: T.Tensor((64, 64), "float32").')
        self.scope.bind(name, param)
        return param

    def block(self, nodes: list[ast.stmt], scoped: bool = True) -> Body:
        outer, self.emitted = self.emitted, []
        with self.scope.block() if scoped and not self.in_schedule else contextlib.nullcontext():
            self.inline(nodes)
        body, self.emitted = tuple(self.emitted), outer
        return body

    def inline(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            with self.at(node):
                self.count += 1
                self.value.read = set()
                if self.count > MAX_STATEMENTS:
                    raise Error(f"This function has more than {MAX_STATEMENTS} statements.", "a loop over a range.")
                self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(call):
                self.calls.line(call)
            case ast.Return(value) if self.calls.open:
                if self.scope.depth != self.scope.base:
                    raise Error("A macro cannot return from inside a run-time loop or branch.", "T.alloc_var.")
                raise Return(value and self.value(value))
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.value.unresolved(value))
            case ast.Assign():
                raise Error("The tile language does not support `a = b = c`.", "one assignment a line.")
            case ast.AugAssign(ast.Subscript() as target, op, value):
                place = self.value(target)
                self.store(place, self.value.binary(op, place, self.value(value)))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.value.binary(op, self.value(target), self.value(value)))
            case ast.If(test, body, otherwise):
                condition = self.value(test)
                if is_runtime(condition):
                    self.emit(If(build.as_condition(condition), self.block(body), self.block(otherwise)))
                else:
                    self.inline(body if condition else otherwise)
            case ast.For(target, trips, body, otherwise):
                self.loop(target, self.value(trips), body)
                self.inline(otherwise)  # without `break`, a loop's `else` always runs
            case ast.With([ast.withitem(header, target)], body):
                self.region(self.value(header), target, body)
            case ast.Assert(test, message):
                holds = self.value(test)
                if is_runtime(holds):
                    raise Error("`assert` only works on values known at compile time.", "an `if`.")
                if not holds:
                    raise Error(f"This assertion fails. {self.value(message) if message else ''}".strip())
            case _:
                raise unsupported(node)

    # ---- Assignment

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case _ if isinstance(value, Operation):
                self.emit(replace(value, results=self.declare(target)))
            case ast.Name(name):
                self.assign_name(name, value, (self.calls.open, target))
            case ast.Tuple(targets) | ast.List(targets):
                if not isinstance(value, tuple | list) or len(value) != len(targets):
                    raise Error(f"{len(targets)} names need as many values.")
                for each, item in zip(targets, [self.held(item) for item in value], strict=True):
                    self.assign(each, item)
            case ast.Subscript():
                value = self.thread_index(value.axis) if isinstance(value, vocabulary.ThreadIndex) else value
                self.store(self.value(target), value)
            case _:
                self.store(None, value)

    def held(self, value: Any) -> Any:
        """`value` as it is now, whatever the assignments beside it overwrite: `a, b = b, a` swaps."""
        if not isinstance(value, Expr) or not find(value, Load):
            return value
        var = Var("held", value.dtype)
        self.emit(Let(var, value))
        return var

    def store(self, place: Any, value: Any) -> None:
        if not isinstance(place, Load):
            raise Error("Only a name or one element of a buffer can be assigned to.", "T.copy or T.fill for a slice.")
        if op := self.reducers.get(place.buffer):
            old = build.cast(place, value.dtype) if isinstance(value, Binary) else None
            match value:
                case Binary("-", left, right) if op == "sum" and left == old:
                    return self.store(place, Binary("+", left, build.unary("-", right)))
                case Binary(symbol, left, right) if symbol == Contribute.SYMBOLS[op] and old in (left, right):
                    share = build.cast(right if left == old else left, place.dtype)
                    return self.emit(Contribute(build.as_region(place), share, op))
        self.emit(Store(place.buffer, place.indices, build.cast(value, place.dtype)))

    def assign_name(self, name: str, value: Any, site: Hashable) -> None:
        known = self.scope.bindings.get(name)
        if known and (known.is_variable or known.depth < self.scope.depth):
            self.reassign(name, known, value)
            return
        if site in self.variables:
            value = vocabulary.Variable(self.variables[site], value)
        match value:
            case vocabulary.Variable(dtype, initial):
                place = Load(Buffer(name, (), dtype, "local"), ())
                self.emit(Alloc(place.buffer))
                if initial is not None:
                    self.store(place, initial)
                self.scope.bind(name, place, site, is_variable=True)
                return
            case vocabulary.Reducer(alloc, op):
                self.assign_name(name, alloc, site)
                self.reducers[self.scope[name]] = op
                return
            case vocabulary.Constants() | vocabulary.Output():
                raise Error("T.const and T.empty belong at the top of a kernel under @wb.jit.", "T.Tensor parameters.")
            case Alloc(buffer):
                alloc, value = value, replace(buffer, name=name)
                self.emit(replace(alloc, buffer=value))
            case vocabulary.ThreadIndex(axis):
                value = self.thread_index(axis, name)
            case Expr() if self.scope.depth or find(value, Load):  # outside a kernel, a size is just written out
                expr, value = value, Var(name, value.dtype)
                self.emit(Let(value, expr))
            case Region() if find(value, Load):
                raise Error(
                    "A slice whose position is read from memory cannot be named.", "naming the position instead."
                )
        self.scope.bind(name, value, site)

    def reassign(self, name: str, known: Binding, value: Any) -> None:
        """An assignment whose effect must outlast the loop or branch that it is in."""
        if known.is_variable and known.site not in self.variables:
            self.store(known.value, value)
            return
        if known.site is None or not all(isinstance(side, Expr | int | float) for side in (known.value, value)):
            raise Error(f"`{name}` cannot be given another meaning inside a loop or branch.", "a new name.")
        dtype = build.select(True, known.value, value).dtype
        if self.variables.get(known.site) != dtype:
            self.variables[known.site] = dtype
            raise _ReadAgain
        self.store(known.value, value)

    def declare(self, target: ast.expr, count: int | None = None) -> tuple[Var, ...]:
        """New index variables for the names after `for` or `as`."""
        names = [each.id for each in getattr(target, "elts", [target]) if isinstance(each, ast.Name)]
        if len(names) != len(getattr(target, "elts", [target])) or count not in (None, len(names)):
            raise Error(f"There must be one name here for each of the {count or 'new'} indices.")
        indices = tuple(map(Var, names))
        for index in indices:
            known = self.scope.bindings.get(index.name)
            if known and index.name != "_" and (self.in_schedule or known.depth < self.scope.depth - 1):
                raise Error(f"`{index.name}` is already in use here.", "another name for this index.")
            self.scope.bind(index.name, index)
        return indices

    # ---- Loops and regions

    def loop(self, target: ast.expr, trips: Any, nodes: list[ast.stmt]) -> None:
        if isinstance(trips, tuple | list | range):
            for item in trips:
                self.assign(target, build.unwrap(item))
                self.inline(nodes)
            return
        with contextlib.nullcontext() if self.in_schedule else self.scope.block():
            match trips:
                case vocabulary.Parallel(extents=extents, layout=layout, width=width):
                    layout = Fragment.dealt(extents, self.thread_count, width) if width and self.thread_axes else layout
                    indices = self.declare(target, len(extents))
                    self.emit(Parallel(indices, extents, self.block(nodes, scoped=False), layout))
                case vocabulary.grid(extents=counts) if counts:
                    indices, stops = self.declare(target, len(counts)), list(map(self.held, counts))
                    nest = self.block(nodes, scoped=False)
                    for index, count in zip(indices[::-1], stops[::-1], strict=True):
                        nest = (For(index, ZERO, count, nest, origin=Origin(self.span)),)
                    self.emitted += nest
                case vocabulary.Range(start, stop, step, kind, stages, plan):
                    (var,) = self.declare(target, 1)
                    if step != 1:
                        start = self.held(start)
                        self.scope.bind(var.name, start + var * step)
                        start, stop = ZERO, ceildiv(stop - start if step > 0 else start - stop, abs(step))
                    opening = (replace(plan, origin=Origin(self.span)),) if plan else ()
                    self.emit(For(var, start, stop, opening + self.block(nodes, scoped=False), kind, stages))
                case _:
                    raise Error(
                        "This is not something that a kernel can loop over.", "range, T.Parallel or T.Pipelined."
                    )

    def region(self, header: Any, target: ast.expr | None, nodes: list[ast.stmt]) -> None:
        if isinstance(header, vocabulary.pragma):
            self.emit(Pragma(header.label, self.block(nodes)))
            return
        if self.thread_axes or self.in_schedule:
            raise Error("Kernels and schedules cannot be nested.", "one `with` block after another.")
        with self.scope.block():
            match header:
                case vocabulary.Schedule():
                    self.in_schedule = True
                    self.emit(Schedule(self.block(nodes), header.device))
                    self.in_schedule = False
                case vocabulary.Kernel(grid=grid, block_shape=shape):
                    blocks = self.declare(target, len(grid)) if target else tuple(Var("block") for _ in grid)
                    self.thread_axes, self.thread_count, self.threads = len(shape), math.prod(shape), {}
                    body = self.block(nodes, scoped=False)
                    threads, self.thread_axes = tuple(map(self.thread_index, range(len(shape)))), 0
                    self.emit(Kernel(blocks, grid, threads, shape, body, header.level, header.barriers))
                case _:
                    raise Error("`with` must be followed by T.Kernel(...).")

    def thread_index(self, axis: int, name: str = "") -> Var:
        if axis not in range(self.thread_axes):
            raise Error(f"There is no thread axis {axis} here.", "using it inside T.Kernel(..., threads=(x, y)).")
        return self.threads.setdefault(axis, Var(name or f"t{'xyz'[axis]}"))
