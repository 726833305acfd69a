"""The built-in tile operators. Importing one registers it."""

from workbench.passes.tile.ops.copy import Copy
from workbench.passes.tile.ops.fill import Clear, Fill
from workbench.passes.tile.ops.gemm import Gemm, GemmWarpPolicy

__all__ = ["Clear", "Copy", "Fill", "Gemm", "GemmWarpPolicy"]
