"""The layout map: which thread and register, or which bank, each element of a tile is in."""

from __future__ import annotations

import math

from workbench.ir import dtypes
from workbench.ir.arith.simplify import simplify
from workbench.ir.expr import TRUE, ZERO, Var, all_of, inside, row_major, unravel
from workbench.ir.layout import AXES, REGISTER, THREAD, Fragment, Layout, check_table_size
from workbench.ir.text.expressions import ExpressionPrinter
from workbench.passes.figures.layouts import LayoutConflict, LayoutFigure
from workbench.views.formulas import formula
from workbench.views.registry import PictureData, draws

ROW, COLUMN = Var("row"), Var("column")


@draws(Layout, Fragment)
def bare_layout_picture(layout: Layout | Fragment) -> PictureData:
    """A layout without a buffer. Its dtype is unknown, so the reader chooses the size of an element."""
    return layout_picture(LayoutFigure("layout", layout)) | {"dtype": None}


@draws(LayoutFigure)
def layout_picture(picture: LayoutFigure) -> PictureData:
    """The page tabulates each formula over two variables, so the leading axes of a tile become one row number."""
    layout = picture.layout
    common = {"kind": "layout", "tab": "Layouts", "title": picture.title, "shape": layout.shape}
    if isinstance(layout, Fragment):
        check_table_size(max(math.prod(layout.shape), layout.threads * layout.registers))
        valid = simplify(all_of([layout.valid, *inside(layout.holds, layout.shape)]), layout.ranges)
        condition = "" if layout.valid == TRUE else f" if {layout.valid}"
        return common | {
            "memory": "registers",
            "threads": layout.threads,
            "registers": layout.registers,
            "element": formula(row_major(layout.holds, layout.shape), (THREAD, REGISTER)),
            "valid": formula(valid, (THREAD, REGISTER)),
            "text": f"thread t, register r holds {ExpressionPrinter().sequence(layout.holds)}{condition}",
        }
    check_table_size(layout.size)
    if layout.table.min() < 0:  # a clash of two elements is worth drawing, but a negative offset cannot be
        layout.check()
    indices = (*unravel(ROW, layout.shape[:-1]), COLUMN) if layout.shape else (ZERO,)
    return common | {
        "memory": "shared",
        "dtype": picture.dtype,
        "bytes": dtypes.size_of(picture.dtype),
        "size": layout.size,
        "offset": formula(layout.offset_of(indices), (ROW, COLUMN)),
        "text": f"element {ExpressionPrinter().sequence(AXES[: len(layout.shape)])} is at {layout.offset}",
    }


@draws(LayoutConflict)
def conflict_picture(conflict: LayoutConflict) -> PictureData:
    sides = [layout_picture(LayoutFigure(who, layout)) for who, layout in (conflict.first, conflict.second)]
    return {
        "kind": "conflict",
        "tab": "Layouts",
        "title": f"two layouts of {conflict.buffer}",
        "text": "\n".join(f"{side['title']}: {side['text']}" for side in sides),
        "sides": sides,
        "element": conflict.element,
        "selection": {"element": list(conflict.element)},
    }
