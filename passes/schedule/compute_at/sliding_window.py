"""The sliding window optimization, for `store_at`: keep results from earlier iterations, and compute only what is new.

A blur that reads rows y, y + 1 and y + 2 needs three rows on each iteration, and two were there on the iteration
before:

    iteration 0      [0  1  2]                 computes 0, 1, 2
    iteration 1          [1  2  3]             computes 3
    iteration 2              [2  3  4]         computes 4

No more than three rows are ever live, so the storage *folds* into a circular buffer: row y lives at y % 3.

This file asks isl for the new points, however the footprint moves. `warm_up.py` has a simpler way for even steps.
"""

from __future__ import annotations

from dataclasses import dataclass

import islpy as isl

from workbench.passes.polyhedral.footprint import IN, OUT, SET, FootprintAnalysis, greatest, length_of

MAX_NEW_PIECES = 6


@dataclass(frozen=True)
class Window:
    fresh: isl.Set
    """The part of the footprint that no earlier iteration has computed."""
    spans: list[int | None]
    """On each axis, how far apart two elements can be that must be kept at one time. None if there is no limit."""


def slide(transform: FootprintAnalysis, kept: int) -> Window | None:
    """The window over storage that is new in each iteration of the first `kept` loops, and outlasts the others.

    Returns None if the new points have too many pieces for a guard.
    """
    needs = transform.needs
    space = needs.domain().get_space()
    earlier = _within(isl.Map.lex_gt(space), kept)
    later = _within(isl.Map.lex_le(space), kept)
    done = earlier.apply_range(needs)
    fresh = transform.freeze(needs.subtract(done).coalesce().reverse()).domain().coalesce()
    if fresh.n_basic_set() > MAX_NEW_PIECES:
        return None
    live = needs.union(done.intersect(later.apply_range(needs))).coalesce()
    gaps = live.reverse().apply_range(live).deltas()
    return Window(fresh, [length_of(greatest(gaps, axis)) for axis in range(gaps.dim(SET))])


def _within(order: isl.Map, kept: int) -> isl.Map:
    for loop in range(kept):
        order = order.equate(IN, loop, OUT, loop)
    return order
