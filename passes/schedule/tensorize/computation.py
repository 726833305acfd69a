"""The two sides of a match, read off the IR: a stage's loops and formula, and an intrinsic's declaration."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.analysis.effects import written_buffers
from workbench.ir.arith.bounds import ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.build import cast
from workbench.ir.expr import TRUE, Binary, Buffer, Expr, Load, Var, conjuncts
from workbench.ir.module import Function
from workbench.ir.ops.intrinsics import Demands, IntrinsicPart
from workbench.ir.ops.reduction import Accumulate
from workbench.ir.rewrite import find
from workbench.ir.stmt import Alloc, Body, For, If, Kernel, Pragma, Stmt, Store
from workbench.passes.polyhedral.nest import Nest
from workbench.passes.schedule.tensorize.figures import refusal


@dataclass(frozen=True)
class Computation:
    """Directly nested loops, the guards among them, and the one formula inside."""

    loops: tuple[For, ...]
    guards: tuple[Expr, ...]
    leaf: Nest
    """The work at each point, as a nest with no loops."""

    @staticmethod
    def of(body: Body) -> Computation:
        match body:
            case (For(body=inner) as loop,):
                rest = Computation.of(inner)
                return Computation((loop, *rest.loops), rest.guards, rest.leaf)
            case (If(condition, inner, ()),):
                rest = Computation.of(inner)
                return Computation(rest.loops, (*conjuncts(condition), *rest.guards), rest.leaf)
            case (Pragma(_, inner),):
                return Computation.of(inner)
            case (Accumulate(),) | (Store(), *_) if all(isinstance(stmt, Store | Accumulate) for stmt in body):
                return Computation((), (), Nest((), TRUE, body))
        names = ", ".join(f"`{alloc.buffer.name}`" for alloc in find(body, Alloc)) or "something else"
        raise refusal(
            "body_mismatch",
            f"An intrinsic replaces loops around one formula, but {names} is computed inside them too.",
            "compute_at a loop outside the tensorized one.",
        )

    @property
    def reduce_axes(self) -> tuple[Expr, ...]:
        """Each reduction axis in terms of the loops, counted from 0: `first` says that they all are 0."""
        tests = conjuncts(self.leaf.reduction.first) if self.leaf.reduction else []
        return tuple(simplify(test.left - test.right) for test in tests if isinstance(test, Binary))


def inputs_of(values: tuple[Expr, ...]) -> tuple[Buffer, ...]:
    """The buffers that the formulas read, in order of first appearance."""
    return tuple(dict.fromkeys(load.buffer for load in find(values, Load)))


@dataclass(frozen=True)
class Intrinsic:
    name: str
    computation: Computation
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scalars: tuple[Var, ...]
    demands: dict[Buffer, Demands]
    statements: dict[str, IntrinsicPart]

    @staticmethod
    def of(function: Function) -> Intrinsic:
        body: list[Stmt] = [stmt for kernel in find(function, Kernel) for stmt in kernel.body]
        parts = {stmt.part: stmt for stmt in body if isinstance(stmt, IntrinsicPart)}
        demands = {stmt.buffer: stmt for stmt in body if isinstance(stmt, Demands)}
        buffers = [param for param in function.params if isinstance(param, Buffer)]
        if "computes" not in parts or not buffers or demands.keys() != set(buffers):
            message = f"`{function.name}` needs a `computes` part and T.demands for each buffer."
            raise refusal("bad_declaration", message)
        computation = Computation.of(parts.pop("computes").body)
        outputs = tuple(output.buffer for output in computation.leaf.targets)
        inputs = tuple(buffer for buffer in buffers if buffer not in outputs)
        if set(inputs) != set(inputs_of(computation.leaf.values)) or computation.guards:
            raise refusal("bad_declaration", f"`{function.name}` must be one formula over all of its inputs.")
        axes = tuple(loop.var for loop in computation.loops)
        if any(output.indices != axes[: len(output.indices)] for output in computation.leaf.targets):
            raise refusal("bad_declaration", f"The outermost loops of `{function.name}` must be its output's axes.")
        scalars = function.params[function.params.index(buffers[-1]) + 1 :]
        for statement in parts.values():
            _check_statement(function.name, statement, inputs)
        return Intrinsic(function.name, computation, inputs, outputs, tuple(find(scalars, Var)), demands, parts)

    def scalar_values(self, given: tuple[Expr, ...]) -> dict[Var, Expr]:
        return {var: cast(value, var.dtype) for var, value in zip(self.scalars, given, strict=True)}

    @property
    def inputs_as_simplified(self) -> tuple[Buffer, ...]:
        """The inputs in the order that they have after simplifying, which has reordered the stage's sums too."""
        ranges = ranges_of(self.computation.loops[:1])
        return tuple(dict.fromkeys((*inputs_of(simplify(self.computation.leaf.values, ranges)), *self.inputs)))


def _check_statement(name: str, statement: IntrinsicPart, inputs: tuple[Buffer, ...]) -> None:
    is_init = statement.part == "reduce_init"
    forbidden = set(find(statement, Buffer)) if is_init else written_buffers(statement.body)
    for buffer in inputs:
        if buffer in forbidden:
            verb = "uses" if is_init else "writes"
            raise refusal("bad_declaration", f"The {statement.part} of `{name}` {verb} its input `{buffer.name}`.")
