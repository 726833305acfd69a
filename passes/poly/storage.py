"""The small buffer that a moved stage is kept in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.ir.arith.bounds import bounds
from workbench.ir.build import binary
from workbench.ir.expr import Buffer, Const, Expr
from workbench.ir.stmt import For
from workbench.passes.poly.placement import Footprint


@dataclass(frozen=True)
class Storage:
    """On each axis, an element lies at its distance from `origin`, or where that is None at `index % extent`.

    Local memory must have a fixed size. A box that grows with a run-time size is a *workspace* in global memory,
    with a slice for each trip of the loops that run at once, its `owners`.
    """

    origin: tuple[Expr | None, ...]
    extents: tuple[Expr, ...]
    owners: tuple[For, ...]

    @staticmethod
    def around(footprint: Footprint, owners: Sequence[For], spans: Sequence[int | None] | None = None) -> Storage:
        """An axis folds if the elements that are needed at one time span less than the box."""
        origin: list[Expr | None] = list(footprint.origin)
        extents = list(footprint.shape)
        for axis, span in enumerate(spans or ()):
            if span is not None and span < bounds(extents[axis], footprint.ranges).high:
                origin[axis], extents[axis] = None, Const(span)
        is_fixed = all(isinstance(extent, Const) for extent in extents)
        return Storage(tuple(origin), tuple(extents), () if is_fixed else tuple(owners))

    @property
    def is_workspace(self) -> bool:
        return not all(isinstance(extent, Const) for extent in self.extents)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return (*(owner.stop for owner in self.owners), *self.extents)

    def place(self, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        inside = (
            binary("%", index, extent) if corner is None else binary("-", index, corner)
            for index, corner, extent in zip(indices, self.origin, self.extents, strict=True)
        )
        return (*(owner.var for owner in self.owners), *inside)

    def explanation(self, name: str) -> str:
        size = _size(self.extents)
        if None in self.origin:
            return (
                f"Only {size} elements of `{name}` wait to be used at one time, so the storage folds: `%` wraps round."
            )
        return (
            f"Only one box is needed at a time, so `{name}` shrinks to {size}, and each index loses the box's corner."
        )

    def summary(self, whole: Buffer, scope: str) -> str:
        if self.is_workspace:
            return (
                f"The footprint of `{whole.name}` grows with a run-time size, so it is kept in a workspace of "
                f"{_size(self.shape)} elements in global memory."
            )
        return (
            f"`{whole.name}` takes {_size(self.shape)} elements of {scope} memory, in place of {_size(whole.shape)} "
            "in global memory."
        )


def _size(shape: Sequence[Expr]) -> str:
    return " × ".join(f"({extent})" if " " in str(extent) else str(extent) for extent in shape) or "1"
