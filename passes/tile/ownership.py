"""Which of a thread's registers an access to a fragment means, and what to say when it means none of them.

Registers have no addresses, so the code that all threads share must name the same register in each of them.
Take a loop over (i, j) that reads `m[i]`, and compare what each thread wants on each iteration with what it holds:

                wants on iterations 0 to 3      holds in registers 0 and 1
    thread 0    m[0] m[0] m[2] m[2]        m[0] m[2]
    thread 1    m[1] m[1] m[3] m[3]        m[1] m[3]

On iteration `r` both find it in register `r // 2`. Had thread 1 wanted `m[0]`, that would be out of its reach.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.ir.analysis.effects import Access
from workbench.ir.arith.tables import fit_digits
from workbench.ir.errors import Error
from workbench.ir.expr import TRUE, Binary, Buffer, Const, Expr, Load, Node, all_of, conjuncts, inside
from workbench.ir.layout import NOTHING, REGISTER, THREAD, Fragment, classes
from workbench.ir.rewrite import find, substitute, variables
from workbench.ir.stmt import Parallel
from workbench.passes.tile.operator import Site


class OutOfReach(Error):
    """A loop cannot use a fragment where it lies. Inference answers that with a copy in shared memory.

    `needed` is the layout that the loop would have needed, and `element` is one that lies elsewhere.
    """

    def __init__(
        self, use: Access, message: str, needed: Fragment | None = None, element: tuple[int, ...] = ()
    ) -> None:
        hint = "copying the fragment to shared memory, where every thread can reach every element."
        super().__init__(message, hint, use.stmt.span)
        self.buffer: Buffer = use.buffer
        self.needed = needed
        self.element = element


def is_plain(index: Node, loop: Parallel) -> bool:
    """Whether an index is known at compile time for each iteration of `loop`."""
    return variables(index) <= set(loop.vars) and not find(index, Load)


def register_of(use: Access, loop: Parallel, iterations: Fragment, site: Site) -> Expr:
    """The fragment's register, as a formula in the loop's. It must be the same one in every thread."""
    name, fragment = use.buffer.name, site.fragment(use.buffer)
    assert fragment
    if use.region.starts == loop.vars and fragment == iterations:
        return REGISTER
    touching = _touched(use, loop, iterations)
    wanted = touching.table
    if np.array_equal(wanted, fragment.table):
        return REGISTER
    needed = wanted != NOTHING
    # Look each register up in the first thread that uses it, then see whether that holds for all threads.
    first_user = needed.argmax(axis=0)
    slots = np.arange(iterations.registers)
    found = (fragment.table[first_user] == wanted[first_user, slots][:, None]).argmax(axis=1)
    if (wrong := needed & (fragment.table[:, found] != wanted)).any():
        thread, slot = np.argwhere(wrong)[0]
        element = fragment.element(wanted[thread, slot])
        owner, register = fragment.holders(element)[0]
        need = f"Thread {thread} needs {name}{list(element)} here"
        raise OutOfReach(use, f"{need}, but that is in register {register} of thread {owner}.", touching, element)
    if use.writes:
        _check_every_copy_is_written(use, fragment, touching)
    if iterations.registers == fragment.registers:
        # An iteration that no thread runs may name any register, so it gets the one that keeps the formula simple.
        found = np.where(needed.any(axis=0), found, slots)
    if (formula := fit_digits(found, REGISTER)) is None:
        raise OutOfReach(use, f"This loop visits the registers of `{name}` in no regular order.")
    return formula


def _touched(use: Access, loop: Parallel, iterations: Fragment) -> Fragment:
    """The element that each thread touches on each of its iterations."""
    name, shape = use.buffer.name, use.buffer.static_shape
    if odd := [index for index in use.region.starts if not is_plain(index, loop)]:
        raise OutOfReach(use, f"Which thread holds this element of `{name}` depends on `{odd[0]}`, at run time.")
    in_loop = dict(zip(loop.vars, iterations.holds, strict=True))
    holds = substitute(use.region.starts, in_loop)
    parts = [part for condition in use.conditions for part in conjuncts(condition)]
    guards = [substitute(part, in_loop) for part in parts if is_plain(part, loop)]
    touching = replace(iterations, shape=shape, holds=holds, valid=all_of([iterations.valid, *guards]))
    exists = all_of(inside(holds, shape))
    if not (touching.evaluate(touching.valid) & ~touching.evaluate(exists)).any():
        return touching
    if len(guards) == len(parts):
        message = f"This loop reaches outside `{name}`, whose shape is {shape}."
        raise Error(message, "an `if`, or a shorter loop.", use.stmt.span)
    return replace(touching, valid=all_of([touching.valid, exists]))  # a run-time guard may keep it inside


def _check_every_copy_is_written(use: Access, fragment: Fragment, touching: Fragment) -> None:
    stale = (touching.copies > 0) & (touching.copies < fragment.copies)
    if stale.any():
        element = fragment.element(int(stale.argmax()))
        threads = [thread for thread, _ in fragment.holders(element)]
        message = f"Threads {threads[:8]} each hold {use.buffer.name}{list(element)}, but this loop updates only some."
        raise OutOfReach(use, message, touching, element)


def first_holder(iterations: Fragment) -> Expr | None:
    """A condition that elects one of the threads that run each iteration, to write to memory. None if none is found."""
    if iterations.copies.max() == 1:
        return TRUE
    for condition in _ways_to_choose(iterations):
        chosen = replace(iterations, valid=all_of([iterations.valid, condition]))
        if (chosen.copies == 1).all():
            return condition
    return None


def _ways_to_choose(iterations: Fragment) -> Iterator[Expr]:
    """Conditions to try: the first of each set of threads with equal work, and all up to the last with new work."""
    first, group = classes(iterations.places)
    if (leader := fit_digits(first[group], THREAD)) is not None:
        yield THREAD.equals(leader)
    numbers, first_places = np.unique(iterations.table, return_index=True)
    last_needed = int(first_places[numbers != NOTHING].max()) // iterations.registers
    yield Binary("<", THREAD, Const(last_needed + 1))
