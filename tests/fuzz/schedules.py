"""Random pipelines of `te` formulas, under random schedules. A schedule may be illegal, and must then be refused."""

import contextlib

import numpy as np

import workbench as wb
from tests.fuzz.numpy_languages import te_words
from tests.fuzz.pipelines import Pipeline
from tests.fuzz.program import GPUS, Program
from tests.support import blank
from workbench import te


def draw(dice):
    pipeline = Pipeline(dice)
    formulas = "\n".join(pipeline.lines)
    values = {"te": te_words(pipeline.inputs, pipeline.sizes)}
    exec(formulas, values)
    results = [np.array(values[name].values) for name in pipeline.outputs]
    ending = f"program = s, [{', '.join([*pipeline.inputs, *pipeline.outputs])}]"
    text = "\n".join([formulas, *Scheduler(dice, formulas, pipeline).lines, ending])
    inputs = list(pipeline.inputs.values())
    targets = dice.choice(GPUS), "c"
    return Program(text, inputs + list(map(blank, results)), inputs + results, targets, pipeline.tolerance)


class Scheduler:
    """Writes a schedule line by line, and runs each line to learn which loops and stages there now are."""

    def __init__(self, dice, formulas, pipeline):
        self.dice, self.pipeline, self.lines, self.names = dice, pipeline, [], {"te": te}
        self.on_gpu, self.unrolls, self.count = dice.chance(0.6), dice.chance(0.1), 0
        self.summed, self.warps, self.at_once = set(), set(), set()
        """Loops: those of reductions, those that a warp or more should run, and those that have no order."""
        with contextlib.suppress(wb.Error):  # the text ends with the line that is refused
            exec(formulas, self.names)
            self.do(f"s = te.create_schedule([{', '.join(f'{name}.op' for name in pipeline.outputs)}])")
            self.stages = [name for name in pipeline.tensors if self.op(name) in self.names["s"].stages]
            self.stages = [name for name in self.stages if name not in pipeline.inputs and name not in pipeline.scans]
            for name in list(self.stages):
                self.add_stages(name)
            self.arrange()

    def do(self, line):
        self.lines.append(line)
        exec(line, self.names)

    def make(self, call, count, prefix="a"):
        made = [f"{prefix}{self.count + number}" for number in range(count)]
        self.count += count
        self.do(f"{', '.join(made)} = {call}")
        return made

    def op(self, name):
        return self.names[name].op

    def stage(self, name):
        return self.names["s"][self.op(name)]

    def add_stages(self, name):
        dice = self.dice
        if dice.chance(0.06):
            self.stages += self.make(f's.cache_write({name}, "local")', 1, "written")
            name = self.stages[-1]
        if (count := len(self.stage(name).op.input_tensors)) and dice.chance(0.09):
            source, scope = f"s[{name}].op.input_tensors[{dice.randrange(count)}]", dice.pick("shared", "local")
            self.stages += self.make(f's.cache_read({source}, "{scope}", [{name}])', 1, "cached")
        if self.stage(name).op.reduce_axis and dice.chance(0.15):
            parts = self.make(f"s[{name}].split(s[{name}].op.reduce_axis[0], {dice.randint(1, 3)})", 2)
            self.stages += self.make(f"s.rfactor({name}, {dice.choice(parts)}, {dice.randint(0, 1)})", 1, "partial")

    def arrange(self):
        """Consumers first, so that a producer can move to any loop that surrounds all its readers."""
        dice, stages = self.dice, self.names["s"].stages
        named, around = {self.op(name): name for name in self.stages}, {}
        for op in reversed(list(stages)):
            if not (name := named.get(op)):
                continue
            stage = stages[op]
            readers = [other for other in stages.values() if op in other.op.inputs]
            is_free = readers and name not in self.pipeline.outputs
            places = _common_start([around.get(reader, []) for reader in readers]) if is_free else []
            if is_free and not stage.op.reduce_axis and not stage.directives and dice.chance(0.15):
                self.do(f"s[{name}].compute_inline()")
                around[stage] = places
                continue
            outer = places[: dice.randint(1, len(places))] if places and dice.chance(0.85) else []
            is_shared = bool(outer) and self.on_gpu and dice.chance(0.7 if name.startswith("cached") else 0.35)
            self.warps = set()
            loops = self.transform(name, is_moved=bool(outer))
            self.mark(name, loops, ["threadIdx.x", "threadIdx.y"] * is_shared if outer else None)
            if outer:
                self.place(name, outer, is_shared)
            around[stage] = [*outer, *((name, loop) for loop in loops)]
        for name, update in self.pipeline.scans.items():
            if self.op(name) in stages:
                self.mark(update, self.transform(update, skews=0.4)[1:], ["threadIdx.x"] * self.on_gpu)

    def transform(self, name, skews=0.08, is_moved=True):
        dice, stage = self.dice, f"s[{name}]"
        count = len(self.stage(name).leaf_iter_vars)
        loops = self.make(f"{stage}.leaf_iter_vars" + "[0]" * (count == 1), count)
        summed = {axis.expr for axis in self.stage(name).op.reduce_axis}
        self.summed |= {loop for loop in loops if self.names[loop].expr in summed}
        for _ in range(dice.pick(0, 1, 1, 2, 2, 3)):
            at = dice.randrange(len(loops))
            pair = loops[at : at + 2]
            kinds, both = [loop in self.summed for loop in pair], ", ".join(pair)
            if kinds == [False, False] and dice.chance(skews):
                made = self.make(f"{stage}.skew({both}, {dice.pick(1, -1, 2)})", 2)
            elif len(pair) == 2 and dice.chance(0.3 if kinds[0] == kinds[1] else 0.1):
                made = self.make(f"{stage}.fuse({both})", 1)
            elif kinds == [False, False] and dice.chance(0.2):
                made = self.make(f"{stage}.tile({both}, {dice.randint(1, 4)}, {dice.pick(2, 3, 4)})", 4)
            elif dice.chance(0.25):
                dice.shuffle(loops)
                self.do(f"{stage}.reorder({', '.join(loops)})")
                continue
            else:
                pair, how = pair[:1], dice.pick("factor", "factor", "nparts")
                has_warps = (
                    self.on_gpu
                    and how == "factor"
                    and not (self.warps or is_moved)
                    and dice.chance(0.6 if kinds[0] else 0.12)
                )
                size = dice.pick(32, 32, 64, 96) if has_warps else dice.pick(1, 2, 2, 2, 3, 3, 4, 4)
                made = self.make(f"{stage}.split({pair[0]}, {how}={size})", 2)
                if size >= 32:
                    self.warps.add(made[1])
            loops[at : at + len(pair)] = made
            self.summed.update(made if any(kinds[: len(pair)]) else ())
        return loops

    def mark(self, name, loops, threads):
        """`threads` are those that a moved stage may use. A stage of its own has blocks and cores too."""
        dice, kinds = self.dice, threads
        if threads is None:
            kinds = "threadIdx.x threadIdx.y vthread blockIdx.x blockIdx.y".split() if self.on_gpu else ["parallel"]
        warp = next((loop for loop in loops if loop in self.warps), None)
        kinds = [kind for kind in (*kinds, "unroll", "vectorize") if not warp or kind != "threadIdx.x"]
        dice.shuffle(kinds)
        for loop in loops:
            is_chosen = kinds and dice.chance(0.55 if threads is None else 0.35)
            kind = "threadIdx.x" if loop == warp else kinds.pop() if is_chosen else "unroll" if self.unrolls else None
            if not kind or (loop in self.summed and kind != "unroll" and not kind.startswith("threadIdx")):
                continue
            self.at_once.update([loop] if kind != "unroll" else [])
            is_axis = kind not in ("parallel", "unroll", "vectorize")
            self.do(f's[{name}].bind({loop}, te.thread_axis("{kind}"))' if is_axis else f"s[{name}].{kind}({loop})")

    def place(self, name, outer, is_shared):
        dice = self.dice
        self.do("s[{}].compute_at(s[{}], {})".format(name, *outer[-1]))
        if is_shared:
            self.do(f's[{name}].set_scope("shared")')
        level = dice.randint(0, len(outer) - 1)
        if dice.chance(0.35 if self.at_once.isdisjoint(loop for _, loop in outer[level:]) else 0.02):
            where = "store_at(s[{}], {})".format(*outer[level - 1]) if level else "store_root()"
            self.do(f"s[{name}].{where}")
        elif dice.chance(0.02 if outer[-1][1] in self.at_once else 0.15):
            self.do(f"s[{name}].double_buffer()")
        if len(self.stage(name).op.axis) > 1 and dice.chance(0.1):
            self.do(f"s[{name}].storage_align(s[{name}].op.axis[-2], 4, 1)")


def _common_start(paths):
    same = [len(set(each)) == 1 for each in zip(*paths, strict=False)]
    return paths[0][: [*same, False].index(False)]
