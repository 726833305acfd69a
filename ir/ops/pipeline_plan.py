"""The plan that `T.Pipelined(order=, stage=)` gives for the statements of its body."""

from __future__ import annotations

from workbench.ir.errors import Error
from workbench.ir.operation import TileOperation, register
from workbench.ir.stmt import Body

MAX_STAGE = 15


@register("trip_plan")
class PipelinePlan(TileOperation):
    """The first line of a pipelined loop that is planned by hand. It changes no result.

    Statement `i` of iteration `k` runs in round `k + stage[i]`, and has place `order[i]` within that round.
    """

    order: tuple[int, ...]
    stage: tuple[int, ...]

    def check(self) -> None:
        for name, numbers in (("order", self.order), ("stage", self.stage)):
            if type(numbers) is not tuple or any(type(number) is not int or number < 0 for number in numbers):
                raise Error(
                    f"`{name}` must be a list of whole numbers from 0 up, not {numbers!r:.60}.",
                    "giving both `order` and `stage`, with a number in each for every statement.",
                )
        if len(self.order) != len(self.stage):
            raise Error(f"`order` has {len(self.order)} numbers and `stage` has {len(self.stage)}.", "as many in each.")
        if len(set(self.order)) < len(self.order):
            twice = max(self.order, key=self.order.count)
            raise Error(f"`order` gives place {twice} to more than one statement.", "a different number for each.")
        if max(self.stage, default=0) > MAX_STAGE:
            raise Error(f"`stage` goes up to {max(self.stage)}, and the limit is {MAX_STAGE}.", "fewer stages.")

    def meaning(self) -> Body:
        return ()


@register("pipeline_slot")
class PipelineSlot(TileOperation):
    """One entry of a plan, for the statements from here to the next slot. It changes no result."""

    # Both must be given. Having a default makes them print with their names.
    stage: int = -1
    order: int = -1

    def check(self) -> None:
        PipelinePlan((self.order,), (self.stage,)).check()

    def meaning(self) -> Body:
        return ()
