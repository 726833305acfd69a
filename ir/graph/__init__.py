"""The graph level: the dense-tensor dialect, in which one statement computes a whole tensor.

Only `node.py` and `types.py` load with the compiler. The operations wait until a graph needs them.
"""
