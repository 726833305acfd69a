"""Bounds inference, the polyhedral core of `compute_at`: which part of a producer does each iteration need?

Freeze the consumer's outer loops by turning each into a parameter. The consumer points that remain
are one *slice*, and the producer points that they read are its *footprint*:

    consumer    { c[i] : 0 <= i < 16 }, in tiles of 4, reads p[i - 1], p[i] and p[i + 1]
    slice       [_cp_c_0] -> { c[i] : 4_cp_c_0 <= i <= 4_cp_c_0 + 3 }
    footprint   [_cp_c_0] -> { p[i] : 4_cp_c_0 - 1 <= i <= 4_cp_c_0 + 4 and 0 <= i < 16 }

The buffer must hold the largest footprint, here 6 elements. The first one has only 5.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import islpy as isl

from workbench.ir.errors import Error
from workbench.ir.support.shown import Shown
from workbench.passes.polyhedral.counting import count_points
from workbench.passes.polyhedral.isl_bridge import bounded_effort

PARAM, IN, OUT, SET = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set
Relation = TypeVar("Relation", isl.Set, isl.Map)
Answer = TypeVar("Answer")
Inputs = tuple[isl.Set, isl.Set, isl.Map, isl.Map, isl.Map]
"""The producer's iteration domain, the consumer's, its reads, and each stage's map to its loop coordinates."""


def _asked_once(question: Callable[[Any], Answer]) -> functools.cached_property[Answer]:
    """A property that isl works out when it is first read, with a limit on its effort."""
    return functools.cached_property(bounded_effort()(question))


class NeverRead(Error):
    """Every footprint is empty."""


class FootprintAnalysis(Shown):
    """What a producer must compute, and store, in each iteration of its consumer's loops `0..level`."""

    def __init__(self, inputs: Inputs, level: int, reads: isl.Map | None = None) -> None:
        """`reads` is the access of the consumer's own points, if the caller has that already."""
        self.inputs = inputs
        self.pdomain, self.cdomain, self.access, self.ptransform, self.ctransform = inputs
        self.level = level
        self.parameters = [f"_cp_{self.cdomain.get_tuple_name() or ''}_{loop}" for loop in range(level + 1)]
        reads = self.access.intersect_domain(self.cdomain) if reads is None else reads
        frozen = self.freeze(self.ctransform).domain()
        self.adjusted_pdomain: isl.Set = frozen.apply(reads).intersect(self.pdomain).coalesce()
        if self.adjusted_pdomain.is_empty():
            raise NeverRead("The consumer never reads the producer.", "checking `access` against both domains.")

    @staticmethod
    def in_loop_order(pdomain: isl.Set, access: isl.Map, level: int) -> FootprintAnalysis:
        """The analysis of two stages whose points are their loop coordinates already."""
        cdomain = access.domain()
        ptransform, ctransform = (isl.Map.identity(points.get_space().map_from_set()) for points in (pdomain, cdomain))
        return FootprintAnalysis((pdomain, cdomain, access, ptransform, ctransform), level, reads=access)

    def at_level(self, level: int) -> FootprintAnalysis:
        """The same two stages, with the producer in another of the consumer's loops."""
        with bounded_effort():
            return FootprintAnalysis(self.inputs, level)

    def freeze(self, schedule: isl.Map) -> isl.Map:
        """Holds the outer loops still, by equating the schedule's first outputs with the parameters."""
        for loop, name in enumerate(self.parameters):
            if schedule.find_dim_by_name(PARAM, name) < 0:
                schedule = schedule.add_dims(PARAM, 1).set_dim_name(PARAM, schedule.dim(PARAM), name)
            schedule = schedule.equate(PARAM, schedule.find_dim_by_name(PARAM, name), OUT, loop)
        return schedule

    def _without_prefix(self, relation: Relation) -> Relation:
        for name in self.parameters:
            relation = relation.project_out(PARAM, relation.find_dim_by_name(PARAM, name), 1)
        return relation

    @_asked_once
    def slice(self) -> isl.Set:
        """The consumer's points in one iteration of the frozen loops."""
        return self.freeze(self.ctransform).domain().intersect(self.cdomain).coalesce()

    @_asked_once
    def projections(self) -> list[isl.Set]:
        """The footprint projected onto each axis. These have far fewer pieces, and the same bounding box."""
        points, rank = self.adjusted_pdomain, self.pdomain.dim(SET)
        leading = (points.project_out(SET, axis + 1, rank - axis - 1) for axis in range(rank))
        return [each.project_out(SET, 0, axis).coalesce() for axis, each in enumerate(leading)]

    @_asked_once
    def _spans(self) -> list[isl.Set]:
        """On each axis, the distances between two points of one footprint."""
        pairs = (isl.Map.from_domain_and_range(each, each) for each in self.projections)
        return [self._without_prefix(each.deltas()) for each in pairs]

    @_asked_once
    def access_minima(self) -> list[isl.PwAff]:
        """For each axis, the element that is stored at index 0."""
        return [projection.dim_min(0) for projection in self.projections]

    @_asked_once
    def shape(self) -> list[Any]:
        """The largest extent of any footprint, on each axis: an integer, or an `isl.PwAff` of the size parameters."""
        if self.adjusted_pdomain.dim(PARAM) == len(self.parameters):
            return list(self.largest_shape)
        return [spans.dim_max(0).add_constant_val(1).coalesce() for spans in self._spans]

    @_asked_once
    def largest_shape(self) -> list[int | None]:
        """`shape` over all values of the size parameters. None where it grows without bound."""
        return [length_of(greatest(spans, 0)) for spans in self._spans]

    @_asked_once
    def needs(self) -> isl.Map:
        """From the values of the frozen loops to the footprint: `adjusted_pdomain` with inputs for parameters."""
        reads = self.access.intersect_domain(self.cdomain).intersect_range(self.pdomain)
        timed, count = reads.apply_domain(self.ctransform), len(self.parameters)
        return timed.project_out(IN, count, timed.dim(IN) - count).coalesce()

    @_asked_once
    def producer_evaluations(self) -> int | None:
        """The sizes of all footprints added up, which is the cost of recomputing. None if a size parameter sets it."""
        return count_points(self.needs.wrap().flatten())

    @_asked_once
    def upstream_shape(self) -> list[int | None] | None:
        """The box at parameters 0, which textbooks allocate. It can be too small, and is for display only."""
        first = self.adjusted_pdomain
        for position in range(first.dim(PARAM)):
            first = first.fix_val(PARAM, position, 0)
        if first.is_empty() or not first.is_bounded():
            return None
        return box_of(first)

    @_asked_once
    def adjusted_ptransform(self) -> isl.Map:
        """The producer's loops, behind those of the consumer that now enclose it."""
        count = len(self.parameters)
        coordinates = self.cdomain.apply(self.ctransform)
        prefixes = coordinates.project_out(SET, count, coordinates.dim(SET) - count)
        anywhere = isl.Set.universe(self.pdomain.get_space())
        combined = isl.Map.from_domain_and_range(anywhere, prefixes).flat_range_product(self.ptransform)
        name = self.pdomain.get_tuple_name()
        combined = combined.align_params(self.adjusted_pdomain.get_space())
        return combined.set_tuple_name(OUT, name) if name else combined

    @_asked_once
    def c_code(self) -> str:
        """Both stages as one runnable loop nest."""
        bound = self._without_prefix(self.freeze(self.adjusted_ptransform).intersect_domain(self.adjusted_pdomain))
        return self._loops(bound)

    @_asked_once
    def open_c_code(self) -> str:
        """The same nest, with the `_cp_` parameters not yet tied to the loops."""
        return self._loops(self.adjusted_ptransform.intersect_domain(self.adjusted_pdomain))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: shape {self.shape}, footprint {self.adjusted_pdomain}>"

    def _loops(self, producer: isl.Map) -> str:
        """isl interleaves two stages only if both have times in one space: [prefix..., stage, own loops..., 0...]."""
        stages = producer, self.ctransform.intersect_domain(self.cdomain)
        width, prefix = max(stage.dim(OUT) for stage in stages), len(self.parameters)
        times = isl.UnionMap("{ }")
        for order, stage in enumerate(stages):
            for _ in range(width - stage.dim(OUT)):
                stage = stage.add_dims(OUT, 1).fix_val(OUT, stage.dim(OUT), 0)
            times = times.union(stage.insert_dims(OUT, prefix, 1).fix_val(OUT, prefix, order).to_union_map())
        return str(isl.AstBuild.from_context(isl.Set("{ : }")).node_from_schedule_map(times).to_C_str())


def greatest(points: isl.Set, axis: int) -> isl.Val:
    """The greatest coordinate on an axis. isl's own answer can fall short on a set with several floor divisions."""
    value = points.dim_max_val(axis)
    while value.is_int() and not (beyond := points.lower_bound_val(SET, axis, value.add(1))).is_empty():
        value = beyond.sample_point().get_coordinate_val(SET, axis)
    return value


def length_of(distance: isl.Val) -> int | None:
    """How many elements a row has, from the distance between its ends. None if that has no bound."""
    return distance.to_python() + 1 if distance.is_int() else None


def box_of(points: isl.Set) -> list[int | None]:
    """The sides of the bounding box."""
    return [length_of(points.dim_max_val(axis).sub(points.dim_min_val(axis))) for axis in range(points.dim(SET))]
