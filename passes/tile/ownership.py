"""Which of a thread's registers an access to a fragment means, and what to say when it means none of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from workbench.ir.arith.tables import fit_digits
from workbench.ir.dtypes import Array
from workbench.ir.effects import Access
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, Expr, Load, all_of, conjuncts, inside
from workbench.ir.layout import NOTHING, REGISTER, THREAD, Fragment
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import Parallel
from workbench.passes.tile.operator import Site

_VIA_SHARED = "copying the fragment to shared memory, where every thread can reach every element."


def register_of(use: Access, loop: Parallel, iterations: Fragment, site: Site) -> Expr:
    """The fragment's register, as a formula in the loop's. It must be the same one in every thread."""
    name, fragment = use.buffer.name, site.fragment(use.buffer)
    assert fragment
    wanted = _touched(use, loop, iterations)
    if np.array_equal(wanted, fragment.table):
        return REGISTER
    needed = wanted != NOTHING
    # Look each register up in the first thread that uses it, then see whether that holds for all threads.
    sample, slots = needed.argmax(axis=0), np.arange(iterations.registers)
    found = np.array(
        [np.argmax(fragment.table[thread] == wanted[thread, slot]) for thread, slot in zip(sample, slots, strict=True)]
    )
    if (wrong := needed & (fragment.table[:, found] != wanted)).any():
        thread, slot = np.argwhere(wrong)[0]
        element = fragment.element(wanted[thread, slot])
        owner, register = fragment.holders(element)[0]
        raise Error(
            f"Thread {thread} needs {name}{list(element)} here, but that is in register {register} of thread {owner}.",
            _VIA_SHARED,
            use.stmt.span,
        )
    if use.writes:
        _check_every_copy_is_written(use, fragment, wanted)
    formula = fit_digits(
        np.where(needed.any(axis=0), found, slots) if iterations.registers == fragment.registers else found, REGISTER
    )
    if formula is None:
        raise Error(f"This loop visits the registers of `{name}` in no regular order.", _VIA_SHARED, use.stmt.span)
    return formula


def _touched(use: Access, loop: Parallel, iterations: Fragment) -> Array:
    """The element that each thread touches on each of its trips."""

    def is_plain(node: Expr) -> bool:
        return variables(node) <= set(loop.vars) and not find(node, Load)

    name, shape = use.buffer.name, use.buffer.static_shape
    if odd := [index for index in use.region.starts if not is_plain(index)]:
        raise Error(
            f"Which thread holds this element of `{name}` depends on `{odd[0]}`, at run time.",
            _VIA_SHARED,
            use.stmt.span,
        )
    in_loop = dict(zip(loop.vars, iterations.holds, strict=True))
    holds = substitute(use.region.starts, in_loop)
    guards = [
        substitute(part, in_loop) for condition in use.conditions for part in conjuncts(condition) if is_plain(part)
    ]
    touching = replace(iterations, shape=shape, holds=holds, valid=all_of([iterations.valid, *guards]))
    if (touching.evaluate(touching.valid) & ~touching.evaluate(all_of(inside(holds, shape)))).any():
        raise Error(
            f"This loop reaches outside `{name}`, whose shape is {shape}.", "an `if`, or a shorter loop.", use.stmt.span
        )
    return touching.table


def _check_every_copy_is_written(use: Access, fragment: Fragment, wanted: Array) -> None:
    writers = np.bincount(wanted[wanted != NOTHING], minlength=len(fragment.copies))
    if (stale := (writers > 0) & (writers < fragment.copies)).any():
        element = fragment.element(int(stale.argmax()))
        threads = [thread for thread, _ in fragment.holders(element)]
        raise Error(
            f"Threads {threads[:8]} each hold {use.buffer.name}{list(element)}, but this loop updates only "
            "some of them.",
            _VIA_SHARED,
            use.stmt.span,
        )


def first_holder(iterations: Fragment) -> Expr:
    """True in just one of the threads that run an iteration. Only that one may write to memory."""
    if iterations.copies.max() == 1:
        return TRUE
    _, first, group = np.unique(iterations.table, axis=0, return_index=True, return_inverse=True)
    leader = fit_digits(first[group.ravel()], THREAD)
    if (
        leader is None
        or not (replace(iterations, valid=all_of([iterations.valid, THREAD.equals(leader)])).copies == 1).all()
    ):
        raise Error("The threads that repeat an iteration of this loop follow no regular pattern.", _VIA_SHARED)
    return THREAD.equals(leader)
