from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.errors import Error
from workbench.ir.expr import Node
from workbench.ir.rewrite import bodies, map_children
from workbench.ir.stmt import Kernel, Pragma
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark, step
from workbench.passes.vector.gate import SHUTS_AT, Vote, only_assignment, votes
from workbench.passes.vector.regions import describe
from workbench.passes.vector.rules import Condition, rule_b, rule_d

_NEW_LABELS = {"broadcast": "mask_broadcast", "dma_copy": "opt_broadcast"}
_HINTS = {
    "broadcast destination scope": "filling a buffer in the UB, then a `dma_copy` region to global memory.",
    "broadcast source scope": "a `dma_copy` region that brings the source into the UB first.",
}


@dataclass(frozen=True)
class Checklist:
    """A step's figure: everything that was asked about one region."""

    vote: Vote
    conditions: tuple[Condition, ...]

    @property
    def first_failure(self) -> Condition | None:
        return next((condition for condition in self.conditions if not condition.holds), None)

    @property
    def label(self) -> str:
        old = self.vote.region.label
        return old if self.first_failure else _NEW_LABELS.get(old, old)

    @property
    def outcome(self) -> str:
        return "stays" if self.label == self.vote.region.label else f"→ {self.label}"

    @property
    def verdict(self) -> str:
        if not self.conditions:
            return "keeps its label, since no rule applies to it"
        if failure := self.first_failure:
            return f"keeps its label, since {failure.name} fails"
        return f"becomes `{self.label}`, since every condition holds"


@block_pass("vector")
def optimize_pragma(kernel: Kernel, context: Context) -> Kernel:
    """Relabel the fills that a mask can do in place, so that their buffers need no padding.

    A vector operand must start on a 32-byte block, so a later pass pads each row of 5 float16 to 16.
    A fill has no need of that: it can start at the block below its row, and mask the other lanes off.

        with T.pragma("dma_copy"):             ->      with T.pragma("opt_broadcast"):
            for i in range(32):                            for i in range(32):
                for j in range(5):                             for j in range(5):
                    A[i * 5 + j] = B[i]                            A[i * 5 + j] = B[i]

    Only labels change. Rule B turns `broadcast` into `mask_broadcast`. Rule D turns a `dma_copy` that repeats each
    element into `opt_broadcast`, but only while the gate is open: if no other region is likely to cause padding anyway.

    Known as OptimizePragma in MindSpore AKG. It is a form of idiom recognition, ahead of instruction selection.
    """
    ballot = {id(vote.region): vote for vote in votes(kernel.body)}
    counted = sum(vote.counts for vote in ballot.values())
    state = "open" if counted < SHUTS_AT else "shut"
    remark(kernel, f"The gate is {state}: {counted} of {len(ballot)} regions count, and it shuts at {SHUTS_AT}.")

    def relabel(node: Node) -> Node:
        if vote := ballot.get(id(node)):
            label = _decide(vote, counted)
            node = vote.region if label == vote.region.label else replace(vote.region, label=label)
        return map_children(node, relabel) if bodies(node) else node

    return map_children(kernel, relabel)


def _decide(vote: Vote, counted: int) -> str:
    region = vote.region
    checklist = Checklist(vote, _conditions(region, counted))
    if (failure := checklist.first_failure) and failure.error:
        message = f"Wrong {failure.error} in the {describe(region)}. {failure}."
        raise Error(message, _HINTS[failure.error], region.span, figure=checklist)
    gate = f"It {'counts' if vote.counts else 'does not count'} towards the gate: {vote.reason}."
    verdict = f"The {describe(region)} {checklist.verdict}."
    remark(region, " ".join([verdict, *(f"{condition}." for condition in checklist.conditions), gate]))
    step(region, f"{region.label} {checklist.outcome}", verdict, figure=checklist)
    return checklist.label


def _conditions(region: Pragma, counted: int) -> tuple[Condition, ...]:
    match region.label:
        case "broadcast":
            return tuple(rule_b(only_assignment(region)))
        case "dma_copy":
            return tuple(rule_d(only_assignment(region), counted))
    return ()
