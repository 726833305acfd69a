"""An mbarrier: a counter in shared memory, at which some threads arrive and others wait.

It runs in *phases*. A phase ends when all the expected threads have arrived and all the expected bytes
have landed, and then the next one begins. A waiter names the phase that it wants by its parity.
The hardware orders the operations on one barrier, so only setting it up counts as a write.
"""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.errors import Error
from workbench.ir.expr import Expr, Region
from workbench.ir.instructions.base import Instruction, ptx_function, shared_address
from workbench.ir.operation import Mask, operand, register, scalar

BARRIER_DTYPE = "uint64"
MAX_COUNT = 2**20 - 1


@dataclass(frozen=True, slots=True)
class BarrierInstruction(Instruction):
    in_order = True
    barrier: Region = operand(Mask.READ)

    @property
    def capability(self) -> int:
        return 90

    def check(self) -> None:
        self.expect(self.barrier, ("shared",), 1, (BARRIER_DTYPE,))

    def cuda(self, *operands: str) -> str:
        return f"{self.name}({', '.join(operands)});"

    def _helper(self, number: str, ptx: str) -> str:
        inputs = f'{shared_address("barrier")}, "r"({number})'
        return ptx_function(f"{self.name}(void* barrier, int {number})", ptx, inputs)


@register("mbarrier_init")
class BarrierInit(BarrierInstruction):
    """Sets a barrier up, so that each of its phases needs so many `arrivals`."""

    barrier: Region = operand(Mask.WRITE)
    arrivals: Expr = scalar()

    def helper(self) -> str:
        return self._helper("arrivals", "mbarrier.init.shared::cta.b64 [%0], %1;")


@register("mbarrier_arrive")
class BarrierArrive(BarrierInstruction):
    """Counts this thread in, without waiting."""

    def helper(self) -> str:
        ptx = "mbarrier.arrive.shared::cta.b64 _, [%0];"
        return ptx_function("mbarrier_arrive(void* barrier)", ptx, shared_address("barrier"))


@register("mbarrier_expect")
class BarrierExpect(BarrierInstruction):
    """Counts this thread in, and makes the phase also wait for `size` bytes of TMA loads."""

    size: Expr = scalar()

    def helper(self) -> str:
        return self._helper("bytes", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;")


@register("mbarrier_wait")
class BarrierWait(BarrierInstruction):
    """Waits for the end of the phase with this `parity`. On a fresh barrier, parity 1 passes at once."""

    parity: Expr = scalar()

    def check(self) -> None:
        BarrierInstruction.check(self)
        if self.parity.dtype != "int32":
            raise Error(f"A parity is the integer 0 or 1, but `{self.parity}` is {self.parity.dtype}.")

    def helper(self) -> str:
        attempt = "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        return self._helper("parity", f"{{ .reg .pred done; again: {attempt} @!done bra again; }}")
