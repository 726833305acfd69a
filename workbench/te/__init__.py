"""The schedule language, with the names of TVM's classic `te`.

First say *what* each element of each tensor is, with `compute`. Then say *how* to get there, with a schedule:
in which order, on which threads, and how much of each intermediate tensor to keep.
"""

from workbench.te.expressions import (
    abs,
    all,
    any,
    ceil,
    const,
    cos,
    erf,
    exp,
    exp2,
    floor,
    if_then_else,
    log,
    log2,
    rsqrt,
    sin,
    sqrt,
    tanh,
    var,
)
from workbench.te.schedule import Schedule, Stage, create_schedule, thread_axis
from workbench.te.tensor import Operation, Tensor, compute, placeholder

__all__ = [
    "Operation",
    "Schedule",
    "Stage",
    "Tensor",
    "abs",
    "all",
    "any",
    "ceil",
    "compute",
    "const",
    "cos",
    "create_schedule",
    "erf",
    "exp",
    "exp2",
    "floor",
    "if_then_else",
    "log",
    "log2",
    "placeholder",
    "rsqrt",
    "sin",
    "sqrt",
    "tanh",
    "thread_axis",
    "var",
]
