"""Puts `compute_at`'s question to isl, and turns the answer into index expressions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import islpy as isl

from workbench.ir.arith.bounds import Ranges
from workbench.ir.arith.linear import Linear
from workbench.ir.arith.simplify import simplify
from workbench.ir.effects import Access, accesses
from workbench.ir.expr import ONE, ZERO, Binary, Const, Expr, Load, Select, Var, inside
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import For, loop
from workbench.passes.poly.dependences import union
from workbench.passes.poly.footprint import OUT, ComputeAtTransform
from workbench.passes.poly.isl_bridge import Translator, limits, membership, trips, value_of
from workbench.passes.poly.nest import Nest
from workbench.passes.poly.run_time_terms import Terms


@dataclass(frozen=True)
class Placement:
    """A step's figure. The transform's consumer points are loop coordinates; `writes` maps them to elements."""

    transform: ComputeAtTransform
    writes: isl.Map
    loops: tuple[str, ...]
    """The names of all those loops. The first `transform.level + 1` are held still."""


class Footprint:
    """What `reads` need of a stage while the `frozen` loops stand still, and a box around that."""

    def __init__(
        self, stage: Nest, reads: Sequence[Access], frozen: Sequence[For], ranges: Ranges, sizes: Ranges, solid: bool
    ) -> None:
        """If `solid`, each consumer point counts as reading the whole rectangle around its stencil."""
        self.stage, self.ranges, self.solid = stage, ranges, solid
        self.axes = [axis for axis in stage.targets[0].indices if isinstance(axis, Var)]
        self.frozen = list(frozen) or [loop(Var("once"), 1, ())]
        terms = Terms(sizes, (each.var for each in frozen), ranges)
        distinct = {(id(read.stmt), read.region, read.conditions): read for read in reads}
        reads = [terms.affine(read) for read in distinct.values()]
        self.sizes = [*sizes, *terms.sizes]
        self.held = [*(each.var for each in self.frozen), *terms.held]
        self.meanings = terms.meanings if frozen else {**terms.meanings, self.held[0]: ZERO}
        self.has_terms, self.facts = bool(terms.meanings), terms.facts
        self.figure = self._analyse(reads)
        self.transform = self.figure.transform
        self.translator = Translator([*self.sizes, *self.held])
        for var, parameter in zip(self.held, self.transform.parameters, strict=True):
            self.translator.names.alias(var, parameter)
        self.values = {self.translator.names[var]: var for var in self.translator.parameters}
        self.corners = [self._corner(axis, reads[0].region.starts[axis]) for axis in range(len(self.axes))]
        self.origin = simplify(substitute(tuple(self.corners), self.meanings), ranges)
        self.shape = tuple(map(self._extent, range(len(self.axes))))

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
        if self.solid:
            readers = itertools.groupby(zip(reads, maps, strict=True), lambda pair: id(pair[0].stmt))
            maps = [_rectangle(union(each for _, each in group)) for _, group in readers]
        access = union(maps)
        pdomain = translator.set(source, self.axes, [*inside(self.axes, self.stage.buffer.shape), self.stage.guard])
        cdomain = access.domain()
        ptransform, ctransform = (isl.Map.identity(domain.get_space().map_from_set()) for domain in (pdomain, cdomain))
        transform = ComputeAtTransform(pdomain, cdomain, access, ptransform, ctransform, level=len(self.held) - 1)
        writes = translator.map(name, dims, name, written.region.starts, conditions)
        return Placement(transform, writes, tuple(var.name for var in dims))

    def _corner(self, axis: int, index: Expr) -> Expr:
        """Most often the part of an index that stands still, plus a constant. That reads better than isl's form."""
        least = self.transform.access_minima[axis]
        still = set(self.translator.parameters)
        fixed, _ = Linear.of(index).partition(lambda atom: variables(atom) <= still and not find(atom, Load))
        is_clamped = find(fixed.expr(), Select) or any(node.op in ("min", "max") for node in find(fixed.expr(), Binary))
        if index.dtype == "int32" and not is_clamped and self.translator.is_affine(fixed.expr() >= 0):
            offsets = isl.Set.from_pw_aff(least.sub(self.translator.function(fixed.expr())))
            if (offset := offsets.dim_min_val(0)).is_int() and offset.eq(offsets.dim_max_val(0)):
                return (fixed + Linear({}, offset.to_python())).expr()
        return value_of(self._unclipped(axis), self.values)

    def _unclipped(self, axis: int) -> isl.PwAff:
        """A footprint may start at `max(4 * o - 1, 0)`. If its box can start at `4 * o - 1`, that is simpler."""
        least, extent = self.transform.access_minima[axis], self.transform.largest_shape[axis]
        if least.n_piece() > 1 and extent is not None:
            most = self.transform.adjusted_pdomain.dim_max(axis)
            for _, piece in least.get_pieces():
                corner = isl.PwAff.from_aff(piece)
                if least.lt_set(corner).is_empty() and most.ge_set(corner.add_constant_val(extent)).is_empty():
                    return corner
        return least

    def _extent(self, axis: int) -> Expr:
        if (largest := self.transform.largest_shape[axis]) is not None:
            return Const(largest)
        extent = substitute(value_of(self.transform.shape[axis], self.values), self.meanings)
        return simplify(Binary("max", extent, ONE), self.ranges)

    @property
    def pieces(self) -> int:
        return int(self.transform.adjusted_pdomain.n_basic_set())

    def filled(self) -> isl.Set:
        """The footprint with its notches and holes filled in."""
        hull = self.transform.adjusted_pdomain.remove_divs().simple_hull().to_set()
        return hull.intersect(self.transform.pdomain).remove_redundancies()

    def guard(self, points: isl.Set) -> Expr:
        """The test for a place in the box to be among `points`, which is the footprint or a part of it."""
        places = [corner + axis for corner, axis in zip(self.corners, self.axes, strict=True)]
        to_element = self.translator.map("", self.axes, self.stage.buffer.name, places)
        known = [*trips(self.frozen), *inside(self.axes, self.shape), *limits(self.sizes, self.ranges), *self.facts]
        box = self.translator.set("", self.axes, known)
        test = membership(points.apply(to_element.reverse()), self.axes, self.values, given=box)
        return substitute(test, self.meanings)


def _rectangle(stencil: isl.Map) -> isl.Map:
    count = stencil.dim(OUT)
    whole = isl.Map.universe(stencil.get_space()).intersect_domain(stencil.domain().coalesce())
    for axis in range(count):
        shadow = stencil.eliminate(OUT, axis + 1, count - axis - 1).eliminate(OUT, 0, axis)
        whole = whole.intersect(isl.Map.from_basic_map(shadow.simple_hull()))
    return whole.coalesce()
