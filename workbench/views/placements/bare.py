"""The scene of a `ComputeAtTransform`, which has two stages in isl and no program."""

from __future__ import annotations

import contextlib
from typing import Any

import islpy as isl

from workbench.ir.errors import Error
from workbench.ir.expr import Const, Expr, Var
from workbench.passes.polyhedral.footprint import OUT, PARAM, FootprintAnalysis
from workbench.passes.polyhedral.isl_bridge import bounded_effort, value_of
from workbench.views.placements.scene import AttachLevel, ReadingStage, Scene, SmallBuffer, TensorPoints, with_inputs
from workbench.views.spaces import axis_names, with_parameters_of


def bare_scene(chosen: FootprintAnalysis) -> Scene:
    transforms = {chosen.level: chosen}
    for number in set(range(chosen.ctransform.dim(OUT))) - {chosen.level}:
        with contextlib.suppress(Error):  # a level that is too hard for isl could not have been chosen
            transforms[number] = chosen.at_level(number)
    loops = transforms[max(transforms)].parameters
    sized = with_parameters_of(chosen.cdomain, *chosen.inputs)
    sizes = [sized.get_dim_name(PARAM, at) or "" for at in range(sized.dim(PARAM))]
    variables = {name: Var(name) for name in (*sizes, *loops)}
    levels = {chosen.level: _level(chosen, variables, isl_nests(chosen))}
    for number in transforms.keys() - {chosen.level}:
        with contextlib.suppress(Error):
            levels[number] = _level(transforms[number], variables, None)
    with bounded_effort():
        reads = chosen.access.intersect_domain(chosen.cdomain).intersect_range(chosen.pdomain)
        times = with_inputs(chosen.ctransform.intersect_domain(sized).reverse(), len(loops))
        return Scene(
            producer=_tensor(chosen.pdomain, "the producer"),
            consumers=[ReadingStage(_tensor(chosen.cdomain, "the consumer"), reads)],
            variables={var: name for name, var in variables.items()},
            parameters=list(variables),
            iterations=times.domain(),
            levels=[levels[number] for number in sorted(levels)],
            chosen=levels[chosen.level],
        )


def _tensor(points: isl.Set, role: str) -> TensorPoints:
    return TensorPoints(points.get_tuple_name() or role, axis_names(points), points)


def _level(transform: FootprintAnalysis, variables: dict[str, Var], nests: dict[str, Any] | None) -> AttachLevel:
    def side_of(extent: Any) -> Expr | None:
        if isinstance(extent, isl.PwAff):
            return value_of(extent, variables)
        return None if extent is None else Const(extent)

    with bounded_effort():
        held = len(transform.parameters)
        corner = [value_of(minimum, variables) for minimum in transform.access_minima]
        shape = list(map(side_of, transform.shape))
        axes = list(map(Var, axis_names(transform.pdomain)))
        index = [axis - start for axis, start in zip(axes, corner, strict=True)]
        return AttachLevel(
            number=transform.level,
            loop=transform.parameters[-1],
            held=held,
            slices=[with_inputs(transform.ctransform.intersect_domain(transform.cdomain).reverse(), held)],
            needs=transform.needs,
            computes=transform.needs,
            runs=transform.needs,
            buffer=SmallBuffer(shape, corner, shape, axes, index),
            first_shape=transform.upstream_shape,
            nests=nests,
        )


def isl_nests(transform: FootprintAnalysis) -> dict[str, Any]:
    """The loops in C, as isl writes them."""
    stages = (transform.ptransform, transform.pdomain), (transform.ctransform, transform.cdomain)
    try:
        with bounded_effort():
            build = isl.AstBuild.from_context(isl.Set("{ : }"))
            orders = (times.intersect_domain(points).to_union_map() for times, points in stages)
            separate = "".join(build.node_from_schedule_map(order).to_C_str() for order in orders)
        listings = {
            "before: two nests": separate,
            "open: the parameters are free": transform.open_c_code,
            "bound: one nest that runs": transform.c_code,
        }
    except Error as error:
        return {"refused": error.message}
    doubled = [[title, code.replace("  ", "    ")] for title, code in listings.items()]
    return {"language": "cuda", "listings": doubled, "transform": str(transform.adjusted_ptransform)}
