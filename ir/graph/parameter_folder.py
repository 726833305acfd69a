"""The dialect's own format for parameters: a `__model__` protobuf that lists them, and one file for each."""

from __future__ import annotations

import functools
import io
import math
import struct
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory, text_format

from workbench.ir.dtypes import Array
from workbench.ir.graph.weights import ParameterMap, bad_file, contents_of

_TENSOR_KIND = 7
_DTYPES = {5: "<f4", 2: "<i4", 3: "<i8", 1: "<i2", 21: "i1"}
# Only the fields that matter. The library skips the others.
_SCHEMA = """
name: "parameters.proto"
message_type { name: "Program"
  field { name: "blocks" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Block" } }
message_type { name: "Block"
  field { name: "variables" number: 3 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Variable" } }
message_type { name: "Variable"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "type" number: 2 type: TYPE_MESSAGE type_name: "VariableType" }
  field { name: "persistable" number: 3 type: TYPE_BOOL } }
message_type { name: "VariableType"
  field { name: "kind" number: 1 type: TYPE_INT32 } }
message_type { name: "Description"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "extents" number: 2 label: LABEL_REPEATED type: TYPE_INT64 } }
"""


@functools.cache
def _message_classes() -> dict[str, Any]:
    return message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])


def _decode(kind: str, encoded: bytes, path: Path) -> Any:
    try:
        return _message_classes()[kind].FromString(encoded)
    except message.DecodeError:
        raise bad_file(path, f"is cut short or damaged: its {kind.lower()} cannot be read") from None


def read_folder(folder: Path, found: ParameterMap) -> None:
    model = folder / "__model__"
    program = _decode("Program", contents_of(model), model)
    if not program.blocks:
        raise bad_file(model, "has no block of variables")
    for variable in program.blocks[0].variables:
        name = variable.name.decode(errors="replace")
        if not variable.persistable or name in ("feed", "fetch"):
            continue
        if variable.type.kind != _TENSOR_KIND:
            found.notices.append("unknown weight type")
            continue
        # Links are left alone, since download caches keep a folder's files elsewhere.
        spelled = PureWindowsPath(name)  # which knows both kinds of slash
        if spelled.anchor or ".." in spelled.parts or "\0" in name:
            raise bad_file(model, f"names the parameter {name!r}, which would leave the folder")
        found.tensors[name] = _read_parameter(folder / name)


def _read_parameter(path: Path) -> Array:
    contents = contents_of(path)
    stream = io.BytesIO(contents)

    def take(size: int, what: str) -> bytes:
        left = len(contents) - stream.tell()
        if not 0 <= size <= left:
            raise bad_file(path, f"is cut short: {what} should take {size} bytes, and {left} are left")
        return stream.read(size)

    def integer(form: str, what: str) -> int:
        return int(struct.unpack(form, take(struct.calcsize(form), what))[0])

    integer("<I", "its version")
    for _ in range(integer("<Q", "the count of its offset levels")):
        take(integer("<Q", "the length of a level"), "a level of offsets")
    if version := integer("<I", "its tensor version"):
        raise bad_file(path, f"has tensor version {version}, and only 0 can be read")
    description = _decode("Description", take(integer("<i", "the length of its description"), "its description"), path)
    shape = list(description.extents)
    if description.dtype not in _DTYPES:
        raise bad_file(path, f"has the unknown dtype code {description.dtype}")
    dtype = np.dtype(_DTYPES[description.dtype])
    try:
        elements = take(math.prod(map(abs, shape)) * dtype.itemsize, f"the elements of shape {shape}")
        return np.ndarray(shape, dtype, bytearray(elements))
    except ValueError:
        raise bad_file(path, f"has the impossible shape {shape!r:.80}") from None
