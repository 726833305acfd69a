"""Builds the intrinsics and schedules of `tests/data/tensorize.json`, and evaluates its computations in NumPy."""

import itertools
import linecache
import re

import numpy as np

from tests.support import data
from workbench import te

DATA = data("tensorize")
CASES = {case["name"]: case for case in DATA["cases"]}
REDUCERS = {"sum": te.sum, "max": te.max}


def defined(source, names):
    """Runs Python text so that `inspect` can find it again, as it can a notebook's cell."""
    path = f"<case {abs(hash(source))}>"
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec"), names)
    return names


def stage(description, shape, names, name):
    summed = {axis: te.reduce_axis((0, n), axis) for axis, n in description.get("reduce_axes", {}).items()}
    value = description["value"]
    if summed:
        value = f"reducer({value}, axis=[{', '.join(summed)}])"
    known = names | summed | {"reducer": REDUCERS.get(description.get("reducer"))}
    return te.compute(shape, eval(f"lambda {', '.join(description['axes'])}: {value}", known), name)


def statement(name, description):
    """Plain loops that reach the inputs as hardware would: from their first element, by their strides."""
    point, value = ", ".join(description["axes"]), description["value"]
    for buffer, each in description["inputs"].items():
        if each["strides"] != "compact":
            value = re.sub(rf"{buffer}\[(\w+), (\w+)\]", rf"{buffer}.flat[\1 * {each['strides'][0]} + \2]", value)
    summed = description.get("reduce_axes", {})
    lines = [f"for {axis} in range({n}):" for axis, n in description["axes"].items()]
    lines = [f"def {name}():", *("    " * depth + line for depth, line in enumerate(lines, 1))]
    indent = "    " * len(lines)
    if name != "update":
        start = {"sum": "0.0", "max": "-1e30", None: value}[description.get("reducer")]
        lines.append(f"{indent}out[{point}] = {start}")
    if summed and name != "init":
        lines += [f"{indent}{'    ' * at}for {axis} in range({n}):" for at, (axis, n) in enumerate(summed.items())]
        total = f"out[{point}] + {value}" if description["reducer"] == "sum" else f"max(out[{point}], {value})"
        lines.append(f"{indent}{'    ' * len(summed)}out[{point}] = {total}")
    return "\n".join(lines) + "\n"


def intrinsic(name, **changes):
    description = DATA["intrinsics"][name] | changes
    buffers = description["inputs"] | {"out": description["output"]}
    fields = [field for each in buffers.values() for part in ("shape", "strides") for field in each[part]]
    names = {field: te.var(field) for field in [*fields, *description.get("scalar_params", [])] if type(field) is str}

    def sizes(fields):
        return [names.get(field, field) for field in fields]

    tensors = {
        key: te.placeholder(sizes(each["shape"]), each["dtype"], key) for key, each in description["inputs"].items()
    }
    tensors["out"] = stage(description, sizes(buffers["out"]["shape"]), names | tensors, "out")
    binds = {
        tensors[key]: te.decl_buffer(
            sizes(each["shape"]),
            each["dtype"],
            key,
            strides=None if each["strides"] == "compact" else sizes(each["strides"]),
            **({"offset_factor": each["offset"]["multiple_of"]} if each["offset"] else {"elem_offset": 0}),
        )
        for key, each in buffers.items()
    }

    def statements(ins, outs):
        source = "".join(statement(each, description) for each in description["statements"])
        functions = defined(source, names | dict(zip(buffers, [*ins, *outs], strict=True)))
        return tuple(functions.get(each) for each in ("body", "init", "update"))

    scalars = sizes(description.get("scalar_params", []))
    return te.decl_tensor_intrin(tensors["out"].op, statements, name, binds, scalars)


def schedule(case):
    """The schedule and its arguments. Its loops keep the names that the case gives them."""
    computation, intrin = case["computation"], intrinsic(case["intrinsic"])
    inputs = {name: te.placeholder(shape, computation["dtype"], name) for name, shape in computation["inputs"].items()}
    if case["form"] == "call":
        summed = {axis: te.reduce_axis((0, n), axis) for axis, n in computation.get("reduce_axes", {}).items()}
        arguments = ", ".join([*computation["regions"], *computation.get("scalar_inputs", [])])
        call = f"lambda {', '.join(computation['axes'])}: intrin({arguments}, reduce_axis=[{', '.join(summed)}])"
        out = te.compute(computation["output_shape"], eval(call, inputs | summed | {"intrin": intrin}), "out")
    else:
        out = stage(computation, list(computation["axes"].values()), inputs, "out")
    s, loops = te.create_schedule(out.op), {axis.name: axis for axis in (*out.op.axis, *out.op.reduce_axis)}
    for primitive, first, *rest in case["schedule"]:
        if primitive == "split":
            loops.update(zip(rest[1:], s[out].split(loops[first], rest[0]), strict=True))
        elif primitive == "reorder":
            s[out].reorder(*(loops[name] for name in (first, *rest)))
        else:
            getattr(s[out], primitive)(loops[first], te.thread_axis(rest[0]) if primitive == "bind" else intrin)
    return s, [*inputs.values(), out]


def points(extents):
    return [dict(zip(extents, point, strict=True)) for point in itertools.product(*map(range, extents.values()))]


def evaluated(description, names, shape):
    """The formula for all points at once: each axis is an array."""
    extents = description["axes"] | description.get("reduce_axes", {})
    lengths = [names.get(n, n) for n in extents.values()]
    values = eval(description["value"], names | dict(zip(extents, np.indices(lengths), strict=True)))
    if "reducer" in description:
        values = getattr(np, description["reducer"])(values, axis=tuple(range(len(description["axes"]), len(extents))))
    return values.reshape(shape)


def inputs_and_result(case):
    computation, random = case["computation"], np.random.default_rng(0)
    arrays = {name: random.integers(-5, 6, shape).astype("float32") for name, shape in computation["inputs"].items()}
    if case["form"] == "schedule":
        return list(arrays.values()), evaluated(computation, arrays, list(computation["axes"].values())).astype(
            "float32"
        )
    declared, result = DATA["intrinsics"][case["intrinsic"]], np.zeros(computation["output_shape"], "float32")
    for point in points(computation["axes"] | computation.get("reduce_axes", {})):
        regions = [np.atleast_1d(eval(region, arrays | point)) for region in computation["regions"]]
        scalars = [eval(each, dict(point)) for each in computation.get("scalar_inputs", [])]
        names = dict(zip([*declared["inputs"], *declared.get("scalar_params", [])], regions + scalars, strict=True))
        tile = tuple(point[axis] for axis in computation["axes"])
        result[tile] += evaluated(declared, names | {"n": regions[0].shape[-1]}, result[tile].shape)
    return list(arrays.values()), result
