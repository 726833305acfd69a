"""Writes parameters as the readers expect to find them."""

import struct

import numpy as np
from safetensors.numpy import save_file

PARAMS = {
    "conv.w_0": np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2) / 8,
    "counts": np.array([[1, -2]], np.int32),
    "steps": np.array(5, np.int64),
}


def nested(number, contents):
    return bytes([number * 8 + 2, len(contents)]) + contents


def variable(name, kind=7):
    return nested(3, nested(1, name.encode()) + nested(2, bytes([8, kind])) + bytes([24, 1]))


def parameter_file(array, version=0, code=None):
    code = code or {"float32": 5, "int32": 2, "int64": 3}[array.dtype.name]
    description = bytes([8, code]) + b"".join(bytes([16, extent]) for extent in array.shape)
    levels = struct.pack("<QQ", 1, 8) + bytes(8)
    return struct.pack("<I", 9) + levels + struct.pack("<Ii", version, len(description)) + description + array.tobytes()


def saved(tmp_path, kind, extra=b""):
    path = tmp_path / f"weights{kind}"
    if kind == ".npz":
        np.savez_compressed(path, **PARAMS)
    elif kind == ".safetensors":
        save_file(PARAMS, path)
    else:
        path.mkdir()
        (path / "__model__").write_bytes(nested(1, b"".join(map(variable, PARAMS)) + extra))
        for name, array in PARAMS.items():
            (path / name).write_bytes(parameter_file(array))
    return path
