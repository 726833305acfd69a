"""Seeded random schedules of stencils, and what the simulator records of each moved stage."""

import random
from collections import Counter, defaultdict

import numpy as np

import workbench as wb
from workbench import te
from workbench.ir.analysis.effects import accesses
from workbench.ir.stmt import Store
from workbench.simulator import Observer, simulate
from workbench.views.pictures import picture_of

KINDS = ("chain", "diamond", "window", "nested", "vectorized", "shared", "threads", "in shared")
MARGIN = 64
"""Larger than any coordinate, so that the value `y * MARGIN + x` names an element."""


def stage(name, shape, sources, offsets, stride=1):
    """Its value is its own position, whatever it reads. So every load and store in the record names its element."""

    def formula(y, x):
        reads = [source[stride * y + dy, stride * x + dx] for source in sources for dy, dx in offsets]
        return y * MARGIN + x + te.min(sum(reads[1:], reads[0]), 0)

    return te.compute(shape, formula, name=name)


def random_schedule(kind, seed):
    """Returns the schedule, its arguments and its target. The stages are A, B, perhaps D, and last C."""
    rng = random.Random(f"{kind} {seed}")
    height, width = rng.randint(5, 8), rng.randint(5, 8)
    stride = 2 if kind == "vectorized" else rng.choice([1, 1, 2])

    def offsets():
        return rng.sample([(dy, dx) for dy in range(3) for dx in range(3)], rng.randint(2, 3))

    middle = (stride * height + 2, stride * width + 2)
    image = te.placeholder((middle[0] + 2, middle[1] + 2), "int32", name="I")
    a = stage("A", image.shape, [image], [(0, 0)])
    inner = [stage(name, middle, [a], offsets()) for name in ("BD" if kind == "diamond" else "B")]
    c = stage("C", (height, width), inner, offsets(), stride)
    s = te.create_schedule(c.op)
    on_gpu = kind in ("shared", "threads", "in shared")
    is_tiled = on_gpu or rng.random() < 0.7
    loops = list(s[c].tile(*c.op.axis, rng.choice([2, 3, 4]), rng.choice([2, 4]))) if is_tiled else list(c.op.axis)
    if on_gpu:
        for loop, axis in zip(loops, ["blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"], strict=True):
            s[c].bind(loop, te.thread_axis(axis))
    depth = rng.randrange(len(loops))
    for each in inner:
        s[each].compute_at(s[c], loops[depth])
    b = inner[0]
    own = list(b.op.axis)
    if kind == "vectorized":
        s[b].vectorize(own.pop())
    elif "shared" in kind:
        s[b].set_scope("shared")
        if rng.random() < 0.5:
            own[1:] = s[b].split(own[1], rng.choice([2, 4]))
            s[b].bind(own[2], te.thread_axis("threadIdx.x"))
    elif rng.random() < 0.4:
        own[:1] = s[b].split(own[0], 2)

    def slide(tensor, outside):
        host = rng.choice([None, *outside])
        s[tensor].store_root() if host is None else s[tensor].store_at(s[c], host)

    if kind == "window":
        slide(b, loops[:depth])
    if kind == "nested":
        s[a].compute_at(s[b], rng.choice(own))
        if rng.random() < 0.5:
            s[a].store_at(s[c], loops[depth])
    elif kind == "in shared":
        s[a].compute_at(s[b], rng.choice(own))
    else:
        outer = rng.choice([depth, rng.randint(0, depth)])
        s[a].compute_at(s[c], loops[outer])
        if kind == "window" and outer == depth and rng.random() < 0.7:
            slide(a, loops[:depth])
        if kind == "shared":
            s[a].set_scope("shared")
    return s, [image, c], "sm_80" if on_gpu else "c"


class Record(Observer):
    """Every access to a stage, in whole-tensor coordinates, with the values of the loops around it."""

    def __init__(self, module):
        self.stores = defaultdict(list)
        """For each stage: (loops, element, index in its buffer)."""
        self.loads = defaultdict(list)
        """For each stage: (loops, element, index in its buffer, the reading stage, its element)."""
        self.shapes = {}
        self.waiting = []
        shapes = [[extent.value for extent in each.shape] for each in module.entry.params]
        simulate(module, [np.ones(shape, "int32") for shape in shapes], self)

    def access(self, touch):
        lanes, buffer = touch.lanes, touch.memory.buffer
        if buffer.name == "I" or not isinstance(touch.stmt, Store):
            return
        active = np.broadcast_to(True if lanes.active is None else lanes.active, lanes.shape)

        def listed(values):
            return np.broadcast_to(values, lanes.shape)[active].tolist()

        self.shapes[buffer.name] = shape = [extent.value for extent in buffer.shape]
        elements = [divmod(value, MARGIN) for value in listed(touch.values)]
        indices = [tuple(map(int, np.unravel_index(at, shape))) for at in listed(touch.element)]
        columns = {var: listed(values) for var, values in lanes.values.items()}
        loops = [{var: column[at] for var, column in columns.items()} for at in range(len(elements))]
        rows = list(zip(loops, elements, indices, strict=True))
        if not touch.writes:
            self.waiting.append((buffer.name, rows))
            return
        self.stores[buffer.name] += rows
        for name, loads in self.waiting:
            self.loads[name] += [(*load, buffer.name, element) for load, element in zip(loads, elements, strict=True)]
        self.waiting = []


class StoreCounts(Observer):
    """How often each element of each stage is stored."""

    def __init__(self, module):
        self.counts = defaultdict(Counter)
        shapes = [[extent.value for extent in each.shape] for each in module.entry.params]
        simulate(module, [np.ones(shape, "int32") for shape in shapes], self)

    def access(self, touch):
        if touch.writes:
            lanes = touch.lanes
            active = np.broadcast_to(True if lanes.active is None else lanes.active, lanes.shape)
            values = np.broadcast_to(touch.values, lanes.shape)[active].tolist()
            self.counts[touch.memory.buffer.name].update(divmod(value, MARGIN) for value in values)


def compiled(kind, seed):
    schedule, arguments, target = random_schedule(kind, seed)
    return wb.compile(schedule, arguments, target=target)


def pictures_of(trace):
    figures = {id(step.figure): step.figure for step in trace["compute_at"].steps if "footprint" in step.title}
    return {picture["producer"]["name"]: picture for picture in map(picture_of, figures.values())}


def held_loops(module, name, picture):
    """The loops that have sliders, found by their names around the stage's store."""
    level = picture["levels"][picture["chosen"]]
    write = next(use for use in accesses(module.entry.body) if use.writes and use.buffer.name == name)
    around = iter(write.loops)
    names = [slider["name"].rpartition(".")[2] for slider in picture["sliders"][: len(level["lows"])]]
    assert write.loops[level["number"]].var.name == level["loop"]
    return [next(loop.var for loop in around if loop.var.name == name) for name in names]


def by_iteration(rows, held):
    """For each value of the `held` loops, the elements that are touched, each with its index in the buffer."""
    touched = defaultdict(dict)
    for loops, element, index, *_ in rows:
        touched[tuple(map(loops.get, held))][element] = index
    return touched
