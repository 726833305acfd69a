"""The dialect's types. They carry no shape, and a tensor's target and layout are only tags."""

from __future__ import annotations

import enum
import itertools
from dataclasses import asdict, dataclass

from workbench.ir.errors import Error, one_of
from workbench.ir.operation import Setting
from workbench.ir.origin import Span

KEYWORDS = {"target": ("X86", "CUDA"), "layout": ("NCHW", "NHWC"), "precision": ("I32", "F32")}
DTYPES = {"i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}
"""NumPy's name for each of the dialect's scalars."""
SUFFIXES = {dtype: suffix for suffix, dtype in DTYPES.items()}


def refusal(cause: str, message: str, hint: str = "", span: Span | None = None) -> Error:
    """An error that starts with one of the dialect's fixed causes, such as `type mismatch`."""
    return Error(f"{cause}: {message}", hint, span)


def keyword(field: str, word: object, span: Span | None = None) -> str:
    """The target, layout or precision that `word` names, in any letter case."""
    choices = KEYWORDS[field]
    if not isinstance(word, str) or word.upper() not in choices:
        raise refusal(f"unknown {field}", f"{word!r} is not a {field}.", f"{' or '.join(choices)}.", span)
    return word.upper()


@dataclass(frozen=True, repr=False)
class TensorType(Setting):
    """One of the eight tensor types. `tensor_type` hands them out, always the same object for the same triple."""

    target: str
    layout: str
    precision: str

    @property
    def dtype(self) -> str:
        return DTYPES[self.precision.lower()]

    def with_(self, **tags: str) -> TensorType:
        """The type that differs from this one in the given fields."""
        return tensor_type(**asdict(self) | tags)

    def literal(self) -> str:
        return f"{self.target} {self.layout} {self.precision}"

    def __str__(self) -> str:
        return f"!infrt.tensor<{self.target}, {self.layout}, {self.precision}>"

    def __repr__(self) -> str:
        return f"TensorType<{self.target}, {self.layout}, {self.precision}>"


_TENSOR_TYPES = {triple: TensorType(*triple) for triple in itertools.product(*KEYWORDS.values())}


def tensor_type(target: str = "X86", layout: str = "NCHW", precision: str = "F32") -> TensorType:
    """The tensor type with these tags, which may be in any letter case."""
    return _TENSOR_TYPES[keyword("target", target), keyword("layout", layout), keyword("precision", precision)]


class PlainType(Setting, enum.Enum):
    """The types that have no parameters."""

    TENSOR_MAP = "!infrt.tensor_map"
    STRING = "!infrt.string"
    SHAPE = "!ts.shape"
    F32 = "f32"
    F64 = "f64"
    I32 = "i32"
    I64 = "i64"

    def literal(self) -> str:
        return self.value

    def __str__(self) -> str:
        return self.value

    __repr__ = __str__


Type = TensorType | PlainType
_BY_LITERAL: dict[object, Type] = {each.literal(): each for each in _TENSOR_TYPES.values()}
_BY_LITERAL.update({each.literal(): each for each in PlainType})


def type_named(literal: object, span: Span | None = None) -> Type:
    """The inverse of `literal`."""
    if literal not in _BY_LITERAL:
        hint = one_of(literal, ["!infrt.tensor", *(each.value for each in PlainType)])
        raise refusal("unknown type", f"{literal!r} is not a type.", hint, span)
    return _BY_LITERAL[literal]
