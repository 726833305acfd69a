"""The vector load and store."""

from __future__ import annotations

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Region
from workbench.ir.instructions.base import Instruction, byte_count
from workbench.ir.operation import Mask, operand, register

_WORDS = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}


@register("move")
class Move(Instruction):
    """Copies 2, 4, 8 or 16 bytes in one access. Both addresses must be multiples of that size."""

    src: Region = operand(Mask.READ)
    dst: Region = operand(Mask.WRITE)

    def check(self) -> None:
        if byte_count(self.src) not in _WORDS or not self.src.shape:
            raise Error(f"T.move copies several elements of 2, 4, 8 or 16 bytes in all, not {byte_count(self.src)}.")
        for region in (self.src, self.dst):
            self.expect(region, ("global", "shared", "local"), self.src.shape[-1], (self.src.buffer.dtype,))

    def alignment(self, region: Region) -> int:
        return byte_count(region)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]

    def cuda(self, *operands: str) -> str:
        src, dst = operands
        word = _WORDS[byte_count(self.src)]
        return f"*({word}*){dst} = *(const {word}*){src};"
