"""Seeded random graphs, each built beside its value in NumPy."""

import numpy as np

from tests.graphs import reference
from workbench import dt


def logical(array, layout):
    return array.transpose(0, 3, 1, 2) if layout == "NHWC" else array


def physical(array, layout):
    return array.transpose(0, 2, 3, 1) if layout == "NHWC" else array


class RandomGraph:
    def __init__(self, seed, steps=7):
        self.random, self.graph, self.inputs = np.random.default_rng(seed), dt.Graph(), []
        self.values = [self.input(tuple(self.pick([1, 2, 3, 5]) for _ in range(4)))]
        kinds = [self.conv, self.conv, self.norm, self.pool, self.pairwise, self.pairwise, self.relu, self.other]
        for _ in range(steps):
            tensor, value = self.values[-1] if self.random.random() < 0.8 else self.pick(self.values)
            is_image = value.ndim == 4
            self.values.append(self.pick(kinds if is_image else kinds[4:])(tensor, value))
        tensor, self.expected = self.values[-1]
        self.module = self.graph.module(tensor)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def tags(self):
        return {"target": self.pick(["X86", "X86", "CUDA"]), "layout": self.pick(["NCHW", "NCHW", "NHWC"])}

    def input(self, shape, precision="F32"):
        self.inputs.append(np.asarray(2 * self.random.normal(size=shape), {"F32": "f4", "I32": "i4"}[precision]))
        return self.graph.input("x", shape, precision=precision, **self.tags()), self.inputs[-1].astype(float)

    def operand(self, shape):
        if self.random.random() < 0.3:
            return self.input(shape, self.pick(["F32", "I32"]))
        array = self.random.normal(size=shape).astype(np.float32)
        return self.graph.constant(array, **self.tags()), array.astype(float)

    def window(self, image):
        size = tuple(self.pick([each for each in (1, 2, 3) if each <= extent]) for extent in image.shape[2:])
        return size, (self.pick([1, 1, 2]), self.pick([1, 2])), tuple(self.pick(range(each)) for each in size)

    def image_result(self, make, value, **settings):
        tags = self.tags()
        return make(**settings, **tags), physical(value, tags["layout"])

    def conv(self, x, value):
        image = logical(value, x.type.layout)
        size, stride, padding = self.window(image)
        filters = self.random.normal(size=(self.pick([1, 3, 18]), image.shape[1], *size)).astype(np.float32) / 3
        layout = self.pick(["NCHW", "NHWC"])
        weights = self.graph.constant(physical(filters, layout), layout=layout)
        expected = reference.conv2d(image, filters, stride, padding)
        result = self.image_result(self.graph.conv2d, expected, x=x, weights=weights, stride=stride, padding=padding)
        return self.norm(*result) if self.random.random() < 0.4 else result

    def norm(self, x, value):
        image = logical(value, x.type.layout)
        statistics = self.random.uniform(0.5, 1.5, (4, image.shape[1])).astype(np.float32)
        named = dict(zip(("scale", "bias", "mean", "variance"), statistics, strict=True))
        return self.image_result(self.graph.batch_norm, reference.batch_norm(image, *statistics), x=x, **named)

    def pool(self, x, value):
        image, name = logical(value, x.type.layout), self.pick(["max_pool2d", "avg_pool2d"])
        size, stride, padding = self.window(image)
        expected = getattr(reference, name)(image, size, stride, padding)
        return self.image_result(getattr(self.graph, name), expected, x=x, size=size, stride=stride, padding=padding)

    def pairwise(self, x, value):
        shape = tuple(self.pick([extent, extent, 1]) for extent in value.shape[self.pick(range(value.ndim + 1)) :])
        twins = [each for each in self.values if each[1].shape == value.shape]
        y, other = self.pick(twins) if self.random.random() < 0.5 else self.operand(shape)
        if self.random.random() < 0.7:
            return self.graph.add(y, x, **self.tags()), other + value
        return self.graph.mul(x, y, **self.tags()), value * other

    def relu(self, x, value):
        return self.graph.relu(x, **self.tags()), reference.relu(value)

    def other(self, x, value):
        match self.pick(["matmul", "reshape", "softmax", "transpose"] if value.ndim > 1 else ["reshape", "softmax"]):
            case "matmul":
                y, other = self.operand((value.shape[-1], self.pick([1, 4, 17])))
                return self.graph.matmul(x, y, **self.tags()), value @ other
            case "reshape":
                shape = self.pick([(-1,), (value.shape[-1], -1), (1, -1, value.shape[0], 1)])
                return self.graph.reshape(x, shape, **self.tags()), value.reshape(shape)
            case "softmax":
                axis = self.pick(range(-value.ndim, value.ndim))
                return self.graph.softmax(x, axis, **self.tags()), reference.softmax(value, axis)
        axes = tuple(self.random.permutation(value.ndim))
        return self.graph.transpose(x, axes, **self.tags()), value.transpose(axes)
