"""Samples with their inputs and the results that NumPy gives."""

import numpy as np

from workbench.assets.samples.attention import attention

random = np.random.default_rng(0)


def numpy_softmax(x):
    powers = np.exp(np.float64(x) - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def attention_case(length, dim=32, causal=False, **options):
    q, k, v = np.float16(random.standard_normal((3, 2, length, dim)))
    scores = np.float64(q) @ np.float64(k).mT / np.sqrt(dim)
    weights = numpy_softmax(np.where(np.tri(length) + (not causal), scores, -np.inf))
    return attention(2, length, dim, causal, **options), [q, k, v], np.float16(weights @ v), 3e-3
