"""Which threads reach a statement. Under `if tx >= 128:` an operator shares its work among those threads alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from workbench.ir.analysis.effects import accesses
from workbench.ir.arith.bounds import Interval
from workbench.ir.arith.simplify import simplify
from workbench.ir.arith.tables import depends_only_on, grid, tabulate
from workbench.ir.dtypes import Array
from workbench.ir.errors import Error, located
from workbench.ir.expr import Buffer
from workbench.ir.rewrite import adopt, bodies, find, map_children, map_tree, variables
from workbench.ir.stmt import Alloc, Body, If, Kernel, Stmt
from workbench.passes.tile.operator import Collective, Site


def branch_sites(branch: If, site: Site) -> tuple[Site | None, Site | None]:
    """The site of each side, if the threads that take it are consecutive and chosen by their index alone."""
    axes = variables(site.thread)
    if not depends_only_on(branch.condition, axes):
        return None, None
    values = grid({axis: int(site.ranges[axis].high) + 1 for axis in axes})
    numbers, taken = np.broadcast_arrays(tabulate(site.thread, values), tabulate(branch.condition, values))
    here = (numbers >= 0) & (numbers < site.threads)
    return _narrowed(site, numbers[here & taken]), _narrowed(site, numbers[here & ~taken])


def _narrowed(site: Site, threads: Array) -> Site | None:
    if not len(threads):
        return site
    first = int(threads.min())
    if threads.max() - first + 1 != len(threads):
        return None
    thread = simplify(site.thread - first)
    first += site.first_thread
    axes = variables(thread)
    ranges = site.ranges
    if len(axes) == 1:
        ranges = {**ranges, axes.pop(): Interval(first, first + len(threads) - 1)}
    return replace(site, threads=len(threads), thread=thread, first_thread=first, ranges=ranges)


def rewrite_at(body: Body, site: Site, rule: Callable[[Stmt, Site], Stmt | Body | None]) -> Body:
    """Like `rewrite` on statements, but the rule is also told each statement's site."""

    def visit(old: Stmt) -> Stmt | Body:
        stmt = old
        if isinstance(old, If):
            first, second = branch_sites(old, site)
            then = rewrite_at(old.body, first or site, rule)
            otherwise = rewrite_at(old.otherwise, second or site, rule)
            if then is not old.body or otherwise is not old.otherwise:
                stmt = replace(old, body=then, otherwise=otherwise)
        elif bodies(old):
            stmt = map_children(old, lambda child: visit(child) if isinstance(child, Stmt) else child)
        with located(old.span):
            new = rule(stmt, site)
        return stmt if new is None or new is stmt else adopt(new, old.origin)

    return map_tree(body, visit)


def collectives(body: Body, site: Site) -> list[tuple[Collective, Site]]:
    """Each tile operator and parallel loop with its site, in program order."""
    found: list[tuple[Collective, Site]] = []

    def note(stmt: Stmt, at: Site) -> None:
        if isinstance(stmt, Collective):
            found.append((stmt, at))

    rewrite_at(body, site, note)
    return found


def users_by_threads(kernel: Kernel, site: Site) -> dict[Buffer, dict[str, tuple[Stmt, Site]]]:
    """For each fragment, its first user in each range of threads. The keys read like "threads 0 to 127"."""
    found: dict[Buffer, dict[str, tuple[Stmt, Site]]] = {}
    for user, at in collectives(kernel.body, site):
        threads = f"threads {at.first_thread} to {at.first_thread + at.threads - 1}"
        for use in accesses((user,)):
            if use.buffer.scope == "fragment":
                found.setdefault(use.buffer, {}).setdefault(threads, (user, at))
    return found


def holder_counts(kernel: Kernel, site: Site) -> dict[Buffer, int]:
    """How many threads each fragment is spread over: those that run the operators on it."""
    counts = {alloc.buffer: site.threads for alloc in find(kernel, Alloc)}
    for buffer, users in users_by_threads(kernel, site).items():
        first, *others = users
        if others:
            stranger, _ = users[others[0]]
            message = f"`{buffer.name}` lies in the registers of {first}, but {others[0]} run this line."
            raise Error(message, "passing it through shared memory.", stranger.span)
        _, home = users[first]
        counts[buffer] = home.threads
    return counts
