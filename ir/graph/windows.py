"""Operations on images. Only these read the layout tag, which tells them where each operand's channels are."""

from __future__ import annotations

import math
from dataclasses import dataclass

from workbench.ir.build import binary, unary
from workbench.ir.errors import one_of
from workbench.ir.expr import Const, Expr, Select, Var, all_of, inside
from workbench.ir.graph.compute import Compute, FormulaTensor, NodeStage, reordered
from workbench.ir.graph.node import GraphNode, Shape, expect_integers
from workbench.ir.graph.types import TensorType, refusal
from workbench.ir.operation import register
from workbench.ir.ops.reduction import identity_of

Pair = tuple[int, ...]
"""Down, then across."""
FILTER_ORDERS = {"OIHW": "NCHW", "OHWI": "NHWC", "HWIO": "HWCN"}
"""A filter is an image for each output channel, so its O and I stand where N and C do."""


def parameter_name(node: GraphNode) -> str:
    key = getattr(node, "key", None)
    return f"the parameter {key!r}" if key else f"`{node.result.name}`"


def _nchw(image: GraphNode, order: str = "") -> Shape:
    if len(image.dims) != 4:
        raise refusal("bad shape", f"{parameter_name(image)} must have 4 axes, but its shape is {list(image.dims)}.")
    return reordered(image.dims, order or image.tags.layout, "NCHW")


@dataclass(frozen=True)
class ImageOperation(Compute):
    x: Var


def _output_size(image: Shape, window: Pair, stride: Pair, padding: Pair) -> Shape:
    """How many positions a sliding window has, down and across."""
    room = [extent + 2 * pad - size for extent, size, pad in zip(image[2:], window, padding, strict=True)]
    if min(room) < 0:
        where = f"{list(image[2:])} pixels with padding {list(padding)}"
        raise refusal("bad shape", f"a window of {list(window)} does not fit in {where}.", "checking the layout tag.")
    return tuple(spare // step + 1 for spare, step in zip(room, stride, strict=True))


def _padded(
    out: FormulaTensor, image: FormulaTensor, padding: Pair, filler: Const
) -> tuple[FormulaTensor, list[NodeStage]]:
    if not any(padding):
        return image, []
    batch, channels, height, width = reordered(image.shape, image.layout, "NCHW")
    shape = reordered((batch, channels, height + 2 * padding[0], width + 2 * padding[1]), "NCHW", out.layout)
    padded = out.helper("padded", shape)

    def pixel(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
        y, x = y - padding[0], x - padding[1]
        return Select(all_of(inside((y, x), (height, width))), image.at(N=n, C=c, H=y, W=x), filler)

    return padded, [padded.image_stage(pixel)]


@register("dt_conv2d")
class Conv2d(ImageOperation):
    """Slides filters over an image padded with zeros. An NCHW filter is OIHW, and an NHWC one is OHWI."""

    takes = (TensorType, TensorType)
    pattern = "reduction"
    weights: Var
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    filter: str = ""
    """The order of the filter's axes, if it is not the one that its tag gives."""

    def check_attributes(self) -> None:
        expect_integers(self.stride, "the stride", 2, least=1)
        expect_integers(self.padding, "the padding", 2, least=0)
        if self.filter not in ("", *FILTER_ORDERS):
            raise refusal("unknown layout", f"{self.filter!r} is not a filter's.", one_of(self.filter, FILTER_ORDERS))

    def filter_order(self, tag: str) -> str:
        return FILTER_ORDERS.get(self.filter, tag)

    def result_shape(self, x: GraphNode, weights: GraphNode) -> Shape:
        image, filters = _nchw(x), _nchw(weights, self.filter_order(weights.tags.layout))
        if image[1] != filters[1]:
            raise refusal(
                "bad shape",
                f"{parameter_name(weights)} has shape {list(weights.dims)}, which is for {filters[1]} channels, but "
                f"the {x.tags.layout} image {list(x.dims)} has {image[1]}.",
                "checking the layout tags of both.",
            )
        places = _output_size(image, filters[2:], self.stride, self.padding)
        return reordered((image[0], filters[0], *places), "NCHW", self.tags.layout)

    def define(self, out: FormulaTensor, x: FormulaTensor, weights: FormulaTensor) -> list[NodeStage]:
        image, stages = _padded(out, x, self.padding, Const(0, out.dtype))
        filters = FormulaTensor(weights.buffer, self.filter_order(weights.layout), weights.dtype)
        rc, ry, rx = Var("rc"), Var("ry"), Var("rx")
        extents = dict(zip(filters.layout, filters.shape, strict=True))
        # The sum runs in the order in which the filter lies in memory.
        over = {{"C": rc, "H": ry, "W": rx}[axis]: extent for axis, extent in extents.items() if axis != "N"}

        def product(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
            pixel = image.at(N=n, C=rc, H=y * self.stride[0] + ry, W=x * self.stride[1] + rx)
            return pixel * filters.at(N=c, C=rc, H=ry, W=rx)

        return [*stages, out.image_stage(product, over)]


@dataclass(frozen=True)
class Pool(ImageOperation):
    """Without a `size` the window is the whole image, and without a `stride` windows lie side by side."""

    takes = (TensorType,)
    pattern = "reduction"
    size: Pair | None = None
    stride: Pair | None = None
    padding: Pair = (0, 0)

    def check_attributes(self) -> None:
        for what, pair in (("the size", self.size), ("the stride", self.stride)):
            if pair is not None:
                expect_integers(pair, what, 2, least=1)
        expect_integers(self.padding, "the padding", 2, least=0)

    def result_shape(self, x: GraphNode) -> Shape:
        image = _nchw(x)
        window = self.size or image[2:]
        if any(pad >= size for pad, size in zip(self.padding, window, strict=True)):
            raise refusal("bad shape", f"with padding {list(self.padding)}, a window of {list(window)} sees no pixel.")
        places = _output_size(image, window, self.stride or window, self.padding)
        return reordered((*image[:2], *places), "NCHW", self.tags.layout)

    def pooled(self, out: FormulaTensor, x: FormulaTensor, combine: str) -> list[NodeStage]:
        image, stages = _padded(out, x, self.padding, identity_of(combine, out.dtype))
        window = self.size or reordered(x.shape, x.layout, "HW")
        down, across = self.stride or window
        ry, rx = Var("ry"), Var("rx")

        def pixel(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
            return image.at(N=n, C=c, H=y * down + ry, W=x * across + rx)

        return [*stages, out.image_stage(pixel, {ry: window[0], rx: window[1]}, combine)]


@register("dt_max_pool2d")
class MaxPool2d(Pool):
    """The largest pixel in each window. Padding never wins."""

    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        return self.pooled(out, x, "max")


@register("dt_avg_pool2d")
class AvgPool2d(Pool):
    """The mean of each window. Padding counts as zeros."""

    floats_only = True

    def define(self, out: FormulaTensor, x: FormulaTensor) -> list[NodeStage]:
        total = out.helper("sum")
        stages = self.pooled(total, x, "+")
        count = math.prod(stages[-1].over.values())
        return [*stages, out.stage(lambda *at: binary("/", total[at], count))]


@register("dt_batch_norm")
class BatchNorm(ImageOperation):
    """Computes (x - mean) / sqrt(variance + epsilon) * scale + bias, with one number of each for every channel."""

    takes = (TensorType,) * 5
    floats_only = True
    scale: Var
    bias: Var
    mean: Var
    variance: Var
    epsilon: float = 1e-5

    def check_attributes(self) -> None:
        if type(self.epsilon) not in (int, float) or not 0 <= self.epsilon < 1e38:
            raise refusal("syntax", f"epsilon must be a number that is not negative, not {self.epsilon!r:.40}.")

    def result_shape(self, x: GraphNode, *statistics: GraphNode) -> Shape:
        image = _nchw(x)
        for each in statistics:
            if each.dims != (image[1],):
                raise refusal(
                    "bad shape",
                    f"{parameter_name(each)} has shape {list(each.dims)}, but the {x.tags.layout} image "
                    f"{list(x.dims)} needs [{image[1]}].",
                )
        return reordered(image, "NCHW", self.tags.layout)

    def define(self, out: FormulaTensor, image: FormulaTensor, *statistics: FormulaTensor) -> list[NodeStage]:
        def normalised(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
            scale, bias, mean, variance = (each[[c]] for each in statistics)
            deviation = unary("sqrt", binary("+", variance, float(self.epsilon)))
            return binary("/", image.at(N=n, C=c, H=y, W=x) - mean, deviation) * scale + bias

        return [out.image_stage(normalised)]


OPERATORS = (Conv2d, MaxPool2d, AvgPool2d, BatchNorm)
