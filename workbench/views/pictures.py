"""The picture for an object, whatever it is."""

from __future__ import annotations

from typing import Any

import islpy as isl

from workbench import te
from workbench.ir.build import Value
from workbench.ir.errors import Error
from workbench.ir.expr import Expr
from workbench.ir.layout import Fragment, Layout
from workbench.passes.notes import Step
from workbench.passes.poly.compute_at import Placement
from workbench.passes.poly.footprint import ComputeAtTransform
from workbench.passes.poly.transform_loops import LoopOrder
from workbench.passes.tile.figures import Picture
from workbench.views import domains, graphs, layouts


def picture_of(subject: object) -> dict[str, Any]:
    match subject:
        case Step(figure=figure) if figure is not None:
            return picture_of(figure)
        case Picture():
            return layouts.layout_picture(subject)
        case Layout() | Fragment():
            return layouts.layout_picture(Picture("layout", subject))
        case Placement() | ComputeAtTransform():
            return domains.placement_picture(subject)
        case LoopOrder():
            return domains.order_picture(subject)
        case isl.Set() | isl.BasicSet():
            return domains.set_picture(
                isl.Set.from_basic_set(subject) if isinstance(subject, isl.BasicSet) else subject
            )
        case isl.Map() | isl.BasicMap():
            return picture_of(subject.wrap().flatten())
        case te.Schedule():
            return graphs.schedule_picture(subject)
        case te.Tensor(te.Operation(body=Expr() as expr)) | Value(expr=expr) | (Expr() as expr):
            return graphs.expression_picture(expr)
    raise Error(
        f"There is no picture of this {type(subject).__name__}.",
        "an isl set or map, a layout, a schedule, a computed tensor, an expression, or a step that has a figure.",
    )
