"""The picture for an object, whatever it is. `registry.py` says how a view adds its own."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from workbench import te, views
from workbench.ir.build import Value
from workbench.ir.expr import Expr
from workbench.passes.notes import Step
from workbench.views import graphs
from workbench.views.registry import PictureData, draw, draws


def picture_of(subject: object) -> PictureData:
    register_views()
    match subject:
        case Step(figure=figure) if figure is not None:
            return picture_of(figure)
        case te.Tensor(op, position) if op.body:
            return graphs.expression_picture(op.body[position])
        case Value(expr=expr) | (Expr() as expr):
            return graphs.expression_picture(expr)
    return draw(subject)


@functools.cache
def register_views() -> None:
    """Imports every file of this package, so that each registers its pictures and its offers."""
    for module in pkgutil.iter_modules(views.__path__):
        importlib.import_module(f"{views.__name__}.{module.name}")


draws(te.Schedule)(graphs.schedule_picture)
