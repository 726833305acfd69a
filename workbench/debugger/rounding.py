"""How far apart two right answers can be.

On small integers most programs round nothing, and then their results must agree to the last place. Otherwise the
yardstick is the input program's own rounding error, which running it again in float64 measures.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.ir import dtypes
from workbench.ir.dtypes import Array
from workbench.ir.expr import Binary, Buffer, Cast, Const, Node, Var
from workbench.ir.instructions import Instruction
from workbench.ir.module import Module
from workbench.ir.operation import Mask, Operation, TileOperation
from workbench.ir.reduction import Accumulate
from workbench.ir.rewrite import find, rewrite, walk
from workbench.ir.stmt import Alloc, Body

EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
"""The gap between 1 and the next number."""
_TENSOR_FLOAT = 2.0**-10  # tensor cores keep only so much of a float32 factor
_TIMES_OWN_ERROR = 8
_NEVER_ROUNDING = 0.125  # of the largest value


def working_precision(module: Module) -> float:
    """The coarsest epsilon in which a program adds or multiplies."""
    return max((EPSILON.get(dtype, 0.0) for dtype in _arithmetic(module.entry.body)), default=0.0)


def _arithmetic(body: Body) -> Iterator[str]:
    for node in walk(body):
        if isinstance(node, Binary) and node.op in ("+", "-", "*", "/"):
            yield node.dtype
        elif isinstance(node, Operation):
            yield from (region.buffer.dtype for region, mask in node.operands() if mask == Mask.UPDATE)
            yield from _arithmetic(node.meaning() or ())


def tensor_core_precision(module: Module) -> float:
    """What a matrix instruction loses of its factors: nothing, unless they are float32."""
    for instruction in find(module, Instruction):
        operands = {(region.buffer.dtype, mask) for region, mask in instruction.operands()}
        if instruction.together > 1 and {("float32", Mask.READ), ("float32", Mask.UPDATE)} <= operands:
            return _TENSOR_FLOAT
    return 0.0


def in_float64(module: Module) -> Module | None:
    """The same program with every float widened, or None if it has operations whose types are fixed."""
    fixed = (each for each in find(module, Operation) if not isinstance(each, TileOperation | Accumulate))
    if any(operation.operands() for operation in fixed):
        return None
    twins: dict[Node, Node] = {}

    def widen(node: Node) -> Node | None:
        match node:
            case Buffer() | Var() if node.dtype in dtypes.FLOATS:
                return twins.setdefault(node, replace(node, dtype="float64"))
            case Const() | Cast() if node.dtype in dtypes.FLOATS:
                return replace(node, dtype="float64")
            case Alloc(offset=int()):
                return replace(node, offset=None)
        return None

    return rewrite(module, widen)


def coarsest_float(module: Module) -> float:
    return max((EPSILON.get(buffer.dtype, 0.0) for buffer in find(module, Buffer)), default=0.0)


def is_float(value: object) -> bool:
    """Is it an array of floats?"""
    return isinstance(value, np.ndarray) and value.dtype.name in EPSILON


def largest(values: Array) -> float:
    magnitudes = np.abs(values.astype(np.float64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def is_whole(values: Array) -> bool:
    return bool(np.all((values == np.trunc(values)) | np.isnan(values)))


def tolerance(expected: Array, precision: float, *, whole_inputs: bool, own_error: float = 0) -> Array:
    """For each element of one output. `precision` is the coarsest epsilon of the arithmetic behind it."""
    epsilon = EPSILON.get(expected.dtype.name)
    if epsilon is None:
        return np.zeros(expected.shape)
    values = np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0)
    scale, last_place = largest(values), epsilon * np.abs(values)
    precision = precision or min(epsilon, EPSILON["float32"])
    if whole_inputs and is_whole(values) and scale * precision < 1:
        # A half is far more than a reciprocal or a fused multiply-add moves a result, and less than any term.
        return np.where(last_place >= 1, last_place, np.minimum(0.5, last_place + 8 * _finest(precision) * scale))
    # The order of a sum is free, and a sum that happens to cancel says little about the size of its terms.
    reordering = max(8 * precision, (128 if whole_inputs else 1024) * _finest(precision)) * scale
    spread = min(reordering + _TIMES_OWN_ERROR * own_error, _NEVER_ROUNDING * scale)
    return np.asarray(2 * last_place + spread)


def _finest(precision: float) -> float:
    return min(precision, EPSILON["float32"])


def gaps(got: Array, expected: Array) -> Array:
    """Zero where both are NaN or the same infinity, and infinite where only one is."""
    if expected.dtype.name not in EPSILON:
        return np.where(got == expected, 0.0, np.maximum(1, np.abs(got.astype(np.float64) - expected)))
    a, b = got.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))
