"""Hardware instructions. Each has its operands, its meaning and its PTX in one place."""

from workbench.ir.instructions.base import Instruction
from workbench.ir.instructions.ldmatrix import LoadMatrix
from workbench.ir.instructions.mma import Mma
from workbench.ir.instructions.move import Move
from workbench.ir.instructions.sync import SyncThreads

__all__ = ["Instruction", "LoadMatrix", "Mma", "Move", "SyncThreads"]
