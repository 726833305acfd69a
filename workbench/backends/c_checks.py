"""Prints run-time checks, in C and in CUDA. Each is a call of a small function that fills in the fault record."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from workbench.backends.c_expressions import Ranked, call
from workbench.backends.c_statements import CStatements
from workbench.backends.fault_record import RECORD
from workbench.ir.analysis.effects import written_buffers
from workbench.ir.control_flow import AnyStmt
from workbench.ir.expr import Buffer, Const, Expr, InBounds, NonZero, RuntimeCheck, Var
from workbench.ir.instructions.printf import BLOCK_NUMBER, THREAD_NUMBER
from workbench.ir.module import Module
from workbench.ir.origin import Span
from workbench.ir.rewrite import find
from workbench.ir.stmt import Kernel, While

_IN_CUDA = """\
static __device__ __forceinline__ bool {name}(long long* fault, int check, {parameters}) {{
  if ({inside}) return true;
  if (!*(volatile long long*)fault && !atomicCAS((unsigned long long*)fault, 0ULL, (unsigned long long)check)) {{
    fault[1] = {block};
    fault[2] = {thread};
    {notes}
  }}
  return false;
}}"""
_IN_C = """\
static inline bool {name}(long long* fault, int check, {parameters}) {{
  if ({inside}) return true;
  if (__sync_bool_compare_and_swap(fault, 0, check)) {{
    {notes}
  }}
  return false;
}}"""


class CChecks(CStatements):
    on_gpu: ClassVar[bool]
    pointers: ClassVar[tuple[str, str]]
    """The forms of a pointer to an array that is only read, and to one that is written."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.checks: list[RuntimeCheck] = []
        """The checks printed so far. The emitted code numbers them from 1, since 0 means that none has failed."""
        self._span: Span | None = None
        self.has_record = False
        """Whether the kernel at hand has checks, and so a fault record."""

    def parameters(self, kernel: Kernel, used: list[Buffer | Var]) -> dict[Buffer | Var, str]:
        """A kernel's parameters with their declarations: those that it uses, then the fault record if it has checks."""
        self.has_record = bool(find(kernel, RuntimeCheck))
        written = written_buffers(kernel.body) | {RECORD}
        declarations = {}
        for param in [*used, RECORD] if self.has_record else used:
            form = "{}" if isinstance(param, Var) else self.pointers[param in written]
            declarations[param] = f"{form.format(self.c_type(param.dtype))} {self.names.declare(param)}"
        return declarations

    def stmt(self, stmt: AnyStmt, depth: int) -> None:
        self._span = stmt.span
        super().stmt(stmt, depth)

    def while_condition(self, loop: While) -> str:
        """Also leaves the loop after a fault, because a load that fails its check gives 0 and could loop forever."""
        condition = super().while_condition(loop)
        return f"({condition}) && !*(volatile long long*){self.names[RECORD]}" if self.has_record else condition

    def _ranked(self, expr: Expr) -> Ranked:
        match expr:
            case InBounds(_, _, element, shape):
                return self._checked(expr, self._bounds_function(expr), element + shape)
            case NonZero(divisor):
                return self._checked(expr, self._check_function("nonzero", ["divisor"], "divisor != 0"), (divisor,))
        return super()._ranked(expr)

    def _checked(self, check: RuntimeCheck, function: str, arguments: tuple[Expr, ...]) -> Ranked:
        self.checks.append(replace(check, span=check.span or self._span))
        numbers = (Const(len(self.checks)), *arguments)
        return call(function, (self.names[RECORD], 0), *map(self._ranked, numbers))

    def _bounds_function(self, check: InBounds) -> str:
        indices = [f"i{axis}" for axis in range(len(check.element))]
        extents = [f"n{axis}" for axis in range(len(check.shape))]
        is_flat = len(indices) < len(extents)
        limits = [" * ".join(extents)] if is_flat else extents
        tests = (f"0 <= {index} && {index} < {limit}" for index, limit in zip(indices, limits, strict=True))
        name = f"in_bounds_{'flat_' if is_flat else ''}{len(extents)}d"
        return self._check_function(name, indices + extents, " && ".join(tests))

    def _check_function(self, name: str, parameters: list[str], test: str) -> str:
        """Defines a function that returns the test's result, and records its parameters if that is false."""
        self.c_type("bool")  # in C, this includes <stdbool.h>
        definition = (_IN_CUDA if self.on_gpu else _IN_C).format(
            name=name,
            parameters=", ".join(f"long long {each}" for each in parameters),
            inside=test,
            block=BLOCK_NUMBER,
            thread=THREAD_NUMBER,
            notes=" ".join(f"fault[{at}] = {each};" for at, each in enumerate(parameters, 3)),
        )
        self.helpers[definition] = None
        return name
