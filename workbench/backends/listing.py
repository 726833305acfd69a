"""Prints a vector-unit program as a listing, one instruction to a line. `A+16` is the address of `A[16]`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import assert_never

from workbench.ir.control_flow import exhaustive
from workbench.ir.errors import Error
from workbench.ir.expr import Const, Expr, Region
from workbench.ir.module import Module
from workbench.ir.operation import Operation
from workbench.ir.rewrite import find
from workbench.ir.stmt import (
    Alloc,
    AsyncGemm,
    Body,
    For,
    If,
    Kernel,
    Let,
    Parallel,
    Pragma,
    Schedule,
    Stmt,
    Store,
    While,
)
from workbench.ir.text.expressions import ExpressionPrinter
from workbench.ir.text.names import python_identifier
from workbench.ir.text.printer import Line, text_of
from workbench.ir.vector import Dma, Dup, HandOver, ScalarStore, SetMask, Vec, ub_bytes


@dataclass(frozen=True)
class Listing:
    module: Module
    lines: list[Line]

    @property
    def source(self) -> str:
        return text_of(self.lines)


def emit_listing(module: Module) -> Listing:
    emitter = _ListingEmitter()
    for stmt in module.entry.body:
        if isinstance(stmt, Kernel) and stmt.level == "vector":
            emitter.program(stmt)
        elif not isinstance(stmt, Alloc):
            raise _not_lowered(stmt)
    return Listing(module, emitter.lines)


def only_simulated() -> Error:
    return Error("The vector unit exists only in the simulator, so there is nothing to build or launch.", "trace.run.")


def _not_lowered(stmt: Stmt) -> Error:
    return Error("This was not turned into instructions.", "keeping the vector passes in the pipeline.", stmt.span)


class _ListingEmitter(ExpressionPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []

    def emit(self, text: str, stmt: Stmt, depth: int) -> None:
        self.lines.append(Line("  " * depth + text, stmt.origin))

    def program(self, kernel: Kernel) -> None:
        sizes = ub_bytes(kernel)
        allocs = {alloc.buffer: alloc for alloc in find(kernel, Alloc)}
        self.emit(f"# unified buffer: {sum(sizes.values())} bytes", kernel, 0)
        for buffer, size in sizes.items():
            self.emit(f"#   {self.names[buffer]}: {size} bytes of {buffer.dtype}", allocs.get(buffer, kernel), 0)
        self.body(kernel.body, 0)

    def body(self, body: Body, depth: int) -> None:
        for stmt in exhaustive(body):
            match stmt:
                case HandOver() | Alloc():
                    pass
                case Pragma(label, inner):
                    self.emit(f"# region: {python_identifier(label)}", stmt, depth)
                    self.body(inner, depth)
                case For(var, start, stop, inner):
                    with self.names.scope():
                        limits = f"{self.expr(start)}..{self.expr(stop)}"
                        self.emit(f"for {self.names.declare(var)} in {limits}:", stmt, depth)
                        self.body(inner, depth + 1)
                case If(condition, then, otherwise):
                    self.emit(f"if {self.expr(condition)}:", stmt, depth)
                    self.body(then, depth + 1)
                    if otherwise:
                        self.emit("else:", stmt, depth)
                        self.body(otherwise, depth + 1)
                case Let(var, value):
                    self.emit(f"{self.names.declare(var)} = {self.number(value)}", stmt, depth)
                case Operation():
                    self.emit(self.instruction(stmt), stmt, depth)
                case Store() | While() | Parallel() | AsyncGemm() | Kernel() | Schedule():
                    raise _not_lowered(stmt)
                case _:
                    assert_never(stmt)

    def instruction(self, stmt: Stmt) -> str:
        match stmt:
            case SetMask(first, count):
                return f"set_mask {first}, {count}"
            case Dup(dst, value, repeats):
                return f"dup {self.address(dst)}, {self.number(value)}, {repeats}"
            case Vec(dst, value, repeats):
                return f"vec {self.address(dst)}, {self.number(value)}, {repeats}"
            case Dma(dst, src):
                return f"dma {self.address(dst)}, {self.address(src)}, {dst.extents[-1]}"
            case ScalarStore(dst, value):
                return f"scalar {self.element(dst.buffer, dst.starts)}, {self.number(value)}"
        raise _not_lowered(stmt)

    def address(self, region: Region) -> str:
        match region.starts:
            case (Const(offset),):
                return f"{self.names[region.buffer]}+{offset}"
        return f"&{self.element(region.buffer, region.starts)}"

    def number(self, value: Expr) -> str:
        return self.expr(value, value.dtype)


def instruction_text(stmt: Stmt) -> str:
    return _ListingEmitter().instruction(stmt)
