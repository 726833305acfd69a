"""What remains of a graph between its kernels, once it is lowered: weights, transfers and printing."""

from __future__ import annotations

import numpy as np

from workbench.ir.dtypes import Array
from workbench.ir.errors import Error
from workbench.ir.expr import Region
from workbench.ir.graph.data import Data
from workbench.ir.graph.node import expect_count, expect_text, written_as
from workbench.ir.graph.scalars import printed
from workbench.ir.operation import HostOperation, Mask, operand, register


@register("load_constant")
class LoadConstant(HostOperation):
    """Fills an array with numbers that were known at compile time, such as weights."""

    array: Region = operand(Mask.WRITE)
    data: Data = written_as(Data.read)

    def check(self) -> None:
        super().check()
        if self.data.dtype != self.array.buffer.dtype:
            raise Error(f"`{self.array.buffer.name}` is {self.array.buffer.dtype}, but the data is {self.data.dtype}.")
        if self.data.count != 1:
            expect_count(self.data.count, self.array.extents)

    def perform(self, array: Array) -> str:  # type: ignore[override]
        np.copyto(array, self.data.shaped(array.shape))
        return ""


@register("transfer")
class HostTransfer(HostOperation):
    """Copies an array between the host's memory and the GPU's."""

    source: Region = operand(Mask.READ)
    destination: Region = operand(Mask.WRITE)

    def check(self) -> None:
        super().check()
        source, destination = self.source.buffer, self.destination.buffer
        if (source.shape, source.dtype) != (destination.shape, destination.dtype):
            raise Error(f"`{source.name}` and `{destination.name}` must have the same shape and dtype.")

    def perform(self, source: Array, destination: Array) -> str:  # type: ignore[override]
        np.copyto(destination, source)
        return ""


@register("print_tensor")
class PrintTensor(HostOperation):
    """Prints an array's shape and elements on one line."""

    array: Region = operand(Mask.READ)

    def perform(self, array: Array) -> str:  # type: ignore[override]
        return f"{printed(array)}\n"


@register("print_text")
class PrintText(HostOperation):
    """Prints a line."""

    text: str

    def check(self) -> None:
        expect_text(self.text, "the text")

    def perform(self) -> str:  # type: ignore[override]
        return f"{self.text}\n"
