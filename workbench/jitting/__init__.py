"""`@wb.jit`: a tile kernel that can be called like a function."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench import compiler
from workbench.ir.errors import Error
from workbench.ir.module import Module
from workbench.jitting.function import Jitted
from workbench.jitting.kernel import CompiledKernel


class PassConfigKey(enum.StrEnum):
    """The keys of `pass_configs`. Forbidding TMA or warp specialisation sets `disable_tma_lower`."""

    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    """A permission, which this compiler does not use."""


def jit(
    function: Callable[..., Any] | Module | None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: str = "cuda",
    pass_configs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Makes a kernel callable. A call runs on the GPU, or in the simulator where there is none.

    On a Python function that returns a `@T.prim_func`, calling that function gives the compiled kernel, and
    `out_idx` lists the parameters that the kernel allocates and returns. On a function that contains
    `with T.Kernel(...)` itself, sizes come from the arguments: see `T.const` and `T.empty`.

    Either way `.trace` is the compilation. `target` and the other keywords are those of `wb.compile`.
    """
    for key, value in (pass_configs or {}).items():
        if key not in list(PassConfigKey):
            raise Error(f"{key!r} is not a pass_configs key here.", f"one of {', '.join(PassConfigKey)}.")
        if value and key != PassConfigKey.TL_ENABLE_FAST_MATH:
            options["disable_tma_lower"] = True
    options["target"] = "cuda" if target == "auto" else target

    def decorate(decorated: Any) -> Any:
        if isinstance(decorated, Module):
            return CompiledKernel.with_outputs(compiler.compile(decorated, **options), out_idx)
        if not callable(decorated):
            hint = "naming the option: out_idx=[-1]."
            raise Error(f"wb.jit takes a function, not a {type(decorated).__name__}.", hint)
        return Jitted(decorated, out_idx, options)

    return decorate if function is None else decorate(function)


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()
