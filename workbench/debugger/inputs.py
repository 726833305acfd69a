"""Made-up arguments, and how far apart two runs on them end up."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir import dtypes
from workbench.ir.arith.tables import tabulate
from workbench.ir.effects import written_buffers
from workbench.ir.errors import Error
from workbench.ir.expr import Var
from workbench.ir.module import Function
from workbench.simulator.memory import MAX_ELEMENTS

_SIZE = 67  # a prime, so that no tile divides a run-time size


def made_up_arguments(function: Function, seed: int = 0) -> list[Any]:
    """The same for the same seed. Integers are small, since they may be used as indices."""
    random = np.random.default_rng(seed)
    scalars: dict[Var, Any] = dict.fromkeys(function.sizes, _SIZE)
    for param in function.params:
        if isinstance(param, Var):
            scalars[param] = True if param.dtype == "bool" else 3
    arguments = []
    for param in function.params:
        if isinstance(param, Var):
            arguments.append(scalars[param])
            continue
        shape = tuple(int(tabulate(extent, scalars)) for extent in param.shape)
        if math.prod(shape) > MAX_ELEMENTS:
            raise Error(f"`{param.name}` is too large to make up data for.", "a smaller size, or your own arrays.")
        values = (
            random.standard_normal(shape, np.float32) if param.dtype in dtypes.FLOATS else random.integers(0, 4, shape)
        )
        arguments.append(np.asarray(values).astype(dtypes.to_numpy(param.dtype)))
    return arguments


@dataclass(frozen=True)
class Difference:
    largest: float
    """Infinite where only one side is NaN."""
    scale: float
    """The largest finite magnitude among the expected outputs."""
    rounding: float
    """The relative precision of the coarsest output."""

    @property
    def is_rounding(self) -> bool:
        return self.largest <= 4 * self.rounding * self.scale


def difference(function: Function, got: list[Any], expected: list[Any]) -> Difference:
    outputs = written_buffers(function.body)
    largest = scale = rounding = 0.0
    for param, a, b in zip(function.params, got, expected, strict=True):
        if param in outputs:
            a, b = a.astype(np.float64), b.astype(np.float64)
            with np.errstate(invalid="ignore"):
                gaps = np.where(
                    (a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
                )
            largest, scale = (
                max(largest, float(gaps.max())),
                max(scale, float(abs(b).max(initial=0, where=np.isfinite(b)))),
            )
            rounding = max(rounding, _ROUNDING.get(param.dtype, 0))
    return Difference(largest, scale, rounding)


# One unit in the last place for 16-bit results; for the others, room for long sums taken in another order.
_ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-16, "float64": 2**-40}
