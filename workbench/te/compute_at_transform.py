"""Bounds inference for `compute_at`, on sets and maps that users write themselves and that must be checked first."""

from __future__ import annotations

from typing import Any

import islpy as isl

from workbench.ir.errors import Error
from workbench.passes.polyhedral.footprint import OUT, SET, FootprintAnalysis, Inputs, Relation
from workbench.passes.polyhedral.isl_bridge import bounded_effort
from workbench.te.time_limit import check_time_limit


class ComputeAtTransform(FootprintAnalysis):
    """What a producer must compute, and store, in each iteration of its consumer's loops `0..level`.

    The iteration domains are the stages' points, `access` maps a consumer point to the producer points that it
    reads, and each transform maps a point to its loop coordinates. All may be isl objects or strings.
    """

    def __init__(self, pdomain: Any, cdomain: Any, access: Any, ptransform: Any, ctransform: Any, level: int) -> None:
        if type(level) is int:
            check_time_limit(_ask_everything, *map(str, (pdomain, cdomain, access, ptransform, ctransform)), level)
        with bounded_effort():
            inputs = (
                _read(isl.Set, pdomain, "pdomain"),
                _read(isl.Set, cdomain, "cdomain"),
                _read(isl.Map, access, "access"),
                _read(isl.Map, ptransform, "ptransform"),
                _read(isl.Map, ctransform, "ctransform"),
            )
            _check(inputs, level)
            super().__init__(inputs, level)


def _check(inputs: Inputs, level: int) -> None:
    pdomain, cdomain, access, ptransform, ctransform = inputs
    loops = ctransform.dim(OUT)
    if type(level) is not int or not 0 <= level < loops:
        raise Error(f"level must be from 0 to {loops - 1}, since the consumer has {loops} loops, not {level!r}.")
    sides = (
        ("the domain of access", access.domain(), "cdomain", cdomain),
        ("the range of access", access.range(), "pdomain", pdomain),
        ("the domain of ptransform", ptransform.domain(), "pdomain", pdomain),
        ("the domain of ctransform", ctransform.domain(), "cdomain", cdomain),
    )
    for what, points, name, domain in sides:
        if (points.get_tuple_name(), points.dim(SET)) != (domain.get_tuple_name(), domain.dim(SET)):
            raise Error(f"The tuple of {what} is {points.get_space()}, but that of {name} is {domain.get_space()}.")
    for name, transform, domain in ("ptransform", ptransform, pdomain), ("ctransform", ctransform, cdomain):
        if not (lost := domain.subtract(transform.domain())).is_empty():
            message = f"{name} loses points, such as {lost.sample_point()}."
            raise Error(message, "floor(i/4): isl's i/4 is exact division.")
        if not transform.intersect_domain(domain).is_bijective():
            raise Error(f"{name} must give each point loop coordinates of its own, and only one set of them.")


def _ask_everything(*arguments: Any) -> object:
    transform = ComputeAtTransform(*arguments)
    shapes = [transform.at_level(level).shape for level in range(transform.ctransform.dim(OUT))]
    return shapes, transform.access_minima, transform.c_code


def _read(kind: type[Relation], given: Any, name: str) -> Relation:
    try:
        return given if isinstance(given, kind) else kind(str(given))
    except isl.Error:
        raise Error(f"{name} is not one isl {kind.__name__.lower()}: {given}") from None
