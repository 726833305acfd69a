"""What a pass is written with, in one place. The built-in passes use the same names.

from workbench.rewriting import Binary, Const, rewrite

@wb.compiler_pass
def double_by_adding(module):
    def rule(node):
        match node:
            case Binary("*", value, Const(2)):
                return Binary("+", value, value)
    return rewrite(module, rule)
"""

from dataclasses import replace

from workbench.ir.analysis.effects import accesses, written_buffers
from workbench.ir.arith.bounds import bounds, ranges_of
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Binary, Buffer, Cast, Const, Expr, Load, Region, Select, Unary, Var
from workbench.ir.instructions import SyncThreads
from workbench.ir.module import Function, Module
from workbench.ir.operation import Operation
from workbench.ir.rewrite import exchange, find, rewrite, statements, substitute, variables, walk
from workbench.ir.stmt import Alloc, For, If, Kernel, Let, Parallel, Pragma, Schedule, Stmt, Store, While
from workbench.passes.notes import remark, step

__all__ = [
    "Alloc", "Binary", "Buffer", "Cast", "Const", "Expr", "For", "Function", "If", "Kernel", "Let", "Load", "Module",
    "Operation", "Parallel", "Pragma", "Region", "Schedule", "Select", "Stmt", "Store", "SyncThreads", "Unary", "Var",
    "While",
    "accesses", "bounds", "exchange", "find", "ranges_of", "remark", "replace", "rewrite", "simplify", "statements",
    "step", "substitute", "variables", "walk", "written_buffers",
]  # fmt: skip
