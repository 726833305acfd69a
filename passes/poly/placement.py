"""Puts `compute_at`'s question to isl, and turns the answer into index expressions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import islpy as isl

from workbench.ir.arith.bounds import Ranges, bounds
from workbench.ir.arith.simplify import simplify
from workbench.ir.effects import Access, accesses
from workbench.ir.expr import ONE, Binary, Const, Expr, Load, Node, Var, inside
from workbench.ir.rewrite import find, rewrite, variables
from workbench.ir.stmt import For, loop
from workbench.passes.poly.dependences import union
from workbench.passes.poly.footprint import ComputeAtTransform
from workbench.passes.poly.isl_bridge import Translator, limits, membership, trips, value_of
from workbench.passes.poly.nest import Nest


@dataclass(frozen=True)
class Placement:
    """A step's figure. The transform's consumer points are loop coordinates; `writes` maps them to elements."""

    transform: ComputeAtTransform
    writes: isl.Map
    loops: tuple[str, ...]
    """The names of all those loops. The first `transform.level + 1` are held still."""


class Footprint:
    """What `reads` need of a stage while the `frozen` loops stand still, and a box around that."""

    def __init__(self, stage: Nest, reads: Sequence[Access], frozen: Sequence[For], ranges: Ranges, sizes: Ranges):
        self.stage, self.ranges, self.sizes = stage, ranges, sizes
        self.axes = [axis for axis in stage.targets[0].indices if isinstance(axis, Var)]
        self.frozen = list(frozen) or [loop(Var("once"), 1, ())]
        self.unknowns: dict[Expr, Var] = {}
        """Terms such as `tile // n`. They are not affine, but they too stand still, so each is one more parameter."""
        reads = list({(id(read.stmt), read.region, read.conditions): read for read in reads}.values())
        reads = [replace(read, region=rewrite(read.region, self._name_unknown)) for read in reads]
        self.held = [*(each.var for each in self.frozen), *self.unknowns.values()]
        self.figure = self._analyse(reads)
        self.transform = self.figure.transform
        self.translator = Translator([*sizes, *self.held])
        for var, parameter in zip(self.held, self.transform.parameters, strict=True):
            self.translator.names.alias(var, parameter)
        terms = {var: term for term, var in self.unknowns.items()}
        self.values = {self.translator.names[var]: terms.get(var, var) for var in self.translator.parameters}
        self.stand_ins = {self.translator.names[var]: var for var in self.translator.parameters}
        if not frozen:
            self.values[self.transform.parameters[0]] = Const(0)
        self.origin = tuple(simplify(value_of(least, self.values), ranges) for least in self.transform.access_minima)
        self.shape = tuple(map(self._extent, range(len(self.axes))))

    def _name_unknown(self, node: Node) -> Node | None:
        if not isinstance(node, Binary) or node.op not in ("*", "//", "%") or node.dtype != "int32" or find(node, Load):
            return None
        if isinstance(node.left if node.op == "*" else node.right, Const) or isinstance(node.right, Const):
            return None
        still = {*self.sizes, *(each.var for each in self.frozen), *self.unknowns.values()}
        defined = node.op == "*" or bounds(node.right, self.ranges).low > 0
        if not defined or not variables(node) <= still or variables(node).isdisjoint(self.sizes):
            return None
        terms = {var: term for term, var in self.unknowns.items()}
        return self.unknowns.setdefault(rewrite(node, terms.get), Var("term"))

    def _analyse(self, reads: list[Access]) -> Placement:
        """Readers in shallower nests get extra loops of one trip, so that all share a space."""
        translator, source = Translator(self.sizes), self.stage.buffer.name
        (*_, written) = (use for use in accesses((reads[-1].stmt,)) if use.writes)
        name, maps = written.buffer.name, []
        inner = [[each.var for each in read.loops if each.var not in self.held] for read in reads]
        for read, own in zip(reads, inner, strict=True):
            padding = [Var("unused") for _ in range(max(map(len, inner)) - len(own))]
            dims = [*self.held, *own, *padding]
            conditions = [*trips(self.frozen[:1]), *trips(read.loops), *read.conditions]
            conditions += [*(var.equals(0) for var in padding), *limits(self.sizes, self.ranges)]
            maps.append(translator.map(name, dims, source, read.region.starts, conditions))
        access = union(maps)
        pdomain = translator.set(source, self.axes, [*inside(self.axes, self.stage.buffer.shape), self.stage.guard])
        cdomain = access.domain()
        ptransform, ctransform = (isl.Map.identity(domain.get_space().map_from_set()) for domain in (pdomain, cdomain))
        transform = ComputeAtTransform(pdomain, cdomain, access, ptransform, ctransform, level=len(self.held) - 1)
        writes = translator.map(name, dims, name, written.region.starts, conditions)
        return Placement(transform, writes, tuple(var.name for var in dims))

    def _extent(self, axis: int) -> Expr:
        if (largest := self.transform.largest_shape[axis]) is not None:
            return Const(largest)
        return simplify(Binary("max", value_of(self.transform.shape[axis], self.values), ONE), self.ranges)

    def guard(self, points: isl.Set) -> Expr:
        """The test for a place in the box to be among `points`, which is the footprint or a part of it."""
        corners = [value_of(least, self.stand_ins) for least in self.transform.access_minima]
        places = [corner + axis for corner, axis in zip(corners, self.axes, strict=True)]
        to_element = self.translator.map("", self.axes, self.stage.buffer.name, places)
        known = [*trips(self.frozen), *inside(self.axes, self.shape), *limits(self.sizes, self.ranges)]
        box = self.translator.set("", self.axes, known)
        return membership(points.apply(to_element.reverse()), self.axes, self.values, given=box)
