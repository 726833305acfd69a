"""Offers a picture of every tile of a kernel, after any pass that gave one of them a new layout."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from workbench.debugger.traced import Traced
from workbench.ir.layout import Layout
from workbench.ir.module import Module
from workbench.ir.stmt import Alloc, Kernel
from workbench.passes.figures.layouts import LayoutFigure
from workbench.passes.manager import Record
from workbench.passes.tile.operator import tiles_in
from workbench.views.offers import PictureOffer, offers
from workbench.views.pictures import picture_of


@offers
def new_layouts(_: Traced, record: Record) -> Iterator[PictureOffer]:
    if record.previous is None or record.previous.ir is record.ir:
        return
    before = {tile.buffer: tile.layout for tiles in _tiles(record.previous.ir) for tile in tiles}
    for tiles in _tiles(record.ir):
        if any(tile.layout and tile.layout != before.get(tile.buffer) for tile in tiles):
            for tile in tiles:
                buffer = tile.buffer
                figure = LayoutFigure(buffer.name, tile.layout or Layout.row_major(buffer.static_shape), buffer.dtype)
                yield PictureOffer("Layouts", buffer.name, functools.partial(picture_of, figure), opens=True)


def _tiles(module: Module) -> list[list[Alloc]]:
    kernels = [stmt for function in module.functions for stmt in function.body if isinstance(stmt, Kernel)]
    return [tiles_in(kernel) for kernel in kernels if kernel.level == "tile"]
