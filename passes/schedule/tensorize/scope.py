"""The questions that matching puts to isl. The outer loops are held still, as parameters, and the scope runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import islpy as isl

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import FALSE, ONE, TRUE, ZERO, Binary, Buffer, Expr, Unary, Var, all_of, inside
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import For
from workbench.passes.polyhedral.isl_bridge import Translator, iterations, limits, membership, value_of


@dataclass(frozen=True)
class OperandBox:
    """A start and an extent along each axis. Both may depend on the outer loops."""

    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]

    def text(self, buffer: Buffer) -> str:
        ends = (simplify(start + extent) for start, extent in zip(self.starts, self.extents, strict=True))
        return f"{buffer.name}[{', '.join(f'{start}:{end}' for start, end in zip(self.starts, ends, strict=True))}]"


@dataclass(frozen=True)
class IntrinsicScope:
    """The `loops` that an intrinsic is to replace, and the `outer` ones that stay around it."""

    loops: tuple[For, ...]
    outer: tuple[For, ...]
    guards: tuple[Expr, ...]
    """What holds of the outer loops whenever the scope runs."""
    ranges: Ranges
    sizes: tuple[Var, ...]

    @functools.cached_property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    def moves(self, expr: Expr) -> bool:
        return not variables(expr).isdisjoint(self.vars)

    def bounding_box(self, accesses: Sequence[tuple[Expr, ...]], shape: Sequence[Expr]) -> OperandBox:
        """The box around some accesses. Along an axis whose index is not affine, it spans all of `shape`."""
        spans = [self._span(indices) for indices in zip(*accesses, strict=True)]
        pairs = [span or (ZERO, whole) for span, whole in zip(spans, shape, strict=True)]
        return OperandBox(tuple(start for start, _ in pairs), tuple(extent for _, extent in pairs))

    def _span(self, indices: Sequence[Expr]) -> tuple[Expr, Expr] | None:
        # What the first index owes to the outer loops alone is the same all through the scope. isl need not see it.
        _, fixed = Linear.of(indices[0]).partition(self.moves)
        rests = list(dict.fromkeys((Linear.of(index) - fixed).expr() for index in indices))
        if rests == [ZERO]:
            return simplify(indices[0], self.ranges), ONE
        translator, known = self._translator(rests)
        if not all(translator.is_affine(rest >= 0) for rest in rests):
            return None
        images = [translator.map("", self.vars, "", [rest], known).range() for rest in rests]
        footprint = functools.reduce(isl.Set.union, images)
        low, high = (value_of(end, translator.by_name) for end in (footprint.dim_min(0), footprint.dim_max(0)))
        return simplify((fixed.expr() + low, high - low + 1), self.ranges)

    def hole(self, axes: Sequence[Expr], box: OperandBox) -> tuple[int, ...] | None:
        """A place in `box`, counted from its corner, that the scope never reaches."""
        places = [simplify(axis - start, self.ranges) for axis, start in zip(axes, box.starts, strict=True)]
        translator, known = self._translator([*places, *box.extents])
        dims = [Var("place") for _ in places]
        reached = translator.map("", self.vars, "", places, known).range()
        missed = translator.set("", [*dims, *self.vars], [*known, *inside(dims, box.extents)])
        missed = missed.project_out(isl.dim_type.set, len(dims), len(self.vars)).subtract(reached)
        return None if missed.is_empty() else _first_point(missed)

    def solve(self, places: dict[Var, Expr], ranges: Ranges) -> dict[Var, Expr]:
        """The scope's loops in terms of other axes, given each of those in terms of the loops."""
        solution: dict[Var, Expr] = {place: axis for axis, place in places.items() if isinstance(place, Var)}
        if unknown := [var for var in self.vars if var not in solution]:
            equations = [axis.equals(place) for axis, place in places.items()]
            translator, known = self._translator(equations)
            points = translator.set("", self.vars, [*known, *equations])
            for var in unknown:
                solution[var] = simplify(value_of(points.dim_min(self.vars.index(var)), translator.by_name), ranges)
        return solution

    def _translator(self, about: Sequence[Expr]) -> tuple[Translator, list[Expr]]:
        """Everything in `about` that is not a loop of the scope is a parameter, within its known range."""
        known = list(iterations(self.loops))
        parameters = [var for var in dict.fromkeys(find((*about, *known), Var)) if var not in self.vars]
        return Translator(parameters), known + limits(parameters, self.ranges)

    def for_whole_tile(self, guard: Expr) -> Expr:
        """The guard without the scope's loops, if it lets all of a tile through or none: `o * 16 + i < 80`."""
        if not self.moves(guard):
            return guard
        at_corner = simplify(substitute(guard, {each.var: each.start for each in self.loops}), self.ranges)
        agree = Binary("or", all_of([guard, at_corner]), all_of([Unary("not", guard), Unary("not", at_corner)]))
        return at_corner if self.proves(agree) else guard

    def proves(self, demand: Expr) -> bool:
        """Whether it holds on every iteration of every loop, whatever the run-time sizes."""
        return self.counterexample(demand) is None

    def counterexample(self, demand: Expr) -> dict[Var, int] | Expr | None:
        """Loop values at which `demand` fails, or None if it never does.

        If that depends on sizes known only at run time, the answer is the condition that they must meet.
        """
        demand = simplify(demand, self.ranges)
        if demand == TRUE:
            return None
        if demand == FALSE:
            return {}
        if variables(demand) <= set(self.sizes):
            return demand
        loops, translator = (*self.outer, *self.loops), Translator(self.sizes)
        if not translator.is_affine(demand):
            return {}
        dims = [loop.var for loop in loops]
        known = [*iterations(loops), *self.guards, *(size >= 1 for size in self.sizes)]
        failures = translator.set("", dims, [*known, Unary("not", demand)])
        if failures.is_empty():
            return None
        if not variables(demand).isdisjoint(self.sizes):
            return Unary("not", membership(isl.Set.from_params(failures.params()), [], translator.by_name))
        values = zip(dims, _first_point(failures), strict=True)
        return {var: value for var, value in values if var in variables(demand)}


def _first_point(points: isl.Set) -> tuple[int, ...]:
    point, axes = points.lexmin().sample_point(), range(points.dim(isl.dim_type.set))
    return tuple(point.get_coordinate_val(isl.dim_type.set, axis).to_python() for axis in axes)
