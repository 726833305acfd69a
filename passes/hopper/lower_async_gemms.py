from __future__ import annotations

from workbench.ir.instructions.async_gemm import spelled_out
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import AsyncGemm, Kernel
from workbench.passes.manager import Context, block_pass


@block_pass("thread", when=lambda kernel: bool(find(kernel, AsyncGemm)))
def lower_async_gemms(kernel: Kernel, context: Context) -> Kernel:
    """Spell out each asynchronous GEMM that no pass has overlapped with other work: start it, and wait for it at once.

        with T.async_gemm():            T.pin_registers(c)
            T.wgmma(a, b, c)     ->     T.wgmma_fence()
                                        T.wgmma(a, b, c)
                                        T.commit_group("wgmma")
                                        T.wait_group("wgmma")
                                        T.pin_registers(c)

    The fence lets the tensor cores see what the threads have put in their registers. The CUDA compiler knows
    nothing of a GEMM in flight, so the pins keep it from moving a use of those registers in between.

    Known as lowering a pseudo-instruction, or macro expansion.
    """
    return rewrite(kernel, lambda node: spelled_out(node) if isinstance(node, AsyncGemm) else None, expressions=False)
