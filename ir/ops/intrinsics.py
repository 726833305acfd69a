"""Tensor intrinsics in the IR. A declaration is a function before the entry, and a directive names it.

    def vadd(x_offset: T.int32, ..., x: T.Tensor((16,)), y: T.Tensor((16,)), z: T.Tensor((16,))):
        with T.Kernel(1, threads=1, level="intrinsic"):
            T.demands(x, (1,), x_offset, factor=16)
            with T.intrinsic_part("computes"): ...   what it does, as a loop nest
            with T.intrinsic_part("body"): ...       how it does that

Its parameters are the flexible fields, then the inputs, the outputs, and the scalars.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from workbench.ir import build
from workbench.ir.errors import Error, one_of
from workbench.ir.expr import Buffer, Expr, Load, Var
from workbench.ir.module import Module
from workbench.ir.operation import Operation, register
from workbench.ir.ops.directives import Directive, OnLoop
from workbench.ir.origin import Origin
from workbench.ir.rewrite import find
from workbench.ir.stmt import Body, Pragma

STATEMENTS = ("body", "reduce_init", "reduce_update")
PARTS = ("computes", *STATEMENTS)


@dataclass(frozen=True, slots=True)
class IntrinsicPart(Pragma):
    """A part of an intrinsic's declaration, or the copy of one that `tensorize` has put in a schedule."""

    part: str

    @staticmethod
    def named(name: str, body: Body, origin: Origin | None = None) -> IntrinsicPart:
        """The name is "body" in a declaration, and such as "vadd.body" for a copy."""
        part = name.rpartition(".")[2]
        if part not in PARTS:
            raise Error(f"A tensor intrinsic has no part {part!r}.", one_of(part, PARTS))
        return IntrinsicPart(name, body, part, origin=origin)


@register("demands")
class Demands(Directive):
    """Where an intrinsic expects an operand's elements. A constant is a demand, and a variable takes what it finds."""

    buffer: Buffer
    strides: tuple[Expr, ...]
    offset: Expr
    factor: int = 1
    """The offset must be a multiple of this."""
    alignment: int = 1
    """The bytes that the start of the whole allocation must be a multiple of."""

    @classmethod
    def build(cls, buffer: Any, strides: Any, offset: Any, factor: Any = 1, alignment: Any = 1) -> Operation:
        return cls(buffer, tuple(map(build.as_index, strides)), build.as_index(offset), factor, alignment)

    def check(self) -> None:
        if not isinstance(self.buffer, Buffer) or len(self.strides) != len(self.buffer.shape):
            raise Error("A buffer needs one stride for each of its axes.")
        if not all(type(number) is int and 0 < number < 2**31 for number in (self.factor, self.alignment)):
            raise Error("An offset factor and an alignment must be positive integers.")


@register("stage_axes")
class StageAxes(OnLoop):
    """Names the axes of the stage around `loop`, output axes first, whatever has since become of their loops."""

    def check(self) -> None:
        if not isinstance(self.loop, Var):
            raise Error("stage_axes takes a loop.")


@register("tensorize")
class Tensorize(OnLoop):
    """Replaces `loop`, and the loops inside it, by the intrinsic of that name."""

    intrinsic: str
    scalars: tuple[Expr, ...] = ()
    reductions: tuple[Var, ...] = ()
    """The stage's loops that come from reduction axes. One of a single iteration leaves no other trace of that."""
    call: int | None = None
    """For a stage that is a call: the intrinsic replaces this many innermost loops of the stage around `loop`."""
    extents: tuple[Expr, ...] = ()
    """For a call: the extents of its input regions, end to end."""

    @classmethod
    def build(cls, loop: Any, intrinsic: Any, scalars: Any = (), reductions: Any = (), **call: Any) -> Operation:
        extents = tuple(map(build.as_index, call.pop("extents", ())))
        return cls(loop, str(intrinsic), tuple(map(build.as_expr, scalars)), tuple(reductions), extents=extents, **call)

    def check_settings(self) -> None:
        if self.call is not None and (type(self.call) is not int or self.call < 0):
            raise Error("`call` is a number of loops.")
        if find(self.scalars, Load):
            raise Error("A scalar of an intrinsic cannot be read from memory.", "making that tensor an input.")


@register("require")
class Require(Directive):
    """An assertion about the sizes of the arguments. It is tested before anything is simulated or launched."""

    condition: Expr
    reason: str

    @classmethod
    def build(cls, condition: Any, reason: Any) -> Operation:
        return cls(build.as_condition(condition), str(reason))

    def check(self) -> None:
        if find(self.condition, Load):
            raise Error("T.require can only speak of sizes.")


@register("specialize")
class Specialize(Directive):
    """Asks each call to compile the program again, with the sizes of its arrays as constants.

    A pass adds it where it had to settle for less because it did not know them.
    """


def without_requirements(module: Module) -> Module:
    """The module without `T.require` and `T.specialize`. They are handled at each call, so no backend sees them."""
    body = tuple(stmt for stmt in module.entry.body if not isinstance(stmt, Require | Specialize))
    return replace(module, functions=(*module.functions[:-1], replace(module.entry, body=body)))
