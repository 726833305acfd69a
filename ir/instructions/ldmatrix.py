"""`ldmatrix`: a warp loads 8 x 8 matrices from shared memory, straight into the layout that `mma` wants."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Region
from workbench.ir.instructions.base import Instruction, constraints, placeholders
from workbench.ir.operation import Mask, operand, register
from workbench.ir.target import WARP

_SIXTEEN_BITS = ("float16", "bfloat16", "int16", "uint16")


@register("ldmatrix")
@dataclass(frozen=True, slots=True)
class LoadMatrix(Instruction):
    """Lane `8 * m + i` points `row` at row `i` of matrix `m`, for 1, 2 or 4 matrices.

    Lane `t` receives two elements of each matrix in `dst`: `(t // 4, t % 4 * 2)` and its right-hand
    neighbour. With `transposed`, every matrix is transposed first.
    """

    together = WARP
    row: Region = operand(Mask.READ)
    dst: Region = operand(Mask.WRITE)
    transposed: bool = False

    @property
    def count(self) -> int:
        return self.dst.extents[-1] // 2

    @property
    def capability(self) -> int:
        return 75

    def check(self) -> None:
        self.expect(self.row, ("shared",), 8, _SIXTEEN_BITS)
        if not self.dst.shape or self.count not in (1, 2, 4):
            raise Error("T.ldmatrix fills 2, 4 or 8 elements in each thread.")
        self.expect(self.dst, ("local",), 2 * self.count, (self.row.buffer.dtype,))

    def reference(self, *inputs: Array) -> Array:
        (rows,) = inputs
        warps = rows.shape[:-2]
        matrices = rows[..., : 8 * self.count, :].reshape(*warps, self.count, 8, 8)
        if self.transposed:
            matrices = matrices.swapaxes(-1, -2)
        pairs = matrices.reshape(*warps, self.count, WARP, 2)
        return pairs.swapaxes(-3, -2).reshape(*warps, WARP, 2 * self.count)

    @property
    def _function(self) -> str:
        return f"ldmatrix_x{self.count}{'_trans' * self.transposed}"

    def cuda(self, *operands: str) -> str:
        row, dst = operands
        return f"{self._function}({dst}, {row});"

    def helper(self) -> str:
        shape = f"m8n8.x{self.count}{'.trans' * self.transposed}"
        return f"""\
static __device__ __forceinline__ void {self._function}(void* registers, const void* row) {{
  unsigned* r = (unsigned*)registers;
  asm volatile("ldmatrix.sync.aligned.{shape}.shared.b16 {placeholders(0, self.count)}, [%{self.count}];"
               : {constraints("=r", "r", self.count)}
               : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");
}}"""
