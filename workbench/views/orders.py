"""The order in which loops visit a stage's points, before and after a primitive."""

from __future__ import annotations

from typing import Any

import islpy as isl

from workbench.passes.poly.isl_bridge import bounded_effort
from workbench.passes.poly.transform_loops import LoopOrder
from workbench.views.registry import PictureData, draws
from workbench.views.scans import scans_of
from workbench.views.spaces import Parameters, axis_names, named, with_parameters_of


@draws(LoopOrder)
def order_picture(order: LoopOrder) -> PictureData:
    with bounded_effort():
        points = named(order.points.range(), order.axes).coalesce()
        before = getattr(order, "before", None)
        dependences = getattr(order, "dependences", None)
        maps = [each for each in (before, dependences) if each is not None]
        parameters = Parameters(with_parameters_of(points, *maps))
        name = points.get_tuple_name() or ""
        nests = [_nest("after", order.points, order.outer_loops, parameters)]
        if before is not None:
            nests.insert(0, _nest("before", before, 0, parameters))
        return {
            "kind": "order",
            "tab": "Domains",
            "title": f"{name}: loops {', '.join(nests[-1]['loops'])}",
            "text": str(order.points),
            "sliders": parameters.sliders(),
            "selection": parameters.values,
            "space": parameters.space(name, points, order.axes),
            "nests": nests,
            "dependences": None if dependences is None else parameters.relation("must run before", dependences),
        }


def _nest(title: str, visits: isl.Map, outer_loops: int, parameters: Parameters) -> dict[str, Any]:
    """`visits` maps the loops' values to a point. The page needs each loop's range at the sliders' setting."""
    trips, count = visits.domain(), visits.dim(isl.dim_type.in_)
    alone = [
        trips.project_out(isl.dim_type.set, loop + 1, count - loop - 1).project_out(isl.dim_type.set, 0, loop)
        for loop in range(count)
    ]
    return parameters.relation(title, visits) | {
        "loops": axis_names(trips),
        "ranges": [scans_of(each.remove_divs().simple_hull().to_set(), parameters.names, known=0) for each in alone],
        "outer": outer_loops,
    }
