"""What an `AsyncGemm` stands for, in two halves that a pass may move apart.

start       T.pin_registers(c)          the CUDA compiler must have finished writing c
            T.wgmma_fence()             and so must the threads
            ...                         the node's body, which holds the `wgmma`s
            T.commit_group("wgmma")
finish      T.wait_group("wgmma")
            T.pin_registers(c)          no use of c may move above the wait
"""

from __future__ import annotations

from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, Buffer, Region
from workbench.ir.instructions.sync import CommitGroup, WaitGroup
from workbench.ir.instructions.wgmma import PinRegisters, Wgmma, WgmmaFence
from workbench.ir.rewrite import adopt, find, statements
from workbench.ir.stmt import AsyncGemm, Body, For, If, Let


def check_async_gemm(gemm: AsyncGemm) -> None:
    for stmt in statements(gemm.body):
        if not isinstance(stmt, Wgmma | For | If | Let):
            message = "T.async_gemm holds only T.wgmma, and the loops, branches and names around it."
            raise Error(message, "moving this line before or after it.", stmt.span)


def registers_of(gemm: AsyncGemm, only_inputs: bool = False) -> list[Buffer]:
    """The accumulator, and A if it is in registers. An accumulator that may be overwritten is no input."""
    found: list[Buffer] = []
    for wgmma in find(gemm, Wgmma):
        found += [wgmma.c.buffer] if wgmma.adds == TRUE or not only_inputs else []
        found += [wgmma.a.buffer] if wgmma.a.buffer.scope == "local" else []
    return list(dict.fromkeys(found))


def pins(gemm: AsyncGemm, only_inputs: bool = False) -> Body:
    return adopt(tuple(PinRegisters(Region.whole(each)) for each in registers_of(gemm, only_inputs)), gemm.origin)


def issue(gemm: AsyncGemm) -> Body:
    return adopt((WgmmaFence(), *gemm.body, CommitGroup("wgmma")), gemm.origin)


def start(gemm: AsyncGemm) -> Body:
    return *pins(gemm, only_inputs=True), *issue(gemm)


def finish(gemm: AsyncGemm, pending: int = 0) -> Body:
    """Waits for the GEMM, but not for the `pending` ones that were started after it."""
    return adopt(WaitGroup("wgmma", pending), gemm.origin), *pins(gemm)


def spelled_out(gemm: AsyncGemm) -> Body:
    return *start(gemm), *finish(gemm)
