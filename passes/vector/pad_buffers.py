from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.ir.analysis.effects import written_buffers
from workbench.ir.errors import Error
from workbench.ir.expr import Buffer, Const, Load, Node, Region, Var
from workbench.ir.layout import AXES, Layout
from workbench.ir.rewrite import adopt, find, rewrite
from workbench.ir.stmt import Alloc, Kernel, Pragma, Store, loop
from workbench.ir.support.groups import connected
from workbench.ir.support.integers import round_up
from workbench.ir.vector import HandOver, block_elements, ub_buffers, ub_bytes
from workbench.passes.manager import Context, block_pass
from workbench.passes.notes import remark
from workbench.passes.vector.regions import MASKED, Address, describe
from workbench.passes.vector.runs import Runs, classify


@dataclass
class _LinkedBuffers:
    """Buffers that some instruction reads lane by lane together, so their rows must line up."""

    buffers: list[Buffer]
    unit: int = 0
    """Every run in these buffers starts at a multiple of this."""
    causes: list[Pragma] = field(default_factory=list)


@block_pass("vector")
def pad_buffers(kernel: Kernel, context: Context) -> Kernel:
    """Pad each buffer in the UB until every run that an instruction works on starts on a 32-byte block.

    A buffer's unit is the greatest common divisor of the places where its runs start. Each unit gets whole
    blocks to itself. For float16 rows of 5, that turns 5 elements into 16:

        A = T.alloc_ub((160,), "float16")
        ->  A = T.alloc_ub((160,), "float16", layout=lambda i: i // 5 * 16 + i % 5)

    The regions that `optimize_pragma` relabelled have no say here, which is what that pass is for.

    Known as array padding for alignment, which is a data layout transformation.
    """
    allocs = {alloc.buffer: alloc for alloc in find(kernel, Alloc)}
    groups = _groups(kernel)
    padded: dict[Buffer, Alloc] = {}
    for buffer in ub_buffers(kernel):
        group = groups.get(buffer, _LinkedBuffers([buffer]))
        about = allocs.get(buffer, kernel)
        if buffer in allocs and allocs[buffer].layout:
            remark(about, f"`{buffer.name}` keeps the layout that it was given.")
        elif group.unit % block_elements(buffer.dtype) == 0:
            remark(about, f"`{buffer.name}` stays dense: every run that must start on a block already does.")
        else:
            padded[buffer] = adopt(_padded(buffer, group.unit, buffer in allocs), about.origin)
            remark(about, _explain(buffer, group))
    kernel = _with_layouts(kernel, padded, [buffer for buffer in padded if buffer not in allocs])
    _check_capacity(kernel, context.target.shared_bytes)
    return kernel


def _groups(kernel: Kernel) -> dict[Buffer, _LinkedBuffers]:
    aligned = list(_aligned_runs(kernel))
    groups: dict[Buffer, _LinkedBuffers] = {}
    for buffers in connected([stream.buffer for stream in _in_ub(runs)] for _, runs in aligned):
        groups.update(dict.fromkeys(buffers, _LinkedBuffers(buffers)))
    for region, runs in aligned:
        for stream in _in_ub(runs):
            group = groups[stream.buffer]
            unit = int(np.gcd.reduce(runs.starts(stream)))
            group.unit = math.gcd(group.unit, unit)
            if unit % block_elements(stream.buffer.dtype):
                group.causes.append(region)
    return groups


def _aligned_runs(kernel: Kernel) -> Iterator[tuple[Pragma, Runs]]:
    """The regions whose runs must start on a block."""
    for region in kernel.body:
        if isinstance(region, Pragma) and not isinstance(region, HandOver) and region.label not in MASKED:
            runs = classify(region)
            if isinstance(runs, Runs):
                yield region, runs


def _in_ub(runs: Runs) -> list[Address]:
    return [stream for stream in runs.streams if stream.buffer.scope == "ub"]


def _pitch(unit: int, dtype: str) -> int:
    return round_up(unit, block_elements(dtype))


def _padded(buffer: Buffer, unit: int, keeps_name: bool) -> Alloc:
    size, position = math.prod(buffer.static_shape), AXES[0]
    flat = Buffer(buffer.name if keeps_name else f"{buffer.name}_padded", (Const(size),), buffer.dtype, "ub")
    return Alloc(flat, Layout.of((size,), position // unit * _pitch(unit, buffer.dtype) + position % unit))


def _explain(buffer: Buffer, group: _LinkedBuffers) -> str:
    others = ", ".join(f"`{other.name}`" for other in group.buffers[:6] if other is not buffer)
    return (
        f"`{buffer.name}` is padded: every {group.unit} elements take the room of {_pitch(group.unit, buffer.dtype)}, "
        f"because the {describe(group.causes[0])} has a run that starts inside a block."
        + (f" It shares that unit with {others}." if others else "")
    )


def _with_layouts(kernel: Kernel, padded: dict[Buffer, Alloc], arguments: list[Buffer]) -> Kernel:
    def flatten(node: Node) -> Node | None:
        match node:
            case Alloc(buffer) if buffer in padded:
                return padded[buffer]
            case Load(buffer) | Store(buffer) if buffer in padded:
                return replace(node, buffer=padded[buffer].buffer, indices=(Address.of(node).index.expr(),))
            case Region(buffer) if buffer in padded:
                raise Error(f"`{buffer.name}` needs padding, but this instruction's addresses are already fixed.")
        return None

    written = written_buffers(kernel.body)
    before = [stmt for given in arguments for stmt in (padded[given], _hand_over(padded[given].buffer, given))]
    after = [_hand_over(given, padded[given].buffer) for given in arguments if given in written]
    body = adopt((*before, *rewrite(kernel.body, flatten), *after), kernel.origin)
    return replace(kernel, body=body) if padded else kernel


def _hand_over(dst: Buffer, src: Buffer) -> HandOver:
    position = Var("i")
    copy = Store(dst, (position,), Load(src, (position,)))
    return HandOver.of((loop(position, math.prod(dst.static_shape), (copy,)),))


def _check_capacity(kernel: Kernel, capacity: int) -> None:
    sizes = ub_bytes(kernel)
    if (total := sum(sizes.values())) > capacity:
        largest = max(sizes, key=sizes.__getitem__)
        raise Error(
            f"The buffers take {total} bytes with their padding, but the unified buffer holds {capacity}. "
            f"The largest is `{largest.name}`: {sizes[largest]} bytes for {largest.nbytes} of data.",
            "smaller tiles, or rows that are whole 32-byte blocks.",
            kernel.span,
        )
    remark(kernel, f"The buffers take {total} bytes of the UB, for {sum(each.nbytes for each in sizes)} of data.")
