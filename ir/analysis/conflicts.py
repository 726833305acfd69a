"""May two pieces of code change places? They may unless one writes what the other uses (Bernstein's conditions).

That covers all three kinds of dependence: flow (write, then read), anti (read, then write) and output (two writes).
Buffers are compared whole. `overlap.py` and `polyhedral/dependences.py` compare elements, at a higher cost.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from workbench.ir.analysis.effects import Access, written_buffers
from workbench.ir.expr import Buffer, Var
from workbench.ir.rewrite import names
from workbench.ir.stmt import Alloc, Body, Let


def conflicts(first: Body, second: Body) -> set[Buffer | Var]:
    """The names that one of the two writes or defines, and the other uses. If there are none, they may swap."""
    return (_changed(first) & names(second)) | (_changed(second) & names(first))


def _changed(body: Body) -> set[Buffer | Var]:
    defined = (name for stmt in body if isinstance(stmt, Alloc | Let) for name in stmt.binds())
    return {*written_buffers(body), *defined}


def conflicting_accesses(first: Iterable[Access], second: Iterable[Access]) -> Iterator[tuple[Access, Access]]:
    """The witnesses of a conflict: an access from each side, to one buffer, of which at least one writes."""
    by_buffer = defaultdict(list)
    for use in first:
        by_buffer[use.buffer].append(use)
    for other in second:
        yield from ((use, other) for use in by_buffer[other.buffer] if use.writes or other.writes)
