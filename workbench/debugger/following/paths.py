"""Paths through a tape: back from an element that was stored, or onward from one that was loaded.

A result has many sources, and an input many uses. A depth-first search picks the one path that tells the most:
backwards it stays with an accumulator until its first term, and onwards it takes the last statement that wants a value.
"""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.debugger.following.tape import Lane, Tape, TapeEntry, Traffic, ingredients
from workbench.debugger.following.wiring import wiring
from workbench.ir.expr import Cast, Const, Expr, Load, Select, Var
from workbench.ir.instructions import CpAsync, LoadMatrix, Move, Shuffle, StoreMatrix, TmaInstruction
from workbench.ir.stmt import Let, Store
from workbench.simulator.memory import Memory

_MOST_TRIES = 20_000
_TIME = operator.attrgetter("time")
Cell = tuple[Memory, int]


@dataclass(frozen=True)
class Link:
    """One element that a statement wrote, and one that it read for it. A constant has no `read`."""

    entry: TapeEntry
    lane: Lane
    read: Traffic | None = None
    read_lane: Lane = ()

    @property
    def target(self) -> Cell:
        write = self.entry.write
        return write.memory, int(write.at(write.address, self.lane))

    @property
    def source(self) -> Cell | None:
        return (self.read.memory, int(self.read.at(self.read.address, self.read_lane))) if self.read else None

    @property
    def is_in_place(self) -> bool:
        return self.source == self.target

    @property
    def is_adjustment(self) -> bool:
        """Whether it is the `y` of an assignment such as `x *= y`."""
        entry = self.entry
        if not isinstance(entry.stmt, Store) or self.is_in_place:
            return False
        return any(each.is_in_place for each in _sources(entry, self.lane))

    @property
    def is_copy(self) -> bool:
        """Whether the value stays what it is, apart from a change of dtype."""
        stmt = self.entry.stmt
        if isinstance(stmt, Store | Let | Shuffle):
            return self.read is not None and _only_picks(stmt.value, self.entry)
        return isinstance(stmt, Move | CpAsync | TmaInstruction | LoadMatrix | StoreMatrix)


def _only_picks(value: Expr, entry: TapeEntry) -> bool:
    match value:
        case Cast(inner):
            return _only_picks(inner, entry)
        case Select(condition, then, otherwise):
            read = {each.memory.buffer.name for each in entry.reads}
            looks_at_data = any(each.name in read for each in ingredients(condition))
            return not looks_at_data and _only_picks(then, entry) and _only_picks(otherwise, entry)
    return isinstance(value, Load | Var | Const)


def path_to(tape: Tape, cell: Cell) -> list[Link]:
    """From an input, if the value has one, to the last write of `cell`. It is empty if the block never writes it."""
    # What only adjusts a value where it lies, such as a scale or a bias, is followed if nothing else leads to an input.
    for is_allowed in (lambda link: not link.is_adjustment, lambda _: True):
        path = _back_from(tape, _writes(tape, cell, None), is_allowed)
        if path and _starts_in_global(path[0]):
            break
    return path


def path_from(tape: Tape, cell: Cell) -> list[Link]:
    """From a read of `cell` to a store to global memory, if its value reaches one."""
    return _search(
        _uses(tape, cell, 0),
        lambda link: _uses(tape, link.target, link.entry.time),
        lambda link: link.target[0].buffer.scope == "global",
    )


def partner_path(tape: Tape, link: Link) -> list[Link]:
    """The copies that bring another input to the statement of `link`. The last link is that of the meeting."""
    if link.is_copy or not link.read:
        return []
    entry = link.entry
    depth = link.read.at(wiring(entry, link.read).depth, link.read_lane)
    others = (each for each in _sources(entry, link.lane, depth) if each.source not in (link.source, link.target))
    path = _back_from(tape, others, lambda each: each.is_copy or each.entry is entry)
    return path if path and _starts_in_global(path[0]) else []


def _back_from(tape: Tape, last: Iterator[Link], is_allowed: Callable[[Link], bool]) -> list[Link]:
    def earlier(link: Link) -> Iterator[Link]:
        return filter(is_allowed, _writes(tape, link.source, link.entry.time) if link.source else ())

    return _search(filter(is_allowed, last), earlier, _starts_in_global)[::-1]


def _starts_in_global(link: Link) -> bool:
    return link.read is not None and link.read.memory.buffer.scope == "global"


def _search(
    first: Iterator[Link], following: Callable[[Link], Iterator[Link]], is_goal: Callable[[Link], bool]
) -> list[Link]:
    """The first path that reaches a goal, or else the first that ends."""
    path: list[Link] = []
    dead_end: list[Link] = []
    choices = [first]
    seen: set[Link] = set()
    while choices and len(seen) < _MOST_TRIES:
        link = next((each for each in choices[-1] if each not in seen), None)
        if link is None:
            dead_end = dead_end or list(path)
            choices.pop()
            del path[-1:]
            continue
        seen.add(link)
        path.append(link)
        if is_goal(link):
            return path
        choices.append(following(link))
    return dead_end or path


def _writes(tape: Tape, cell: Cell, before: int | None) -> Iterator[Link]:
    """The links into the last write of `cell` before a time, or of all."""
    memory, address = cell
    history = tape[memory]
    end = len(history) if before is None else bisect.bisect_left(history, before, key=_TIME)
    for entry in (history[at] for at in reversed(range(end))):
        write = entry.write
        if write.memory is memory and (lanes := write.lanes(write.address == address)):
            links = sorted(_sources(entry, lanes[0]), key=lambda link: not link.is_in_place)
            yield from links or [Link(entry, lanes[0])]
            return


def _sources(entry: TapeEntry, lane: Lane, depth: int = 0) -> Iterator[Link]:
    """One link for each operand. Of the many elements that an MMA takes from one, it is that at `depth` along k."""
    for read in entry.reads:
        wires = wiring(entry, read)
        feeds = (wires.read == entry.write.at(wires.written, lane)) & (wires.depth == depth)
        for read_lane in read.lanes(feeds)[:1]:
            yield Link(entry, lane, read, read_lane)


def _uses(tape: Tape, cell: Cell, after: int) -> Iterator[Link]:
    """The links out of `cell`, from a time until it is overwritten. The statement that comes to it last is first."""
    memory, address = cell
    history = tape[memory]
    by_statement: dict[int, list[tuple[TapeEntry, Traffic, Lane]]] = {}
    for at in range(bisect.bisect_right(history, after, key=_TIME), len(history)):
        entry = history[at]
        for read in (each for each in entry.reads if each.memory is memory):
            for lane in read.lanes(read.address == address):
                by_statement.setdefault(id(entry.stmt), []).append((entry, read, lane))
        write = entry.write
        if write.memory is memory and write.lanes(write.address == address):
            break
    for uses in reversed(by_statement.values()):
        for entry, read, read_lane in uses:
            wires = wiring(entry, read)
            for lane in entry.write.lanes(wires.written == read.at(wires.read, read_lane)):
                yield Link(entry, lane, read, read_lane)
