"""The built-in tile operators. Importing one registers it."""

from workbench.passes.tile.ops.atomic_add import AtomicAdd
from workbench.passes.tile.ops.block_order import UseSwizzle
from workbench.passes.tile.ops.copy import TileCopy
from workbench.passes.tile.ops.cumsum import CumSum
from workbench.passes.tile.ops.fill import Clear, Fill
from workbench.passes.tile.ops.gemm import Gemm, GemmWarpPolicy
from workbench.passes.tile.ops.print import Print
from workbench.passes.tile.ops.reduce import Reduce
from workbench.passes.tile.ops.reducer import FinalizeReducer

__all__ = [
    "AtomicAdd",
    "Clear",
    "CumSum",
    "Fill",
    "FinalizeReducer",
    "Gemm",
    "GemmWarpPolicy",
    "Print",
    "Reduce",
    "TileCopy",
    "UseSwizzle",
]
