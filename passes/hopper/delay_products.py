from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.analysis.effects import written_buffers
from workbench.ir.analysis.roles import only_loads
from workbench.ir.arith.bounds import Ranges, ranges_of
from workbench.ir.arith.simplify import proves
from workbench.ir.expr import Buffer, Expr, Load, Node, Var
from workbench.ir.instructions import BarrierWait, WgmmaFence
from workbench.ir.origin import descend
from workbench.ir.rewrite import find, names, rewrite, substitute
from workbench.ir.stmt import Alloc, Body, For, Kernel, Let, Pragma, Stmt, Store
from workbench.passes.hopper.large_kernels import for_large_kernels
from workbench.passes.hopper.products import Product, is_private_work, with_products
from workbench.passes.loops.simplify import tidy
from workbench.passes.manager import Context
from workbench.passes.notes import at_line, remark


def _has_two_products(loop: For) -> bool:
    return sum(isinstance(stmt, WgmmaFence) for stmt in loop.body) == 2


@for_large_kernels("thread", lambda kernel, options: any(map(_has_two_products, find(kernel, For))))
def delay_products(kernel: Kernel, context: Context) -> Kernel:
    """Run a loop's second product one iteration late, while the threads work on the first.

    In attention the softmax needs the first product, and the second needs the softmax,
    so tensor cores and threads take turns. But the iteration before has a product to spare:

        for k in range(n):            s = q @ K[0];  p = softmax(s)
            s = q @ K[k]              for k in range(1, n):
            p = softmax(s)      ->        start s = q @ K[k];  start o += p @ V[k - 1]
            o += p @ V[k]                 wait for s;  s = softmax(s)
                                          wait for o;  p = s
                                      o += p @ V[n - 1]

    Only the statements that touch the late product's registers come after its wait.
    """
    ranges = ranges_of(kernel, context.sizes)
    empties: set[Buffer] = set()

    def delay(loop: Node) -> Body | None:
        if not isinstance(loop, For) or not _has_two_products(loop):
            return None
        iteration = _Iteration.of(loop, kernel, ranges)
        if isinstance(iteration, str):
            remark(loop, f"Loop `{loop.var.name}` waits for each product before it goes on, because {iteration}.")
            return None
        beside, after = iteration.split_middle()
        remark(
            loop,
            f"The second product of loop `{loop.var.name}` runs one iteration late. "
            f"{len(beside)} statements run beside "
            f"it, and {len(after)} wait for it{at_line(after[0]) if after else ''}.",
        )
        if len(iteration.second.waits) == len(
            iteration.second.releases
        ):  # else the first product needs one of its tiles
            empties.update(release.barrier.buffer for release in iteration.second.releases)
        return _multiplying_late(loop, iteration, ranges)

    def follow(loop: Node) -> Body | None:
        if isinstance(loop, For) and only_loads(loop.body) and _has_a_first_iteration(loop, ranges):
            return _loading_late(loop, empties, ranges)
        return None

    return rewrite(rewrite(kernel, delay, expressions=False), follow, expressions=False)


def _has_a_first_iteration(loop: For, ranges: Ranges) -> bool:
    return not find((loop.start, loop.stop), Load) and proves(loop.start < loop.stop, ranges)


@dataclass(frozen=True)
class _Iteration:
    head: Body
    first: Product
    middle: Body
    second: Product

    @staticmethod
    def of(loop: For, kernel: Kernel, ranges: Ranges) -> _Iteration | str:
        """Or why the second product cannot run late."""
        *items, second = with_products(loop.body)
        at = next((at for at, item in enumerate(items) if isinstance(item, Product)), None)
        if at is None or not isinstance(first := items.pop(at), Product) or not isinstance(second, Product):
            return "an iteration does not end with its second product"
        work = tuple(item for item in items if isinstance(item, Stmt))
        if shared := next((stmt for stmt in work if not is_private_work(stmt, kernel)), None):
            return f"a statement{at_line(shared)} works with other threads"
        if second.registers & {*names(work[:at]), *first.registers, *(each.buffer for each in find(work, Alloc))}:
            return "the next iteration uses the second product's registers before its own first product is done"
        if find((*second.begin(), *second.finish()), Load):
            return "the second product's tiles are chosen by a variable that the loop may change"
        if not second.can_hold_its_tiles:
            return "its tiles have only one version"
        if not _has_a_first_iteration(loop, ranges):
            return "it may have no first iteration"
        return _Iteration(work[:at], first, work[at:], second)

    def split_middle(self) -> tuple[Body, Body]:
        """What can run while the second product is in flight, and what must wait for it."""
        beside: list[Stmt] = []
        after: list[Stmt] = []
        for stmt in self.middle:
            changed = {*self.second.registers, *written_buffers(tuple(after)), *(n for s in after for n in s.binds())}
            must_wait = changed & names(stmt) or written_buffers((stmt,)) & names(tuple(after))
            (after if must_wait else beside).append(stmt)
        return tuple(beside), tuple(after)


def _multiplying_late(loop: For, iteration: _Iteration, ranges: Ranges) -> Body:
    first, second, (beside, after) = iteration.first, iteration.second, iteration.split_middle()
    late = _IterationBefore(loop, (*second.begin(), *second.finish()), ranges)
    # ptxas moves the wait for a product up through straight-line code, which would undo the overlap. Waiting for
    # the tiles once more stops it there: that passes at once, but it is a loop.
    hurdle = _repeated(late.in_loop(second.waits))
    steady = (
        *iteration.head,
        *first.begin(),
        *late.in_loop(second.begin()),
        *first.finish(pending=1),
        *beside,
        *hurdle,
        *late.in_loop(second.finish()),
        *after,
    )
    return late.rotated((*iteration.head, *first.begin(), *first.finish(), *iteration.middle), steady)


def _loading_late(loop: For, empties: set[Buffer], ranges: Ranges) -> Body | None:
    """The producer's loop, in the order in which tiles are now given back. Else a late tile holds up an early one."""
    waits = {at: stmt.barrier.buffer in empties for at, stmt in enumerate(loop.body) if isinstance(stmt, BarrierWait)}
    cut = next((at for at, is_late in waits.items() if is_late), None)
    if cut is None or cut == min(waits) or not all(is_late for at, is_late in waits.items() if at > cut):
        return None
    if len(find(loop, BarrierWait)) > len(waits):  # a loop around the one that is meant
        return None
    early, late = loop.body[:cut], _IterationBefore(loop, loop.body[cut:], ranges)
    remark(loop, "The producer loads the second product's tiles one iteration late too.")
    return late.rotated(early, (*early, *late.in_loop(late.work)))


class _IterationBefore:
    """Some `work` of a loop that runs one iteration late. Local variables carry over the names that it needs."""

    def __init__(self, loop: For, work: Body, ranges: Ranges) -> None:
        self.loop, self.work, self.ranges = loop, work, ranges
        needed = [let.var for let in loop.body if isinstance(let, Let) and let.var in names(work)]
        self.carried = {var: Buffer(f"last_{var.name}", (), var.dtype, "local") for var in needed}

    def in_loop(self, part: Body) -> Body:
        return self._on_iteration(self.loop.var - 1, part)

    def rotated(self, opening: Body, steady: Body) -> Body:
        """A first iteration without the late work, the other iterations, and then the last iteration's late work."""
        loop, carry = self.loop, tuple(Store(buffer, (), var) for var, buffer in self.carried.items())
        first_iteration = tidy(substitute((*opening, *carry), {loop.var: loop.start}), self.ranges)
        return (
            *map(Alloc, self.carried.values()),
            Pragma("first_iteration", _repeated(first_iteration)),
            replace(loop, start=loop.start + 1, body=(*steady, *carry)),
            *_repeated(self._on_iteration(loop.stop - 1, self.work)),
        )

    def _on_iteration(self, index: Expr, part: Body) -> Body:
        earlier: dict[Var, Expr] = {var: Load(buffer, ()) for var, buffer in self.carried.items()}
        return tidy(substitute(part, {**earlier, self.loop.var: index}), self.ranges)


def _repeated(body: Body) -> Body:
    """A second copy of statements, which descends from the first."""

    def renew(node: Node) -> Node | None:
        return replace(node, origin=descend(node.origin)) if isinstance(node, Stmt) and node.origin else None

    return rewrite(body, renew, expressions=False)
