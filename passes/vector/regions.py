"""A region, taken apart: the terms in which the vector passes speak of a labelled loop nest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.ir.analysis.definitions import Definitions
from workbench.ir.arith.linear import Linear
from workbench.ir.expr import Buffer, Load, Node, Var, row_major
from workbench.ir.rewrite import bodies, children, variables
from workbench.ir.stmt import Body, For, If, Pragma, Store
from workbench.passes.notes import at_line

MASKED = ("mask_broadcast", "opt_broadcast")
"""The labels whose regions may start in the middle of a block, and so ask nothing of the layout."""

EXCLUDED = frozenset(
    "mad scatter opt_broadcast reduce_reorder vec_binary_proposal_sort vec_binary_topk_sort vec_binary_nms "
    "vec_binary_iou vec_binary_dropout vec_single_four2five_nchw".split()
)
"""The labels that the gate does not look at."""


@dataclass(frozen=True)
class Address:
    """An element of a buffer that is seen as one flat array."""

    buffer: Buffer
    index: Linear

    @staticmethod
    def of(access: Load | Store) -> Address:
        position = access.indices[0] if len(access.indices) == 1 else row_major(access.indices, access.buffer.shape)
        return Address(access.buffer, Linear.of(position))

    def stride(self, var: Var) -> int | None:
        """The constant coefficient of `var`. It has none inside `//`, `%`, a load or a product of variables."""
        hidden = any(var in variables(atom) for atom in self.index.terms if atom is not var)
        return None if hidden else self.index.terms.get(var, 0)

    def mentions(self, var: Var) -> bool:
        return self.stride(var) != 0

    def lane_loop(self, loops: tuple[For, ...]) -> For | None:
        """The innermost loop that steps from one element to the next."""
        return next((loop for loop in reversed(loops) if self.stride(loop.var) == 1), None)

    def __str__(self) -> str:
        return f"{self.buffer.name}[{self.index.expr()}]"


@dataclass(frozen=True)
class Assignment:
    """A store of a region, with the region's loops around it, and every `Let` written out."""

    store: Store
    loops: tuple[For, ...]
    is_guarded: bool

    @property
    def destination(self) -> Address:
        return Address.of(self.store)

    @property
    def addresses(self) -> list[Address]:
        """The address of the store, and then those of the loads."""
        return [self.destination, *map(Address.of, _value_loads(self.store.value))]

    @property
    def source(self) -> Address | None:
        """What it copies, if the whole value is one load."""
        return Address.of(self.store.value) if isinstance(self.store.value, Load) else None


def assignments(body: Body) -> Iterator[Assignment]:
    """Loads may move to their uses, because an instruction reads no other element of the buffer that it writes."""
    return _assignments(Definitions(body, with_loads=True, max_nodes=None).inlined(body), (), is_guarded=False)


def _assignments(body: Body, loops: tuple[For, ...], is_guarded: bool) -> Iterator[Assignment]:
    for stmt in body:
        match stmt:
            case Store():
                yield Assignment(stmt, loops, is_guarded)
            case For():
                yield from _assignments(stmt.body, (*loops, stmt), is_guarded)
            case _:
                for inner in bodies(stmt):
                    yield from _assignments(inner, loops, is_guarded or isinstance(stmt, If))


def _value_loads(value: Node) -> Iterator[Load]:
    """The loads in a value, without those inside indices."""
    if isinstance(value, Load):
        yield value
        return
    for child in children(value):
        yield from _value_loads(child)


def describe(region: Pragma) -> str:
    return f"`{region.label}` region{at_line(region)}"
