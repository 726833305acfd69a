"""What `compute_at` has done so far. The picture reads this, so it shows the statements that the pass really made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.ir.analysis.effects import written_buffers
from workbench.ir.expr import Buffer, Const, Expr, Var
from workbench.ir.module import Module
from workbench.ir.ops.directives import ComputeAt, LoopTransform
from workbench.ir.rewrite import substitute
from workbench.ir.stmt import Schedule, Stmt
from workbench.passes.manager import Context
from workbench.passes.polyhedral.coordinates import transformed
from workbench.passes.polyhedral.footprint import FootprintAnalysis
from workbench.passes.polyhedral.nest import Nest
from workbench.passes.schedule.compute_at.plans import ComputePlan
from workbench.passes.schedule.compute_at.site import AttachSite
from workbench.passes.schedule.stages import directives_on


@dataclass(frozen=True, eq=False)
class MovedStage:
    """One stage that was moved into a loop."""

    site: AttachSite
    plan: ComputePlan
    stage: Stmt
    """The stage's loops over its box. It still writes the whole tensor."""
    placed: Schedule
    """The schedule that holds `stage`."""
    result: Schedule
    """The schedule once the tensor has shrunk, and the stage's own loops have been transformed."""

    @property
    def buffers(self) -> set[Buffer]:
        """What the stage writes in `result`."""
        return written_buffers(self.result.body) - written_buffers(self.placed.body) or set(self.site.stage.buffers)

    @property
    def element(self) -> tuple[Expr, ...]:
        """Which element of the whole tensor an iteration of the loops in `result` computes."""
        first = nest = Nest.of(self.stage)
        for directive in directives_on(first, self.placed):
            if isinstance(directive, LoopTransform):
                nest, _ = transformed(nest, directive)
        return substitute(first.targets[0].indices, dict(zip(first.vars, nest.coordinates, strict=True)))


@dataclass(frozen=True, eq=False)
class PartlyPlaced:
    """The `schedule` that some `moves` have made of the one at the `start` of the pass."""

    start: Schedule
    schedule: Schedule
    moves: tuple[MovedStage, ...] = ()


@dataclass(frozen=True, eq=False)
class Placement:
    """A step's figure: all that it takes to carry out `directive` again, at its own loop or at another."""

    transform: FootprintAnalysis
    before: PartlyPlaced
    directive: ComputeAt
    context: Context
    example: Mapping[Var, Const]
    """The small sizes to draw it at, if run-time sizes make an index not affine."""
    earlier: tuple[Module, ...]
    """The snapshots so far, latest first. In some, the stages' loops still have the names of their axes."""
