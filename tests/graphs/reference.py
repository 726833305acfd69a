"""The operations in plain NumPy, in float64 and always NCHW. They share no code with the compiler."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, size, stride, padding, filler=0):
    size, stride, (down, across) = (np.broadcast_to(each, 2) for each in (size, stride, padding))
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (down, down), (across, across)], constant_values=filler)
    return sliding_window_view(padded, tuple(size), axis=(2, 3))[:, :, :: stride[0], :: stride[1]]


def conv2d(x, w, stride=1, padding=0):
    return np.einsum("ncyxij,ocij->noyx", windows(x, w.shape[2:], stride, padding), w, optimize=True)


def max_pool2d(x, size, stride, padding=0):
    return windows(x, size, stride, padding, -np.inf).max(axis=(4, 5))


def avg_pool2d(x, size, stride, padding=0):
    return windows(x, size, stride, padding).mean(axis=(4, 5))


def batch_norm(x, *statistics):
    scale, bias, mean, variance = (each.astype(float)[:, None, None] for each in statistics)
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


def relu(x):
    return np.maximum(x, 0)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def small_network(image, weights):
    w1, *statistics, w2, w3, b3 = weights
    x = max_pool2d(relu(batch_norm(conv2d(image, w1, padding=1), *statistics)), 2, 2)
    return softmax(relu(conv2d(x, w2, padding=1) + x).mean(axis=(2, 3)) @ w3 + b3)


def resnet(image, weights, blocks):
    remaining = iter(weights)

    def conv_norm(x, stride):
        w = next(remaining)
        return batch_norm(conv2d(x, w, stride, w.shape[2] // 2), *(next(remaining) for _ in range(4)))

    x = max_pool2d(relu(conv_norm(image, 2)), 3, 2, 1)
    for stage, count in enumerate(blocks):
        for block in range(count):
            stride = 2 if stage and not block else 1
            x = relu(conv_norm(relu(conv_norm(x, stride)), 1) + (x if stride == 1 else conv_norm(x, stride)))
    return x.mean(axis=(2, 3)) @ next(remaining) + next(remaining)
