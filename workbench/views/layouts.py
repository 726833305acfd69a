"""The layout map: which thread and register, or which bank, each element of a tile is in."""

from __future__ import annotations

from typing import Any

from workbench.ir import dtypes
from workbench.ir.expr import TRUE, row_major
from workbench.ir.layout import AXES, REGISTER, THREAD, Fragment, Layout
from workbench.ir.text.expressions import ExpressionPrinter
from workbench.passes.tile.figures import Picture
from workbench.views.formulas import formula
from workbench.views.registry import draws


@draws(Layout, Fragment)
def bare_layout_picture(layout: Layout | Fragment) -> dict[str, Any]:
    return layout_picture(Picture("layout", layout))


@draws(Picture)
def layout_picture(picture: Picture) -> dict[str, Any]:
    layout = picture.layout
    common = {"kind": "layout", "tab": "Layouts", "title": picture.title, "shape": layout.shape}
    if isinstance(layout, Fragment):
        condition = "" if layout.valid == TRUE else f" if {layout.valid}"
        return common | {
            "memory": "registers",
            "threads": layout.threads,
            "registers": layout.registers,
            "element": formula(row_major(layout.holds, layout.shape), (THREAD, REGISTER)),
            "valid": formula(layout.valid, (THREAD, REGISTER)),
            "text": f"thread t, register r holds {ExpressionPrinter().sequence(layout.holds)}{condition}",
        }
    return common | {
        "memory": "shared",
        "bytes": dtypes.size_of(picture.dtype),
        "offset": formula(layout.offset, AXES),
        "text": f"element {ExpressionPrinter().sequence(AXES[: len(layout.shape)])} is at {layout.offset}",
    }
