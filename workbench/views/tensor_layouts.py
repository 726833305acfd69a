"""How NCHW and NHWC order the same small image in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ir.graph.compute import reordered
from workbench.ir.graph.types import KEYWORDS, TensorType
from workbench.views.registry import PictureData, draws

_IMAGE = {"C": 3, "H": 2, "W": 3}


def memory_orders() -> dict[str, Any]:
    """For each layout, the element (channel, row, column) at each offset, and the formula for that offset."""
    layouts = []
    for layout in KEYWORDS["layout"]:
        order = layout[1:]
        shape = [_IMAGE[axis] for axis in order]
        outer, middle, inner = reordered(("c", "y", "x"), "CHW", order)
        elements = [reordered(indices, order, "CHW") for indices in np.ndindex(*shape)]
        formula = f"({outer} * {shape[1]} + {middle}) * {shape[2]} + {inner}"
        says = "one channel after another" if layout == "NCHW" else "one pixel after another"
        layouts.append({"name": layout, "elements": elements, "formula": formula, "says": says})
    return {"shape": list(_IMAGE.values()), "layouts": layouts}


@draws(TensorType)
def layout_tag_picture(tags: TensorType) -> PictureData:
    orders = memory_orders()
    text = "\n".join(f"{each['name']}: offset = {each['formula']}" for each in orders["layouts"])
    return {"kind": "tensor_layouts", "tab": "Graph", "title": repr(tags), "text": text, "orders": orders}
