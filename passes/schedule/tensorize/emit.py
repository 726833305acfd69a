"""Putting an intrinsic's statements in the place of the loops that it matched."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import Buffer, Load, Node, Region, Var, all_of
from workbench.ir.ops.intrinsics import IntrinsicPart, Tensorize
from workbench.ir.origin import Origin, descend
from workbench.ir.rewrite import find, rewrite, statements, substitute, variables
from workbench.ir.stmt import BLOCK_AXES, THREAD_AXES, Body, For, If, Stmt, Store, guarded
from workbench.passes.schedule.tensorize.computation import Intrinsic
from workbench.passes.schedule.tensorize.figures import refusal
from workbench.passes.schedule.tensorize.match import Match
from workbench.passes.schedule.tensorize.scope import IntrinsicScope


@dataclass(frozen=True)
class Emission:
    calls: Body
    """What takes the place of the matched loops."""
    start: Body
    """What goes just before the outermost reduction loop."""
    why: str
    originals: dict[Var, Var] = field(default_factory=dict)
    """The loop that each one in `start` is a copy of."""

    @property
    def origins(self) -> tuple[Origin | None, ...]:
        """The origins of the intrinsic's statements, by which they are found again."""
        return tuple(each.origin for each in find((*self.start, *self.calls), IntrinsicPart))


def emit(
    intrinsic: Intrinsic, match: Match, scope: IntrinsicScope, summed: list[For], directive: Tensorize
) -> Emission:
    """Chooses which of the intrinsic's statements run where. `summed` are the reduction loops around the scope."""
    names = ", ".join(f"`{loop.var.name}`" for loop in summed)

    def statement(part: str, reason: str) -> Body:
        if part not in intrinsic.statements:
            raise refusal("missing_statement", f"`{intrinsic.name}` has no {part}, but {reason}.", "giving it one.")
        return (_instance(intrinsic, part, match, scope, directive),)

    if not summed:
        reason = "no reduction loop is left outside it"
        return Emission(statement("body", reason), (), f"`body` runs once for each tile, since {reason}.")
    for loop in summed:
        if loop.kind in BLOCK_AXES + THREAD_AXES:
            message = f"The reduction loop `{loop.var.name}` is bound to {loop.kind}, so threads would update one tile."
            raise refusal("thread_in_scope", message, "rfactor, which gives each thread a total of its own.")
    update = statement("reduce_update", f"the reduction carries on outside it, in {names}")
    if "reduce_init" in intrinsic.statements:
        start, originals = _for_each_tile(statement("reduce_init", ""), scope, summed)
        why = f"`reduce_init` starts each tile before loop `{summed[0].var.name}`."
        return Emission(update, start, f"{why} `reduce_update` runs on every iteration of {names}.", originals)
    first = statement("body", "it has no reduce_init either, so nothing can start a tile")
    for guard in scope.guards:
        if not variables(guard).isdisjoint(loop.var for loop in summed):
            message = f"`{intrinsic.name}` has no reduce_init, and the guard `{guard}` could skip a tile's first step."
            raise refusal("guarded_first_step", message, "giving it a reduce_init.")
    is_first = all_of([loop.var.equals(loop.start) for loop in summed])
    why = f"There is no `reduce_init`, so `body` starts each tile on the first iteration of {names}."
    return Emission((If(is_first, first, update),), (), f"{why} `reduce_update` runs on the others.")


def _for_each_tile(init: Body, scope: IntrinsicScope, summed: list[For]) -> tuple[Body, dict[Var, Var]]:
    """`init` under copies of the spatial loops that lie inside the outermost reduction loop."""
    order = [loop.var for loop in scope.outer]
    firsts = {loop.var: loop.start for loop in summed}
    spatial = [loop for loop in scope.outer[order.index(summed[0].var) :] if loop.var not in firsts]
    body = guarded(all_of([guard for guard in scope.guards if variables(guard).isdisjoint(firsts)]), init)
    for loop in reversed(spatial):
        body = (replace(loop, body=body, origin=descend(loop.origin)),)
    copies = {loop.var: Var(f"{loop.var.name}_init") for loop in spatial}
    return simplify(substitute(body, firsts | copies), scope.ranges), {copy: var for var, copy in copies.items()}


def _instance(intrinsic: Intrinsic, part: str, match: Match, scope: IntrinsicScope, directive: Tensorize) -> Stmt:
    """One statement, with names of its own, the flexible fields' values, and the tensors in place of its buffers."""
    template = intrinsic.statements[part]
    own: dict[Var | Buffer, Node] = {name: replace(name) for stmt in statements(template) for name in stmt.binds()}
    operands = {each.buffer: each for each in match.operands}

    def place(node: Node) -> Node | None:
        match node:
            case Load(buffer, indices) | Store(buffer, indices) if buffer in operands:
                operand = operands[buffer]
                node = replace(node, buffer=operand.tensor, indices=operand.element(indices))
            case Region(buffer, starts, extents) if buffer in operands:
                operand = operands[buffer]
                starts = operand.element(starts)
                node = Region(operand.tensor, starts, (1,) * (len(starts) - len(extents)) + extents)
        if not isinstance(node, Stmt):
            return node
        # A statement from the library has no line of the user's, and borrows that of the directive.
        parents = (node.origin, directive.origin) if node.span else (directive.origin, node.origin)
        return replace(node, origin=descend(*parents))

    body = simplify(rewrite(substitute(template.body, {**own, **match.values}), place), scope.ranges)
    return IntrinsicPart(f"{intrinsic.name}.{part}", body, part, origin=descend(directive.origin, template.origin))
