from __future__ import annotations

from dataclasses import replace

import numpy as np

from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer, Node
from workbench.ir.layout import NOTHING, Fragment
from workbench.ir.rewrite import find, rewrite
from workbench.ir.stmt import Alloc, Kernel, Parallel, Stmt
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import at_line, remark, step
from workbench.passes.tile.figures import Picture
from workbench.passes.tile.operator import Level, Operator, Proposal, Site
from workbench.passes.tile.ops import parallel
from workbench.passes.tile.thread_ranges import collectives, rewrite_at


@block_pass("tile", "tile")
def infer_layouts(kernel: Kernel, context: Context) -> Kernel:
    """Decide which thread holds each element of each fragment, and how each shared tile is arranged.

    The program never says, but its operators care. They are asked three times, with growing freedom.
    At the strict level they state what the hardware demands. At the common level those layouts spread
    to the buffers that are used with them. At the free level an operator may invent one, which then spreads too.

        total = T.alloc_fragment(...)    ->    total = T.alloc_fragment(..., layout=T.Fragment(...))

    A fragment's layout reads: register `r` of thread `t` holds the element `holds(t, r)`.
    """
    inference = _Inference(kernel, Site.of(kernel, context))
    for user in inference.users:
        inference.ask(user, Level.STRICT)
    inference.spread()
    for user in inference.users:
        if inference.ask(user, Level.FREE):
            inference.spread()
    for alloc in find(kernel, Alloc):
        if alloc.buffer.scope == "fragment" and alloc.buffer not in inference.site.layouts:
            layout = Fragment.dealt(alloc.buffer.static_shape, kernel.thread_count, 1)
            inference.accept(alloc, Level.FREE, Proposal(alloc.buffer, layout, "no operator uses all of it"))
        elif alloc.buffer.scope == "shared" and alloc.buffer not in inference.site.layouts:
            remark(alloc, f"No operator cares how `{alloc.buffer.name}` is arranged, so it stays row-major.")

    def settle(node: Stmt, site: Site) -> Stmt | None:
        choice = parallel.choose_layout(node, site) if isinstance(node, Parallel) else None
        return replace(node, layout=choice[0]) if choice and isinstance(node, Parallel) else None

    return replace(kernel, body=rewrite_at(inference.kernel.body, inference.site, settle))


class _Inference:
    def __init__(self, kernel: Kernel, site: Site) -> None:
        self.kernel, self.site = kernel, site
        found = collectives(kernel.body, site)
        self.users, self.sites = [user for user, _ in found], {id(user): at for user, at in found}
        self.fixed_by: dict[Buffer, Stmt] = {alloc.buffer: alloc for alloc in find(kernel, Alloc) if alloc.layout}

    def ask(self, user: Operator | Parallel, level: Level) -> bool:
        """Whether a buffer gained a layout."""
        with located(user.span):
            if isinstance(user, Parallel):
                proposals = parallel.infer_layout(user, self.sites[id(user)], level)
            else:
                proposals = user.infer_layout(self.sites[id(user)], level)
            return any([self.accept(user, level, proposal) for proposal in proposals])

    def spread(self) -> None:
        while any([self.ask(user, Level.COMMON) for user in self.users]):
            pass

    def accept(self, user: Stmt, level: Level, proposal: Proposal) -> bool:
        buffer, layout = proposal.buffer, proposal.layout
        if buffer in self.site.layouts:
            known = self.site.fragment(buffer)
            if known and isinstance(layout, Fragment) and not known.same_as(layout):
                raise _conflict(buffer, (self.fixed_by[buffer], known), (user, layout))
            return False
        self.site.layouts[buffer], self.fixed_by[buffer] = layout, user

        def annotate(node: Node) -> Node | None:
            return replace(node, layout=layout) if isinstance(node, Alloc) and node.buffer is buffer else None

        self.kernel = rewrite(self.kernel, annotate, expressions=False)
        why = f"{_describe(user)} fixes `{buffer.name}` at the {level} level, because {proposal.because}."
        step(
            user,
            f"The layout of {buffer.name}",
            why,
            result=self.kernel,
            figure=Picture(buffer.name, layout, buffer.dtype),
        )
        remark(user, f"{_describe(user)} fixes `{buffer.name}` at the {level} level.")
        return True


def _describe(user: Stmt) -> str:
    name = user.name if isinstance(user, Operator) else "Parallel" if isinstance(user, Parallel) else "alloc_fragment"
    return f"T.{name}{at_line(user)}"


def _conflict(buffer: Buffer, *claims: tuple[Stmt, Fragment]) -> Error:
    (_, first), (_, second) = claims
    numbers = np.unique(first.table[first.table != NOTHING])
    element = next(
        (at for at in map(first.element, numbers) if first.holders(at) != second.holders(at)), first.element(0)
    )
    places = [
        f"{_describe(user)} puts it in register {layout.holders(element)[0][1]} of thread "
        f"{layout.holders(element)[0][0]}"
        for user, layout in claims
    ]
    return Error(
        f"Two layouts are demanded of `{buffer.name}`. Take element {element}: {places[0]}, but {places[1]}.",
        "the same policy for both, or a second fragment and a copy through shared memory.",
    )
