"""`mma.sync`: a warp multiplies a 16 x k by a k x 8 matrix on a tensor core, with k of 8 or 16.

Each of the 32 lanes holds a few elements of every operand, in an order that the hardware fixes.
"""

from __future__ import annotations

import functools

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Region
from workbench.ir.instructions.base import Instruction, constraints, placeholders
from workbench.ir.layout import REGISTER, THREAD, Fragment
from workbench.ir.operation import Mask, operand, register
from workbench.ir.target import WARP

ROWS, COLUMNS = 16, 8


def left_element(lane: Expr, slot: Expr) -> tuple[Expr, Expr]:
    """The element of A, or of the accumulator, in a lane's `slot`. So one product's result can feed the next."""
    return slot // 2 % 2 * 8 + lane // 4, slot // 4 * 8 + lane % 4 * 2 + slot % 2


def right_element(lane: Expr, slot: Expr) -> tuple[Expr, Expr]:
    """The element (k, n) of B in a lane's `slot`."""
    return slot // 2 * 8 + lane % 4 * 2 + slot % 2, lane // 4


@functools.cache
def operand_layouts(depth: int) -> tuple[Fragment, Fragment, Fragment]:
    """The layouts of A, B and the accumulator within one instruction."""
    return (
        Fragment.of((ROWS, depth), WARP, depth // 2, left_element(THREAD, REGISTER)),
        Fragment.of((depth, COLUMNS), WARP, depth // 4, right_element(THREAD, REGISTER)),
        Fragment.of((ROWS, COLUMNS), WARP, 4, left_element(THREAD, REGISTER)),
    )


@register("mma")
class Mma(Instruction):
    """`c += a @ b`, where each operand is one lane's share of the warp's matrix."""

    together = WARP
    a: Region = operand(Mask.READ)
    b: Region = operand(Mask.READ)
    c: Region = operand(Mask.UPDATE)

    @property
    def depth(self) -> int:
        return 2 * self.a.extents[-1]

    @property
    def capability(self) -> int:
        return 75 if self.depth == 8 and self.a.buffer.dtype == "float16" else 80

    def check(self) -> None:
        if not self.a.shape or self.depth not in (8, 16):
            raise Error("T.mma takes 4 or 8 elements of A from each thread.")
        self.expect(self.a, ("local",), self.depth // 2, ("float16", "bfloat16"))
        self.expect(self.b, ("local",), self.depth // 4, (self.a.buffer.dtype,))
        self.expect(self.c, ("local",), 4, ("float32",))

    def reference(self, *inputs: Array) -> Array:
        layouts = operand_layouts(self.depth)
        a, b, c = (assemble(shares, layout) for shares, layout in zip(inputs, layouts, strict=True))
        total: Array = a @ b + c
        return total.reshape(*total.shape[:-2], -1).take(layouts[2].table, axis=-1)

    @property
    def _function(self) -> str:
        return f"mma_m16n8k{self.depth}_{self._type}"

    @property
    def _type(self) -> str:
        return "f16" if self.a.buffer.dtype == "float16" else "bf16"

    def cuda(self, *operands: str) -> str:
        a, b, c = operands
        return f"{self._function}({c}, {a}, {b});"

    def helper(self) -> str:
        a_words, b_words = self.depth // 4, self.depth // 8
        c, a, b = placeholders(0, 4), placeholders(4, a_words), placeholders(4 + a_words, b_words)
        return f"""\
static __device__ __forceinline__ void {self._function}(float* c, const void* left, const void* right) {{
  const unsigned *a = (const unsigned*)left, *b = (const unsigned*)right;
  asm volatile("mma.sync.aligned.m16n8k{self.depth}.row.col.f32.{self._type}.{self._type}.f32 "
               "{c}, {a}, {b}, {c};"
               : {constraints("+f", "c", 4)}
               : {constraints("r", "a", a_words)}, {constraints("r", "b", b_words)});
}}"""


def assemble(shares: Array, layout: Fragment) -> Array:
    """The matrix whose elements the lanes hold."""
    warps = shares.shape[:-2]
    by_element = (
        shares.astype(np.float32, copy=False).reshape(*warps, -1).take(layout.table.argsort(axis=None), axis=-1)
    )
    return by_element.reshape(*warps, *layout.shape)
